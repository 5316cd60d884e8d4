"""Parts of programs with many copies: runs for tables, halos, tiles and nests, each with near misses."""

from itertools import product

from tests.helpers.graph_kit import DEVICE, kernel, loop
from tests.helpers.programs.draft import ANYWHERE, HOST, ROWS
from tests.helpers.programs.transfers import observe


def like_copies(p):
    """Enough flat or pitched copies in a row for a table. Some are empty, and later ones may overwrite."""
    src, dst = (p.new(storage, ROWS, p.width, plain=True) for storage in (p.pick(*ANYWHERE), DEVICE))
    src, dst = p.pick((src, dst), (dst, src))
    nodes, pitched = [], p.chance(0.4)
    for _ in range(p.pick(8, 12)):
        count, read, written = p.pick(2, 5, f"{p.trips}"), p.random.randrange(18), p.random.randrange(18)
        rows = ("1:4", "0:3") if pitched else (p.row(), p.row())
        ends = f"{src}[{rows[0]}, {read}:{read}+{count}]", f"{dst}[{rows[1]}, {written}:{written}+{count}]"
        nodes.append(p.move(*ends))
    return nodes


def halo(p):
    """Faces that are independent only while the ghost cells leave an interior."""
    field, n = p.argument(DEVICE), p.width
    ghost, storage, unpacks = p.symbol("G", p.random.sample([0, 2, 3], 3)), p.pick(*ANYWHERE), p.chance(0.7)
    rows = (f"0:{ghost}", f"{ghost}:{ROWS}-{ghost}", f"{ROWS}-{ghost}:{ROWS}")
    columns = (f"0:{ghost}", f"{ghost}:{n}-{ghost}", f"{n}-{ghost}:{n}")
    buffers = [p.new(storage) for _ in range(2)]
    faces = [f"[{row}, {column}]" for row, column in product(rows, columns)]
    pairs = [(p.pick(*buffers) + face, field + face) for face in faces[:4] + faces[5:]]
    return [p.move(*pair[:: 1 if unpacks else -1]) for pair in pairs]


def tiles(p):
    """Blocks that merge into rows and then into one, or into a flat buffer, between other copies."""
    src, dst = p.two()
    if p.chance(0.4):
        flat, order = p.new(p.storage(dst), 40), p.pick((0, 1, 2, 3), (3, 2, 1, 0), (0, 1, 3, 2))
        at = p.pick(lambda row: row, lambda row: 3 - row)
        nodes = [p.move(f"{src}[{row}, 2:10]", f"{flat}[{8 * at(row)}:{8 * at(row) + 8}]") for row in order]
    else:
        blocks = product(("0:2", "2:3", "3:5"), ("0:7", f"7:{p.width}"))
        nodes = [p.move(f"{src}[{rows}, {columns}]", f"{dst}[{rows}, {columns}]") for rows, columns in blocks]
    between = p.pick(
        lambda: observe(p, p.relative(dst)),
        lambda: p.move(f"{p.new(p.pick(*ANYWHERE))}[{p.row()}]", f"{p.relative(src)}[{p.row()}]"),
        lambda: p.move(*(p.new(p.pick(*ANYWHERE), 3) for _ in range(2))),
    )
    nodes.insert(p.random.randrange(1, len(nodes)), between())
    return nodes


def affine_nest(p):
    """Trips that transpose, flatten, broadcast, reverse or repeat, in one map or in several."""
    src, dst = p.new(p.pick(*ANYWHERE), ROWS, 4, 6), p.new(p.pick(*ANYWHERE), ROWS, ROWS, 6)
    flat = p.new(p.storage(dst), 4 * ROWS * 6)
    read = src + p.pick("[i, k]", "[i, k]", "[i, 3-k, ::-1]", "[0, k]", "[i, i*k%4]", "[i//2, k]")
    written = p.pick(
        f"{dst}[i, k]",
        f"{dst}[k, i]",
        f"{dst}[0, k]",
        f"{dst}[i, (k+i)%{ROWS}]",
        f"{dst}[(i+{p.trips})%{p.pick(3, ROWS)}, k]",
        f"{flat}[24*i+6*k:24*i+6*k+6]",
        f"{flat}[24*i+k:24*i+24:4]",
        f"{flat}[12*i+6*k:12*i+6*k+6]",
    )
    move = p.move(read, written)
    if p.chance(0.15):
        move = p.move(f"{src}[i, 0:2, k:k+3]", f"{dst}[i, k]") | {"reshape": p.pick("C", "F")}
    outer = p.pick(f"0:{p.trips}", f"0:{ROWS}", f"{p.trips}-1:-1:-1", f"1:{p.trips}:2")
    inner = p.pick("0:4", "0:4", "3:-1:-2", f"0:{p.trips}-1", "0:min(i, 4)")
    return [loop(loop(move, k=inner), i=outer) if p.chance(0.4) else loop(move, i=outer, k=inner)]


def loop_to_distribute(p):
    """Copies before and after others, or a kernel, which may read what another trip writes."""
    src, state = p.argument(*HOST), p.argument(DEVICE)
    dst = p.relative(src) if p.chance(0.3) else p.argument(*ANYWHERE, apart=[state])
    row = p.pick("i", "i", "i", f"(i+1)%{ROWS}", "0")
    body = [
        p.move(f"{src}[i, 0:12]", f"{state}[i, 0:12]"),
        p.move(f"{state}[{row}, 6:18]", f"{dst}[i, 3:15]"),
    ]
    if p.chance(0.5):
        body.insert(1, kernel(p.mix(f"{state}[{p.pick('i', 'i', 0)}, j+12]", f"{state}[i, j]"), j="0:12"))
    time = {"t": "0:2"} if p.chance(0.3) else {}
    return [loop(*body, **time, i=f"0:{p.trips}")]


def copies_between_kernels(p):
    """Uploads that can move up and downloads that can move down, and now and then one that cannot."""
    src, state = p.argument(*HOST), p.argument(DEVICE)
    dst, nodes = p.relative(src) if p.chance(0.3) else p.argument(*HOST, apart=[src]), []
    for row in (0, 2, 4):
        up, other = p.pick(row, row, row, p.row()), p.pick(row, max(row - 2, 0), p.row())
        nodes += [
            p.move(f"{src}[{up}, 1:13]", f"{state}[{up}, 0:12]"),
            kernel(p.mix(f"{state}[{row}, j+12]", f"{state}[{other}, j]"), j="0:12"),
            p.move(f"{state}[{row}, 12:24]", f"{dst}[{row}, 0:12]"),
        ]
    return nodes


PARTS = (like_copies, halo, tiles, affine_nest, loop_to_distribute, copies_between_kernels)
