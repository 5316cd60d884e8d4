"""Measuring a device profile: time each method on the probes, then fit the cost model."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple, cast

import numpy as np

from copyplan.analysis.placement import Memory
from copyplan.cost.batch import summed, time_together
from copyplan.cost.estimate import microseconds
from copyplan.cost.fit import fit
from copyplan.cost.model import Formula, Method, Route
from copyplan.cost.profile import DeviceProfile
from copyplan.cost.shape import Shape, measure
from copyplan.graph.graph import Graph
from copyplan.implementations.dispatch import BY_METHOD
from copyplan.implementations.kernels import tile_kernel
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Access, Array, Copy, Storage
from copyplan.runtime.bare_batches import BareBatches, Row
from copyplan.runtime.build.toolchain import import_cupy
from copyplan.runtime.probes import ITEMSIZES, RANK, Operand, Probe, batch_probes, probes
from copyplan.runtime.program import compile
from copyplan.runtime.sim import control
from copyplan.symbolic import symbol

PROBES = 165
BATCHES = 40
BUFFER_BYTES = 256 << 20
_SECONDS_EACH = 0.007
_LEAST_CALLS, _MOST_CALLS = 3, 40
_HOPELESS_MICROSECONDS = 25_000
_BATCH_START = {"latency": 500.0, "member": 5.0, "byte": 1e-4, "word": 1e-4}
"""Where the search for the `batch` terms starts. It multiplies, so it could not leave 0."""

_ENDS: dict[Route, tuple[Storage, Storage]] = {
    "pinned_upload": (Storage.CPU_Pinned, Storage.GPU_Global),
    "pinned_download": (Storage.GPU_Global, Storage.CPU_Pinned),
    "pageable_upload": (Storage.CPU_Heap, Storage.GPU_Global),
    "pageable_download": (Storage.GPU_Global, Storage.CPU_Heap),
    "device": (Storage.GPU_Global, Storage.GPU_Global),
}

_MEMORY = {
    Storage.CPU_Heap: Memory.PAGEABLE,
    Storage.CPU_Pinned: Memory.PINNED,
    Storage.GPU_Global: Memory.GLOBAL,
}

Buffers = Mapping[tuple[Storage, str], Any]
"""An array of bytes for each storage, and for the `src` and the `dst` on the device."""


class Sample(NamedTuple):
    """One measured time."""

    route: Route
    method: Formula
    shape: Shape
    nanoseconds: float


def _ways() -> list[tuple[Route, Method]]:
    known = DeviceProfile.default().nanoseconds
    return [(route, cast(Method, method)) for route in _ENDS for method in known[route] if method != "batch"]


def _label(route: Route, method: Method, itemsize: int) -> str:
    return f"{route}_{method}_{itemsize}"


def _probe_graph() -> Graph:
    """A copy for each route, method and element size, with every extent and stride a symbol."""
    shape = tuple(symbol(f"N{axis}") for axis in range(RANK))
    arrays, copies = [], []
    for route, method in _ways():
        for itemsize in ITEMSIZES:
            label = _label(route, method, itemsize)
            ends = [
                Array(
                    f"{label}_{end}",
                    DTYPES[f"uint{8 * itemsize}"],
                    shape,
                    tuple(symbol(f"{end}{axis}") for axis in range(RANK)),
                    storage,
                )
                for end, storage in zip(("src", "dst"), _ENDS[route], strict=True)
            ]
            arrays += ends
            copies.append(
                Copy(
                    label,
                    Access.whole(ends[0]),
                    Access.whole(ends[1]),
                    implementation=BY_METHOD[method].name,
                )
            )
    symbols = tuple(f"{kind}{axis}" for kind in ("N", "src", "dst") for axis in range(RANK))
    return Graph(
        "calibration", symbols, {array.name: array for array in arrays}, tuple(copies), separate_copies=True
    )


def _view(buffer: Any, probe: Probe, end: Operand) -> Any:
    dtype, strides = f"uint{8 * probe.itemsize}", [stride * probe.itemsize for stride in end.strides]
    offset = end.offset * probe.itemsize
    if isinstance(buffer, np.ndarray):
        return np.ndarray(probe.extents, dtype, buffer, offset, strides)
    return type(buffer)(probe.extents, dtype, buffer.data + offset, tuple(strides))


def _median_nanoseconds(call: Callable[[], None]) -> float:
    call()
    times: list[int] = []
    while len(times) < _LEAST_CALLS or (len(times) < _MOST_CALLS and sum(times) < _SECONDS_EACH * 1e9):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times)


def device_name() -> str:
    """The name of the current GPU."""
    runtime = import_cupy().cuda.runtime
    return str(runtime.getDeviceProperties(runtime.getDevice())["name"].decode())


def gpu_buffers() -> Buffers:
    """Random bytes in pageable, pinned and device memory."""
    import cupy
    import cupyx

    pageable = np.random.default_rng(0).integers(1 << 63, size=BUFFER_BYTES // 8).view(np.uint8)
    pinned = cupyx.empty_pinned(BUFFER_BYTES, np.uint8)
    pinned[:] = pageable
    host = {Storage.CPU_Heap: pageable, Storage.CPU_Pinned: pinned}
    return {
        (storage, end): host[storage] if storage in host else cupy.asarray(pinned)
        for storage in (*host, Storage.GPU_Global)
        for end in ("src", "dst")
    }


def take_samples(buffers: Buffers, count: int = PROBES, target: str = "cuda") -> Iterator[list[Sample]]:
    """For each probe, the time of every way that can do it and is not hopelessly slow."""
    default = DeviceProfile.default()
    with compile(_probe_graph(), policy="tuned", target=target) as program:
        for probe in probes(count, min(buffer.size for buffer in buffers.values())):
            layout, samples = probe.layout, []
            shape = measure(layout)
            symbols = {
                f"{kind}{axis}": value
                for kind, values in (
                    ("N", probe.extents),
                    ("src", probe.src.strides),
                    ("dst", probe.dst.strides),
                )
                for axis, value in enumerate(values)
            }
            for route, method in _ways():
                if (method == "tiles" and not tile_kernel(layout)) or microseconds(
                    default, route, method, shape
                ) > _HOPELESS_MICROSECONDS:
                    continue
                label = _label(route, method, probe.itemsize)
                arrays = {
                    f"{label}_{end}": _view(buffers[storage, end], probe, operand)
                    for end, storage, operand in zip(
                        ("src", "dst"), _ENDS[route], (probe.src, probe.dst), strict=True
                    )
                }
                call = program.entries[label].bind(**arrays, **symbols)
                samples.append(Sample(route, method, shape, _median_nanoseconds(call)))
            yield samples


def slowed(terms: Mapping[str, str]) -> DeviceProfile:
    """The default profile with one prohibitive coefficient in some methods, and no `batch` terms."""
    return DeviceProfile(
        "slowed",
        {
            route: {
                method: {**own, terms[method]: 1e9} if method in terms else own
                for method, own in methods.items()
                if method != "batch"
            }
            for route, methods in DeviceProfile.default().nanoseconds.items()
        },
    )


def rows_of(members: Mapping[Probe, int]) -> Iterator[Row]:
    """The members of a batch, one after another in slots 0 and 1."""
    start = 0
    for probe, count in members.items():
        size = probe.itemsize
        axes = [
            (extent, src * size, dst * size)
            for extent, src, dst in zip(probe.extents, probe.src.strides, probe.dst.strides, strict=True)
        ]
        for _ in range(count):
            yield Row((0, start + probe.src.offset * size), (1, start + probe.dst.offset * size), size, axes)
            start += probe.padded_reach


def take_batch_samples(
    buffers: Buffers, count: int = BATCHES, target: str = "cuda"
) -> Iterator[list[Sample]]:
    """For each batch, its time on every route with no member by itself: as one launch, or else staged."""
    launched = BareBatches(target, slowed({"memcpy": "call", "staged": "latency"}))
    staged = BareBatches(target, slowed({"memcpy": "call"}))
    for members in batch_probes(count, min(buffer.size for buffer in buffers.values()) // 2):
        shapes: Counter[Shape] = Counter()
        for probe, copies in members.items():
            shapes[measure(probe.layout)] += copies
        samples = []
        for route, storages in _ENDS.items():
            ends = [buffers[storage, end] for storage, end in zip(storages, ("src", "dst"), strict=True)]
            bases = [end.ctypes.data if isinstance(end, np.ndarray) else end.data.ptr for end in ends]
            loans = [
                control.Buffer(base, end.size, _MEMORY[storage], "buffer", end)
                for base, end, storage in zip(bases, ends, storages, strict=True)
            ]
            call = (staged if route.startswith("pageable") else launched).bind(route, rows_of(members), bases)
            with control.lent(loans) if target == "sim" else nullcontext():
                samples.append(Sample(route, "batch", summed(shapes), _median_nanoseconds(call)))
        yield samples


def fitted(device: str, samples: list[Sample]) -> DeviceProfile:
    """The profile that explains the samples best. A way without samples keeps the default's coefficients."""
    default = DeviceProfile.default().nanoseconds
    found: dict[str, dict[str, Mapping[str, float]]] = {route: {} for route in _ENDS}
    for route, method in _ways():
        own = [(sample.shape, sample.nanoseconds) for sample in samples if sample[:2] == (route, method)]
        found[route][method] = (
            fit(method, route, default[route][method], own) if own else default[route][method]
        )
    single = DeviceProfile(device, found)
    for route in _ENDS:
        own = [(sample.shape, sample.nanoseconds) for sample in samples if sample[:2] == (route, "batch")]
        base = [1000 * time_together(single, route, total) for total, _ in own]
        found[route]["batch"] = (
            fit("batch", route, _BATCH_START, own, base) if own else default[route]["batch"]
        )
    return DeviceProfile(device, found)


def predicted_nanoseconds(profile: DeviceProfile, route: Route, method: Formula, shape: Shape) -> float:
    """What the profile expects a sample to take."""
    if method == "batch":
        return 1000 * time_together(profile, route, shape)
    return 1000 * microseconds(profile, route, method, shape)


def typical_error(profile: DeviceProfile, samples: list[Sample]) -> float:
    """The median factor, less 1, between a prediction and its measurement."""
    ratios = (predicted_nanoseconds(profile, s.route, s.method, s.shape) / s.nanoseconds for s in samples)
    return statistics.median(max(ratio, 1 / ratio) for ratio in ratios) - 1
