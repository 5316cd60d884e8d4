"""Spelling values as C++, and laying lines out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, reduce
from itertools import accumulate

from copyplan.codegen import names
from copyplan.codegen.nesting import spelled
from copyplan.ir.operands import LOCAL_MARK
from copyplan.ir.signature import EntryPoint
from copyplan.layout import Dim, View
from copyplan.model.nodes import Tasklet
from copyplan.symbolic import Call, Expr, Range
from copyplan.symbolic.conditions import Compare, Condition, Junction

_LINE_LENGTH = 116
_IDENTIFIER = re.compile(r"\w+")
_NO_CODE = re.compile(r'"[^"\n]*"|//.*')
_FUNCTIONS = {"//": "floor_div", "%": "floor_mod", "cmod": "trunc_mod", "**": "power"}


def variable(name: str) -> str:
    """A user's array or symbol, or a variable of the generated code."""
    return name.removeprefix(LOCAL_MARK) if name.startswith(LOCAL_MARK) else names.variable(name)


def _factor(factor: str) -> str:
    if not isinstance(factor, Call):
        return variable(factor)
    args = [expr(arg) for arg in factor.args]
    if factor.op == "()":
        return f"({args[0]})"
    function = _FUNCTIONS.get(factor.op, factor.op)
    return reduce(lambda left, right: f"{function}({left}, {right})", args)


@lru_cache(maxsize=1 << 12)
def expr(value: Expr) -> str:
    """An integer expression."""
    return spelled(value, _factor)


def operand(value: Expr) -> str:
    """An expression that may stand beside `*`."""
    return expr(value) if len(value.terms) < 2 else f"({expr(value)})"


def address(pointer: str, offset: Expr) -> str:
    """`offset` bytes from a pointer."""
    return variable(pointer) if offset == 0 else f"{variable(pointer)} + {operand(offset)}"


def condition(test: Condition) -> str:
    """A condition on symbols."""
    if isinstance(test, bool):
        return str(test).lower()
    if isinstance(test, Compare):
        return f"{expr(test.left)} {test.op} {expr(test.right)}"
    return f" {test.op} ".join(
        f"({condition(p)})" if isinstance(p, Junction) else condition(p) for p in test.parts
    )


def dims(axes: Iterable[Dim]) -> str:
    """A `Dims` list."""
    return "{" + ", ".join(f"{{{expr(extent)}, {expr(stride)}}}" for extent, stride in axes) + "}"


def view_arguments(pointer: str, view: View) -> str:
    """A view as the support code takes it."""
    return f"{pointer}, {expr(view.offset)}, {view.itemsize}, {dims(view.dims)}"


def span(pointer: str, view: View) -> str:
    """The addresses that a view covers."""
    return f"span({view_arguments(pointer, view)})"


def symbol_parameters(symbols: Sequence[str], kind: str = "int64_t") -> list[str]:
    """A parameter for each symbol."""
    return [f"{kind} {variable(name)}" for name in symbols]


def unpacked(entry: EntryPoint, kind: str = "int64_t") -> dict[str, str]:
    """The declaration of each array and symbol from a call's `words`, by variable.

    The arrays are references, so that a compiler does not keep hundreds of them live.
    """
    arrays = [variable(parameter.array.name) for parameter in entry.arrays]
    declared = {name: f"const Address& {name} = CP_ADDRESS(words[{at}]);" for at, name in enumerate(arrays)}
    symbols = enumerate(map(variable, entry.symbols), len(arrays))
    return declared | {name: f"const {kind} {name} = words[{at}];" for at, name in symbols}


def _break_point(text: str, room: int) -> int | None:
    """The space at which to wrap: the last of the least nested that fill a third of `room` and fit it."""
    depth, quoted, spaces = 0, False, []
    for at, char in enumerate(text):
        quoted ^= char == '"'
        if not quoted:
            depth += (char in "({") - (char in ")}")
            if char == " " and text[at - 1] in ";,&|+":
                spaces.append((depth, ";,&|+".index(text[at - 1]), -at))
        if at > room and spaces:
            break
    good = [space for space in spaces if room // 3 <= -space[2] <= room]
    return -min(good)[2] if good else -spaces[-1][2] if spaces else None


class Lines:
    """Indented lines of code, and the support files that they need."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._tasklets: list[tuple[Tasklet, int]] = []
        self.support: set[str] = set()

    def add(self, text: str = "") -> None:
        """Add one statement, wrapped if it is long."""
        indent = "  " * self._depth
        continued = indent + "    "
        while len(indent) + len(text) > _LINE_LENGTH and (
            at := _break_point(text, _LINE_LENGTH - len(indent))
        ):
            self._lines.append(indent + text[:at])
            indent, text = continued, text[at + 1 :]
        self._lines.append(indent + text if text else "")

    def comment(self, text: str) -> None:
        """Add a comment, which may hold users' text."""
        self._lines.append(f"{'  ' * self._depth}// {names.comment(text)}")

    def flush_left(self, text: str) -> None:
        """Add a line that is neither indented nor wrapped."""
        self._lines.append(text)

    def noted(self, text: str, note: str) -> None:
        """Add one line, however long, that ends in a comment."""
        self._lines.append(f"{'  ' * self._depth}{text}  // {names.comment(note)}")

    def tasklet(self, node: Tasklet) -> None:
        """Add a tasklet's code as it was written."""
        self._tasklets.append((node, len(self._lines)))
        self.verbatim(node.code or "")

    def verbatim(self, code: str) -> None:
        """Add code as it was written."""
        first, *rest = code.split("\n")
        self._lines += ["  " * self._depth + first, *rest]
        # A backslash at the end would take the next line into a comment.
        if code.rstrip().endswith("\\"):
            self._lines.append("")

    @contextmanager
    def block(self, head: str = "", tail: str = "") -> Iterator[None]:
        """Put what is added inside between braces. A head of `else ...` continues the block before."""
        if head.startswith("else"):
            head = f"{self._lines.pop().strip()} {head}"
        self.add(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}" + tail)

    def bind(self, name: str, values: Range, count: str) -> None:
        """Declare a map parameter from the number of its iteration."""
        scaled = count if values.step == 1 else f"{count} * {operand(values.step)}"
        start = "" if values.start == 0 else f"{expr(values.start)} + "
        self.add(f"const int64_t {variable(name)} = {start}{scaled};")

    @contextmanager
    def loop(self, name: str, values: Range) -> Iterator[None]:
        """Run what is added inside for each value in turn."""
        if values.step == 1:
            own = variable(name)
            with self.block(
                f"for (int64_t {own} = {expr(values.start)}; {own} < {expr(values.stop)}; ++{own})"
            ):
                yield
            return
        with self.block(f"for (int64_t n = 0; n < {expr(values.extent)}; ++n)"):
            self.bind(name, values, "n")
            yield

    @contextmanager
    def declaring(self, declarations: Mapping[str, str]) -> Iterator[None]:
        """Put those of the declarations, by variable, that are used before what is added inside.

        One may use those that come before it.
        """
        start = len(self._lines)
        yield
        body = self._lines[start:]
        del self._lines[start:]
        used = set(_IDENTIFIER.findall(_NO_CODE.sub("", "\n".join(body))))
        for name, declaration in reversed(list(declarations.items())):
            if name in used:
                used.update(_IDENTIFIER.findall(declaration))
        for name, declaration in declarations.items():
            if name in used:
                self.add(declaration)
        self._lines += body

    def tasklet_starts(self) -> list[tuple[Tasklet, int]]:
        """Each tasklet, with the number of lines of `text` before its code."""
        starts = list(accumulate((1 + line.count("\n") for line in self._lines), initial=0))
        return [(node, starts[index]) for node, index in self._tasklets]

    def text(self) -> str:
        """All lines."""
        return "\n".join(self._lines) + "\n"
