"""Building the simulator library, and code that runs on it."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from copyplan.codegen.declarations import linking
from copyplan.codegen.emit import Code
from copyplan.codegen.support_units import library_text, linked_host
from copyplan.runtime.build import support
from copyplan.runtime.build.cxx import build_library

INCLUDE = Path(__file__).parent / "include"
_SOURCES = Path(__file__).parent / "src"
_SONAME = "libcopyplan_sim.so"
_NAMESPACE = "simulated"  # One process may load the support of both targets.
_PRELUDE = "copyplan_sim.h"
# Simulated programs are built far more often than they run for long.
_PROGRAM_FLAGS = ("-O0", "-w", "-pipe", "-I.", "-include", _PRELUDE)


def _texts(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in sorted(folder.iterdir())}


def simulator_library() -> Path:
    """The library that stands in for CUDA's runtime.

    Its symbols carry a version, so that they are never confused with those of a real runtime in the
    same process.
    """
    # One unit that includes the sources compiles faster than they do one by one.
    sources = {
        f"{name}.inc" if name.endswith(".cpp") else name: text for name, text in _texts(_SOURCES).items()
    }
    unit = "".join(f'#include "{name}"\n' for name in sources if name.endswith(".inc"))
    return build_library(
        {**_texts(INCLUDE), **sources, "library.cpp": unit},
        flags=("-O1", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition"),
        libraries=(f"-Wl,-soname,{_SONAME},--default-symver",),
    )


def build_program(source: str, flags: Sequence[str] = (), needs: Sequence[Path] = ()) -> Path:
    """A shared library of device and host code that runs on the simulator."""
    files = {**_texts(INCLUDE), "program.cpp": source}
    return build_library(files, [*_PROGRAM_FLAGS, *flags], needs=[*needs, simulator_library()])


def support_library() -> Path:
    """The host support, built for the simulator."""
    return build_program(library_text(_NAMESPACE), support.library_flags("sim"))


def build_linked(code: Code) -> Path:
    """The same of generated code, without the support and its kernels."""
    host = linked_host(code, _NAMESPACE)
    # The device code comes with the prelude, so the namespace must be named before it.
    source = (
        f'{linking(_NAMESPACE)}#line 1 "{code.name}.cu"\n{code.device}\n#line 1 "{code.name}.cpp"\n{host}'
    )
    return build_program(source, [support.KERNELS_LINKED], [support_library()])


def compile_flags() -> list[str]:
    """What a C++ compiler needs to build `NAME.cpp`, and `NAME.cu` given `-x c++`, for the simulator."""
    return ["-std=c++17", "-ffp-contract=off", "-I", str(INCLUDE), "-include", _PRELUDE]


def link_flags(folder: Path) -> list[str]:
    """Put the simulator library into `folder`, and return what links an executable against it."""
    shutil.copyfile(simulator_library(), folder / _SONAME)
    return [f"-L{folder}", "-lcopyplan_sim", f"-Wl,-rpath,{folder}", "-pthread"]
