"""`slow-copy` does not come and go as a copy grows."""

import pytest

import copyplan
from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, copy, graph

SIZES = (500, 1000, 1500, 1800, 2000, 2500, 3000, 4000, 8000, 16000)


def verdicts(host, src, dst):
    arrays = {
        "h": array(host, "N", "N+16", dtype="float64"),
        "d": array(DEVICE, "N", "N+16", dtype="float64"),
    }
    subject = graph(arrays, copy(src, dst), symbols="N")
    return [bool(copyplan.SelectCopies(symbols={"N": n}).apply(subject).diagnostics) for n in SIZES]


@pytest.mark.parametrize("host", [HEAP, PINNED])
@pytest.mark.parametrize("subset", [":, :", ":, 0:N", ":, 0:N//2"])
@pytest.mark.parametrize("ends", ["dh", "hd"])
def test_a_call_that_is_as_good_as_flat_is_never_slow(host, subset, ends):
    assert not any(verdicts(host, *(f"{name}[{subset}]" for name in ends)))


def test_a_download_element_by_element_is_always_slow():
    assert all(verdicts(HEAP, "d[:, 0:N:3]", "h[:, 0:N:3]"))
