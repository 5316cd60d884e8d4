"""Graphs as values: what they are made of, and walking and rewriting them."""

from typing import TYPE_CHECKING

from copyplan._lazy import lazy_names

if TYPE_CHECKING:
    from copyplan.graph.graph import Graph
    from copyplan.graph.rewriting import rewrite
    from copyplan.model.dtypes import DTYPES, DType
    from copyplan.model.nodes import (
        Access,
        Array,
        Copy,
        Fill,
        Indices,
        Map,
        Node,
        Region,
        Schedule,
        Storage,
        Tasklet,
    )
    from copyplan.model.scopes import Scope, walk
    from copyplan.symbolic import Expr, Range
    from copyplan.symbolic.parser import parse_expr

__all__ = [
    "DTYPES",
    "Access",
    "Array",
    "Copy",
    "DType",
    "Expr",
    "Fill",
    "Graph",
    "Indices",
    "Map",
    "Node",
    "Range",
    "Region",
    "Schedule",
    "Scope",
    "Storage",
    "Tasklet",
    "parse_expr",
    "rewrite",
    "walk",
]

__getattr__, __dir__ = lazy_names(
    globals(),
    {
        "Access": "copyplan.model.nodes",
        "Array": "copyplan.model.nodes",
        "Copy": "copyplan.model.nodes",
        "DTYPES": "copyplan.model.dtypes",
        "DType": "copyplan.model.dtypes",
        "Expr": "copyplan.symbolic",
        "Fill": "copyplan.model.nodes",
        "Graph": "graph",
        "Indices": "copyplan.model.nodes",
        "Map": "copyplan.model.nodes",
        "Node": "copyplan.model.nodes",
        "Range": "copyplan.symbolic",
        "Region": "copyplan.model.nodes",
        "Schedule": "copyplan.model.nodes",
        "Scope": "copyplan.model.scopes",
        "Storage": "copyplan.model.nodes",
        "Tasklet": "copyplan.model.nodes",
        "parse_expr": "copyplan.symbolic.parser",
        "rewrite": "rewriting",
        "walk": "copyplan.model.scopes",
    },
)
