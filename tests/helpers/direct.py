"""Random views for `copy` and `copy_many`, against `numpy.copyto`.

For a long run: python -m tests.helpers.direct TARGET SECONDS [SEED]
"""

import importlib.util
import sys
import time
import weakref
from contextlib import ExitStack, contextmanager
from functools import cache
from math import prod
from random import Random
from types import SimpleNamespace

import numpy as np

import copyplan
from copyplan.analysis.placement import Memory
from copyplan.runtime.build.toolchain import import_cupy
from copyplan.runtime.direct.copier import Copier
from copyplan.runtime.sim import control
from tests.helpers.runtime import OnlyDLPack, new_stream

HOST, DEVICE = ("pageable", "pinned", "partly pinned"), ("device", "other")
"""The `other` memory is on the second device in the simulator, and managed on a GPU."""
DTYPES = ("uint8", "int16", "float32", "float64", "complex128", "bool")


def known_to_the_simulator(shape, dtype):
    array, loan = np.empty(shape, dtype), ExitStack()
    loan.enter_context(
        control.lent([control.Buffer(array.ctypes.data, array.nbytes, Memory.PAGEABLE, "relay", array)])
    )
    weakref.finalize(view := array.view(), loan.close)
    return view


@cache
def copier(target):
    """What has `copy` and `copy_many`."""
    if target == "cuda":
        return copyplan
    own = Copier(target, known_to_the_simulator)
    return SimpleNamespace(
        copy=lambda dst, src, stream=None, convert=False: own.copy((dst, src), stream, convert),
        copy_many=lambda pairs, stream=None, convert=False: own.copy_many(pairs, stream, convert),
    )


@cache
def installed(library):
    return importlib.util.find_spec(library) and importlib.import_module(library)


class Arena:
    """Bytes in one kind of memory, and in `expected` what they should be."""

    def __init__(self, target, kind, size, stack):
        self.target, self.kind = target, kind
        self.expected = np.random.default_rng((HOST + DEVICE).index(kind)).integers(
            256, size=size, dtype="u1"
        )
        self.device = int(target == "sim" and kind == "other")
        self.raw = self._allocate(size)
        self.address = self.raw.ctypes.data if isinstance(self.raw, np.ndarray) else self.raw.data.ptr
        pieces = [(0, size // 4), (size // 4, size // 2), (3 * size // 4, size)] * (kind == "partly pinned")
        if target == "sim":
            memory = (
                Memory.GLOBAL if kind in DEVICE else Memory.PINNED if kind == "pinned" else Memory.PAGEABLE
            )
            stack.enter_context(
                control.lent([control.Buffer(self.address, size, memory, kind, self, self.device)])
            )
            stack.enter_context(control.registered(self.raw, *pieces))
        else:
            for start, stop in pieces:
                import_cupy().cuda.runtime.hostRegister(self.address + start, stop - start, 0)
                stack.callback(import_cupy().cuda.runtime.hostUnregister, self.address + start)

    def _allocate(self, size):
        if self.target == "cuda" and self.kind in DEVICE:
            cupy = import_cupy()
            raw = cupy.ndarray(size, "u1", cupy.cuda.malloc_managed(size) if self.kind == "other" else None)
            raw.set(self.expected)
            cupy.cuda.get_current_stream().synchronize()
            return raw
        if self.target == "cuda" and self.kind == "pinned":
            raw = np.frombuffer(import_cupy().cuda.alloc_pinned_memory(size), "u1", size)
        else:
            padded = np.empty(size + 4096, "u1")
            raw = padded[-padded.ctypes.data % 4096 :][:size]
        raw[:] = self.expected
        return raw

    def is_right(self):
        return np.array_equal(self.raw if isinstance(self.raw, np.ndarray) else self.raw.get(), self.expected)

    def array(self, shape, dtype="float32", offset=0):
        """A dense view of `expected`."""
        return np.ndarray(shape, dtype, self.expected, offset)

    def real(self, view, library="numpy"):
        """The same view of the real memory, of `library` if that can have it."""
        offset = view.ctypes.data - self.expected.ctypes.data if view.size else 0
        whole = offset % view.itemsize == 0 and all(s >= 0 and s % view.itemsize == 0 for s in view.strides)
        if library == "torch" and whole and (self.kind in HOST or self.target == "cuda"):
            torch = installed("torch")
            flat = torch.as_tensor(self.raw, device="cuda" if self.kind in DEVICE else "cpu")
            strides = [stride // view.itemsize for stride in view.strides]
            return flat.view(getattr(torch, view.dtype.name)).as_strided(
                view.shape, strides, offset // view.itemsize
            )
        if self.kind in HOST:
            array = np.ndarray(view.shape, view.dtype, self.raw, offset, view.strides)
            lends = library == "foreign" and whole and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
            return OnlyDLPack(array) if lends else array
        if library == "foreign" or not installed("cupy"):
            interface = {
                "shape": view.shape,
                "strides": view.strides,
                "typestr": view.dtype.str,
                "version": 3,
            }
            return SimpleNamespace(
                __cuda_array_interface__=interface | {"data": (self.address + offset, False)}
            )
        cupy = import_cupy()
        # CuPy's bounds check takes an array to start at its lowest address.
        memory = cupy.cuda.UnownedMemory(self.address, 3 * self.raw.size, self, self.device)
        return cupy.ndarray(view.shape, view.dtype, cupy.cuda.MemoryPointer(memory, offset), view.strides)

    def bytes_of(self, view):
        """The position of each byte of each element."""
        places = np.arange(view.itemsize) + (view.ctypes.data - self.expected.ctypes.data)
        for extent, stride in zip(view.shape, view.strides, strict=True):
            places = np.add.outer(np.arange(extent) * stride, places)
        return places.ravel()


@contextmanager
def arenas(target, size=1 << 14):
    with ExitStack() as stack:
        yield {kind: Arena(target, kind, size, stack) for kind in HOST + DEVICE}


def random_shape(rng, elements):
    shape = []
    for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 7])):
        room = max(1, elements // prod(filter(None, shape)))
        shape.append(0 if rng.random() < 0.02 else rng.choice([1, min(room, 3), round(room ** rng.random())]))
    rng.shuffle(shape)
    return tuple(shape)


def random_view(rng, arena, shape, dtype):
    """Permuted, stepped, reversed and padded; at times misaligned, or with elements that share memory."""
    itemsize, size = np.dtype(dtype).itemsize, arena.expected.size
    while True:
        order, strides, pitch = list(range(len(shape)))[::-1], [0] * len(shape), itemsize
        if rng.random() < 0.4:
            rng.shuffle(order)
        for axis in order:
            strides[axis] = pitch * rng.choice([1, 1, 1, 1, 1, -1, 2, -3])
            pitch = abs(strides[axis]) * max(shape[axis], 1) + itemsize * rng.choice([0, 0, 1, 4])
            if rng.random() < 0.03:
                strides[axis] = rng.randrange(8) * rng.choice([1, itemsize])
        reaches = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
        if (room := size - itemsize - sum(map(abs, reaches))) >= 0:
            unit = rng.choice([1, itemsize, itemsize, 16, 16, 256])
            offset = rng.randint(0, room) // unit * unit - sum(min(reach, 0) for reach in reaches)
            return np.ndarray(shape, dtype, arena.expected, offset, strides)


def random_pair(rng, places):
    """The arena and the view of a destination and of a source."""
    to, start, dtype = rng.choice(places), rng.choice(places), rng.choice(DTYPES)
    shape = source = random_shape(rng, to.expected.size // np.dtype(dtype).itemsize // 8)
    if rng.random() < 0.25:
        source = tuple(rng.choice([1, extent]) for extent in shape[rng.randint(0, len(shape)) :])
    if len(source) == len(shape) and rng.random() < 0.1:
        source = (1, *source)
    return (to, random_view(rng, to, shape, dtype)), (start, random_view(rng, start, source, dtype))


def random_slices(rng, places):
    """Pairs of boxes of the same few arrays, which interleave, and meet at times."""
    shape, dtype, pairs = rng.choice([(40, 12), (6, 20, 4), (8, 8, 8)]), rng.choice(DTYPES), []
    for _ in range(rng.randint(2, 24)):
        extents = [rng.choice([1, 1, 2, extent]) for extent in shape]
        starts = [
            [rng.randint(0, n - extent) for n, extent in zip(shape, extents, strict=True)] for _ in "ds"
        ]
        boxes = [tuple(slice(at, at + n) for at, n in zip(each, extents, strict=True)) for each in starts]
        ends = zip(rng.choices(places, k=2), boxes, strict=True)
        pairs.append(tuple((arena, arena.array(shape, dtype)[box]) for arena, box in ends))
    return pairs


def overlaps(pair):
    (to, dst), (start, src) = pair
    written = to.bytes_of(dst)
    repeats = np.unique(written).size < written.size
    return repeats or (to is start and np.isin(written, start.bytes_of(src)).any())


def trial(target, memory, seed, stream, many):
    """Do one random call, and compare every byte. Returns whether it was one that must be refused."""
    rng = Random(seed)
    places = [memory[kind] for kind in (rng.choice(DEVICE), *rng.sample(HOST + DEVICE, rng.randint(0, 3)))]
    if not many:
        pairs = [random_pair(rng, places)]
    else:
        pairs = [random_pair(rng, places) for _ in range(rng.randint(0, 8))]
        pairs += random_slices(rng, places) if rng.random() < 0.6 else []
        pairs = [pair for pair in pairs if rng.random() < 0.02 or not overlaps(pair)]
    on_second = any(arena.device for arena in places)
    stream = None if on_second or rng.random() < 0.4 else stream
    libraries = ["numpy", "numpy", "foreign", *["torch"] * bool(installed("torch"))]
    # Without a GPU, CuPy has no current stream.
    libraries = rng.sample(libraries, 2) if stream or target == "cuda" else ["foreign"]
    given = [[arena.real(view, rng.choice(libraries)) for arena, view in pair] for pair in pairs]
    refused = any(map(overlaps, pairs))
    for _ in range(rng.choice([1, 2])):
        try:
            if many:
                copier(target).copy_many(given, stream=stream)
            else:
                copier(target).copy(*given[0], stream=stream)
        except copyplan.CopyPlanError as error:
            assert refused and error.diagnostics[0].code == "overlap", (seed, str(error))
        else:
            assert not refused, seed
            for (_, dst), (_, src) in pairs:
                np.copyto(dst.view(f"V{dst.itemsize}"), src.view(f"V{src.itemsize}"))
    if stream:
        stream.synchronize()
    assert all(arena.is_right() for arena in places), seed
    return refused


def run_trials(target, seeds, size=1 << 14):
    """Returns how many calls were refused. Odd seeds are lists."""
    with arenas(target, size) as memory, ExitStack() as stack:
        stream = new_stream(target)
        if target == "sim":
            stack.enter_context(stream)
        return sum(trial(target, memory, seed, stream, many=seed % 2) for seed in seeds)


if __name__ == "__main__":
    target, seconds, seed = sys.argv[1], float(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0
    run_trials(target, [seed])
    first, refusals, end = seed, 0, time.monotonic() + seconds
    while time.monotonic() < end:
        refusals += run_trials(target, range(seed, seed + 40), 1 << Random(seed).choice([14, 14, 17, 20]))
        seed += 40
    print(f"seeds {first} to {seed - 1} are right; {refusals} calls were refused, as they must be")
