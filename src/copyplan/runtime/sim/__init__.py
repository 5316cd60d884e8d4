"""A strict simulator of the CUDA runtime and of kernels, which runs generated code on the CPU."""

from copyplan.runtime.sim.backend import SimBackend
from copyplan.runtime.sim.control import SimulatorError

__all__ = ["SimBackend", "SimulatorError"]
