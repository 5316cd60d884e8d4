"""What DaCe 1.0 and 2.0 spell differently."""

from __future__ import annotations

import dace
from dace.libraries.standard.environments import CUDA
from dace.transformation import transformation

DACE_1: bool = dace.__version__.startswith("1.")

understands_regions = (
    transformation.experimental_cfg_block_compatible if DACE_1 else transformation.explicit_cf_compatible
)


@dace.library.environment
class Cuda17(CUDA):  # type: ignore[misc]
    """DaCe 1.0 compiles CUDA as C++14, which only an environment can change."""

    cmake_packages: tuple[str, ...] = ()
    cmake_variables = {"CMAKE_CUDA_STANDARD": "17"}  # noqa: RUF012


CUDA_ENVIRONMENT: str = (Cuda17 if DACE_1 else CUDA).full_class_path()
