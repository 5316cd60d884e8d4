"""`copyplan explain` knows every code that a call can fail with."""

import pytest

from copyplan.codegen.abi import STATUSES
from tests.helpers.cli import run


@pytest.mark.parametrize("status", STATUSES[1:], ids=lambda status: status.code)
def test_every_status_is_listed_and_explained_under_both_of_its_names(status):
    assert f"\n{status.code} (error" in run("explain").stdout
    for name in status.code, status.constant:
        result = run("explain", name)
        assert result.exit_code == 0 and result.stdout.startswith(f"{status.code} (error")


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("invalid-argument", ["status 6", "has changed nothing", "closed program", "Pass a live handle"]),
        ("cuda-error", ["status 7", "Part of the work may be done", "A CUDA call failed."]),
        ("out-of-memory", ["status 8", "Part of the work may be done", "Free some memory"]),
        ("wrong-architecture", ["COPYPLAN_WRONG_ARCHITECTURE", "Compile for the device's architecture"]),
    ],
)
def test_a_page_says_what_happened_and_what_to_do(code, said):
    page = " ".join(run("explain", code).stdout.split())
    assert [words for words in said if words not in page] == []


def test_a_call_time_code_is_suggested_but_is_no_lint_rule():
    assert "did you mean `cuda-error`?" in run("explain", "cuda-eror").stderr
    assert "there is no code" in run("lint", "--ignore", "cuda-error", "-", input="{}").stderr
