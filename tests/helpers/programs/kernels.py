"""Parts of programs whose values pass through the transients of kernels, or that need mirrors."""

from tests.helpers.graph_kit import DEVICE, REGISTER, SHARED, copy, kernel, loop, threads
from tests.helpers.programs.draft import HOST, ROWS


def _fill(p, src, dst):
    """A kernel that fills `dst` from `src`, dealt out in one of several ways."""
    n, tile = p.width, p.pick(3, 8, 16)
    clipped, rows = f"b:min(b+{tile}, {n})", f"0:{ROWS}"
    element = p.mix(f"{dst}[i, j]", f"{src}[i, j]", f"{src}[{ROWS - 1}-i, {n}-1-j]")
    flat = f"[k//{n}, k%{n}]"
    return p.pick(
        kernel(element, i=rows, j=f"0:{n}"),
        kernel(copy(f"{src}[:, {clipped}]", f"{dst}[:, {clipped}]"), b=f"0:{n}:{tile}"),
        kernel(loop(element, j=clipped), i=rows, b=f"0:{n}:{tile}"),
        kernel(threads(element, j=f"0:{n}"), i=rows),
        kernel(copy(src + flat, dst + flat), k=f"0:{ROWS}*{n}"),
        kernel(copy(f"{src}[i, 0:{n}]", f"{dst}[(i+2)%{ROWS}, 0:{n}]"), i=rows),
    )


def chain_of_kernels(p):
    src, dst = p.argument(DEVICE), p.argument(DEVICE)
    nodes = []
    for _ in range(p.pick(1, 2)):
        link = p.temporary(p.pick("Default", "Default", REGISTER, DEVICE), ROWS, p.pick(p.width, 70))
        nodes.append(_fill(p, src, link))
        if p.chance(0.5):
            update = kernel(p.mix(f"{link}[i, j]", f"{dst}[i, j]"), i=f"0:{ROWS}", j=f"0:{p.width}")
            nodes.append(loop(update, t=f"0:{p.trips}") if p.chance(0.5) else update)
        src = link
    return [*nodes, kernel(copy(f"{src}[i, j]", f"{dst}[i, j]"), i=f"0:{ROWS}", j=f"0:{p.width}")]


def tile_of_threads(p):
    """Values pass from threads to their block or to other threads, in an array without storage."""
    return _tile(p, "Default", filled_by_threads=True)


def tile_of_a_block(p):
    return _tile(p, p.pick("Default", SHARED, SHARED), filled_by_threads=p.chance(0.4))


def _tile(p, storage, filled_by_threads):
    src, dst = p.two([DEVICE], [DEVICE])
    size = p.pick(8, 16)
    tile, count = p.temporary(storage, size), f"min({size}, {p.width}-b)"
    own = p.temporary(p.pick("Default", REGISTER), 1)
    by_threads = threads(
        copy(f"{src}[i, b+j]", f"{own}[0]"), p.mix(f"{tile}[j]", f"{own}[0]", f"{src}[0, j]"), j=f"0:{count}"
    )
    by_block = copy(f"{src}[i, b:b+{count}]", f"{tile}[0:{count}]")
    to_threads = threads(p.mix(f"{dst}[i, b+j]", f"{tile}[{count}-1-j]"), j=f"0:{count}")
    to_block = copy(f"{tile}[0:{count}]", f"{dst}[i, b:b+{count}]")
    body = by_threads if filled_by_threads else by_block, p.pick(to_threads, to_block)
    tiles = f"0:{p.width}:{size}"
    if p.chance(0.5):
        return [kernel(loop(*body, b=tiles), i=f"0:{ROWS}")]
    return [kernel(*body, i=f"0:{ROWS}", b=tiles)]


def scratch_of_a_thread(p):
    """Every iteration has its own, however hard that is to prove. Two kernels may use one."""
    scratch, nodes = p.temporary(p.pick("Default", REGISTER), 7), []
    for _ in range(p.pick(1, 2)):
        src, dst = p.two([DEVICE], [DEVICE])
        fill = p.pick(
            copy(f"{src}[i, {p.columns(7)}]", scratch),
            loop(copy(f"{src}[i, k]", f"{scratch}[(3*k+i)%7]"), k="0:7"),
            loop(copy(f"{src}[i, k:min(k+3, 7)]", f"{scratch}[k:min(k+3, 7)]"), k="0:7:3"),
        )
        fold = loop(p.mix(f"{scratch}[0]", f"{scratch}[k]"), k=f"1:1+{p.trips}")
        nodes.append(kernel(fill, fold, copy(scratch, f"{dst}[i, {p.columns(7)}]"), i=f"0:{ROWS}"))
    return nodes


def kept_by_a_kernel(p):
    """A kernel reads what it wrote in the last call."""
    kept, out = p.temporary(p.pick("Default", REGISTER), ROWS, 6), p.new(DEVICE, ROWS, 6)
    body = copy(f"{kept}[i]", f"{out}[i]"), copy(f"{p.argument(DEVICE)}[i, {p.columns(6)}]", f"{kept}[i]")
    return [kernel(*body, i=f"0:{ROWS}")]


def wrong_side(p):
    """Kernels on host arrays and host tasklets on device arrays, which `InsertMirrors` repairs."""
    p.needs_mirrors = True
    on_device = p.chance(0.6)
    src, dst = p.two(*p.pick((HOST, HOST), (HOST, [DEVICE]), ([DEVICE], HOST)))
    row = p.pick("t", "t", "t//2", "1")
    read = f"{src}[{p.pick('t', '0')}, {p.pick('j', 'j//2', '(j+5)%12', 'min(j, 7)', '2*j')}]"
    node = p.mix(f"{dst}[{row}, {p.pick('j', '2*j', '11-j')}]", read, p.pick(read, None))
    body = [loop(node, schedule="GPU_Device" if on_device else "Sequential", j=p.pick("0:12", "0:2*t"))]
    if p.chance(0.3):
        body.append(copy(f"{dst}[{row}, 0:8]", f"{src}[0, 3:11]"))
    return [loop(*body, t=p.pick(f"0:{p.trips}", f"0:{p.trips}", f"0:{ROWS}", "2:2"))]


PARTS = (
    kept_by_a_kernel,
    tile_of_threads,
    chain_of_kernels,
    tile_of_a_block,
    scratch_of_a_thread,
    wrong_side,
)
