"""The public path of `Kernel`."""

from copyplan.runtime.build.kernels import Kernel

__all__ = ["Kernel"]
