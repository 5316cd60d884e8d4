"""A program under construction: its arrays, its symbols and the calls to make."""

from random import Random
from typing import NamedTuple

from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, compute, copy

ROWS = 5
LEAST_WIDTH = 24
HOST = (HEAP, PINNED)
ANYWHERE = (HEAP, PINNED, DEVICE, DEVICE)
# What a tasklet makes of `x` and `z`. Each is defined for any bits.
FORMULAS = {
    "uint8": "3 * x + z",
    "int16": "3 * x + z",
    "uint32": "3 * x + z",
    "uint64": "3 * x + z",
    "int64": "(x >> 1) ^ z",
    "float16": "x - z",
    "float32": "x - z",
    "float64": "x - z",
    "complex64": "z; y.re = x.im",
    "complex128": "z; y.re = x.im",
}


class Call(NamedTuple):
    """Values of the symbols, and which arguments start how many elements into the buffer of another."""

    values: dict
    aliases: dict
    refusal: str | None = None


class Draft:
    """Names start with `p<seed>_`, so that programs can be joined into one graph.

    Most arrays have `ROWS` rows of `width` elements, and are drawn from a pool, so that the parts of a
    program depend on each other. Arguments that share memory in the second call are one *family*.

    Attributes:
        width: A number or a symbol, of at least `LEAST_WIDTH`.
        trips: A count from 0 to `ROWS`. As a symbol that is not bound, it is 0 in one call.
        bound: The symbols that are bound at planning.
    """

    def __init__(self, seed):
        self.seed, self.random = seed, Random(f"program {seed}")
        self.arrays, self.body, self.bound, self.aliases = {}, [], {}, {}
        self.needs_mirrors, self.index_arrays = False, set()
        self._values, self._pool, self._refusals = {}, [], []
        self._dtypes = self.random.sample(sorted(FORMULAS), 2)
        self.dtype = self._dtypes[0]
        self.width = self._size("N", [self.random.randrange(LEAST_WIDTH, 70) for _ in range(3)])
        self.trips = self._size("T", self.random.sample([0, self.pick(1, 2), self.pick(3, ROWS)], 3))

    def calls(self):
        """Three legal calls, of which the second has arguments that share memory."""
        values = [{name: each[at] for name, each in self._values.items()} for at in range(3)]
        return [Call(values[0], {}), Call(values[1], self.aliases), Call(values[2], {})]

    def refused_calls(self):
        first = self.calls()[0].values
        return [Call(first | values, aliases, code) for values, aliases, code in self._refusals]

    def refuse(self, code, values=None, aliases=None):
        self._refusals.append((values or {}, aliases or {}, code))

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def next_part(self):
        self.dtype = self.pick(*self._dtypes, self._dtypes[0])

    def symbol(self, stem, values):
        name = f"p{self.seed}_{stem}{len(self._values)}"
        self._values[name] = values
        return name

    def _size(self, stem, values):
        kind = self.pick("literal", "literal", "bound", "free", "free")
        if kind == "literal":
            return values[0]
        name = self.symbol(stem, values if kind == "free" else values[:1] * 3)
        if kind == "bound":
            self.bound[name] = values[0]
        return name

    def shift(self):
        """A symbol of at most 2, with a call in which it is far out of bounds. Its use must always run."""
        name = self.symbol("S", [self.random.randrange(3) for _ in range(3)])
        self.refuse("out-of-bounds", {name: 1000})
        return name

    def new(self, storage, *shape, dtype=None, plain=False, **fields):
        """An array outside the pool, of any layout unless it is `plain`."""
        shape = shape or (ROWS, self.width)
        layout = "C" if plain else self.pick("C", "C", "C", "F", "padded", "backwards")
        if layout == "F":
            fields["layout"] = "F"
        elif layout != "C":
            strides, stride = [], "1"
            for extent in reversed(shape):
                strides.insert(0, stride)
                stride = f"{stride}*({extent}+{self.pick(1, 3)})"
            fields["strides"] = [f"-{strides[0]}", *strides[1:]] if layout == "backwards" else strides
        name = f"p{self.seed}_{'t' if fields.get('transient') else 'a'}{len(self.arrays)}"
        self.arrays[name] = array(storage, *shape, dtype=dtype or self.dtype, **fields)
        return name

    def indices(self):
        """An argument that holds a new permutation of the rows in each call."""
        name = self.new(self.pick(*ANYWHERE), ROWS, dtype=self.pick("int32", "int64"), plain=True)
        self.index_arrays.add(name)
        return name

    def temporary(self, storage, *shape, **fields):
        return self.new(storage, *shape, transient=True, **fields)

    def argument(self, *storages, apart=()):
        """An argument of the pool, from none of the families of `apart`."""
        storage = self.pick(*storages)
        taken = set(map(self.family, apart))
        fitting = [
            name
            for name in self._pool
            if (self.storage(name), self.arrays[name]["dtype"]) == (storage, self.dtype)
            and self.family(name) not in taken
        ]
        if fitting and self.chance(0.5):
            return self.pick(*fitting)
        name = self.new(storage)
        if fitting and self.chance(0.7):
            self.aliases[name] = self.family(self.pick(*fitting)), self.pick(0, 0, 1, 7, LEAST_WIDTH)
        self._pool.append(name)
        return name

    def relative(self, name):
        """`name`, or a new argument that shares its memory in the second call."""
        if self.chance(0.4):
            return name
        other = self.new(self.storage(name))
        self.aliases[other] = self.family(name), self.pick(0, 0, 1, 7)
        self._pool.append(other)
        return other

    def two(self, src=ANYWHERE, dst=ANYWHERE):
        first = self.argument(*src)
        return first, self.argument(*dst, apart=[first])

    def family(self, name):
        return self.aliases.get(name, (name,))[0]

    def storage(self, access):
        return self.arrays[access.partition("[")[0]]["storage"]

    def row(self):
        return self.random.randrange(ROWS)

    def columns(self, count):
        """A slice of `count` columns, which is at most half of `LEAST_WIDTH`."""
        step = self.pick(1, 1, 1, 2, -1)
        start = 1 + self.random.randrange(LEAST_WIDTH - 1 - (count - 1) * abs(step))
        if step < 0:
            return f"{start + count - 1}:{start - 1}:-1"
        return f"{start}:{start + (count - 1) * step + 1}:{step}"

    def regions(self):
        """Two subsets of one shape."""
        n, count = self.width, self.pick(1, 5, 12)
        rows = self.pick((":", ":"), (":", "::-1"), ("1:4", "0:3"), (self.row(), self.row()))
        columns = self.pick(
            (":", ":"),
            (f"1:{n}", f"0:{n}-1"),
            (f"0:{n}//2", f"{n}-{n}//2:{n}"),
            (f"0:min({n}, 32)", f"0:min({n}, 32)"),
            (f"{n}%4:{n}%4+{count}", self.columns(count)),
            (self.columns(count), self.columns(count)),
        )
        return tuple(f"[{row}, {column}]" for row, column in zip(rows, columns, strict=True))

    def move(self, src, dst):
        """A host-level copy, now and then with a forced implementation."""
        if not self.chance(0.05):
            return copy(src, dst)
        crossing = (self.storage(src) == DEVICE) != (self.storage(dst) == DEVICE)
        return copy(src, dst, implementation="MemcpyCUDANDStrided" if crossing else "MappedTasklet")

    def mix(self, output, x, z=None):
        """A tasklet. By default its second input is the element that it writes."""
        return compute(output, FORMULAS[self.dtype], x=x, z=z or output)
