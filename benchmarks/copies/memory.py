"""The buffers of a case, and the check of a destination against NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.copies.cases import Case, Route
from benchmarks.devices import Device, by_pieces, equal, random_bytes
from copyplan.model.nodes import Storage

_ALIGNMENT = 4096


def _dst_offset(case: Case) -> int:
    return -(-case.nbytes(case.src.shape) // _ALIGNMENT) * _ALIGNMENT


class Pools:
    """Random bytes, pinned memory and device memory, allocated once for the largest case."""

    def __init__(self, device: Device, cases: Sequence[Case]) -> None:
        nbytes = max(_dst_offset(case) + case.nbytes(case.dst.shape) for case in cases)
        self.device = device
        self.random = random_bytes(nbytes)
        self.pinned = device.pinned(nbytes)
        self.on_device = device.allocate(nbytes)


class Buffers:
    """Both ends of one case in each storage, as flat bytes. Valid until the pools serve another case."""

    def __init__(self, pools: Pools, case: Case) -> None:
        self.case, self.device = case, pools.device
        src = slice(case.nbytes(case.src.shape))
        dst = slice(_dst_offset(case), _dst_offset(case) + case.nbytes(case.dst.shape))
        self.src, self.dst = (
            {
                Storage.CPU_Heap: np.empty(part.stop - (part.start or 0), np.uint8),
                Storage.CPU_Pinned: pools.pinned[part],
                Storage.GPU_Global: pools.on_device[part],
            }
            for part in (src, dst)
        )
        self._data, self._background = pools.random[src], pools.random[dst]
        for storage in self.src:
            self._fill(self.src, storage, self._data)
        self._expected = np.empty_like(self._background)
        by_pieces(np.copyto, self._expected, self._background)
        source = case.src.subset(case.src.shaped(self._data, case.dtype))
        case.dst.subset(case.dst.shaped(self._expected, case.dtype))[...] = source

    def arrays(self, route: Route) -> tuple[Any, Any]:
        """The whole source and destination arrays, with their types, shapes and strides."""
        case = self.case
        return (
            case.src.shaped(self.src[route.src], case.dtype),
            case.dst.shaped(self.dst[route.dst], case.dtype),
        )

    def reset(self, storage: Storage) -> None:
        """Put other random bytes than the source's in the whole destination."""
        self._fill(self.dst, storage, self._background)

    def holds_copy(self, storage: Storage) -> bool:
        """Whether every byte of the destination, in the subset and around it, is as NumPy has it."""
        return equal(self._result(storage), self._expected)

    def holds_flat_copy(self, storage: Storage) -> bool:
        """Whether the destination starts with the source's first bytes, as many as the case moves."""
        moved = slice(self.case.moved_bytes)
        return equal(self._result(storage)[moved], self._data[moved])

    def _fill(self, end: dict[Storage, Any], storage: Storage, data: Any) -> None:
        if storage is Storage.GPU_Global:
            self._fill(end, Storage.CPU_Pinned, data)
            self.device.transfer(end[storage], end[Storage.CPU_Pinned])()
        else:
            by_pieces(np.copyto, end[storage], data)

    def _result(self, storage: Storage) -> Any:
        if storage is not Storage.GPU_Global:
            return self.dst[storage]
        self.device.transfer(self.dst[Storage.CPU_Pinned], self.dst[storage])()
        return self.dst[Storage.CPU_Pinned]
