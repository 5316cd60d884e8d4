"""Small live SDFGs, for any supported version of DaCe."""

import json

import dace
import numpy as np

from copyplan.dace import PlanCopies

HEAP, PINNED, GPU = dace.StorageType.CPU_Heap, dace.StorageType.CPU_Pinned, dace.StorageType.GPU_Global


def saved(sdfg):
    return json.loads(dace.serialize.dumps(sdfg.to_json()))


def planned(sdfg, policy="tuned", **options):
    PlanCopies(policy, **options).apply_pass(sdfg, {})
    sdfg.validate()
    return sdfg


def nodes_of(sdfg, kind):
    return [node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, kind)]


def program(*memlets, **arrays):
    """One state of copies, written `a[...] -> b[...]`, over arrays given as (shape, storage[, strides])."""
    sdfg = dace.SDFG("copies")
    for name, (shape, storage, *strides) in arrays.items():
        sdfg.add_array(name, shape, dace.int32, storage, strides=strides[0] if strides else None)
    add_copies(sdfg.add_state(), *memlets)
    return sdfg


def add_copies(state, *memlets):
    for text in memlets:
        read, written = text.split(" -> ")
        memlet, (name, _, subset) = dace.Memlet(read), written.rstrip("]").partition("[")
        memlet.other_subset = dace.subsets.Range.from_string(subset) if subset else None
        state.add_nedge(state.add_read(memlet.data), state.add_write(name), memlet)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def host_assignment(state, source, read, written):
    """A tasklet that stores the element `read` of an access node, or 9 after it."""
    tasklet = state.add_tasklet("assign", ["x"] if read else [], ["y"], "y = x" if read else "y = 9")
    state.add_edge(source, None, tasklet, "x" if read else None, dace.Memlet(read))
    target = state.add_write(written.partition("[")[0])
    state.add_edge(tasklet, "y", target, None, dace.Memlet(written))
