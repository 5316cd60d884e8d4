"""Random graphs of many independent copies, for the property tests.

Compiling costs far more than running, so a graph holds many copies, and the symbolic ones get
several bindings.
"""

from collections import ChainMap
from dataclasses import replace

from copyplan import SelectCopies
from copyplan.graph.graph import Graph
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Access, Array, Copy, Map, Schedule, Storage, packed_strides
from copyplan.readers import dumps
from copyplan.symbolic import ONE, ZERO, Range, as_expr, product, symbol
from copyplan.verification import verify
from copyplan.verification.indexing import whole
from copyplan.verification.legality import check_body
from copyplan.verification.separate import joined

DEVICE, PINNED, HEAP = Storage.GPU_Global, Storage.CPU_Pinned, Storage.CPU_Heap
SHARED, REGISTER = Storage.GPU_Shared, Storage.Register
HOST = (HEAP, HEAP, PINNED, PINNED, PINNED, Storage.CPU_ThreadLocal, REGISTER, Storage.Default)
ROUTES = {
    "upload": (HOST, (DEVICE,)),
    "download": ((DEVICE,), HOST),
    "device": ((DEVICE,), (DEVICE,)),
    "host": (HOST, HOST),
    "kernel": ((DEVICE, SHARED, REGISTER), (DEVICE, SHARED, REGISTER)),
}
ANY_ROUTE = ("upload", "upload", "download", "download", "device", "device", "host", "kernel")
# Every element size is as likely as any other.
DTYPES_BY_SIZE = [[dtype for dtype in DTYPES.values() if dtype.itemsize == size] for size in (1, 2, 4, 8, 16)]


class RandomCopy:
    """One random copy with arrays and symbols of its own: `graph`, and `bindings` for it."""

    def __init__(self, random, name, route, elements, bindings):
        self.random, self.name = random, name
        self.arrays = {}
        self.bindings = [{} for _ in range(bindings)]
        self.dtype = random.choice(random.choice(DTYPES_BY_SIZE))
        self.in_kernel = route == "kernel"
        self.storages = [random.choice(choices) for choices in ROUTES[route]]
        has_local = self.in_kernel and self.storages != [DEVICE, DEVICE]
        self.symbolic = 0 if has_local else random.choice([0, 0, 0.5, 1])
        # How often a margin, step or gap spoils what would be dense.
        self.ragged = random.choice([0, 0.15, 0.15, 0.4, 0.7]) / (2 if has_local else 1)
        self.shapes, self.reshape = self._shapes(12 if has_local else 100 if self.in_kernel else elements)
        body = self._kernel() if self.in_kernel else self._host_level()
        self.graph = Graph(name, tuple(self.bindings[0]), self.arrays, tuple(body))

    def _chance(self, probability):
        return self.random.random() < probability

    def _size(self, value, others):
        """`value`, or a symbol whose first binding it is."""
        if not self._chance(self.symbolic):
            return as_expr(value)
        name = f"{self.name}_n{len(self.bindings[0])}"
        for index, binding in enumerate(self.bindings):
            binding[name] = self.random.choice(others) if index else value
        return symbol(name)

    def _gap(self):
        if not self._chance(self.ragged):
            return ZERO
        return self._size(self.random.choice([1, 1, 2, 3, 4]), [0, 0, 1, 2, 4])

    def _shapes(self, elements):
        random = self.random
        rank = random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6])
        room = random.choice([min(elements, 100), elements, elements])
        whole_words = self._chance(0.3)
        factors = []
        for left in range(rank, 0, -1):
            most = max(2, int(room ** (1 / left) if self._chance(0.6) else room / 3 ** (left - 1)))
            extent = random.choice([1, 2, 3, *(random.randint((most + 1) // 2, most) for _ in range(9))])
            extent -= extent % 16 if whole_words and extent > 16 else 0
            room = max(1, room // extent)
            factors.append(
                self._size(extent, [0, 1, 1, *[extent] * 3, *(random.randint(1, extent) for _ in range(12))])
            )
        random.shuffle(factors)
        if rank < 2 or self._chance(0.7):
            return (factors, factors), None
        # Shuffled factors give shapes whose axes do not factor into each other.
        other = random.sample(factors, rank) if self._chance(0.5) else factors
        shapes = self._grouped(factors), self._grouped(other)
        ranks = {sum(extent != 1 for extent in shape) for shape in shapes}
        return shapes, random.choice(["C", "F", None] if len(ranks) == 2 else ["C", "F"])

    def _grouped(self, factors):
        groups = [[factors[0]]]
        for factor in factors[1:]:
            if self._chance(0.4):
                groups[-1].append(factor)
            else:
                groups.append([factor])
        return [product(group) for group in groups]

    def _axis(self, extent):
        """A range of `extent` steps, and the extent of an axis that holds it."""
        step = self._size(self.random.choice([2, 3]), [1, 2]) if self._chance(self.ragged / 3) else ONE
        low = self._gap()
        size = low + extent * step + self._gap()
        if self._chance(self.ragged / 3):
            return Range(low + extent * step - 1, low - 1, -step), size
        return Range(low, low + extent * step, step), size

    def _strides(self, shape, may_repeat):
        order = list(range(len(shape)))
        order = self.random.choice([order[::-1], order[::-1], order, self.random.sample(order, len(order))])
        strides, stride = [ZERO] * len(shape), ONE + self._chance(self.ragged / 4)
        for axis in order:
            strides[axis] = -stride if self._chance(self.ragged / 8) else stride
            if may_repeat and self._chance(self.ragged / 6):
                strides[axis] = as_expr(self.random.randint(0, 2))
            else:
                stride = stride * shape[axis] + self._gap()
        return tuple(strides)

    def _end(self, role, extents, storage, loops, transient=False):
        """A new array, and a subset of it with these extents that differs in each iteration of `loops`."""
        axes = [self._axis(extent) for extent in extents]
        indexed = [(Range.at(symbol(name)), values.stop) for name, values in loops.items()]
        if self._chance(self.ragged / 2):
            indexed.append((Range.at(as_expr(self.random.randrange(2))), as_expr(2)))
        for axis in indexed:
            axes.insert(self.random.choice([0, self.random.randint(0, len(axes))]), axis)
        shape = tuple(size for _, size in axes)
        strides = self._strides(shape, may_repeat=role == "src" and not transient)
        array = Array(f"{self.name}_{role}", self.dtype, shape, strides, storage, transient)
        self.arrays[array.name] = array
        return Access(array.name, tuple(values for values, _ in axes))

    def _within_one_array(self, storage, loops):
        """Two ends that differ in the index of one axis, so they may interleave."""
        half = f"{self.name}_half"
        both = self._end("both", self.shapes[0], storage, {**loops, half: Range.of(0, 2)})
        return both.subs({half: 0}), both.subs({half: 1})

    def _ends(self, loops):
        if self.storages[0] is self.storages[1] and self.shapes[0] is self.shapes[1] and self._chance(0.25):
            return self._within_one_array(self.storages[0], loops)
        return [
            self._end(*end, loops) for end in zip(("src", "dst"), self.shapes, self.storages, strict=True)
        ]

    def _loop(self, suffix, most):
        return {f"{self.name}_{suffix}": Range.of(0, self._size(self.random.randint(2, most), range(most)))}

    def _host_level(self):
        loops = self._loop("i", 3) if self._chance(0.1) else {}
        src, dst = self._ends(loops)
        body = [Copy(self.name, src, dst, self.reshape)]
        if self._chance(0.1):
            between = self._end(
                "between", self.shapes[1], self.random.choice([DEVICE, *HOST]), {}, transient=True
            )
            body = [replace(body[0], dst=between), Copy(f"{self.name}_onward", between, dst)]
        schedule = self.random.choice([Schedule.Sequential, Schedule.CPU_Multicore][: 3 - len(body)])
        return [Map(f"{self.name}_loop", schedule, loops, tuple(body))] if loops else body

    def _kernel(self):
        blocks, threads = self._loop("b", 4), self._loop("t", 5) if self._chance(0.4) else {}
        # What each storage has to tell apart by an index; a local array's other iterations go outside it.
        own = {DEVICE: blocks | threads, SHARED: threads, REGISTER: {}}
        if self.storages == [DEVICE, DEVICE]:
            ends = self._ends(own[DEVICE])
        else:
            described = zip(("src", "dst"), self.shapes, self.storages, strict=True)
            ends = [
                self._end(role, shape, where, own[where], where is not DEVICE)
                for role, shape, where in described
            ]

        def around(body, storage):
            for array in [
                self.arrays[end.array] for end in ends if self.arrays[end.array].storage is storage
            ]:
                fill, save = self._fill_and_save(array, blocks if storage is SHARED else own[DEVICE])
                body = [fill, *body, save]
            return tuple(body)

        body = around([Copy(self.name, *ends, self.reshape)], REGISTER)
        if threads:
            body = [Map(f"{self.name}_threads", Schedule.GPU_ThreadBlock, threads, body)]
        return [Map(f"{self.name}_kernel", Schedule.GPU_Device, blocks, around(body, SHARED))]

    def _fill_and_save(self, local, loops):
        shape = (*(values.stop for values in loops.values()), *local.shape)
        outside = Array(f"{local.name}_outside", self.dtype, shape, packed_strides(shape), DEVICE)
        self.arrays[outside.name] = outside
        inside = Access.whole(local)
        part = Access(outside.name, (*(Range.at(symbol(name)) for name in loops), *inside.ranges))
        return Copy(f"{local.name}_fill", part, inside), Copy(f"{local.name}_save", inside, part)

    def choice(self, **selection):
        """What selection decides for the copy."""
        return next(c for c in SelectCopies(**selection).apply(self.graph).copies if c.name == self.name)

    @property
    def small(self):
        """Whether steps and gaps have left the arrays a moderate size, and a kernel's own a legal one."""
        return all(
            len(whole(array, binding).span) * self.dtype.itemsize
            < (8 << (10 if self.in_kernel and array.transient else 20))
            for array in self.arrays.values()
            for binding in self.bindings
        )

    @property
    def instances(self):
        """How many different copies that move something the bindings make of it."""
        distinct = {tuple(binding.values()): binding for binding in self.bindings}
        return sum(check_body(self.graph, binding) > 0 for binding in distinct.values())

    def force(self, implementation):
        """Name an implementation on the copy itself."""

        def forced(node):
            if isinstance(node, Map):
                return replace(node, body=tuple(map(forced, node.body)))
            return replace(node, implementation=implementation) if node.name == self.name else node

        self.graph = replace(self.graph, body=tuple(map(forced, self.graph.body)))


def random_copies(random, count, routes=ANY_ROUTE, elements=3000, bindings=4, keep=lambda copy: True):
    """`count` copies that `keep` accepts."""
    copies = []
    for _ in range(200 * count):
        copy = RandomCopy(random, f"c{len(copies)}", random.choice(routes), elements, bindings)
        if copy.small and keep(copy):
            copies.append(copy)
        if len(copies) == count:
            return copies
    raise AssertionError("too few random copies are of the kind wanted")


def together(copies):
    """One graph of all the copies, and its bindings."""
    bindings = [dict(ChainMap(*parts)) for parts in zip(*(copy.bindings for copy in copies), strict=True)]
    return joined("random", [copy.graph for copy in copies]), bindings if bindings[0] else [{}]


def assert_copies_match(copies, **options):
    """Verify the copies in one graph. A failure is narrowed down to the fewest, and shown as a file."""
    report = verify(*together(copies), **options)
    if report.ok:
        return
    while len(copies) > 1:
        halves = copies[: len(copies) // 2], copies[len(copies) // 2 :]
        reports = ((half, verify(*together(half), **options)) for half in halves)
        if (failed := next((found for found in reports if not found[1].ok), None)) is None:
            break
        copies, report = failed
    raise AssertionError(f"{report}\n{options}\n{dumps(together(copies)[0])}")
