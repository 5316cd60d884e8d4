"""A small graph that runs every copy kernel. As a script, it runs that on a GPU, for compute-sanitizer."""

import sys

import numpy as np

import copyplan
from copyplan.runtime.build.toolchain import import_cupy
from copyplan.verification import verify
from tests.helpers.batch_tables import check_random_table
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    REGISTER,
    SHARED,
    array,
    compute,
    copy,
    fill,
    graph,
    kernel,
    loop,
    threads,
    transient,
)
from tests.helpers.runtime import on_device, on_host, pinned, refusal

WORDS = {"uint8": 1, "uint16": 2, "uint32": 4, "uint64": 8, "complex128": 16}


def every_kernel():
    arrays, body = {}, []

    def add(src, src_subset, dst, dst_subset="", implementation="MappedTasklet", **fields):
        name = f"c{len(body)}"
        arrays.update({f"{name}_src": src, f"{name}_dst": dst})
        body.append(
            copy(
                f"{name}_src{src_subset}", f"{name}_dst{dst_subset}", implementation=implementation, **fields
            )
        )

    for dtype, size in WORDS.items():
        wide = array(DEVICE, 37, 140, dtype=dtype)
        add(wide, "[:, ::2]", wide, "[::-1, 1::2]")
        add(wide, "", wide | {"layout": "F"}, implementation="TiledTranspose")
        if size < 4:
            add(wide, "[:, 1:139:2]", array(DEVICE, 37, 69, dtype=dtype))
        if size <= 4:
            for shape in (
                (144, 176),
                (12, 7, 28),
                (8, 2, 3, 2, 2, 3, 16),
                (1009, {1: 3967, 2: 991, 4: 495}[size]),
            ):
                turned = array(DEVICE, *shape, dtype=dtype)
                add(turned, "", turned | {"layout": "F"}, implementation="TiledTranspose")
    add(array(DEVICE, 1500, 3), "", array(DEVICE, 1500, 3, layout="F"), implementation="TiledTranspose")
    add(
        array(DEVICE, 9, 211, dtype="uint8"), "[:, 3:204]", array(DEVICE, 9, 205, dtype="uint8"), "[:, 2:203]"
    )
    # With misaligned arrays, only the most general kernel fits: none of narrower words has so many axes.
    deep = array(DEVICE, 3, 3, 3, 3, 9, dtype="complex128")
    add(deep, "[1:, 1:, 1:, 1:, ::2]", array(DEVICE, 2, 2, 2, 2, 5, dtype="complex128"))
    add(array(DEVICE, 15, 23), "[:, 1:]", array(DEVICE, 22, 16), "[:, 1:]", reshape="C")
    add(
        array(PINNED, 20, 50), "[:, 1:41]", array(DEVICE, 20, 40, layout="F"), implementation="ZeroCopyKernel"
    )
    add(array(DEVICE, 20, 40), "", array(PINNED, 20, 50), "[:, 1:41]", implementation="ZeroCopyKernel")
    add(array(HEAP, 20, 50), "[:, 1:41]", array(DEVICE, 20, 40, layout="F"), implementation="StagedMemcpy")
    add(array(DEVICE, 20, 80), "[:, ::2]", array(HEAP, 20, 40), implementation="StagedMemcpy")
    for dtype in ("float16", "int16"):
        turned = array(DEVICE, 24, 41, dtype=dtype, layout="F")
        add(array(DEVICE, 24, 41, dtype="float32"), "", turned, implementation="ElementKernel", convert=True)
    add(array(DEVICE, 5, 600, 4, dtype="uint8"), "[:, 7:, 1:]", array(DEVICE, 5, 593, 3, dtype="uint8"))

    arrays |= {"g": array(DEVICE, 2, 3, 70), "tile": transient(SHARED, 70), "own": transient(REGISTER, 2)}
    reverse = threads(compute("g[b, k, t]", "x + z", x="tile[69-t]", z="own[1]"), t="0:70")
    body.append(kernel(loop(copy("g[b, k]", "tile"), copy("tile[0:2]", "own"), reverse, k="0:3"), b="0:2"))
    body.append(kernel(copy("g[0, 0, i]", "g[1, 1, i]"), i="0:70"))
    return graph(arrays, *body)


def run_batch_kernels(target):
    """With descriptors in the parameters and on the device, over whole batches and over parts of a stream."""
    for route, way in ("device", "kernel"), ("pinned_upload", "kernel"), ("pageable_download", "staged"):
        check_random_table(target, route, way, True, 1)


def run_bad_indices(target):
    """Entries far outside their axes, and just outside, for the kernel of each route. The good ones move."""
    arrays = {"ids": array(DEVICE, 6, dtype="int64"), "rows": array(DEVICE, 6, 12)}
    arrays |= {"picked": array(DEVICE, 6, 12), "far": array(PINNED, 6, 12), "heap": array(HEAP, 6, 12)}
    arrays |= {"filled": array(DEVICE, 6, 12), "placed": array(DEVICE, 6, 12, dtype="float64")}
    body = (
        copy("rows[ids]", "picked"),
        copy("rows[ids]", "far"),
        copy("rows[ids]", "heap"),
        fill("filled[ids]", 7),
    )
    body += (copy("far", "placed[ids]", convert=True, implementation="StagedMemcpy"),)
    rows, ids, good = (
        np.arange(1, 73, dtype="int32").reshape(6, 12),
        [-1, 5, 6, 1 << 40, 0, -(1 << 63)],
        [1, 4],
    )
    given = {name: on_device(target, 0 * rows) for name in ("picked", "filled")}
    given |= {"ids": on_device(target, np.array(ids)), "rows": on_device(target, rows)}
    given |= {"far": pinned(target, 0 * rows), "heap": 0 * rows, "placed": on_device(target, 0.0 * rows)}
    with copyplan.compile(graph(arrays, *body), policy="tuned", target=target) as program:
        assert refusal(program, given).code == "out-of-bounds"
    picked, filled, placed = (0 * rows for _ in range(3))
    picked[good], filled[[5, 0]], placed[[5, 0]] = rows[[5, 0]], 7, rows[[5, 0]]
    expected = {"picked": picked, "far": picked, "heap": picked, "filled": filled, "placed": placed}
    for name, values in expected.items():
        assert np.array_equal(on_host(given[name]), values), name


if __name__ == "__main__":
    cuda = import_cupy().cuda
    cuda.set_allocator(None)  # In a pool, a stray access would hit another array.
    run_batch_kernels("cuda")
    run_bad_indices("cuda")
    report = verify(every_kernel(), target="cuda")
    print(report)
    sys.exit(not report.ok)
