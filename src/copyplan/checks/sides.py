"""Rules for which code may touch which memory."""

from __future__ import annotations

from collections.abc import Iterator

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite, End
from copyplan.checks.requirements import Requirement
from copyplan.diagnostics import quoted
from copyplan.model.nodes import Fill, Tasklet
from copyplan.model.scopes import Scope


def kernel_can_reach(end: End, scope: Scope, *, written: bool) -> bool:
    """Whether a kernel can touch `end`: device memory, one pinned element, or one passed by value."""
    if not end.on_host:
        return True
    if end.indices or any(extent != 1 for extent in end.view.extents):
        return False
    fixed_at_launch = scope.kernel_variables.isdisjoint(end.access.symbols)
    return end.memory is Memory.PINNED or (not written and fixed_at_launch)


def _mirror_advice(fixable: bool) -> str:
    return "; `copyplan fix FILE -o OUT` inserts such a mirror" if fixable else ""


def copy_sides(site: CopySite, *, fixable: bool) -> Iterator[Requirement]:
    """Refuse copies that nothing can carry out where they stand."""
    src, dst, kernel = site.src, site.dst, site.scope.kernel
    subject = f"{site.subject} {'of' if isinstance(site.node, Fill) else f'from {src.label} to'} {dst.label}"
    if site.indexed:
        subject += " by " + " and ".join(
            dict.fromkeys(end.indices.label for end in (src, dst) if end.indices)
        )
    if kernel is None:
        if any(end.memory is Memory.SHARED for end, _ in site.ends):
            yield _shared_outside(f"{subject} is")
        return
    blocked = [end for end, written in site.ends if not kernel_can_reach(end, site.scope, written=written)]
    if not blocked:
        return
    if all(end.memory is Memory.PINNED for end in blocked):
        why = "every access to pinned memory would cross the bus"
    else:
        why = "device code can neither address host memory nor issue a memcpy"
    yield Requirement(
        "in-kernel-cross-boundary",
        False,
        (f"{subject} is inside kernel {quoted(kernel.name)}: {why}",),
        f"the copy belongs outside the kernel: move it there, or let the kernel use a GPU_Global mirror of "
        f"{quoted(blocked[0].array.name)} that is copied outside it{_mirror_advice(fixable)}",
    )


def tasklet_sides(
    node: Tasklet, end: End, scope: Scope, *, written: bool, fixable: bool
) -> Iterator[Requirement]:
    """Refuse a tasklet's access to memory that its side cannot address."""
    subject = f"tasklet {quoted(node.name)} {'writes' if written else 'reads'} {end.label}"
    if scope.kernel is None:
        if end.memory is Memory.SHARED:
            yield _shared_outside(subject)
        if end.on_host or end.memory is Memory.SHARED:
            return
        message = f"{subject} on the host, which cannot address device memory"
        help = f"run it in a GPU_Device map, or let it use a host mirror of {quoted(end.array.name)}"
    else:
        if kernel_can_reach(end, scope, written=written):
            return
        why = (
            "every access would cross the bus"
            if end.memory is Memory.PINNED
            else "device code cannot address host memory"
        )
        message = f"{subject} inside kernel {quoted(scope.kernel.name)}: {why}"
        help = f"let the kernel use a GPU_Global mirror of {quoted(end.array.name)} that is copied outside it"
    yield Requirement("wrong-side-access", False, (message,), help + _mirror_advice(fixable))


def _shared_outside(subject: str) -> Requirement:
    return Requirement(
        "shared-outside-kernel",
        False,
        (f"{subject} outside any kernel, but shared memory exists only while a block runs",),
        "move the node into a GPU_Device map, or store the array as GPU_Global",
    )
