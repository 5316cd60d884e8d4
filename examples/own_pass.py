"""A pass of your own: a loop that moves an array across the bus row by row becomes one copy."""

from dataclasses import dataclass, replace

import copyplan
from copyplan.graph import Access, Copy, Graph, Map, Node, Range, Schedule, Storage, parse_expr, rewrite
from copyplan.passes import Pipeline, SelectCopies


@dataclass(frozen=True)
class MergeRows:
    """Replaces `for i in rows: b[i, ...] = a[i, ...]` by `b[rows, ...] = a[rows, ...]`."""

    def apply(self, graph: Graph) -> Graph:
        """The graph with each such loop merged."""

        def merge(node: Node) -> Node:
            match node:
                case Map(schedule=Schedule.Sequential, body=(Copy(reshape=None) as copy,)):
                    (parameter, rows), *others = node.ranges.items()
                    src, dst = (all_rows(end, parameter, rows) for end in (copy.src, copy.dst))
                    # Ends on two sides of the bus share no memory, so the order of the rows is free.
                    storages = {graph.arrays[end.array].storage for end in (copy.src, copy.dst)}
                    if src and dst and not others and storages == {Storage.CPU_Heap, Storage.GPU_Global}:
                        return replace(copy, src=src, dst=dst)
            return node

        return rewrite(graph, merge)


def all_rows(end: Access, parameter: str, rows: Range) -> Access | None:
    """What `end` covers over the loop, if `parameter` is its first index and has no other use."""
    first, rest = end.ranges[:1], end.ranges[1:]
    if first != (Range.at(parse_expr(parameter)),) or any(parameter in axis.symbols for axis in rest):
        return None
    return Access(end.array, (rows, *rest))


def row_by_row() -> Graph:
    """Uploads the first 16 columns of a table, with one copy for each row."""
    builder = copyplan.GraphBuilder("upload", symbols=["N"])
    table = builder.array("table", "float32", ["N", 64], "CPU_Heap")
    columns = builder.array("columns", "float32", ["N", 16], "GPU_Global")
    with builder.map("rows", {"i": "0:N"}):
        builder.copy("upload", table["i", :16], columns["i"])
    return builder.build()


if __name__ == "__main__":
    plan = Pipeline([MergeRows(), SelectCopies()]).apply(row_by_row())
    print(plan.graph.to_dict()["body"], plan.copies[0].implementation)
