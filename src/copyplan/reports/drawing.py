"""A plan's dataflow graph in Graphviz's DOT language."""

from __future__ import annotations

import html
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from copyplan.diagnostics import Diagnostic, has_error
from copyplan.model.nodes import Access, Array, Leaf, Map, Node, Region, Side, Tasklet, Transfer
from copyplan.model.scopes import Scope
from copyplan.plan import Plan
from copyplan.reports.plans import LEFT_ALONE, REFUSED, format_calls, format_options, verdicts
from copyplan.reports.words import printable

_FONT = "Helvetica,Arial,sans-serif"
_LINE_LENGTH = 36
_LONGEST_LABEL = 400
_INK, _GREY, _RED, _AMBER = "#1f2328", "#656d76", "#cf222e", "#9a6700"
_PURPLE = "#8250df"
_SIDES = {
    Side.HOST: {"fillcolor": "#d6e9ff", "color": "#3b7dd8"},
    Side.DEVICE: {"fillcolor": "#d3f2d9", "color": "#2f9149"},
}
_SEVERITIES = {
    "error": {"fillcolor": "#ffebe9", "color": _RED, "penwidth": "2"},
    "warning": {"fillcolor": "#fff8c5", "color": _AMBER, "penwidth": "1.5"},
}
_KERNEL = {"style": "filled", "fillcolor": "#f3fbf4", "color": "#2f9149", "penwidth": "1.5"}
_MAP = {"style": "rounded", "color": _GREY, "penwidth": "1"}
_BATCH = {"style": "rounded,filled", "fillcolor": "#fbefff", "color": _PURPLE, "penwidth": "1"}
_REGION = {"style": "rounded,dashed", "color": "#afb8c1", "penwidth": "1"}


def to_dot(plan: Plan) -> str:
    """Arrays coloured by side, maps and batches as boxes, each copy with its way, errors in red."""
    return "\n".join(_Drawing(plan).lines()) + "\n"


@dataclass
class _Box:
    """A map, region or batch: the statements of its own nodes, and its inner boxes by identity."""

    attributes: dict[str, str]
    nodes: list[str] = field(default_factory=list)
    boxes: dict[int, _Box] = field(default_factory=dict)

    def lines(self, name: str) -> Iterator[str]:
        yield _statement("graph", self.attributes)
        yield from self.nodes
        for index, box in enumerate(self.boxes.values()):
            yield f"subgraph {name}_{index} {{"
            yield from (f"  {line}" for line in box.lines(f"{name}_{index}"))
            yield "}"


class _Drawing:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.flow = plan.graph.dataflow
        self.choices = {
            id(c.site.node): (c, verdict) for c, verdict in zip(plan.copies, verdicts(plan), strict=True)
        }
        self.findings: defaultdict[str, list[Diagnostic]] = defaultdict(list)
        for finding in plan.diagnostics:
            self.findings[finding.pointer].append(finding)
        self.root = _Box(
            {"label": self._title(), "labelloc": "t", "labeljust": "l", "fontname": _FONT, "fontsize": "11"}
            | {"bgcolor": "white", "pad": "0.2", "nodesep": "0.25", "ranksep": "0.25", "rankdir": "LR"}
        )

    def lines(self) -> Iterator[str]:
        for number, data in self.flow.nodes(data=True):
            self._add_node(number, data)
        yield "digraph copyplan {"
        common = {"fontname": _FONT, "fontcolor": _INK, "color": _GREY}
        yield "  " + _statement("node", common | {"fontsize": "11", "style": "filled", "fillcolor": "white"})
        yield "  " + _statement("edge", common | {"fontsize": "9", "arrowsize": "0.7"})
        yield from (f"  {line}" for line in self.root.lines("cluster"))
        yield from (f"  {line}" for line in self._edges())
        yield "}"

    def _title(self) -> str:
        host, device = (
            f'<td bgcolor="{look["fillcolor"]}" color="{look["color"]}" border="1">{side}</td>'
            for side, look in _SIDES.items()
        )
        name = f"<td><b>{_text(self.plan.graph.name)}</b></td><td>{_text(format_options(self.plan))}</td>"
        return f'<<table border="0" cellspacing="6" cellpadding="3"><tr>{name}{host}{device}</tr></table>>'

    def _add_node(self, number: int, data: dict[str, Any]) -> None:
        item = data["item"]
        if isinstance(item, Map):
            return
        attributes = self._array(item) if isinstance(item, Array) else self._operation(item)
        box = self._box(data["scope"])
        if isinstance(item, Transfer) and (batch := self.plan.batch_of(self.choices[id(item)][0])):
            label = _label(_small(f"batch {batch.number}", _PURPLE))
            box = box.boxes.setdefault(id(batch), _Box(_BATCH | {"label": label}))
        box.nodes.append(_statement(f"n{number}", attributes))

    def _box(self, scope: Scope) -> _Box:
        box = self.root
        for parent in scope.parents:
            if id(parent) not in box.boxes:
                box.boxes[id(parent)] = _Box(self._frame(parent, is_kernel=parent is scope.kernel))
            box = box.boxes[id(parent)]
        return box

    def _frame(self, parent: Map | Region, is_kernel: bool) -> dict[str, str]:
        if isinstance(parent, Region):
            return _REGION | {"label": _label(_small(f"{parent.kind} {parent.name}"))}
        ranges = ", ".join(f"{name} = {axis}" for name, axis in parent.ranges.items())
        kind = "kernel" if is_kernel else f"{parent.schedule} map"
        rows = [f"{kind} &nbsp;<b>{_text(parent.name)}</b> &nbsp;{_small(ranges)}"]
        return self._marked(parent, rows, _KERNEL if is_kernel else _MAP)

    def _array(self, array: Array) -> dict[str, str]:
        shape = f"{array.dtype.name}[{', '.join(map(str, array.shape))}]" if array.shape else array.dtype.name
        storage = f"{array.storage}{', view' if array.view_of else ', transient' if array.transient else ''}"
        rows = [f"<b>{_text(array.name)}</b>", _small(shape), _small(storage)]
        look = _SIDES[self.plan.memory[array.name].side] | {"shape": "box", "style": "filled,rounded"}
        return self._marked(array, rows, look)

    def _operation(self, node: Leaf) -> dict[str, str]:
        if isinstance(node, Tasklet):
            return self._marked(node, [_text(node.name)], {"shape": "hexagon", "height": "0.3"})
        choice, verdict = self.choices[id(node)]
        rows = [_text(node.name), f"<b>{verdict}</b>", *map(_small, choice.site.changes)]
        if choice.kernel is None and not self.plan.batch_of(choice) and choice.calls not in (None, 0, 1):
            rows.append(_small(f"{format_calls(choice)} calls"))
        look = {"shape": "box", "tooltip": _tooltip(choice.reason)}
        if verdict == REFUSED:
            rows[1] = f'<font color="{_RED}">{rows[1]}</font>'
            look |= _SEVERITIES["error"]
        return self._marked(node, rows, look | ({"style": "filled,dashed"} if verdict == LEFT_ALONE else {}))

    def _marked(self, item: Array | Node, rows: list[str], look: dict[str, str]) -> dict[str, str]:
        """The attributes of `item`, with the codes and the colour of its findings."""
        findings = self.findings[item.origin.pointer]
        if not findings:
            return look | {"label": _label(*rows)}
        colours = {finding.code: _SEVERITIES[finding.severity]["color"] for finding in findings}
        label = _label(*rows, *(_small(code, colour) for code, colour in colours.items()))
        worst = min(findings, key=lambda finding: finding.severity != "error")
        return look | _SEVERITIES[worst.severity] | {"label": label, "tooltip": _tooltip(worst.message)}

    def _edges(self) -> Iterator[str]:
        """An arrow between each copy or tasklet and its arrays, straight through the maps' borders."""
        for number, item in self.flow.nodes(data="item"):
            if isinstance(item, Array):
                yield from self._continuations(number, item)
            if not isinstance(item, Leaf):
                continue
            refused = has_error(self.findings[item.origin.pointer])
            look = {"color": _RED, "fontcolor": _RED} if refused else {}
            for flow, arrow in ((self.flow.pred, "n{1} -> n{0}"), (self.flow.succ, "n{0} -> n{1}")):
                for neighbour, memlet in _memlets(flow, number):
                    array = self.plan.graph.arrays[memlet.array]
                    whole = memlet.access == Access.whole(array)
                    subset = ", ".join(map(str, memlet.access.ranges))
                    label = {} if whole else {"label": _label(_text(f"[{subset}]"))}
                    for access in self._accesses(flow, neighbour, memlet.array):
                        yield _statement(arrow.format(number, access), look | label)

    def _continuations(self, number: int, array: Array) -> Iterator[str]:
        """Dotted arrows to where an array's contents live on: in a view, after a map or another write."""
        for neighbour, edges in self.flow.succ[number].items():
            only_orders = all(edge["memlet"] is None for edge in edges.values())
            if only_orders or self.flow.nodes[neighbour]["kind"] == "map_exit":
                for access in self._accesses(self.flow.succ, neighbour, array.name):
                    yield _statement(f"n{number} -> n{access}", {"style": "dotted"})

    def _accesses(self, flow: Any, number: int, array: str) -> list[int]:
        """The access nodes of `array` that `number` is, or leads to through map entries or exits."""
        if isinstance(self.flow.nodes[number]["item"], Array):
            return [number]
        onward = {neighbour for neighbour, memlet in _memlets(flow, number) if memlet.array == array}
        return [access for neighbour in sorted(onward) for access in self._accesses(flow, neighbour, array)]


def _memlets(flow: Any, number: int) -> Iterator[tuple[int, Any]]:
    for neighbour, edges in flow[number].items():
        yield from ((neighbour, edge["memlet"]) for edge in edges.values() if edge["memlet"] is not None)


def _statement(subject: str, attributes: dict[str, str]) -> str:
    """Values in angle brackets are HTML-like labels; any other is quoted."""
    pairs = (f"{key}={value}" if key == "label" else f'{key}="{value}"' for key, value in attributes.items())
    return f"{subject} [{', '.join(pairs)}];"


def _label(*rows: str) -> str:
    return f"<{'<br/>'.join(rows)}>"


def _small(text: str, colour: str = _GREY) -> str:
    return f'<font point-size="9" color="{colour}">{_text(text)}</font>'


def _escaped(text: str) -> str:
    """Graphviz reads entities and backslash sequences in labels and in tooltips."""
    return html.escape(text).replace("\\", "\\\\")


def _clipped(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_LABEL else text[:_LONGEST_LABEL] + "...")


def _tooltip(text: str) -> str:
    return _escaped(_clipped(text))


def _text(text: str) -> str:
    """Users' text as lines of a label. Graphviz rejects an empty one."""
    lines = textwrap.wrap(_clipped(text), _LINE_LENGTH, break_on_hyphens=False)
    return "<br/>".join(map(_escaped, lines)) or "&nbsp;"
