"""Copies that change nothing that anyone sees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from copyplan.analysis.siblings import GaveUpError
from copyplan.model.nodes import Access, Copy, Node, Transfer
from copyplan.symbolic import ExprError
from copyplan.waste.kinds import Unchanging, Unused
from copyplan.waste.subsets import pairs_by_index, translated
from copyplan.waste.survey import Survey, is_plain


def unused(survey: Survey, can_go: Callable[[Transfer], bool] = lambda _: True) -> Iterator[Unused]:
    """Copies and fills whose result is overwritten, or left in a transient, before any other reads it."""
    dead: set[Node] = set()
    for copy, scope in reversed(survey.removable.items()):
        is_dead = survey.liveness.is_dead(copy, copy.dst, scope, dead)
        if is_dead and not survey.site(copy).empty and can_go(copy):
            dead.add(copy)
            yield Unused(copy)


def unchanging(survey: Survey) -> Iterator[Unchanging]:
    """The copies that undo or repeat the last node that wrote either of their ends."""
    for copy in filter(is_plain, survey.copies):
        with suppress(ExprError, GaveUpError):
            earlier = _last_writer(survey, copy)
            if earlier is not None and is_plain(earlier) and _made_equal(survey, earlier, copy):
                yield Unchanging(copy, earlier)


def _last_writer(survey: Survey, copy: Copy) -> Node | None:
    scope = survey.copies[copy]
    body = survey.liveness.siblings(scope)
    at, last = body.position[copy], -1
    for end in (copy.src, copy.dst):
        if (writers := body.users(end.array, only_writers=True)) and writers[0] < at:
            if (region := survey.region(end, scope, written=False)) is None:
                return None
            last = max(last, next(body.before(at, region), -1))
    return body.nodes[last] if last >= 0 else None


def _made_equal(survey: Survey, earlier: Copy, copy: Copy) -> bool:
    if {earlier.src.array, earlier.dst.array} != {copy.src.array, copy.dst.array}:
        return False
    bound, scope = survey.bound, survey.copies[copy]
    first, second = bound.site(earlier, scope), survey.site(copy)

    def same(one: Access | None, other: Access) -> bool:
        return one is not None and one.array == other.array and bound.end(one).view == bound.end(other).view

    for one, other in ((copy.src, copy.dst), (copy.dst, copy.src)):
        if pairs_by_index(first):
            if same(translated(bound, one, scope, earlier.dst, earlier.src), other):
                return True
        elif first.order == second.order and same(one, earlier.dst) and same(other, earlier.src):
            return True
    return False
