"""What keeps a node out of a CUDA graph, however it is implemented."""

from __future__ import annotations

from collections.abc import Iterator

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph
from copyplan.checks.requirements import Requirement
from copyplan.diagnostics import quoted
from copyplan.model.nodes import Access, Copy, Fill, Node
from copyplan.model.scopes import Scope, accesses


def _moved(node: Node) -> tuple[Access, ...]:
    """The ends of a copy or fill, without its index arrays."""
    return (node.src, node.dst) if isinstance(node, Copy) else (node.dst,) if isinstance(node, Fill) else ()


def capture_requirements(bound: BoundGraph, node: Node, scope: Scope) -> Iterator[Requirement]:
    """What a copy or tasklet that may run breaks, if a stream capture is to record it."""
    ends = [bound.end(access) for access, _ in accesses(node)]
    subject = f"{type(node).__name__.lower()} {quoted(node.name)}"
    pageable = next((end for end in ends if end.memory is Memory.PAGEABLE), None)
    moved = [bound.end(access) for access in _moved(node)] or ends
    if scope.kernel is None and all(end.on_host for end in moved):
        message = f"{subject} is work for the host, which a replay would not repeat"
        help = "do it in a GPU_Device map, or in a program that runs outside the capture"
    elif pageable is None:
        return
    elif scope.kernel:
        message = (
            f"{subject} gets an element of {pageable.label} by value, which a replay would not read again"
        )
        help = f"give {quoted(pageable.array.name)} the storage CPU_Pinned or GPU_Global"
    else:
        message = (
            f"{subject} has an end in pageable memory, {pageable.label}, which only some calls can record"
        )
        help = f"give {quoted(pageable.array.name)} the storage CPU_Pinned"
    yield Requirement("not-capturable", False, (message,), help)
