"""DaCe allocates a transient where its access nodes are, so removing some can shorten its life."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dace

_BY_USE = (dace.AllocationLifetime.Scope, dace.AllocationLifetime.State)


@contextmanager
def lifetimes_kept(sdfg: Any) -> Iterator[None]:
    """Let an array that edits leave in only one of its states keep its values between that one's runs."""
    before = {each: _states_using(each) for each in sdfg.all_sdfgs_recursive()}
    yield
    for each, counts in before.items():
        for name, count in _states_using(each).items():
            array = each.arrays[name]
            owns = array.transient and not isinstance(array, dace.data.View)
            if count == 1 < counts[name] and owns and array.lifetime in _BY_USE:
                array.lifetime = dace.AllocationLifetime.SDFG


def _states_using(sdfg: Any) -> Counter[str]:
    return Counter(name for state in sdfg.states() for name in {n.root_data for n in state.data_nodes()})
