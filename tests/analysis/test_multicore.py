"""A multicore map takes threads only if each can have its transients to itself."""

import pytest

from copyplan.analysis.multicore import thread_private_arrays
from copyplan.analysis.site import BoundGraph
from copyplan.model.scopes import Scope
from tests.helpers.graph_kit import HEAP, array, copy, graph, loop, transient

ARRAYS = {
    "a": array(HEAP, "N", 8),
    "small": transient(HEAP, 8),
    "large": transient(HEAP, 1 << 20),
    "rows": transient(HEAP, "N+1", 8),
}


@pytest.mark.parametrize(
    ("body", "after", "expected"),
    [
        ([copy("a[i]", "small"), copy("small[::-1]", "a[i]")], [], ["small"]),
        ([copy("a[i]", "small"), copy("small[::-1]", "a[i]")], [copy("small", "a[0]")], None),
        ([copy("small", "a[i]"), copy("a[i, ::-1]", "small")], [], None),
        ([copy("a[i]", "large[0:8]"), copy("large[0:8]", "a[i]")], [], None),
        ([copy("a[i, 0:4]", "rows[i, 4:8]"), copy("rows[i]", "a[i]")], [copy("rows[0]", "a[0]")], []),
        ([copy("rows[i]", "rows[i+1]")], [], None),
        ([copy("rows[i]", "a[0]")], [], None),
    ],
)
def test_private_arrays(body, after, expected):
    built = graph(ARRAYS, loop(*body, schedule="CPU_Multicore", i="0:N"), *after, symbols="N")
    assert thread_private_arrays(BoundGraph(built, {}), built.body[0], Scope()) == expected
