"""Random programs whose nodes depend on each other through a few arrays, but that have no races."""

from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    REGISTER,
    SHARED,
    array,
    compute,
    copy,
    kernel,
    loop,
    threads,
    transient,
)

ROWS, LENGTH = 3, 40
ARRAYS = {
    "d": array(DEVICE, ROWS, LENGTH, dtype="uint32"),
    "e": array(DEVICE, ROWS, LENGTH, dtype="uint32", layout="F"),
    "work": transient(DEVICE, ROWS, LENGTH, dtype="uint32"),
    "p": array(PINNED, ROWS, LENGTH, dtype="uint32"),
    "buffer": transient(PINNED, ROWS, LENGTH, dtype="uint32"),
    "h": array(HEAP, ROWS, LENGTH, dtype="uint32", layout="F"),
    "r": transient(REGISTER, ROWS, LENGTH, dtype="uint32"),
    "tile": transient(SHARED, LENGTH, dtype="uint32"),
    "spare": transient(SHARED, LENGTH, dtype="uint32"),
    "own": transient(REGISTER, LENGTH, dtype="uint32"),
    "scalar": transient(REGISTER, 1, dtype="uint32"),
}
ON_DEVICE, ON_HOST = ["d", "e", "work"], ["p", "buffer", "h", "r"]
# What a block may use, each with `{}` for a subset of its one free axis.
IN_BLOCK = ["d[b, {}]", "e[b, {}]", "work[b, {}]", "tile[{}]", "spare[{}]"]


def random_program(random):
    """The nodes of a program. It fills its transients first and stores them last, so all is compared."""
    fill = [copy("d", "work"), copy("p", "buffer"), copy("h", "r")]
    store = [copy(f"{name}[:, {at}::4]", f"p[:, {at}::4]") for at, name in enumerate(["work", "buffer", "r"])]
    return [*fill, *_host_nodes(random, 5, []), *store]


def _part(random, count):
    step = random.choice([1, 1, 2, -1])
    start = random.randrange(LENGTH - (count - 1) * abs(step) - 1) + 1
    return (
        f"{start}:{start + (count - 1) * step + 1}:{step}"
        if step > 0
        else f"{start + count - 1}:{start - 1}:-1"
    )


def _host_nodes(random, count, indices):
    def row():
        return random.choice([*indices, *indices, random.randrange(ROWS)])

    def element(names):
        return f"{random.choice(names)}[{row()}, {random.randrange(4)}]"

    nodes = []
    for kind in random.choices(
        ["copy", "tasklet", "kernel", "block", "loop"], [6, 2, 1, 1, 2 - len(indices)], k=count
    ):
        if kind == "copy":
            length, whole = random.choice([1, 12, 18]), random.random() < 0.5
            names = random.sample(ON_DEVICE + ON_HOST, 2)
            nodes.append(
                copy(*(f"{name}[{':' if whole else row()}, {_part(random, length)}]" for name in names))
            )
        elif kind == "tasklet":
            nodes.append(compute(element(ON_HOST), "3 * x + z", x=element(ON_HOST), z=element(ON_HOST)))
        elif kind == "kernel":
            name = random.choice(ON_DEVICE)
            inputs = {"x": f"{name}[{row()}, j]", "z": element(ON_HOST)}
            nodes.append(kernel(compute(inputs["x"], "3 * x + z", **inputs), j=f"0:{LENGTH}"))
            nodes.append(kernel(copy(element(ON_DEVICE), element(["p", "buffer"])), j="0:1"))
        elif kind == "block":
            nodes.append(random_kernel(random))
        else:
            index = f"i{len(indices)}"
            nodes.append(loop(*_host_nodes(random, 3, [*indices, index]), **{index: f"0:{ROWS}"}))
    return nodes


def random_kernel(random):
    """A kernel with a block for each row."""
    fill = [copy("d[b]", "tile"), copy("e[b]", "spare"), copy("d[b, ::-1]", "own")]
    store = [copy(f"{name}[{at}::4]", f"d[b, {at}::4]") for at, name in enumerate(["tile", "spare", "own"])]
    return kernel(*fill, *_block_nodes(random, 5, []), *store, b=f"0:{ROWS}")


def _block_nodes(random, count, indices):
    places = [*IN_BLOCK, "own[{}]"]

    def element():
        return random.choice(places).format(random.choice([*indices, random.randrange(4)]))

    nodes = []
    for kind in random.choices(["copy", "tasklet", "threads", "loop"], [3, 3, 3, 1 - len(indices)], k=count):
        if kind == "copy":
            length = random.choice([1, 12, 18])
            nodes.append(copy(*(place.format(_part(random, length)) for place in random.sample(places, 2))))
        elif kind == "tasklet":
            first = element()
            node = compute(random.choice([first, element()]), "3 * x + z", x=first, z=element())
            if random.random() < 0.4:
                node["outputs"]["w"] = "own[5]"
                node["code"] += " w = x + 1;"
            nodes.append(node)
        elif kind == "threads":
            written, read = random.sample(IN_BLOCK, 2)
            mine, theirs = (
                written.format("t"),
                random.choice([read, "own[{}]"]).format(f"(7*t + 1) % {LENGTH}"),
            )
            body = copy(theirs, "scalar[0]"), compute(mine, "3 * x + z", x=mine, z="scalar[0]")
            nodes.append(threads(*body, t=f"0:{random.choice([3, LENGTH])}"))
        else:
            nodes.append(loop(*_block_nodes(random, 3, ["k"]), k="0:b+1"))
    return nodes
