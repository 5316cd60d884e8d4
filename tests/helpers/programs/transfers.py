"""Parts of programs that could be batched, merged, moved or removed, each with near misses that must not be.

A part is a function of a `Draft` that returns nodes.
"""

from itertools import pairwise

from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, REGISTER, copy, kernel, loop
from tests.helpers.programs.draft import ANYWHERE, FORMULAS, HOST, ROWS

RELAYS = (*ANYWHERE, "Default", REGISTER, "CPU_ThreadLocal")


def disturb(p, name, row=None):
    """A node that changes some of `name`, on its own side."""
    row = p.row() if row is None else row
    schedule = "GPU_Device" if p.storage(name) == DEVICE else "Sequential"
    if p.arrays[name].get("transient") or p.chance(0.5):
        change = p.mix(f"{name}[{row}, j]", f"{name}[{row}, j+12]")
        return loop(change, schedule=schedule, j="0:12")
    return p.move(f"{p.argument(*ANYWHERE, apart=[name])}[{p.row()}, 2:14]", f"{name}[{row}, 0:12]")


def observe(p, name, row=None):
    """A copy of a row of `name` to where nothing overwrites it."""
    row = p.row() if row is None else row
    return p.move(f"{name}[{row}]", f"{p.new(p.pick(*ANYWHERE))}[{row}]")


def run_of_copies(p):
    """Independent copies on one route, of mixed ranks, dtypes and sizes, with a dependent one in between."""
    src, dst = p.two()
    cells = p.random.sample([(row, at) for row in range(ROWS) for at in (0, 8, 16)], p.pick(3, 5, 8))
    nodes = []
    for row, at in cells:
        count = p.pick(1, 3, 8)
        nodes.append(p.move(f"{src}[{p.row()}, {p.columns(count)}]", f"{dst}[{row}, {at}:{at + count}]"))
    for _ in range(p.pick(0, 1, 3)):
        shape = p.pick((1,), (p.width,), (3, 4, 5), (2, 3, 2, 7), (33, 40), (70, 601))
        dtype = p.pick("bool", "bfloat16", *FORMULAS)
        ends = (p.new(p.storage(end), *shape, dtype=dtype) for end in (src, dst))
        nodes.insert(p.random.randrange(len(nodes)), p.move(*ends))
    row, at = p.pick(*cells)
    dependent = p.pick(
        lambda: p.move(f"{src}[0, 3:9]", f"{p.relative(dst)}[{row}, {at}:{at + 6}]"),
        lambda: p.move(f"{dst}[:, {at}:{at + 8}]", f"{p.relative(src)}[:, 4:12]"),
        lambda: p.move(f"{dst}[{row}, {at}:{at + 4}]", f"{dst}[{(row + 1) % ROWS}, 7:11]"),
        lambda: observe(p, p.relative(dst), row),
    )
    if p.chance(0.7):
        nodes.insert(p.random.randrange(1, len(nodes)), dependent())
    return nodes


def adjacent_slices(p):
    src, dst = p.two()
    cuts = [0, *sorted(p.random.sample(range(1, 20), p.pick(1, 2, 3))), f"{p.width}-1"]
    rows, miss = p.pick(":", p.row()), p.pick(None, None, "gap", "shifted", "row")
    nodes = []
    for at, (start, stop) in enumerate(pairwise(cuts)):
        odd = miss if at == 1 else None
        read = f"{start}+{int(odd == 'gap')}:{stop}"
        written = f"{start}+1:{stop}+1" if odd == "shifted" else read
        other = rows if odd != "row" else "::-1" if rows == ":" else (rows + 1) % ROWS
        nodes.append(p.move(f"{src}[{rows}, {read}]", f"{dst}[{other}, {written}]"))
    return nodes[:: p.pick(1, 1, -1)]


def loop_of_copies(p):
    """Affine or not, and with destinations that may repeat or overlap from trip to trip."""
    src, dst = p.two()
    rows = ("i", "i", "i", f"{ROWS - 1}-i", f"(2*i+1)%{ROWS}", "i//2", "min(i, 2)", f"i*i%{ROWS}", "1")
    clipped = f"6*i:min(6*i+6, {p.width})"
    columns = p.pick((":", ":"), (":", ":"), ("4*i:4*i+4", "3*i:3*i+4"), ("0:i+1", "i:2*i+1"), (clipped,) * 2)
    trips = p.pick(f"0:{p.trips}", f"0:{p.trips}", f"0:{ROWS}", f"{p.trips}-1:-1:-1", f"0:{ROWS}:2", "3:3")
    if p.chance(0.25):
        pages = (
            f"{src}[{p.pick(*rows)}, 6*k:6*k+4]",
            f"{dst}[{p.pick(*rows)}, {p.pick('4*k:4*k+4', 'k:k+4')}]",
        )
        return [loop(p.move(*pages), i=trips, k=p.pick("0:4", "0:min(i, 4)"))]
    body = [p.move(f"{src}[{p.pick(*rows)}, {columns[0]}]", f"{dst}[{p.pick(*rows)}, {columns[1]}]")]
    if p.chance(0.3):
        body.append(p.move(f"{dst}[i, 0:6]", f"{p.relative(src)}[{p.pick(*rows)}, 2:8]"))
    return [loop(*body, i=trips)]


def dependent_trips(p):
    """Each trip reads what the last one wrote, or writes what it read."""
    name = p.argument(*ANYWHERE)
    ends = [f"{name}[i, 0:9]", f"{name}[i+1, {p.pick('0:9', '4:13')}]"][:: p.pick(1, -1)]
    return [loop(p.move(*ends), i=p.pick(f"0:{ROWS - 1}", f"0:{p.trips}-1", f"{ROWS - 2}:-1:-1"))]


def twins(p):
    """Trips that are independent until the arguments lie a row apart, and a call in which they coincide."""
    storage = p.pick(*ANYWHERE)
    first, second = (p.new(storage, ROWS, 16, plain=True) for _ in range(2))
    p.aliases[second] = first, 16
    p.refuse("overlap", aliases={second: (first, p.pick(0, 3))})
    src, dst = p.random.sample([first, second], 2)
    if p.chance(0.5):
        return [p.move(f"{src}[{row}]", f"{dst}[{row}]") for row in range(3)]
    return [loop(p.move(f"{src}[i]", f"{dst}[i]"), i=f"0:{ROWS}")]


def pipeline(p):
    """Upload, kernel and download in each trip, through one buffer, two, or one for each trip."""
    src = p.argument(*HOST)
    dst = p.relative(src) if p.chance(0.35) else p.argument(*HOST, apart=[src])
    slot, weights = p.pick("0", "i%2", "i"), p.argument(DEVICE)
    staged = p.temporary(DEVICE)
    result = p.pick(
        lambda: staged, lambda: p.temporary(DEVICE), lambda: p.argument(DEVICE, apart=[weights])
    )()
    work = p.mix(f"{result}[{slot}, j]", f"{staged}[{slot}, j]", f"{weights}[i, j]")
    body = (
        p.move(f"{src}[i]", f"{staged}[{slot}]"),
        kernel(work, j=f"0:{p.width}"),
        p.move(f"{result}[{slot}]", f"{dst}[{p.pick('i', 'i', f'(i+1)%{ROWS}')}]"),
    )
    return [loop(*body, i=f"0:{p.pick(p.trips, ROWS)}")]


def dead_copy(p):
    src, dst = p.two()
    start = p.shift() if p.chance(0.5) else 1
    if p.chance(0.2):
        return [p.move(f"{src}[:, {start}:{start}+12]", f"{p.temporary(p.pick(*RELAYS))}[:, 0:12]")]
    first = p.move(f"{src}[:, {start}:{start}+12]", f"{dst}[:, 2:14]")
    part = p.pick(":, :", ":, :", ":, 2:14", ":, 3:14", ":, ::2", "1:, :")
    second = p.move(f"{p.argument(*ANYWHERE, apart=[dst])}[{part}]", f"{dst}[{part}]")
    if p.storage(dst) == DEVICE and p.chance(0.5):
        read = f"{p.argument(DEVICE, apart=[dst])}[i, j]"
        second = kernel(p.mix(f"{dst}[i, j]", read, p.pick(read, read, None)), i=f"0:{ROWS}", j="0:14")
    between = [observe(p, p.relative(dst))] if p.chance(0.3) else []
    return [first, *between, loop(second, i0=f"0:{p.trips}") if p.chance(0.25) else second]


def round_trip(p):
    name, held = p.argument(*ANYWHERE), p.temporary(p.pick(*RELAYS))
    start = p.shift() if p.chance(0.3) else 0
    there = f"[:, {start}:{start}+20]"
    back = p.pick(there, there, there, "[::-1, 0:20]", "[:, 1:21]")
    between = p.pick(list, list, lambda: [disturb(p, p.relative(name))], lambda: [observe(p, name)])()
    return [p.move(name + there, f"{held}[:, 0:20]"), *between, p.move(f"{held}[:, 0:20]", name + back)]


def relay(p):
    """Through transients of any storage. The last end may overlap the first, which one copy could not."""
    src = p.argument(*ANYWHERE)
    dst = p.relative(src) if p.chance(0.3) else p.argument(*ANYWHERE)
    hops = [p.temporary(p.pick(*RELAYS)) for _ in range(p.pick(1, 2, 3))]
    nodes = [p.move(a, b + p.pick("", "", "[::-1]", "[:, ::-1]")) for a, b in pairwise([src, *hops])]
    nodes += p.pick(
        list,
        list,
        lambda: [disturb(p, p.relative(src))],
        lambda: [disturb(p, p.pick(*hops))],
        lambda: [observe(p, p.pick(*hops))],
    )()
    read, written = p.regions()
    return [*nodes, p.move(hops[-1] + read, dst + written)]


def invariant_upload(p):
    src, state = p.argument(*HOST), p.argument(DEVICE)
    table = p.temporary(DEVICE) if p.chance(0.6) else p.argument(DEVICE, apart=[state])
    step = kernel(p.mix(f"{state}[i, j]", f"{table}[i, j]"), i=f"0:{ROWS}", j=f"0:{p.width}")
    body = [p.move(src, table), step]
    if not p.arrays[table].get("transient") and p.chance(0.4):
        body.reverse()
    body += p.pick(list, list, lambda: [disturb(p, p.relative(src))], lambda: [disturb(p, table)])()
    # Nothing is checked for a loop that does not run.
    if p.chance(0.25):
        never, far = p.symbol("Z", [0, 0, 1]), p.symbol("F", [1000, 1000, 2])
        return [loop(p.move(f"{src}[0, {far}:{far}+4]", f"{state}[0, 0:4]"), *body, t=f"0:{never}")]
    return [loop(*body, t=f"0:{p.trips}")]


def repeated_download(p):
    state, dst = p.argument(DEVICE), p.argument(*HOST)
    step = kernel(p.mix(f"{state}[1, j]", f"{state}[0, j]"), j=f"0:{p.width}")
    part = p.pick(":", ":", "t:t+8", "0:12-t")
    body = [step, p.move(f"{state}[1, {part}]", f"{dst}[2, {part}]")][:: p.pick(1, 1, -1)]
    if p.chance(0.35):
        body.insert(p.pick(0, 2), p.move(f"{p.relative(dst)}[2]", f"{p.new(p.pick(*ANYWHERE))}[t]"))
    return [loop(*body, t=f"0:{p.trips}")]


def scalar_through_host(p):
    src, dst = p.two([DEVICE], [DEVICE])
    dst = p.relative(src) if p.chance(0.4) else dst
    scalar = p.temporary(p.pick(HEAP, PINNED, "Default"), 1)
    use = kernel(p.mix(f"{dst}[i, j]", f"{scalar}[0]"), j=f"0:{p.width}")
    return [loop(p.move(f"{src}[i, i]", f"{scalar}[0]"), use, i=f"0:{p.trips}")]


def temporary_of_a_kernel(p):
    """A kernel only reads, or only writes, what is copied. In place, related ends would race."""
    src = p.argument(DEVICE)
    dst = p.relative(src) if p.chance(0.5) else p.argument(DEVICE, apart=[src])
    held, ranges = p.temporary(DEVICE, 3, 16), {"i": "0:3", "j": "0:16"}
    if p.chance(0.5):
        between = [disturb(p, src, 1)] if p.chance(0.25) else []
        work = p.mix(f"{dst}[i, j]", f"{held}[i, {p.pick('j', '15-j', 'j//2')}]")
        return [p.move(f"{src}[1:4, 2:18]", held), *between, kernel(work, **ranges)]
    between = [observe(p, dst, 1)] if p.chance(0.25) else []
    work = p.mix(f"{held}[i, j]", f"{src}[i, j]", f"{src}[i+1, 15-j]")
    return [kernel(work, **ranges), *between, p.move(held, f"{dst}[1:4, 2:18]")]


def kept_between_calls(p):
    """The last write looks dead, but the next call reads it."""
    kept, out = p.temporary(p.pick(*RELAYS), ROWS, 12), p.new(p.pick(*ANYWHERE), ROWS, 12)
    return [p.move(kept, out), p.move(f"{p.argument(*ANYWHERE)}[:, {p.columns(12)}]", kept)]


def multicore(p):
    src, dst = p.two(HOST, HOST)
    scratch = p.temporary(p.pick("Default", REGISTER, "CPU_ThreadLocal", HEAP), 12)
    body = copy(f"{src}[i, {p.columns(12)}]", scratch), copy(f"{scratch}[::-1]", f"{dst}[i, {p.columns(12)}]")
    return [loop(*body, schedule="CPU_Multicore", i=f"0:{p.trips}")]


def single_copy(p):
    src, dst = p.two()
    if p.chance(0.25):
        return [copy(f"{src}[0:4, 0:6]", f"{dst}[0:3, 2:10]", reshape=p.pick("C", "F"))]
    read, written = p.regions()
    return [p.move(src + read, dst + written)]


PARTS = (
    run_of_copies,
    adjacent_slices,
    loop_of_copies,
    dependent_trips,
    twins,
    pipeline,
    dead_copy,
    round_trip,
    relay,
    invariant_upload,
    repeated_download,
    scalar_through_host,
    temporary_of_a_kernel,
    kept_between_calls,
    multicore,
    single_copy,
)
