"""Random graphs that need mirrors, and their meaning in plain NumPy, where storages play no part."""

import random

import numpy as np

from copyplan import GraphBuilder
from copyplan.model.nodes import Copy, Map

SYMBOLS = ("N", "M", "K", "P")
CODE = "y = (3 * x + z + 1) % 1009;"
POISON = -77777


class Refused(Exception):
    """The graph has no meaning at these symbol values."""


def allocate(array, symbols, fill):
    """A flat buffer from `fill(size)` with some room around the array, and the array as a view of it."""
    shape = [max(extent.evaluate(symbols), 0) for extent in array.shape]
    strides = [stride.evaluate(symbols) for stride in array.strides]
    reach = [
        (extent - 1) * stride if all(shape) else 0 for extent, stride in zip(shape, strides, strict=True)
    ]
    buffer = fill(sum(map(abs, reach)) + 5).astype(np.int32)
    first = 2 - sum(min(step, 0) for step in reach)
    return buffer, np.lib.stride_tricks.as_strided(buffer[first:], shape, [4 * stride for stride in strides])


def run(graph, symbols):
    """The arguments' whole buffers after the graph has run on seeded data."""
    buffers, views = {}, {}
    for name, array in graph.arrays.items():
        rng = np.random.default_rng(list(name.encode()))
        fill = (lambda n: np.full(n, POISON)) if array.transient else (lambda n, r=rng: r.integers(0, 999, n))
        buffers[name], views[name] = allocate(array, symbols, fill)
    execute(graph.body, symbols, views)
    return {name: buffers[name].tolist() for name, array in graph.arrays.items() if not array.transient}


def values_of(axis, symbols):
    try:
        return range(*(part.evaluate(symbols) for part in axis[:3]))
    except ValueError as error:
        raise Refused from error


def select(access, symbols, views):
    axes = [values_of(axis, symbols) for axis in access.ranges]
    view = views[access.array]
    if all(axes) and any(min(a) < 0 or max(a) >= size for a, size in zip(axes, view.shape, strict=True)):
        raise Refused
    return view, (np.ix_(*map(list, axes)) if all(axes) else None)


def execute(body, symbols, views):
    for node in body:
        if isinstance(node, Map):
            iterate(list(node.ranges.items()), node.body, symbols, views)
        elif isinstance(node, Copy):
            (src, reads), (dst, writes) = select(node.src, symbols, views), select(node.dst, symbols, views)
            if (reads is None) != (writes is None):
                raise Refused
            if reads is not None:
                dst[writes] = np.reshape(src[reads], np.shape(dst[writes]))
        else:
            x, z = (view[at].item() for view, at in (select(node.inputs[n], symbols, views) for n in "xz"))
            view, at = select(node.outputs["y"], symbols, views)
            view[at] = (3 * x + z + 1) % 1009 if POISON not in (x, z) else POISON


def iterate(ranges, body, symbols, views):
    if not ranges:
        execute(body, symbols, views)
        return
    for value in values_of(ranges[0][1], symbols):
        iterate(ranges[1:], body, {**symbols, ranges[0][0]: value}, views)


RANGES = ["0:N", "0:N", "0:M", "0:M", "1:N-1", "0:3", "0:N:2", "1:M:3", "N-1:-1:-1", "M:0:-2", "0:N:K", "K:N"]
NESTED_RANGES = ["0:{0}", "{0}:N", "{0}:min({0}+2, N)", "{0}:0:-1"]
INDICES = [
    *["{0}"] * 8,
    *[
        "{0}+1",
        "2*{0}",
        "2*{0}+1",
        "3*{0}+K",
        "N-{0}",
        "{0}+{1}",
        "{0}*M+{1}",
        "2*{0}+{1}",
        "K*{0}",
        "0",
        "2",
        "K",
    ],
    *["{0}//2", "{0}%3", "{0}*{0}", "{0}*{1}", "{0}//K", "({0}+1)%N", "max({0}-1, 0)", "min({0}+1, N-1)"],
    *["(K-1)*{0}+4", "{0}-1", "7//({0}+1)", "{0}-{1}+3"],
]
SLICES = ["{}:{}+3", "{}:{}+6:2", "{}+2:{}-1:-1", "{}+7:{}:-3", "{}:{}+3*K:K"]
SIZES = ["N", "N+1", "M", "P", "P", "P", "P", "14", "14", "2*N+4"]


def random_layout(rng, rows, columns):
    padded = {"strides": [f"{columns}+3", 1]}
    return rng.choice([{}, {"layout": "F"}, padded, {"strides": [-2, f"2*({rows})+1"]}])


def tangled_graph(seed):
    """Any mixture of maps, indices and uses. Iterations of a kernel may race: it only runs in `run`."""
    rng, builder = random.Random(seed), GraphBuilder("tangled", SYMBOLS)
    for name, storage in (("d", "GPU_Global"), ("e", "GPU_Global"), ("h", "CPU_Heap"), ("p", "CPU_Pinned")):
        shape = rng.choices(SIZES, k=2)
        builder.array(name, "int32", shape, storage, **random_layout(rng, *shape))

    def index(names):
        return rng.choice(INDICES).format(*rng.choices(names or ["1"], k=2))

    def element(names):
        return f"{rng.choice('ddhhep')}[{index(names)}, {index(names)}]"

    def row(array, names, form):
        start = index(names)
        return f"{array}[{', '.join(rng.sample([index(names), form.format(start, start)], 2))}]"

    def nodes(names, in_kernel):
        for _ in range(rng.choice([1, 1, 2, 3] if len(names) < 2 else [1])):
            if len(names) < 3 and rng.random() < (0.85 if not names else 0.45):
                ranges = {}
                for name in "ijkl"[len(names) : len(names) + rng.choice([1, 2])]:
                    outer = [*names, *ranges]
                    nested = outer and rng.random() < 0.25
                    ranges[name] = (
                        rng.choice(NESTED_RANGES).format(outer[-1]) if nested else rng.choice(RANGES)
                    )
                kernel = not in_kernel and rng.random() < 0.45
                with builder.map("loop", ranges, "GPU_Device" if kernel else "Sequential"):
                    nodes([*names, *ranges], in_kernel or kernel)
            elif rng.random() < 0.25:
                src, dst = rng.sample("dehp", 2)
                builder.copy("move", row(src, names, rng.choice(SLICES)), row(dst, names, rng.choice(SLICES)))
            else:
                builder.tasklet(
                    "mix", {"x": element(names), "z": element(names)}, {"y": element(names)}, CODE
                )

    nodes([], False)
    return builder.build()


def orderly_graph(seed, maps):
    """Maps free of races, each with arrays of its own, whose writes are whole, partial or strided."""
    rng, builder = random.Random(seed), GraphBuilder("orderly", ("N", "M"))
    for number in range(maps):
        kernel = rng.random() < 0.5
        far, near = ("CPU_Heap", "GPU_Global") if kernel else ("GPU_Global", "CPU_Heap")
        axes = [
            rng.choice([("{}", "{}"), ("{}+1", "{}+2"), ("2*{}+1", "2*{}+1"), ("3*{}", "3*{}")]) for _ in "ij"
        ]
        index = ", ".join(axis[0].format(name) for axis, name in zip(axes, "ij", strict=True))
        shape = [axis[1].format(size) for axis, size in zip(axes, "NM", strict=True)]
        out = builder.array(f"out{number}", "int32", shape, far, **random_layout(rng, *shape)).name
        table = builder.array(f"table{number}", "int32", ["M", "N"], far, **random_layout(rng, "M", "N")).name
        local = builder.array(f"local{number}", "int32", ["N", "M"], near).name
        columns = rng.choice(["0:M", "0:M", "1:M-1", "0:M:2", "M-1:-1:-1", "0:min(i, M)"])
        x = rng.choice([f"{table}[j, i]", f"{table}[(j+1)%M, i//2]", f"{out}[{index}]"])
        schedule = "GPU_Device" if kernel else rng.choice(["Sequential", "CPU_Multicore"])
        with builder.map(f"map{number}", {"i": "0:N", "j": columns}, schedule):
            builder.tasklet("mix", {"x": x, "z": f"{local}[i, j]"}, {"y": f"{out}[{index}]"}, CODE)
    return builder.build()
