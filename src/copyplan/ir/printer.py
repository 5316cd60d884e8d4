"""A module as text, for people who write passes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import assert_never

from copyplan.diagnostics import quoted
from copyplan.ir import steps as s
from copyplan.ir.cells import Aligned
from copyplan.ir.checks import Check
from copyplan.ir.effects import Effect
from copyplan.ir.module import Module
from copyplan.ir.operands import LOCAL_MARK, Address, Operand
from copyplan.ir.traversal import children, effect
from copyplan.layout import View
from copyplan.symbolic.conditions import Compare, Condition


def module_text(module: Module) -> str:
    """A line for each function, check and step. The generated code's own variables start with `%`."""
    lines = [f"module {quoted(module.interface.name)}, policy {module.policy}"]
    for function in module.copies:
        parameters = ", ".join(["%src", "%dst", *function.symbols])
        side = "device " if function.on_device else ""
        lines.append(f"{side}copy {quoted(function.label)}({parameters}): {function.implementation}")
        lines += _block(function.steps)
    for entry in module.entries:
        signature = entry.signature
        names = [*(parameter.array.name for parameter in signature.arrays), *signature.symbols]
        lines.append(f"entry {quoted(signature.name)}({', '.join(names)})")
        lines += (f"  {line}" for check in entry.symbol_checks + entry.checks for line in _check(check))
        lines += (f"  transient {array.name} in {memory} memory" for array, memory in entry.transients)
        lines += _block(entry.steps)
    marked = (line.replace(LOCAL_MARK, "%") for line in lines)
    return "\n".join(line if line.isprintable() else quoted(line)[1:-1] for line in marked)


def _check(check: Check) -> Iterator[str]:
    return (f"check {requirement.code}: {requirement.text}" for requirement in check.requirements)


def _block(steps: Iterable[s.Step]) -> Iterator[str]:
    for step in steps:
        yield f"  {_line(step)}"
        if isinstance(step, s.RunTable):
            yield from (f"    {_row(row)}" for row in step.rows)
        arms = (step.then, step.otherwise) if isinstance(step, s.Branch) else (children(step), ())
        yield from (f"  {line}" for line in _block(arms[0]))
        if arms[1]:
            yield "  else"
            yield from (f"  {line}" for line in _block(arms[1]))


def _row(row: s.TableRow) -> str:
    layout = row.layout
    loops = "".join(f"for {name} in {values}, " for name, values in row.loops)
    when = "" if row.when is True else f"if {_condition(row.when)}, "
    ends = _ends(Address(row.src, layout.src_offset), Address(row.dst, layout.dst_offset))
    how = f"{row.way} {row.route or 'host'}"
    return f"{quoted(row.name)}: {loops}{when}{how} {ends}, {layout}{_variant(row.variant)}"


def _variant(variant: s.Variant | None) -> str:
    if variant is None:
        return ""
    src, dst, fill = variant.src_dtype, variant.dst_dtype, variant.fill
    parts = [f"fill with the bytes {fill.hex()}"] if fill else [f"{src.name} to {dst.name}"] * (src != dst)
    return "".join(f", {part}" for part in [*parts, *(f"by {each.pointer}" for each in variant.indices)])


def _line(step: s.Step) -> str:
    match step:
        case s.Loop():
            return f"for {step.variable} in {step.values}"
        case s.Branch():
            return f"if {'the arguments are apart' if isinstance(step.test, str) else _condition(step.test)}"
        case s.Scoped():
            return step.title
        case s.Local():
            return f"{'shared' if step.shared else 'local'} {step.array}, {step.high - step.low} bytes"
        case s.CallCopy():
            return (
                f"call {quoted(step.label)}: {_operands([step.src, *step.indices, step.dst])}{_effect(step)}"
            )
        case s.RunTasklet():
            touched = _operands(step.inputs + step.outputs)
            return f"tasklet {quoted(step.function.label)}: {touched}{_effect(step)}"
        case s.Statement():
            return f"statement {quoted(step.code)}" + "".join(f", {n} = {value}" for n, value in step.values)
        case s.Memcpy():
            return f"memcpy {step.direction} {_ends(step.src, step.dst)}, {step.size} bytes"
        case s.Memcpy2D(rows=rows):
            size = f"{rows.extent} rows of {step.width} bytes, pitch {rows.src} to {rows.dst}"
            return f"memcpy {step.direction} {_ends(step.src, step.dst)}, {size}"
        case s.MoveBytes() | s.MoveElement():
            return f"move {_ends(step.src, step.dst)}, {step.size} bytes"
        case s.RunCopy(layout=layout):
            ends = _ends(Address(step.src, layout.src_offset), Address(step.dst, layout.dst_offset))
            return f"run {step.method} {step.route or 'host'} {ends}, {layout}"
        case s.RunTable():
            return f"table, {step.order.replace('_', ' ')}{_effect(step)}"
        case s.Lookup():
            return f"if {step.variable} = {step.dtype.name} at {_address(step.entry)} is in 0:{step.extent}"
        case s.ConvertElement():
            return f"convert {_ends(step.src, step.dst)}, {step.src_dtype.name} to {step.dst_dtype.name}"
        case s.FillElement():
            return f"fill {_address(step.dst)} with the bytes {step.value.hex()}"
        case s.CheckIndices():
            return f"check the indices of {step.end.access}"
        case s.CheckSlabsApart():
            return f"check that {step.src.access} and {step.dst.access} are apart"
        case s.Segments():
            return f"for {step.position} in 0:{step.count} by {step.length} = {step.size}"
        case s.Parallel():
            return f"for {step.variable} in {step.values} over host threads"
        case s.Launch():
            size = f"{step.items} {'blocks' if step.per_block else 'threads'}"
            touched = _operands(step.arrays + step.values)
            return f"launch {quoted(step.name.label)}, {size}: {touched}{_effect(step)}"
        case s.Wait():
            return f"wait to {'write' if step.write else 'read'} {_view(step.pointer, step.view)}"
        case s.HostWork():
            return "host work"
        case s.Queued():
            return f"queued {'write' if step.write else 'read'} of {_view(step.pointer, step.view)}"
        case s.Fork():
            return f"fork {step.lanes} lanes" + (" if that pays" if step.load else "")
        case s.StartTask():
            boxes = ((t, ", ".join(f"{low} to {high}" for low, high in t.box)) for t in step.touches)
            touched = ", ".join(f"{'writes' if t.written else 'reads'} {t.array}[{box}]" for t, box in boxes)
            return f"task on lane {step.lane}" + (
                f", after the events of conflicts: {touched}" if touched else ""
            )
        case s.Join():
            return "join lanes"
        case s.Rotate():
            return f"with the next buffer for {step.array}"
        case s.Spread():
            loops = ", ".join(f"{name} in {values}" for name, values in step.loops)
            return f"for {loops} over {step.over.replace('_', ' ')}"
        case s.Once():
            return "first thread only"
        case s.Barrier():
            return "barrier"
        case s.AwaitLoads():
            return "await loads"
        case s.Swap():
            return f"swap {step.one} and {step.other}"
        case s.MoveCells(cell=cell):
            cells = " x ".join(axis.extent.operand_text() for axis in reversed(step.axes))
            kind = f"{type(cell).__name__} of {cell.size} bytes, {step.team.batch} in flight"
            return f"move {_ends(step.src, step.dst)}, {cells} {kind}{_effect(step)}"
    assert_never(step)


def _condition(test: Condition | Aligned) -> str:
    if isinstance(test, Aligned):
        parts = ((_address(part) if isinstance(part, Address) else part, width) for part, width in test.parts)
        return " && ".join(f"{width} divides {part}" for part, width in parts)
    if isinstance(test, bool):
        return str(test)
    if isinstance(test, Compare):
        return f"{test.left} {test.op} {test.right}"
    return "(" + f" {test.op} ".join(map(_condition, test.parts)) + ")"


def _operands(operands: Iterable[Operand]) -> str:
    return ", ".join(f"{'writes' if each.written else 'reads'} {each.end.access}" for each in operands)


def _effect(step: s.Step) -> str:
    found = effect(step)
    return (
        "" if found is Effect.NONE else f" [{str(found.name).lower().replace('_', ' ').replace('|', ', ')}]"
    )


def _address(address: Address) -> str:
    return address.pointer if address.offset == 0 else f"{address.pointer} + {address.offset.operand_text()}"


def _ends(src: Address, dst: Address) -> str:
    return f"{_address(src)} -> {_address(dst)}"


def _view(pointer: str, view: View) -> str:
    dims = ", ".join(f"{extent} by {stride}" for extent, stride in view.dims)
    return f"{_address(Address(pointer, view.offset))} [{dims}]"
