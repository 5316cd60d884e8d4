"""Building a native graph in Python."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from copyplan.diagnostics import CopyPlanError
from copyplan.graph.assemble import assemble
from copyplan.graph.graph import Graph
from copyplan.graph.notation import EXPRESSION_HELP
from copyplan.graph.problems import refusal
from copyplan.graph.schema import FORMAT_VERSION
from copyplan.model.nodes import Order
from copyplan.suggest import excerpt
from copyplan.symbolic import Expr, ExprError

if TYPE_CHECKING:
    import sympy

Size: TypeAlias = "int | str | sympy.Expr"


@dataclass(frozen=True)
class ArrayHandle:
    """An array of a `GraphBuilder`. Index it like a NumPy array to get the text of a subset.

    Another array, or a slice of one, may stand for an index: `cache[:, pages[0:"K"]]`.
    """

    name: str

    __iter__ = None  # Python would otherwise iterate by indexing, without end.

    def __getitem__(self, index: object) -> str:
        items = index if isinstance(index, tuple) else (index,)
        return f"{self.name}[{', '.join(map(_index_text, items))}]"


class GraphBuilder:
    """Builds a graph node by node, in program order, with the parts and the checks of a native file.

    Wherever a file has an expression, give an integer, its text or a sympy expression.

    Args:
        name: Names the generated files and functions.
        symbols: The non-negative integers that are bound at call time.
        assume: Comparisons that hold, such as `"P >= W"`; they are checked at call time.
        disjoint: Pairs of arguments, by name, that a call is refused for if they share memory.
    """

    def __init__(
        self,
        name: str,
        symbols: Iterable[str | sympy.Symbol] = (),
        assume: Iterable[str | sympy.Rel] = (),
        disjoint: Iterable[tuple[str, str]] = (),
    ) -> None:
        self._arrays: dict[str, object] = {}
        self._body: list[object] = []
        self._document = {
            "copyplan": FORMAT_VERSION,
            "name": name,
            "symbols": [str(symbol) for symbol in _listed(symbols)],
            "assume": [_comparison_text(fact) for fact in _listed(assume)],
            "disjoint": [_listed(pair) for pair in disjoint],
            "arrays": self._arrays,
            "body": self._body,
        }

    def array(
        self,
        name: str,
        dtype: object,
        shape: Size | Sequence[Size],
        storage: str = "Default",
        *,
        layout: Order | None = None,
        strides: Sequence[Size] | None = None,
        transient: bool = False,
    ) -> ArrayHandle:
        """Declare an array. `dtype` is a name or a NumPy type, and `strides` count elements."""
        if name in self._arrays:
            raise refusal(f"the array {excerpt(name)} is already declared", "give each array its own name")
        self._arrays[name] = {
            "dtype": getattr(dtype, "__name__", str(dtype)),
            "shape": [_text(extent) for extent in _listed(shape)],
            "storage": str(storage),
            "layout": layout,
            "strides": None if strides is None else [_text(stride) for stride in _listed(strides)],
            "transient": transient,
        }
        return ArrayHandle(name)

    def copy(
        self,
        name: str,
        src: str | ArrayHandle,
        dst: str | ArrayHandle,
        *,
        reshape: Order | None = None,
        implementation: str | None = None,
        axes: Sequence[int] | None = None,
        convert: bool = False,
    ) -> None:
        """Add a copy. Each end is an array, an indexed array, or text such as `"a[1:-1, ::2]"`.

        `axes` permutes the source as `numpy.transpose` does, and `convert` allows different dtypes.
        """
        ends = {"src": _access_text(src), "dst": _access_text(dst)}
        order = None if axes is None else [_plain(axis) for axis in _listed(axes)]
        keys = {"reshape": reshape, "implementation": implementation, "axes": order, "convert": convert}
        self._body.append({"copy": name, **ends, **keys})

    def fill(
        self,
        name: str,
        dst: str | ArrayHandle,
        value: complex | str | Sequence[float | str],
        *,
        implementation: str | None = None,
    ) -> None:
        """Add a fill, which sets every element of `dst` to a number, real or complex."""
        number = _plain(value)
        parts = (number.real, number.imag) if isinstance(number, complex) else number
        stored = [_plain(part) for part in parts] if isinstance(parts, tuple | list) else parts
        entry = {"fill": name, "dst": _access_text(dst), "value": stored, "implementation": implementation}
        self._body.append(entry)

    def tasklet(
        self,
        name: str,
        inputs: Mapping[str, str | ArrayHandle],
        outputs: Mapping[str, str | ArrayHandle],
        code: str,
    ) -> None:
        """Add C++ statements. `inputs` and `outputs` give the element behind each of their variables."""
        reads, writes = (
            {str(key): _access_text(end) for key, end in side.items()} for side in (inputs, outputs)
        )
        self._body.append({"tasklet": name, "inputs": reads, "outputs": writes, "code": code})

    @contextmanager
    def map(
        self,
        name: str,
        ranges: Mapping[str | sympy.Symbol, str | range | tuple[Size, ...]],
        schedule: str = "Sequential",
    ) -> Iterator[None]:
        """Add a map whose body is the nodes added inside the `with` block.

        `ranges` lists the parameters, outermost first, each with `"start:stop:step"`, a `range`,
        or a tuple `(start, stop, step)`. The step may be left out.
        """
        texts = {str(parameter): _index_text(_as_slice(values)) for parameter, values in ranges.items()}
        outer, self._body = self._body, []
        outer.append({"map": name, "schedule": str(schedule), "range": texts, "body": self._body})
        try:
            yield
        finally:
            self._body = outer

    def build(self) -> Graph:
        """The graph so far. Raises `CopyPlanError` with every structural fault."""
        graph, problems = assemble(self._document, Graph)
        if problems:
            raise CopyPlanError(problem.diagnostic() for problem in problems)
        return graph


def _listed(values: Any) -> list[Any]:
    """The items of a collection; a single text or number stands for itself."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _plain(value: Any) -> Any:
    """Python's own number for one of NumPy's."""
    return value.item() if getattr(value, "shape", None) == () else value


def _text(value: object) -> str:
    if isinstance(value, str | Expr | numbers.Integral) and not isinstance(value, bool):
        return str(value)
    if not hasattr(value, "free_symbols"):
        raise refusal(f"{excerpt(repr(value))} is no integer, text or sympy expression", EXPRESSION_HELP)
    from copyplan.symbolic.sympy_bridge import from_sympy

    try:
        return str(from_sympy(value))
    except ExprError as error:
        raise refusal(f"cannot use {excerpt(str(value))}: {error}", EXPRESSION_HELP) from None


def _comparison_text(fact: Any) -> str:
    if hasattr(fact, "rel_op"):
        return f"{_text(fact.lhs)} {fact.rel_op} {_text(fact.rhs)}"
    return str(fact)


def _as_slice(values: object) -> object:
    if isinstance(values, range):
        return slice(values.start, values.stop, values.step)
    return ":".join(map(_text, values)) if isinstance(values, tuple | list) else values


def _index_text(index: object) -> str:
    if index is Ellipsis:
        return "..."
    if isinstance(index, ArrayHandle):
        return index.name if index.name.isidentifier() else index[...]
    if not isinstance(index, slice):
        return _text(index)
    parts = ("" if part is None else _text(part) for part in (index.start, index.stop, index.step))
    return ":".join(parts).removesuffix(":")


def _access_text(access: str | ArrayHandle) -> str:
    return access.name if isinstance(access, ArrayHandle) else access
