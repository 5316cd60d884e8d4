"""The arrays of a program: their image in NumPy, the real memory, and the check of one against the other."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

import copyplan
from benchmarks.devices import Device, by_pieces, equal, random_bytes
from benchmarks.programs.drafts import DEVICE, HEAP, PINNED, Case
from benchmarks.programs.expressions import evaluate
from benchmarks.programs.steps import Copy, Inexpressible, Kernel, Step, chains, unroll
from copyplan.verification.contents import Contents
from copyplan.verification.reference import run_reference

SIDES = (HEAP, PINNED, DEVICE)
_ALIGNMENT = 512
_NUMBERS = 100_003
_INDEX_SETS = 16
_BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}
"""NumPy lacks these. They are moved as integers."""


def _side(array: Mapping[str, Any]) -> str:
    storage = array.get("storage")
    return storage if storage in SIDES else HEAP


def _strides(array: Mapping[str, Any], shape: Sequence[int], symbols: Mapping[str, int]) -> list[int]:
    if "strides" in array:
        return [evaluate(stride, symbols) for stride in array["strides"]]
    fortran = array.get("layout") == "F"
    return [math.prod(shape[:axis] if fortran else shape[axis + 1 :]) for axis in range(len(shape))]


class Image:
    """A program on NumPy arrays, which lie in one buffer for each side with gaps between them.

    The buffers are untouched, and so cost nothing, until a `Workspace` fills them.

    Attributes:
        checked: How many of a buffer's first bytes hold arguments. The transients follow.
        inexpressible: Why the steps are not the whole program, if they are not. It then has no peers.
    """

    def __init__(self, case: Case) -> None:
        self.case = case
        sizes, places = dict.fromkeys(SIDES, _ALIGNMENT), {}
        self.checked = dict(sizes)
        declared = case.graph["arrays"]
        self.arguments = [name for name, array in declared.items() if not array.get("transient")]
        for name in sorted(declared, key=lambda name: bool(declared[name].get("transient"))):
            array, side = declared[name], _side(declared[name])
            dtype = np.dtype(_BITS.get(array["dtype"], array["dtype"]))
            shape = [evaluate(extent, case.symbols) for extent in array["shape"]]
            strides = [dtype.itemsize * stride for stride in _strides(array, shape, case.symbols)]
            reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, shape, strict=True)]
            places[name] = side, shape, dtype, sizes[side] - sum(min(0, each) for each in reaches), strides
            sizes[side] += (sum(map(abs, reaches)) // _ALIGNMENT + 2) * _ALIGNMENT
            if not array.get("transient"):
                self.checked[side] = sizes[side]
        self.buffers = {side: np.empty(size, np.uint8) for side, size in sizes.items()}
        self._starts = {side: buffer.ctypes.data for side, buffer in self.buffers.items()}
        self.arrays = {
            name: np.ndarray(shape, dtype, self.buffers[side], offset, strides)
            for name, (side, shape, dtype, offset, strides) in places.items()
        }
        unrolled = list(unroll(case.graph["body"], {**self.arrays, **case.symbols}))
        self.steps: list[Step] = [each for each in unrolled if not isinstance(each, Inexpressible)]
        self.inexpressible = next((str(each) for each in unrolled if isinstance(each, Inexpressible)), None)
        if not unrolled:
            raise ValueError("the program does nothing")
        self.is_plain = all(isinstance(each, Copy) and each.is_plain for each in unrolled)
        lacking = [self.arrays[name] for name, array in declared.items() if array["dtype"] in _BITS]
        for view in self._computed_with():
            if any(np.may_share_memory(view, array) for array in lacking):
                raise ValueError(f"NumPy cannot convert, fill or compute with {', '.join(_BITS)}")

    def run(self) -> None:
        """Change the arrays as the program does: by its steps, or else by the reference of `verify`."""
        if not self.inexpressible:
            for step in self.steps:
                step.run()
            return
        graph, symbols = copyplan.loads(json.dumps(self.case.graph)), self.case.symbols
        arguments = {name: Contents(graph.arrays[name], symbols) for name in self.arguments}
        for name, contents in arguments.items():
            contents.as_argument(contents.data)[...] = self.arrays[name]
        run_reference(graph, symbols, arguments)
        for name, contents in arguments.items():
            self.arrays[name][...] = contents.as_argument(contents.data)

    def _computed_with(self) -> list[np.ndarray]:
        """The views whose values matter, and not only their bytes."""
        return [
            view
            for step in self.steps
            if not isinstance(step, Copy) or step.converts
            for view in (step.dst.view, *step.reads)
        ]

    def place(self, view: np.ndarray) -> tuple[str, int]:
        """The side of a view, and the offset of its first element in that side's buffer."""
        address = view.ctypes.data
        return next(
            (side, address - start)
            for side, start in self._starts.items()
            if 0 <= address - start < self.buffers[side].size
        )

    def side(self, view: np.ndarray) -> str:
        """Where a view lives."""
        return self.place(view)[0]

    def direction(self, step: Step) -> str:
        """`up`, `down`, `device` or `host`."""
        to_device = self.side(step.dst.view) == DEVICE
        from_device = self.side(step.src.view) == DEVICE if isinstance(step, Copy) else to_device
        return (("host", "up"), ("down", "device"))[from_device][to_device]

    @cached_property
    def traffic(self) -> Counter[str]:
        """The bytes that copies and fills move in each direction; a conversion's in the narrower dtype."""
        traffic: Counter[str] = Counter()
        for step in self.steps:
            if not isinstance(step, Kernel):
                ends = (step.src, step.dst) if isinstance(step, Copy) else (step.dst,)
                itemsize = min(end.view.itemsize for end in ends)
                traffic[self.direction(step)] += math.prod(step.dst.shape) * itemsize
        return traffic

    @cached_property
    def chains(self) -> list[list[Step]]:
        """Groups of steps that do not depend on each other."""
        return chains(self.steps)

    @property
    def is_independent(self) -> bool:
        """Whether the steps may run in any order."""
        return len(self.chains) == len(self.steps)


class Pools:
    """The memory of each side, allocated once for the largest program.

    Attributes:
        spare: Pinned and device memory outside any program's arrays, for the limit and for checks.
    """

    def __init__(self, device: Device, images: Sequence[Image]) -> None:
        most = {side: max(image.buffers[side].size for image in images) for side in SIDES}
        moved = max(image.traffic.total() + image.traffic["device"] for image in images) + 4 * _ALIGNMENT
        self.device = device
        self.initial = {side: np.empty(size, np.uint8) for side, size in most.items()}
        heap = np.empty(most[HEAP] + _ALIGNMENT, np.uint8)
        self.real = {
            HEAP: heap[-heap.ctypes.data % _ALIGNMENT :],
            PINNED: device.pinned(most[PINNED]),
            DEVICE: device.allocate(most[DEVICE]),
        }
        self.spare = {PINNED: device.pinned(max(moved, most[DEVICE])), DEVICE: device.allocate(moved)}


class Workspace:
    """One program in the pools' memory. Valid until the pools serve another.

    The memory starts with other data and other indices than `reset` gives it, so a contender that
    reads either when it is bound, and not when it is called, fails the check.
    """

    def __init__(self, pools: Pools, image: Image) -> None:
        self.pools, self.image = pools, image
        self._rng = np.random.default_rng(0)
        self._real = {side: pools.real[side][: image.buffers[side].size] for side in SIDES}
        self._initial = {side: pools.initial[side][: image.buffers[side].size] for side in SIDES}
        self._index_sets = self._draw_indices()
        self._randomize()
        for side in SIDES:
            by_pieces(np.copyto, self._initial[side], image.buffers[side])
        image.run()
        for side in SIDES:
            self._write(side, lambda to, data: np.bitwise_xor(data, 1, out=to))
        self.new_indices()

    def real(self, view: np.ndarray) -> Any:
        """The NumPy or CuPy array in real memory that a view of the image stands for."""
        side, offset = self.image.place(view)
        buffer = self._real[side]
        if isinstance(buffer, np.ndarray):
            return np.ndarray(view.shape, view.dtype, buffer, offset, view.strides)
        return type(buffer)(view.shape, view.dtype, buffer.data + offset, view.strides)

    def address(self, view: np.ndarray) -> int:
        """That of the first element of `real(view)`."""
        side, offset = self.image.place(view)
        buffer = self._real[side]
        return offset + (buffer.ctypes.data if isinstance(buffer, np.ndarray) else buffer.data.ptr)

    def arguments(self) -> dict[str, Any]:
        """The arrays that the program takes."""
        return {name: self.real(self.image.arrays[name]) for name in self.image.arguments}

    def reset(self) -> None:
        """Put random data in all arrays, outputs and gaps included."""
        for side in SIDES:
            self._write(side, np.copyto)

    def is_right(self) -> bool:
        """Whether every byte of the arguments, and of the gaps between them, is as NumPy has it."""
        for side, size in self.image.checked.items():
            result = self._real[side][:size]
            if side == DEVICE:
                result = self.pools.spare[PINNED][:size]
                self.pools.device.transfer(result, self._real[side][:size])()
            if not equal(result, self.image.buffers[side][:size]):
                return False
        return True

    @property
    def has_indices(self) -> bool:
        """Whether the program has index arrays."""
        return bool(self._index_sets)

    def new_indices(self) -> None:
        """Write other entries into the index arrays."""
        for _, array, sets in self._index_sets:
            if isinstance(array, np.ndarray):
                array[...] = next(sets)
            else:
                array.set(next(sets))

    def _write(self, side: str, copy: Callable[[np.ndarray, np.ndarray], object]) -> None:
        real, data = self._real[side], self._initial[side]
        on_host = self.pools.spare[PINNED][: data.size] if side == DEVICE else real
        by_pieces(copy, on_host, data)
        if side == DEVICE:
            self.pools.device.transfer(real, on_host)()

    def _draw_indices(self) -> list[tuple[np.ndarray, Any, Any]]:
        """For each index array: its image, its real memory, and endless sets of distinct entries."""
        steps = (step for step in self.image.steps if isinstance(step, Copy))
        ends = [end for step in steps for end in (step.src, step.dst) if end.indices is not None]
        drawn = []
        for array in self.image.arrays.values() if ends else ():
            if extents := [e.view.shape[e.axis] for e in ends if np.may_share_memory(e.indices, array)]:
                choices = min(extents), array.size, array.size > min(extents)
                sets = [self._rng.choice(*choices).astype(array.dtype) for _ in range(_INDEX_SETS)]
                drawn.append((array, self.real(array), cycle(sets)))
        return drawn

    def _randomize(self) -> None:
        """Noise, but ordinary numbers in a program that computes: noise is nearly all too small to tell."""
        for buffer in self.image.buffers.values():
            by_pieces(lambda piece, _: self._scramble(piece), buffer, buffer)
        computes = self.image.inexpressible or any(
            isinstance(step, Kernel) or (isinstance(step, Copy) and step.converts)
            for step in self.image.steps
        )
        for array in self.image.arrays.values():
            if array.dtype == bool:
                array.view(np.uint8)[...] &= 1
            elif computes and array.dtype != np.uint8:
                numbers = self._rng.uniform(0, 100, _NUMBERS).astype(array.dtype)
                array[...] = np.resize(numbers, array.shape)
        for array, _, sets in self._index_sets:
            array[...] = next(sets)

    def _scramble(self, piece: np.ndarray) -> None:
        side, offset = self.image.place(piece)
        piece[...] = random_bytes(piece.size, (SIDES.index(side), offset))[: piece.size]
