"""Built-in functions for what every call does. They cost a tenth of a call through ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from copyplan.runtime.build.cxx import build_library, load_library


def build() -> Path:
    """The library, from the cache if that has it."""
    files = {
        path.name: path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.h"))
    }
    return build_library({**files, "native.cpp": "".join(f'#include "{name}"\n' for name in files)})


@cache
def _library() -> ctypes.CDLL:
    return load_library(build())


def function(name: str, state: object = None) -> Callable[..., Any]:
    """The function that this folder's C++ exports by `name`, with `state` as its `self`."""
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)((f"copyplan_native_{name}", _library()))
    made: Callable[..., Any] = make(ctypes.py_object(state))
    return made
