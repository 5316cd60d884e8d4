"""Spelling the checks of an entry point."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby

from copyplan.analysis.dependences import ArgumentsApart
from copyplan.checks.kernels import whole_view
from copyplan.checks.requirements import (
    INT64_MAX,
    Aligned,
    Disjoint,
    Distinct,
    Mapped,
    Representable,
    Requirement,
)
from copyplan.codegen import cpp, names
from copyplan.codegen.cpp import Lines
from copyplan.ir.checks import Check
from copyplan.ir.module import EntryFunction
from copyplan.layout import View
from copyplan.model.nodes import Array
from copyplan.symbolic import Expr

_MANY_PAIRS = 16
_SWEEPS = {"ends": "first_and_last", "all": "every_value"}


def _span_variable(array: str) -> str:
    return cpp.variable(array) + "span"


def write_arguments(lines: Lines, entry: EntryFunction, table: str) -> None:
    """The table of an entry point's arrays."""
    apart = entry.apart or ArgumentsApart((), ())
    sharing = dict.fromkeys(apart.read, "kReadApart") | dict.fromkeys(apart.written, "kWrittenApart")
    with lines.block(f"static const Argument {table}[] =", ";"):
        for array in (parameter.array for parameter in entry.signature.arrays):
            low, high = _reach(whole_view(array)) or (0, 0)
            fields = [names.c_string(array.name), names.c_string(array.origin.pointer), f"{{{low}, {high}}}"]
            if array.name in sharing or array.name in apart.aligned:
                fields.append(sharing.get(array.name, "kMayShare"))
            if array.name in apart.aligned:
                fields.append(str(array.dtype.alignment))
            lines.add(f"{{{', '.join(fields)}}},")
        lines.add("{},")


def write_checks(lines: Lines, entry: EntryFunction, name: str) -> list[str]:
    """The functions that check a call. Returns their names, or null, as `Entry` lists them."""
    arguments = _positions(entry)
    pairs = [check for check in entry.checks if _is_pair(check, arguments)]
    changing = [check for check in entry.checks if not check.repeats]
    functions = [f"check_for_{name}", "nullptr", "nullptr"]
    _write_word_checks(lines, entry, functions[0])
    if pairs:
        functions[1] = f"check_pairs_for_{name}"
        _write_pairs(lines, entry, pairs, functions[1])
    if changing:
        functions[2] = f"check_memory_for_{name}"
        _write_memory_checks(lines, entry, changing, functions[2])
    return functions


def _positions(entry: EntryFunction) -> dict[str, int]:
    return {parameter.array.name: at for at, parameter in enumerate(entry.signature.arrays)}


def _write_word_checks(lines: Lines, entry: EntryFunction, function: str) -> None:
    """What depends on a call's words alone. The symbols are `Int`s, which notice overflow."""
    writer, pairs = _CheckWriter(lines, entry), 0
    spans = {
        _span_variable(name): f"Span& {_span_variable(name)} = spans[{at}];"
        for name, at in writer.arguments.items()
    }
    with (
        lines.block(f"static int32_t {function}(const int64_t* words, Span* spans, int& pairs_reached)"),
        lines.declaring(cpp.unpacked(entry.signature, "Int") | spans),
    ):
        for check in entry.symbol_checks:
            writer.check(check)
        writer.arrays()
        lasting = (check for check in entry.checks if check.repeats)
        for in_table, checks in groupby(lasting, lambda check: _is_pair(check, writer.arguments)):
            if in_table:
                pairs += sum(len(check.requirements) for check in checks)
                lines.add(f"if (!overflowed()) pairs_reached = {pairs};")
            else:
                for check in checks:
                    writer.check(check)
        lines.add("return kOk;")
    lines.add()


def _is_pair(check: Check, arguments: Mapping[str, int]) -> bool:
    """Whether a check only wants views of arguments apart, outside any map."""
    return not check.visits and all(
        isinstance(test := requirement.test, Disjoint)
        and requirement.code == "overlap"
        and test.first[0] in arguments
        and test.second[0] in arguments
        and all(isinstance(part, str) for part in requirement.message)
        for requirement in check.requirements
    )


def _write_pairs(lines: Lines, entry: EntryFunction, checks: Sequence[Check], function: str) -> None:
    """Such checks as a table. A row counts once its bounds have passed, so plain integers are exact."""
    arguments = _positions(entry)
    lines.support.add("handle/overlap.h")
    rows = [(check, each, each.test) for check in checks for each in check.requirements]
    fixed = not entry.signature.symbols
    qualifier = "CP_UNOPTIMISED " if len(rows) > _MANY_PAIRS and not fixed else ""
    with (
        lines.block(
            f"{qualifier}static int32_t {function}(const int64_t* words, const Span* spans, int count)"
        ),
        lines.declaring(cpp.unpacked(entry.signature)),
    ):
        with lines.block(f"{'static ' * fixed}const ViewPair pairs[] =", ";"):
            for check, requirement, test in rows:
                assert isinstance(test, Disjoint)
                views = (
                    f"{{{cpp.view_arguments(str(arguments[a]), v)}}}" for a, v in (test.first, test.second)
                )
                texts = map(names.c_string, (check.pointer, requirement.text))
                lines.add(f"{{{', '.join(texts)},")
                lines.add(f"  {cpp.condition(check.when)}, {', '.join(views)}}},")
        lines.add("return check_disjoint(pairs, count, words, spans);")
    lines.add()


def _write_memory_checks(lines: Lines, entry: EntryFunction, checks: Sequence[Check], function: str) -> None:
    """What every call runs, once the checks of its words have passed."""
    spans = {
        _span_variable(array.name): f"const Span {_span_variable(array.name)} = {_span(array)};"
        for array in (parameter.array for parameter in entry.signature.arrays)
    }
    writer = _CheckWriter(lines, entry)
    with (
        lines.block(f"static int32_t {function}(const int64_t* words)"),
        lines.declaring(cpp.unpacked(entry.signature, "Int") | spans),
    ):
        for check in checks:
            writer.check(check)
        lines.add("return kOk;")
    lines.add()


def _span(array: Array) -> str:
    return cpp.span(cpp.variable(array.name), whole_view(array))


def _reach(view: View) -> tuple[int, int] | None:
    """The offsets that a view covers, unless symbols decide them or they could overflow."""
    if any(expr.value is None for expr in view.expressions()):
        return None
    offset, dims = view.offset.constant, [(extent.constant, stride.constant) for extent, stride in view.dims]
    if any(extent < 1 for extent, _ in dims):
        return 0, 0
    low = offset + sum(min((extent - 1) * stride, 0) for extent, stride in dims)
    high = offset + view.itemsize + sum(max((extent - 1) * stride, 0) for extent, stride in dims)
    return (low, high) if max(-low, high, high - low) <= INT64_MAX else None


class _CheckWriter:
    def __init__(self, lines: Lines, entry: EntryFunction) -> None:
        self.lines, self.entry = lines, entry
        arrays = [parameter.array for parameter in entry.signature.arrays]
        self.arguments = _positions(entry)
        self.symbolic = [array for array in arrays if _reach(whole_view(array)) is None]

    def arrays(self) -> None:
        """What the table of arguments leaves open."""
        for array in self.symbolic:
            pointer, span = cpp.variable(array.name), _span_variable(array.name)
            self.lines.add(f"{span} = {_span(array)};")
            message = names.c_string(f"array `{array.name}` is null".replace("%", "%%"))
            self._require(f"{pointer} || {span}.empty()", "kInvalidArgument", array.origin.pointer, [message])
        for array, _ in self.entry.transients:
            if _reach(whole_view(array)) is None:
                test = f"representable({{{cpp.span('nullptr', whole_view(array))}.high}})"
                self._require(test, "kInvalidGraph", array.origin.pointer, ['""'])

    def check(self, check: Check) -> None:
        lines = self.lines
        with ExitStack() as blocks:
            if check.only_if is not True:
                blocks.enter_context(lines.block(f"if ({cpp.condition(check.only_if)})"))
            if check.if_sharing:
                blocks.enter_context(
                    lines.block(f"if (meet({', '.join(map(_span_variable, check.if_sharing))}))")
                )
            # Requirements with hulls have a check to themselves.
            if isinstance(first := check.requirements[0].test, Disjoint) and first.hulls:
                blocks.enter_context(lines.block(f"if (may_meet({self._views(first.hulls)}))"))
            for name, values, which in check.visits:
                if which == "none":
                    head = f"if ({cpp.expr(values.extent)} >= 1)"
                else:
                    sweep = ", ".join(map(cpp.expr, (values.start, values.extent, values.step)))
                    head = f"for (const Int {cpp.variable(name)} : {_SWEEPS[which]}({sweep}))"
                blocks.enter_context(lines.block(head))
            if check.when is not True:
                blocks.enter_context(lines.block(f"if ({cpp.condition(check.when)})"))
            for requirement in check.requirements:
                self._require(
                    self._test(requirement),
                    names.enumerator(requirement.code),
                    check.pointer,
                    _report(requirement),
                )

    def _require(self, test: str, status: str, pointer: str, report: list[str]) -> None:
        self.lines.add(f"CP_REQUIRE(({test}), {status}, {names.c_string(pointer)}, {', '.join(report)});")

    def _views(self, test: Disjoint) -> str:
        self.lines.support.add("handle/overlap.h")
        # Two views of one transient need no address.
        return ", ".join(
            cpp.view_arguments(cpp.variable(a) if a in self.arguments else "nullptr", v)
            for a, v in (test.first, test.second)
        )

    def _test(self, requirement: Requirement) -> str:
        match test := requirement.test:
            case Disjoint():
                return f"disjoint({self._views(test)})"
            case Distinct(view):
                self.lines.support.add("handle/overlap.h")
                return f"distinct({cpp.dims(view.dims)})"
            case Representable(exprs):
                return f"representable({{{', '.join(map(cpp.expr, exprs))}}})"
            case Mapped(array):
                span = _span_variable(array)
                return f"{span}.empty() || device_address({cpp.variable(array)}, {span})"
            case Aligned(array, alignment):
                return f"{_span_variable(array)}.empty() || int64_t({cpp.variable(array)}) % {alignment} == 0"
        return cpp.condition(test)


def _report(requirement: Requirement) -> list[str]:
    """A `printf` format and its arguments."""
    parts = [str(p) if isinstance(p, Expr) and p.value is not None else p for p in requirement.message]
    text = "".join("%lld" if isinstance(part, Expr) else part.replace("%", "%%") for part in parts)
    return [names.c_string(text), *(f"shown({cpp.expr(part)})" for part in parts if isinstance(part, Expr))]
