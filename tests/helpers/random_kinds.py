"""Random fills, conversions, permutations and index arrays, with steps, layouts and symbolic sizes."""

import random

from copyplan.checks.dtypes import no_conversion
from copyplan.model.dtypes import DTYPES
from tests.helpers.graph_kit import DEVICE, SHARED, array, graph, kernel, loop, threads, transient

VALUES = {"bool": [True, 0], "int": [0, 7, 100], "float": [0, -0.0, 1.5, "nan"], "complex": [0, [1, "-inf"]]}
SIZES = {"N": 3, "M": 5}
"""The extents that stand for a symbol."""


class Kinds:
    """Draws one node at a time, each with arrays of its own."""

    def __init__(self, seed):
        self.draw, self.arrays = random.Random(seed), {}

    def end(self, extents, dtype, storage, index_storage):
        """The text of a subset with these extents. With `index_storage`, one axis has an index array."""
        draw, shape, items = self.draw, [], []
        indexed = draw.randrange(len(extents)) if index_storage else None
        for axis, extent in enumerate(extents):
            if draw.random() < 0.15:
                shape, items = [*shape, 3], [*items, "1"]
            step, margin = draw.choice([1, 1, 1, 2, -1]), draw.choice([0, 0, 1, 3])
            if axis == indexed:
                held = array(index_storage, f"{abs(step)}*{extent}", dtype=draw.choice(["int32", "int64"]))
                shape.append(f"2*{extent} + {margin}")
                items.append(f"{self.declare(held)}[::{step}]")
            else:
                shape.append(f"{abs(step)}*{extent} + {margin}")
                items.append(f"{extent} - 1::-1" if step < 0 else f"{margin}::{step}")
        name = self.declare(array(storage, *shape, dtype=dtype, layout=draw.choice("CCF")))
        return f"{name}[{', '.join(items)}]"

    def declare(self, entry):
        self.arrays[name := f"a{len(self.arrays)}"] = entry
        return name

    def node(self, src, dst, indices):
        """A copy or fill between two storages. `indices` are the storages that index arrays may have."""
        draw = self.draw
        extents = draw.choices([1, 2, 4, 6, 17, 16, *SIZES], k=draw.randint(1, 3))
        to, name = draw.choice(list(DTYPES.values())), f"node {len(self.arrays)}"
        by = [draw.choice(indices) if draw.random() < 0.4 else None for _ in range(2)]
        if draw.random() < 0.2:
            value = draw.choice(next(values for kind, values in VALUES.items() if kind in to.name))
            return {"fill": name, "dst": self.end(extents, to.name, dst, by[1]), "value": value}
        source = draw.choice(list(DTYPES.values()))
        source = to if draw.random() < 0.4 or no_conversion(source, to) else source
        axes = draw.sample(range(len(extents)), len(extents))
        written, keys = [extents[axis] for axis in axes], {"axes": axes, "convert": True}
        if draw.random() < 0.25:
            written, keys["reshape"] = draw.sample(written, len(written)), draw.choice("CF")
        ends = self.end(extents, source.name, src, by[0]), self.end(written, to.name, dst, by[1])
        return {"copy": name, "src": ends[0], "dst": ends[1], **keys}

    def in_kernel(self):
        """A node in a thread, in a thread of a block, or shared by a block."""
        node, place = self.node(DEVICE, DEVICE, [DEVICE]), self.draw.randrange(3)
        if place == 2:
            tile = self.declare(transient(SHARED, 4, 3, dtype="float16"))
            read = self.end([3, 4], "float64", DEVICE, DEVICE)
            body = [
                {"fill": f"clear {tile}", "dst": tile, "value": 2},
                {"copy": f"load {tile}", "src": read, "dst": tile, "axes": [1, 0], "convert": True},
                {"fill": f"edge {tile}", "dst": f"{tile}[0]", "value": "inf"},
                {"copy": f"store {tile}", "src": tile, "dst": self.end([4, 3], "float16", DEVICE, DEVICE)},
            ]
            return kernel(node, *body, i="0:1")
        return kernel(threads(node, t="0:1") if place else node, i="0:1")

    def graph(self, nodes):
        """The nodes, of which some are repeated by a loop."""
        body = [loop(node, trip="0:2") if self.draw.random() < 0.1 else node for node in nodes]
        return graph(self.arrays, *body, symbols=" ".join(SIZES))
