"""Storages and schedules: DaCe's names for them, and what `Default` stands for in each scope."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from copyplan.model.nodes import Schedule, Storage
from copyplan.readers.dace.control_flow import read_block
from copyplan.readers.dace.fields import Json
from copyplan.readers.dace.state import State, Vertex

_STORAGES = {storage.lower(): storage for storage in Storage}
_SCHEDULES = {schedule.lower(): schedule for schedule in Schedule} | {
    "cpu_persistent": Schedule.CPU_Multicore,
    "mpi": Schedule.CPU_Multicore,
    "gpu_persistent": Schedule.GPU_Device,
    "gpu_default": Schedule.GPU_Device,
    "gpu_chiplet": Schedule.GPU_Device,
    "gpu_threadblockcluster": Schedule.GPU_Device,
    "gpu_threadblock_dynamic": Schedule.GPU_ThreadBlock,
    "gpu_warp": Schedule.GPU_ThreadBlock,
}
_CHILD_SCHEDULES = {
    "mpi": "cpu_multicore",
    "cpu_persistent": "cpu_multicore",
    "gpu_persistent": "gpu_device",
    "gpu_default": "gpu_device",
    "gpu_device": "gpu_threadblock",
    "gpu_chiplet": "gpu_threadblock",
    "gpu_threadblockcluster": "gpu_threadblock",
}
_CHILD_STORAGES = {
    "mpi": Storage.CPU_Heap,
    "cpu_persistent": Storage.CPU_Heap,
    "gpu_persistent": Storage.GPU_Global,
    "gpu_chiplet": Storage.GPU_Global,
}
_WANTED_SCHEDULES = {
    Storage.CPU_Heap: "cpu_multicore",
    Storage.CPU_ThreadLocal: "cpu_multicore",
    Storage.GPU_Global: "gpu_device",
}


def known_storage(name: str) -> Storage | None:
    """The storage of that name; None for those of other targets."""
    return _STORAGES.get(name.lower())


def known_schedule(name: str) -> Schedule:
    """The schedule that behaves like DaCe's of that lower-case name, as far as copies care."""
    return _SCHEDULES.get(name, Schedule.Sequential)


def schedules_wanted(storages: Iterable[Storage]) -> set[str]:
    """The schedules that a top-level `Default` map would need for the arrays at its boundary."""
    return {_WANTED_SCHEDULES[storage] for storage in storages if storage in _WANTED_SCHEDULES}


class Defaults(NamedTuple):
    """What `Default` means in one scope. `schedule` is None where the arrays decide."""

    schedule: str | None = None
    storage: Storage = Storage.CPU_Heap
    in_kernel: bool = False
    in_thread_block: bool = False

    def inside(self, schedule: str, state: State, entry: Vertex) -> Defaults:
        """The defaults inside the map `entry`, whose resolved schedule is `schedule`."""
        kind = known_schedule(schedule)
        in_thread_block = self.in_thread_block or kind is Schedule.GPU_ThreadBlock
        in_kernel = self.in_kernel or in_thread_block or kind is Schedule.GPU_Device
        if schedule in _CHILD_STORAGES:
            storage = _CHILD_STORAGES[schedule]
        elif in_kernel:
            shared = not in_thread_block and _has_thread_blocks(state, entry)
            storage = Storage.GPU_Shared if shared else Storage.Register
        else:
            storage = self.storage if kind is Schedule.Sequential else Storage.Register
        return Defaults(_CHILD_SCHEDULES.get(schedule, "sequential"), storage, in_kernel, in_thread_block)


def _has_thread_blocks(state: State, entry: Vertex | None, depth: int = 0, direct: bool = True) -> bool:
    """Whether a scope holds a thread-block map. A `Default` map directly in it counts as one."""
    for vertex in state.below(entry):
        at_top = direct and vertex.parent is entry
        if vertex.is_entry:
            schedule = vertex.attributes.member("schedule").lower()
            if known_schedule(schedule) is Schedule.GPU_ThreadBlock or (at_top and schedule == "default"):
                return True
        elif vertex.kind == "NestedSDFG":
            sdfg: Json = vertex.attributes.child("sdfg")
            for inner in read_block(sdfg, depth).states():
                if _has_thread_blocks(inner, None, depth + 2, at_top):
                    return True
    return False
