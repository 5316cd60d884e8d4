"""Whole DaCe programs, each with its meaning in NumPy, for the tests and the benchmark of the DaCe pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import dace
import numpy as np
from dace.libraries.standard.nodes.copy import CopyLibraryNode

GPU, PINNED = dace.StorageType.GPU_Global, dace.StorageType.CPU_Pinned
KERNEL = dace.ScheduleType.GPU_Device
N, T = dace.symbol("N"), dace.symbol("T")


@dataclass(frozen=True)
class Program:
    """A program over `int32` arrays and the symbols `N` and `T`.

    Attributes:
        build: Makes the SDFG.
        reference: Does the same to NumPy arrays, given them and the symbols as keywords.
        alone: How DaCe fares without the pass. `unsafe` code races or writes out of bounds.
        size: The symbols that the benchmark uses.
        copies: The copies of one call, for `T` steps.
        streams: DaCe's setting `max_concurrent_streams`.
    """

    build: Callable[[], Any]
    reference: Callable[..., None]
    alone: Literal["right", "wrong", "refused", "unsafe"]
    size: dict[str, int] = field(default_factory=lambda: {"N": 128, "T": 4})
    copies: Callable[[int], int] = lambda steps: 2
    streams: int = 0


def _sdfg(name: str, **arrays: dict[str, Any]) -> Any:
    sdfg = dace.SDFG(name)
    for symbol in (N, T):
        sdfg.add_symbol(symbol.name, dace.int32)
    for array, options in arrays.items():
        sdfg.add_array(array, dtype=dace.int32, **options)
    return sdfg


def _kept(shape: list[Any]) -> dict[str, Any]:
    """A device transient that is allocated once, so that timings show copies and not allocation."""
    return {"shape": shape, "storage": GPU, "transient": True, "lifetime": dace.AllocationLifetime.Persistent}


def _copy(state: Any, src: Any, read: str, dst: Any, written: str) -> Any:
    """An implicit copy between access nodes or new ones for names. Returns the destination's."""
    src, dst = (state.add_access(end) if isinstance(end, str) else end for end in (src, dst))
    state.add_nedge(src, dst, dace.Memlet(data=src.data, subset=read, other_subset=written))
    return dst


def _map(
    state: Any,
    ranges: dict[str, str],
    src: Any,
    reads: list[str],
    code: str,
    dst: str,
    schedule: Any = KERNEL,
) -> Any:
    """`dst[indices] = code`, with `x0`, `x1`, ... read from `src`. Returns the node of `dst`."""
    result = state.add_access(dst)
    state.add_mapped_tasklet(
        f"update_{dst}",
        ranges,
        {f"x{at}": dace.Memlet(f"{src.data}[{read}]") for at, read in enumerate(reads)},
        f"y = {code}",
        {"y": dace.Memlet(f"{dst}[{', '.join(ranges)}]")},
        schedule=schedule,
        external_edges=True,
        input_nodes={src.data: src} if reads else None,
        output_nodes={dst: result},
    )
    return result


def _steps(sdfg: Any, count: int) -> list[Any]:
    """`count` states that run in turn, `T` times."""
    loop = dace.sdfg.state.LoopRegion("steps", "t < T", "t", "t = 0", "t = t + 1")
    sdfg.add_node(loop, is_start_block=True)
    states = [loop.add_state("step", is_start_block=True)]
    while len(states) < count:
        states.append(loop.add_state_after(states[-1]))
    return states


def _star(reach: int) -> list[str]:
    """The six points at a distance from `i, j, k` along the axes."""
    shifts = (np.roll([sign * reach, 0, 0], axis) for axis in range(3) for sign in (-1, 1))
    return [", ".join(f"{index} + {by}" for index, by in zip("ijk", shift, strict=True)) for shift in shifts]


def _star_sum(u: np.ndarray, reach: int) -> np.ndarray:
    total = sum(np.roll(u, sign * reach, axis) for axis in range(3) for sign in (-1, 1))
    return total[(slice(reach, -reach),) * 3] % 1021


STAR_SUM = "(x0 + x1 + x2 + x3 + x4 + x5) % 1021"


def halo(ghosts: int, corners: bool) -> Any:
    """A periodic field on the device. A step sends its faces through pinned buffers, then smooths it."""
    inside, whole = f"{ghosts}:N + {ghosts}", f"0:N + {2 * ghosts}"
    across, width = (whole, N + 2 * ghosts) if corners else (inside, N)
    cube = [N + 2 * ghosts] * 3
    sdfg = _sdfg("halo", u={"shape": cube, "storage": GPU}, v=_kept(cube))
    *exchanges, update = _steps(sdfg, 7)
    for axis in range(3):
        shape = [ghosts if other == axis else width for other in range(3)]
        for side, face, ghost in (("low", ghosts, N + ghosts), ("high", N, 0)):
            buffer = f"{side}_{axis}"
            sdfg.add_array(buffer, shape, dace.int32, PINNED)
            sent, received = (
                ", ".join(f"{at}:{at} + {ghosts}" if other == axis else across for other in range(3))
                for at in (face, ghost)
            )
            packed = ", ".join(f"0:{extent}" for extent in shape)
            _copy(exchanges[2 * axis], "u", sent, buffer, packed)
            _copy(exchanges[2 * axis + 1], buffer, packed, "u", received)
    smooth = _map(update, dict.fromkeys("ijk", inside), update.add_access("u"), _star(ghosts), STAR_SUM, "v")
    _copy(update, smooth, ", ".join([inside] * 3), "u", ", ".join([inside] * 3))
    return sdfg


def halo_reference(ghosts: int, corners: bool, u: np.ndarray, N: int, T: int, **faces: np.ndarray) -> None:
    inside = slice(ghosts, -ghosts)
    across = slice(None) if corners else inside
    for _ in range(T):
        for axis in range(3):
            turned = np.moveaxis(u, axis, 0)[:, across, across]
            low, high = (np.moveaxis(faces[f"{side}_{axis}"], axis, 0) for side in ("low", "high"))
            low[...], high[...] = turned[ghosts : 2 * ghosts], turned[N : N + ghosts]
            turned[-ghosts:], turned[:ghosts] = low, high
        u[inside, inside, inside] = _star_sum(u, ghosts)


def padded() -> Any:
    """A stencil on host fields whose rows and planes are padded."""
    cube, inside, whole = [N + 2] * 3, "1:N + 1, 1:N + 1, 1:N + 1", "0:N + 2, 0:N + 2, 0:N + 2"
    field = {
        "shape": cube,
        "strides": [(N + 3) * (N + 8), N + 8, 1],
        "total_size": (N + 2) * (N + 3) * (N + 8),
    }
    sdfg = _sdfg("padded", a=field, b=field, da=_kept(cube), db=_kept(cube))
    state = sdfg.add_state()
    uploaded = _copy(state, "a", whole, "da", whole)
    _copy(
        state,
        _map(state, dict.fromkeys("ijk", "1:N + 1"), uploaded, _star(1), STAR_SUM, "db"),
        inside,
        "b",
        inside,
    )
    return sdfg


def padded_reference(a: np.ndarray, b: np.ndarray, N: int, T: int) -> None:
    b[1:-1, 1:-1, 1:-1] = _star_sum(a, 1)


def fortran() -> Any:
    """Column-major host fields, and a row-major kernel."""
    shape, whole = [N, N + 1, 5], "0:N, 0:N + 1, 0:5"
    field = {"shape": shape, "strides": [1, N, N * (N + 1)]}
    sdfg = _sdfg("fortran", a=field, b=field, da=_kept(shape), db=_kept(shape))
    state = sdfg.add_state()
    ranges = {"i": "0:N", "j": "0:N + 1", "k": "0:5"}
    result = _map(state, ranges, _copy(state, "a", whole, "da", whole), ["i, j, k"], "x0 + 7 * i + k", "db")
    _copy(state, result, whole, "b", whole)
    return sdfg


def fortran_reference(a: np.ndarray, b: np.ndarray, N: int, T: int) -> None:
    b[...] = a + 7 * np.arange(N)[:, None, None] + np.arange(5)


def nested() -> Any:
    """A loop over planes, whose body is a nested SDFG with symbols of its own."""
    P, Q = dace.symbol("P"), dace.symbol("Q")
    plane = {"shape": [P, P], "storage": GPU}
    inner = dace.SDFG("plane")
    inner.add_symbol("level", dace.int32)
    for name, options in {"h": {"shape": [Q, P + 2, P + 2]}, "d": plane, "e": plane}.items():
        inner.add_array(name, dtype=dace.int32, **options)
    state, window = inner.add_state(), "level, 1:P + 1, 1:P + 1"
    uploaded = _copy(state, "h", window, "d", "0:P, 0:P")
    result = _map(state, {"i": "0:P", "j": "0:P"}, uploaded, ["j, i"], "x0 + level", "e")
    _copy(state, result, "0:P, 0:P", "h", window)

    sdfg = _sdfg("nested", h={"shape": [T, N, N]}, d=_kept([N - 2, N - 2]), e=_kept([N - 2, N - 2]))
    state = sdfg.add_state()
    entry, leave = state.add_map("planes", {"k": "0:T"}, dace.ScheduleType.Sequential)
    call = state.add_nested_sdfg(inner, ["h"], ["h", "d", "e"], {"P": N - 2, "Q": T, "level": "T - 1 - k"})
    state.add_memlet_path(
        state.add_access("h"), entry, call, dst_conn="h", memlet=sdfg.make_array_memlet("h")
    )
    for name in "hde":
        state.add_memlet_path(
            call, leave, state.add_access(name), src_conn=name, memlet=sdfg.make_array_memlet(name)
        )
    return sdfg


def nested_reference(h: np.ndarray, N: int, T: int) -> None:
    h[:, 1:-1, 1:-1] = h[:, 1:-1, 1:-1].transpose(0, 2, 1) + np.arange(T)[:, None, None]


def concurrent() -> Any:
    """Four independent fields in one state, which DaCe puts on four streams."""
    sdfg = _sdfg("concurrent")
    state, inside, whole = sdfg.add_state(), "1:N + 1, 1:N + 1, 1:N + 1", "0:N, 0:N, 0:N"
    for at, name in enumerate("abcd"):
        sdfg.add_array(name, [N + 2] * 3, dace.int32, PINNED if at % 2 else dace.StorageType.CPU_Heap)
        for device in (f"{name}_in", f"{name}_out"):
            sdfg.add_array(device, dtype=dace.int32, **_kept([N + 2] * 3))
        uploaded = _copy(state, name, inside, f"{name}_in", whole)
        result = _map(
            state, dict.fromkeys("ijk", "0:N"), uploaded, ["i, j, k"], f"x0 + {at + 1}", f"{name}_out"
        )
        _copy(state, result, whole, name, inside)
    return sdfg


def concurrent_reference(N: int, T: int, **fields: np.ndarray) -> None:
    for at, name in enumerate("abcd"):
        fields[name][1:-1, 1:-1, 1:-1] += at + 1


def small() -> Any:
    """Many small dense copies, where there is nothing to gain and only the cost of a call shows."""
    sdfg = _sdfg("small", h={"shape": [N], "storage": PINNED}, d=_kept([N]), e=_kept([N]))
    (state,) = _steps(sdfg, 1)
    moved = _copy(state, _copy(state, "h", "0:N", "d", "0:N"), "0:N - 1", "e", "1:N")
    _copy(state, moved, "1:N", "h", "1:N")
    return sdfg


def small_reference(h: np.ndarray, N: int, T: int) -> None:
    for _ in range(T):
        h[1:] = h[:-1].copy()


@dace.program
def _jacobi(a: dace.int32[N, N], b: dace.int32[N, N]):
    for _ in range(T):
        for i, j in dace.map[1 : N - 1, 1 : N - 1]:
            b[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) & 1023
        a[1:-1, 1:-1] = b[1:-1, 1:-1]


def jacobi() -> Any:
    """A Python program, moved to the GPU by DaCe's own transformation."""
    sdfg = _jacobi.to_sdfg()
    sdfg.apply_gpu_transformations()
    return sdfg


def jacobi_reference(a: np.ndarray, b: np.ndarray, N: int, T: int) -> None:
    for _ in range(T):
        a[1:-1, 1:-1] = b[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) & 1023


def shared_reshape() -> Any:
    """Each block loads a flat row into a square tile of shared memory, and writes it out transposed."""
    tile = {"shape": [8, 8], "storage": dace.StorageType.GPU_Shared, "transient": True}
    sdfg = _sdfg(
        "tiles", a={"shape": [N, 64], "storage": GPU}, b={"shape": [N, 8, 8], "storage": GPU}, tile=tile
    )
    state = sdfg.add_state()
    blocks, blocks_exit = state.add_map("blocks", {"n": "0:N"}, KERNEL)
    threads, threads_exit = state.add_map(
        "threads", {"i": "0:8", "j": "0:8"}, dace.ScheduleType.GPU_ThreadBlock
    )
    shared, turn = state.add_access("tile"), state.add_tasklet("turn", ["x"], ["y"], "y = x")
    state.add_memlet_path(state.add_access("a"), blocks, shared, memlet=dace.Memlet("a[n, 0:64]"))
    state.add_memlet_path(shared, threads, turn, dst_conn="x", memlet=dace.Memlet("tile[j, i]"))
    written = dace.Memlet("b[n, i, j]")
    state.add_memlet_path(
        turn, threads_exit, blocks_exit, state.add_access("b"), src_conn="y", memlet=written
    )
    return sdfg


def shared_reshape_reference(a: np.ndarray, b: np.ndarray, N: int, T: int) -> None:
    b[...] = a.reshape(N, 8, 8).transpose(0, 2, 1)


def hazards() -> Any:
    """Pinned memory that the host overwrites after an upload, and reads after a parallel map of downloads."""
    pinned, whole, square = {"shape": [N, N], "storage": PINNED}, "0:N, 0:N", {"i": "0:N", "j": "0:N"}
    sdfg = _sdfg("hazards", a=pinned, b=pinned, c={"shape": [N, N]}, d=_kept([N, N]))
    upload = sdfg.add_state()
    uploaded = _copy(upload, "a", whole, "d", whole)
    overwritten = _map(upload, square, None, [], "i - j", "a", dace.ScheduleType.Sequential)
    upload.add_nedge(uploaded, upload.entry_node(upload.in_edges(overwritten)[0].src), dace.Memlet())

    state, node = sdfg.add_state_after(upload), CopyLibraryNode("row")
    rows, rows_exit = state.add_map("rows", {"r": "0:N"}, dace.ScheduleType.CPU_Multicore)
    downloaded = state.add_access("b")
    state.add_memlet_path(
        state.add_access("d"), rows, node, dst_conn="_cpy_in", memlet=dace.Memlet("d[0:N, r]")
    )
    state.add_memlet_path(node, rows_exit, downloaded, src_conn="_cpy_out", memlet=dace.Memlet("b[r, 0:N]"))
    _map(state, square, downloaded, ["i, j"], "x0 + 1", "c", dace.ScheduleType.Sequential)
    return sdfg


def hazards_reference(a: np.ndarray, b: np.ndarray, c: np.ndarray, N: int, T: int) -> None:
    b[...] = a.T
    c[...] = b + 1
    a[...] = np.subtract.outer(np.arange(N), np.arange(N))


def _halo_program(ghosts: int, corners: bool, alone: Literal["right", "refused"]) -> Program:
    build, reference = partial(halo, ghosts, corners), partial(halo_reference, ghosts, corners)
    return Program(build, reference, alone, {"N": 256, "T": 2}, lambda steps: 13 * steps)


PROGRAMS = {
    "halo": _halo_program(2, False, "right"),
    "halo-thin-with-corners": _halo_program(1, True, "right"),
    "halo-thin": _halo_program(1, False, "refused"),
    "padded": Program(padded, padded_reference, "right"),
    "fortran": Program(fortran, fortran_reference, "wrong", {"N": 512, "T": 1}),
    "nested": Program(nested, nested_reference, "right", {"N": 512, "T": 16}, lambda steps: 2 * steps),
    "concurrent": Program(concurrent, concurrent_reference, "right", copies=lambda steps: 8),
    "small": Program(small, small_reference, "right", {"N": 256, "T": 200}, lambda steps: 3 * steps),
    "jacobi": Program(jacobi, jacobi_reference, "right", {"N": 1024, "T": 20}, lambda steps: 4 + steps),
    "shared-reshape": Program(shared_reshape, shared_reshape_reference, "unsafe"),
    "hazards": Program(hazards, hazards_reference, "unsafe"),
    "default-stream": Program(hazards, hazards_reference, "unsafe", streams=-1),
}


def random_arguments(sdfg: Any, symbols: dict[str, int], seed: int = 0) -> dict[str, np.ndarray]:
    """A NumPy array in the SDFG's layout for each of its arguments. `base` is the whole padded buffer."""
    rng, arrays = np.random.default_rng(seed), {}
    for name, array in sdfg.arglist().items():
        if isinstance(array, dace.data.Array):
            size, shape, strides = (
                [int(dace.symbolic.evaluate(value, symbols)) for value in values]
                for values in ([array.total_size], array.shape, array.strides)
            )
            buffer = rng.integers(0, 1000, size, np.int32)
            arrays[name] = np.ndarray(shape, np.int32, buffer, strides=[4 * stride for stride in strides])
    return arrays
