"""A small graph that runs every copy kernel. As a script, it runs that on a GPU, for compute-sanitizer."""

import sys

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
    graph,
    kernel,
    loop,
    threads,
    transient,
)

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
    add(array(DEVICE, 1500, 3), "", array(DEVICE, 1500, 3, layout="F"), implementation="TiledTranspose")
    add(
        array(DEVICE, 9, 211, dtype="uint8"), "[:, 3:204]", array(DEVICE, 9, 205, dtype="uint8"), "[:, 2:203]"
    )
    # With misaligned arrays, no kernel fits but the most general one.
    add(array(DEVICE, 9, 70, dtype="complex128"), "[:, ::2]", array(DEVICE, 9, 35, dtype="complex128"))
    add(array(DEVICE, 15, 23), "[:, 1:]", array(DEVICE, 22, 16), "[:, 1:]", reshape="C")
    add(
        array(PINNED, 20, 50), "[:, 1:41]", array(DEVICE, 20, 40, layout="F"), implementation="ZeroCopyKernel"
    )
    add(array(DEVICE, 20, 40), "", array(PINNED, 20, 50), "[:, 1:41]", implementation="ZeroCopyKernel")
    add(array(HEAP, 20, 50), "[:, 1:41]", array(DEVICE, 20, 40, layout="F"), implementation="StagedMemcpy")
    add(array(DEVICE, 20, 80), "[:, ::2]", array(HEAP, 20, 40), implementation="StagedMemcpy")

    arrays |= {"g": array(DEVICE, 2, 3, 70), "tile": transient(SHARED, 70), "own": transient(REGISTER, 2)}
    reverse = threads(compute("g[b, k, t]", "x + z", x="tile[69-t]", z="own[1]"), t="0:70")
    body.append(kernel(loop(copy("g[b, k]", "tile"), copy("tile[0:2]", "own"), reverse, k="0:3"), b="0:2"))
    body.append(kernel(copy("g[0, 0, i]", "g[1, 1, i]"), i="0:70"))
    return graph(arrays, *body)


def run_batch_kernels(target):
    """With descriptors in the parameters and on the device, over whole batches and over parts of a stream."""
    for route, way in ("device", "kernel"), ("pinned_upload", "kernel"), ("pageable_download", "staged"):
        check_random_table(target, route, way, True, 1)


if __name__ == "__main__":
    cuda = import_cupy().cuda
    cuda.set_allocator(None)  # In a pool, a stray access would hit another array.
    run_batch_kernels("cuda")
    report = verify(every_kernel(), target="cuda")
    print(report)
    sys.exit(not report.ok)
