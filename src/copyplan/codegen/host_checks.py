"""Spelling the checks of an entry point."""

from __future__ import annotations

from contextlib import ExitStack

from copyplan.checks.kernels import whole_view
from copyplan.checks.requirements import (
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
from copyplan.symbolic import Expr

_SWEEPS = {"ends": "first_and_last", "all": "every_value"}


def _span_variable(array: str) -> str:
    return cpp.variable(array) + "span"


def write_checks(lines: Lines, entry: EntryFunction) -> None:
    """The body of the function that checks a call. Its symbols are `Int`s, which notice overflow."""
    writer = _CheckWriter(lines, entry)
    for check in entry.symbol_checks:
        writer.check(check)
    writer.arrays()
    for check in entry.checks:
        writer.check(check)
    if entry.apart:
        lines.support.add("handle/apart.h")
        sides = (entry.apart.written, "true"), (entry.apart.read, "false")
        spans = [f"{{{_span_variable(name)}, {written}}}" for side, written in sides for name in side]
        lines.add(f"ArgumentSpan spans[] = {{{', '.join(spans)}}};")
        lines.add(f"arguments_apart = all_apart(spans, {len(spans)});")
    lines.add("return kOk;")


class _CheckWriter:
    def __init__(self, lines: Lines, entry: EntryFunction) -> None:
        self.lines, self.entry = lines, entry
        self.arguments = {parameter.array.name for parameter in entry.signature.arrays}

    def arrays(self) -> None:
        for parameter in self.entry.signature.arrays:
            array = parameter.array
            pointer, span = cpp.variable(array.name), _span_variable(array.name)
            self.lines.add(f"const Span {span} = {cpp.span(pointer, whole_view(array))};")
            message = names.c_string(f"array `{array.name}` is null".replace("%", "%%"))
            self._require(f"{pointer} || {span}.empty()", "kInvalidArgument", array.origin.pointer, [message])
        for array, _ in self.entry.transients:
            self._require(
                f"representable({{{cpp.span('nullptr', whole_view(array))}.high}})",
                "kInvalidGraph",
                array.origin.pointer,
                ['""'],
            )

    def check(self, check: Check) -> None:
        lines = self.lines
        with ExitStack() as blocks:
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
