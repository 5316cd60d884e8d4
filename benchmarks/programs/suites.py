"""The fixed programs: eleven of many copies, and seven of index arrays, fills and conversions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from benchmarks.programs.drafts import DEVICE, HEAP, PINNED, Case, Draft, Size, copy, kernel

SUITES = ("many", "symbolic", "kinds")


def suite(name: str, shrunk: bool = False) -> list[Case]:
    """The programs of a suite; if `shrunk`, with few and small arrays."""
    if name == "kinds":
        return [draft.case("kinds") for draft in _kinds(shrunk)]
    cases = [draft.case("many") for draft in _many(False, shrunk)]
    if name == "many":
        return cases
    twins = (draft.case("many") for draft in _many(True, shrunk))
    return [replace(case, symbolic=twin) for case, twin in zip(cases, twins, strict=True)]


def _many(symbolic: bool, shrunk: bool) -> Iterator[Draft]:
    for verb, side, storage in (
        ("pack", "device", DEVICE),
        ("pack", "pinned", PINNED),
        ("unpack", "pinned", PINNED),
        ("pack", "heap", HEAP),
    ):
        draft = Draft(f"halo_{verb}_{side}", symbolic, N=6 if shrunk else 128)
        halo(draft, ["N"] * 3, 2, 1 if shrunk else 5, "float64", storage, unpack=verb == "unpack")
        yield draft
    for side, storage in ("device", DEVICE), ("pinned", PINNED), ("heap", HEAP):
        draft = Draft(f"weights_{side}", symbolic, W=2 if shrunk else 64)
        sizes = _resnet_tensors((1,) if shrunk else (3, 4, 6, 3))
        tensors(draft, [("float32", [size]) for size in sizes], storage, DEVICE)
        yield draft
    draft = Draft("small_results", symbolic, N=64)
    tensors(draft, [("float32", [f"{1 << at % 6}*N"]) for at in range(6 if shrunk else 60)], DEVICE, HEAP)
    yield draft

    draft = Draft("planes_pinned", symbolic, K=4 if shrunk else 256, N=64)
    draft.array("h", "float32", ["K", "N+8", "N+8"], PINNED)
    draft.array("d", "float32", ["K", "N", "N"], DEVICE)
    draft.loop("planes", "k", "K", copy("plane", "h[k, 4:-4, 4:-4]", "d[k]"))
    yield draft

    draft = Draft("duplex", symbolic, N=64 if shrunk else 1 << 23)
    for name, storage in ("next", PINNED), ("input", DEVICE), ("output", DEVICE), ("last", PINNED):
        draft.array(name, "float64", ["N"], storage)
    draft.copy("up", "next", "input")
    draft.copy("down", "output", "last")
    yield draft

    draft = Draft("through", symbolic, C=3 if shrunk else 16, N=64 if shrunk else 1 << 19)
    pipeline(draft, "float64", PINNED, "b = a + 1;")
    yield draft


def _resnet_tensors(blocks_by_stage: Sequence[int]) -> Iterator[str]:
    """The sizes of a ResNet's bottleneck blocks: each convolution, and the four vectors of its norm."""
    for stage, blocks in enumerate(blocks_by_stage):
        for weights, channels in ((4, 1), (9, 1), (4, 4)) * blocks:
            yield f"{weights * 4**stage}*W*W"
            yield from [f"{channels * 2**stage}*W"] * 4


def halo(
    draft: Draft,
    interior: Sequence[Size],
    width: int,
    fields: int,
    dtype: str,
    storage: str,
    *,
    unpack: bool = False,
    layout: str = "C",
    corners: bool = True,
) -> None:
    """Copies between fields on the device and a buffer for each neighbour, which holds all fields."""
    for at in range(fields):
        draft.array(f"f{at}", dtype, [f"{n}+{2 * width}" for n in interior], DEVICE, layout=layout)
    for sides in product("mop", repeat=len(interior)):
        crossed = len(sides) - sides.count("o")
        if not crossed or (crossed > 1 and not corners):
            continue
        buffer, slices, shape = f"buf_{''.join(sides)}", [], []
        for side, n in zip(sides, interior, strict=True):
            low, high = (0, f"{n}+{width}") if unpack else (width, n)
            start, extent = {"m": (low, width), "o": (width, n), "p": (high, width)}[side]
            slices.append(f"{draft.size(start)}:{draft.size(f'{start}+{extent}')}")
            shape.append(extent)
        if layout == "C":
            draft.array(buffer, dtype, [fields, *shape], storage)
        else:
            draft.array(buffer, dtype, [*shape, fields], storage, layout=layout)
        for at in range(fields):
            ends = f"f{at}[{', '.join(slices)}]", f"{buffer}[{at if layout == 'C' else f'..., {at}'}]"
            draft.copy(f"{buffer}_{at}", *(reversed(ends) if unpack else ends))


def tensors(draft: Draft, kinds: Sequence[tuple[str, Sequence[Size]]], src: str, dst: str) -> None:
    """A whole copy of an array of each dtype and shape."""
    for at, (dtype, shape) in enumerate(kinds):
        draft.array(f"s{at}", dtype, shape, src)
        draft.array(f"d{at}", dtype, shape, dst)
        draft.copy(f"t{at}", f"s{at}", f"d{at}")


def pipeline(draft: Draft, dtype: str, host: str, code: str) -> None:
    """`C` chunks of `N` elements, each uploaded, changed by a kernel and downloaded."""
    draft.array("x", dtype, ["C", "N"], host)
    draft.array("d", dtype, ["C", "N"], DEVICE, transient=True)
    draft.array("y", dtype, ["C", "N"], host)
    step = kernel(draft.size("N"), "d[c, i]", "d[c, i]", code)
    draft.loop("chunks", "c", "C", copy("up", "x[c]", "d[c]"), step, copy("down", "d[c]", "y[c]"))


def _kinds(shrunk: bool) -> Iterator[Draft]:
    for name, src, dst in ("kv_offload", "gpu", "cpu"), ("kv_restore", "cpu", "gpu"):
        draft = Draft(name, version=2, pages=8 if shrunk else 256, moved=3 if shrunk else 48)
        draft.array("gpu_ids", "int32", ["moved"], HEAP)
        draft.array("cpu_ids", "int32", ["moved"], HEAP)
        for layer in range(2 if shrunk else 32):
            draft.array(f"gpu{layer}", "float16", [2, "pages", 16, 2, 128], DEVICE)
            draft.array(f"cpu{layer}", "float16", [2, "pages", 16, 2, 128], PINNED)
            draft.copy(f"layer{layer}", f"{src}{layer}[:, {src}_ids]", f"{dst}{layer}[:, {dst}_ids]")
        yield draft

    draft = Draft("embedding_heap", version=2, rows=40 if shrunk else 400_000, B=8 if shrunk else 32_768)
    draft.array("table", "float32", ["rows", 128], HEAP)
    draft.array("ids", "int64", ["B"], HEAP)
    draft.array("batch", "float32", ["B", 128], DEVICE)
    draft.copy("lookup", "table[ids]", "batch")
    yield draft

    draft = Draft("ghost_fill", version=2, N=6 if shrunk else 128)
    for at in range(1 if shrunk else 5):
        draft.array(f"f{at}", "float64", ["N+4"] * 3, DEVICE)
        for wall, (axis, side) in enumerate(product(range(3), (":2", "-2:"))):
            slices = ", ".join(["2:-2"] * axis + [side] + [":"] * (2 - axis))
            draft.body.append({"fill": f"f{at}_{wall}", "dst": f"f{at}[{slices}]", "value": 1.5})
    yield draft

    draft = Draft("output_f32", version=2, N=6 if shrunk else 256)
    draft.array("s", "float64", ["N+6"] * 3, DEVICE)
    draft.array("d", "float32", ["N"] * 3, HEAP)
    draft.copy("cast", "s[3:-3, 3:-3, 3:-3]", "d", convert=True)
    yield draft

    draft = Draft("weights_f16", version=2, N=8 if shrunk else 4096)
    draft.array("s", "float32", ["N", "2*N"], HEAP)
    draft.array("d", "float16", ["N", "2*N"], DEVICE)
    draft.copy("cast", "s", "d", convert=True)
    yield draft

    draft = Draft("images_f16", version=2, B=2 if shrunk else 128, N=6 if shrunk else 224)
    planar = [draft.size(stride) for stride in ("3*N*N", "N", 1, "N*N")]
    draft.array("s", "uint8", ["B", "N", "N", 3], HEAP)
    draft.array("d", "float16", ["B", "N", "N", 3], DEVICE, strides=planar)
    draft.copy("cast", "s", "d", convert=True)
    yield draft
