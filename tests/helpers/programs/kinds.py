"""Parts of programs with fills, conversions and index arrays, each with near misses."""

from itertools import product

from tests.helpers.graph_kit import DEVICE, copy, fill, loop
from tests.helpers.programs.draft import ANYWHERE, ROWS
from tests.helpers.programs.transfers import observe


def ghost_fills(p):
    """Faces that meet if the ghost cells leave no interior; fills that are dead, or repeated by a loop."""
    field, n = p.argument(*ANYWHERE), p.width
    ghost = p.pick(1, p.symbol("G", p.random.sample([0, 2, 3], 3)))
    faces = (f"0:{ghost}", f"{ROWS}-{ghost}:{ROWS}", f":, 0:{ghost}", f":, {n}-{ghost}:{n}")
    nodes = [fill(f"{p.relative(field)}[{face}]", p.pick(0, 0, 1, 7)) for face in faces]
    between = p.pick(
        lambda: observe(p, p.relative(field)),
        lambda: fill(field, 3),
        lambda: loop(fill(f"{field}[{p.pick('i', 'i', 0, 'i//2')}, 1:9]", 5), i=f"0:{p.trips}"),
    )
    nodes.insert(p.random.randrange(len(nodes) + 1), between())
    return nodes


def pages(p):
    """Layers that share their indices, and loops over single entries, which gather or scatter."""
    ids = p.indices()
    (src, dst), count, nodes = p.two(), p.pick(3, p.trips), []
    for first in (0, 6, p.pick(12, 9)):
        rows = p.pick(*list(product([f"{ids}[0:{count}]", f"0:{count}"], repeat=2))[:3])
        nodes.append(copy(f"{src}[{rows[0]}, 0:6]", f"{dst}[{rows[1]}, {first}:{first + 6}]"))
    read, written = p.pick((f"{ids}[i]", "i"), (f"{ids}[{ROWS - 1}-i]", "i"), ("i", f"{ids}[i//2]"))
    trips = p.pick(f"0:{p.trips}", f"{p.trips}-1:-1:-2")
    columns = {"k": "0:3"} if p.chance(0.3) else {}
    at = "18+k" if columns else "18:24"
    return [*nodes, loop(copy(f"{src}[{read}, {at}]", f"{dst}[{written}, {at}]"), i=trips, **columns)]


def conversions(p):
    """Rows that change their dtype on the way to a temporary and back, one by one or in a loop."""
    src, dst = (p.new(p.pick(*ANYWHERE), dtype=p.pick("uint8", "int32", "int64")) for _ in range(2))
    between = p.new(DEVICE, p.width, ROWS, dtype=p.pick("float16", "float32", "int16"))
    there = [copy(f"{src}[{row}]", f"{between}[:, {row}]", convert=True) for row in (0, 3, p.row())]
    back = copy(
        f"{between}[2:20, {p.pick('i', 'i', 3)}]", f"{dst}[{p.pick('i', 'i', 0)}, 0:18]", convert=True
    )
    return [*there, loop(back, i=f"0:{p.trips}")]


PARTS = (ghost_fills, pages, conversions)
