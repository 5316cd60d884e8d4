"""Parts of programs with copies that can go, one after another. Half are spoiled by one more node."""

from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, copy, kernel, loop
from tests.helpers.programs.draft import ANYWHERE, HOST, ROWS
from tests.helpers.programs.transfers import disturb, observe

_WINDOWS = ("[0:4, 0:16]", "[1:5, 3:19]", "[4:0:-1, 2:18]", "[0:4, 20:4:-1]")
_PARTS = ("", "", "[::-1]", "[:, ::-1]")


def _spoiled(p, nodes, arguments, temporaries=()):
    """Perhaps with a node more after the first. A temporary is defined from there on."""
    name = p.pick(*(p.relative(each) for each in arguments), *temporaries)
    if p.chance(0.5):
        return nodes
    if name in temporaries:
        row = p.random.randrange(4)
        changed = loop(p.mix(f"{name}[{row}, j]", f"{name}[{row}, j+8]"), schedule=_side(p, name), j="0:8")
        extra = p.pick(changed, p.move(f"{name}[{row}]", p.new(p.pick(*ANYWHERE), 16)))
    else:
        extra = p.pick(disturb, observe)(p, name)
    at = p.random.randint(1, len(nodes))
    return [*nodes[:at], extra, *nodes[at:]]


def _side(p, name):
    return "GPU_Device" if p.storage(name) == DEVICE else "Sequential"


def _perhaps_repeated(p, nodes):
    return [loop(*nodes, r=p.pick(f"0:{p.trips}", "0:2"))] if p.chance(0.3) else nodes


def detour(p):
    """Through temporaries to a copy, a kernel or host tasklets, and perhaps back to where it began."""
    src, window = p.argument(*ANYWHERE), p.pick(*_WINDOWS)
    first = held = p.temporary(p.pick(p.storage(src), *ANYWHERE), 4, 16)
    nodes = [p.move(src + window, held)]
    for _ in range(p.pick(0, 0, 1, 2)):
        before, held = held, p.temporary(p.pick(p.storage(src), *ANYWHERE), 4, 16)
        nodes.append(p.move(before + p.pick(*_PARTS), held + p.pick(*_PARTS)))
    involved = [src]
    for _ in range(p.pick(1, 1, 2)):
        if p.chance(0.25):
            nodes.append(p.move(held, src + p.pick(window, window, *_WINDOWS)))
            continue
        if p.chance(0.5):
            dst = p.argument(*ANYWHERE)
            read, written = p.pick(
                ("", p.pick(*_WINDOWS)), ("[1:3, 1::2]", "[0:2, 4:12]"), ("[2, 3]", "[1, 1]")
            )
            nodes.append(p.move(held + read, dst + written))
        else:
            dst = p.argument(*([DEVICE] if p.storage(held) == DEVICE else HOST))
            work = p.mix(f"{dst}[i, j]", f"{held}[{p.pick('i', '3-i', '1')}, {p.pick('j', '15-j', 'j//2')}]")
            nodes.append(loop(work, schedule=_side(p, held), i="0:4", j="0:16"))
        involved.append(dst)
    return _perhaps_repeated(p, _spoiled(p, nodes, involved, [first]))


def packed_relay(p):
    """Packed and unpacked by position, in one order or in two."""
    src, dst = p.argument(*ANYWHERE), p.argument(*ANYWHERE)
    flat, order = p.temporary(p.pick(*ANYWHERE), 64), p.pick("C", "F")
    read = src + p.pick(*_WINDOWS)
    written = p.pick(read, dst + p.pick(*_WINDOWS), f"{p.new(p.pick(*ANYWHERE), 8, 8)}")
    nodes = [copy(read, flat, reshape=order), copy(flat, written, reshape=p.pick(order, order, "C"))]
    return _spoiled(p, nodes, [src, dst])


def result_in_a_temporary(p):
    """Kernels or host tasklets fill a temporary in one or two steps, and all or some of it is copied."""
    storages = p.pick([DEVICE], [DEVICE], HOST)
    src, dst = p.argument(*storages), p.argument(*storages)
    held = p.temporary(p.pick(*storages), 4, 16, plain=p.chance(0.7))

    def step(rows, other):
        work = p.mix(f"{held}[i, j]", f"{src}[i, j]", other)
        return loop(work, schedule=_side(p, held), i=rows, j="0:16")

    fill = p.pick(["0:4"], ["0:4"], ["0:1", "1:4"], ["0:3", "2:4"])
    nodes = [step(rows, f"{src}[0, 15-j]") for rows in fill]
    if p.chance(0.4):
        nodes.append(loop(step("1:3", None), u=f"0:{p.trips}"))
    read, written = p.pick(*(("", window) for window in _WINDOWS), ("[0:3]", "[1:4, 0:16]"))
    last = _spoiled(p, [nodes.pop(), p.move(held + read, dst + written)], [src, dst], [held])
    return _perhaps_repeated(p, nodes + last)


def transfers_in_a_nest(p):
    """Uploads and downloads at two depths, which depend on either loop or on none."""
    src, dst = p.two(HOST, HOST)
    state, table = p.argument(DEVICE), p.temporary(DEVICE, 4, 16)
    upload = p.pick(
        p.move(f"{src}[0:4, {p.pick('0:16', '0:16', 'a:a+16')}]", table),
        loop(p.move(f"{src}[k, 0:16]", f"{table}[3-k]"), k="0:4"),
    )
    step = kernel(p.mix(f"{state}[i, j]", f"{table}[i, j]"), i="0:4", j="0:16")
    download = p.move(f"{state}[{p.pick('1', 'a', 'b')}, 0:16]", f"{dst}[{p.pick('2', '2', 'a')}, 0:16]")
    body = [upload, *[step, download][:: p.pick(1, 1, -1)]]
    a, b = (p.pick(f"0:{p.trips}", f"{p.trips}-1:-1:-1", "0:3", f"0:{p.trips}:2") for _ in "ab")
    body = _spoiled(p, body, [src, dst], [table])
    return [p.pick(loop(loop(*body, b=b), a=a), loop(*body, a=a, b=b), loop(*body, a=a, b="0:a"))]


def kept_for_a_dead_copy(p):
    """Only a copy that is dead reads what the last call kept, and it lives if arguments share memory."""
    kept = p.temporary(p.pick(HEAP, PINNED, DEVICE), 12)
    first, second, seen = (p.new(storage, ROWS, 12, plain=True) for storage in [p.pick(*ANYWHERE)] * 3)
    p.aliases[second] = first, 0
    return [
        copy(kept, f"{first}[0]"),
        copy(f"{second}[0]", f"{seen}[0]"),
        copy(f"{seen}[1]", f"{first}[0]"),
        copy(f"{p.argument(*ANYWHERE)}[1, 0:12]", kept),
    ]


PARTS = (detour, packed_relay, result_in_a_temporary, transfers_in_a_nest, kept_for_a_dead_copy)
