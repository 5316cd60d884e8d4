"""Walking a graph's body with each node's surroundings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import assert_never

from copyplan.model.nodes import Access, Copy, Fill, Map, Node, Region, Schedule, Tasklet
from copyplan.symbolic import Range


@dataclass(frozen=True, eq=False)
class Scope:
    """The maps and regions around a node, outermost first. Siblings share one `Scope` object."""

    parents: tuple[Map | Region, ...] = ()

    def enter(self, node: Map | Region) -> Scope:
        """The scope of `node`'s body."""
        return Scope((*self.parents, node))

    @cached_property
    def _from_kernel(self) -> tuple[Map | Region, ...]:
        for depth, parent in enumerate(self.parents):
            if isinstance(parent, Map) and parent.schedule is Schedule.GPU_Device:
                return self.parents[depth:]
        return ()

    @cached_property
    def kernel(self) -> Map | None:
        """The outermost `GPU_Device` map, or None at host level."""
        return next((parent for parent in self._from_kernel if isinstance(parent, Map)), None)

    @cached_property
    def in_thread_block(self) -> bool:
        """Whether a `GPU_ThreadBlock` map of the kernel is among the parents."""
        return any(isinstance(p, Map) and p.schedule is Schedule.GPU_ThreadBlock for p in self._from_kernel)

    @cached_property
    def kernel_variables(self) -> frozenset[str]:
        """The symbols that get their values inside the kernel, so are not fixed at launch."""
        return frozenset().union(
            *(p.ranges if isinstance(p, Map) else p.variables for p in self._from_kernel)
        )

    @cached_property
    def loops(self) -> tuple[tuple[str, Range], ...]:
        """The parameters of the enclosing maps, outermost first."""
        return tuple(
            item for parent in self.parents if isinstance(parent, Map) for item in parent.ranges.items()
        )

    @cached_property
    def conditional(self) -> bool:
        """Whether some iterations of the enclosing maps may skip the node."""
        return any(isinstance(parent, Region) and parent.conditional for parent in self.parents)

    @cached_property
    def in_state(self) -> bool:
        """Whether the innermost region is a DaCe state, within which no symbol changes."""
        return [parent.kind for parent in self.parents if isinstance(parent, Region)][-1:] == ["state"]


def walk(body: Sequence[Node], scope: Scope | None = None) -> Iterator[tuple[Node, Scope]]:
    """Every node at any depth, in program order, a map before its body."""
    scope = scope or Scope()
    for node in body:
        yield node, scope
        if isinstance(node, Map | Region):
            yield from walk(node.body, scope.enter(node))


def starts_kernel(node: Node, scope: Scope) -> bool:
    """Whether `node` is a `GPU_Device` map at host level. One inside a kernel is only a loop."""
    return isinstance(node, Map) and node.schedule is Schedule.GPU_Device and scope.kernel is None


def accesses(node: Node) -> Iterator[tuple[Access, bool]]:
    """What a leaf may touch, reads first, each with whether it is written."""
    match node:
        case Copy():
            yield node.src, False
            yield from ((end.indices.entries, False) for end in (node.src, node.dst) if end.indices)
            yield node.dst, True
        case Fill():
            if node.dst.indices:
                yield node.dst.indices.entries, False
            yield node.dst, True
        case Tasklet():
            yield from ((node.inputs[name], False) for name in sorted(node.inputs))
            yield from ((node.outputs[name], True) for name in sorted(node.outputs))
        case Map() | Region():
            pass
        case _:
            assert_never(node)


def body_accesses(body: Sequence[Node]) -> Iterator[tuple[Access, bool]]:
    """`accesses` of every node at any depth, in program order."""
    for node, _ in walk(body):
        yield from accesses(node)
