"""How to test a graph of your own. Run it with pytest, and with --snapshot-update after a wanted change."""

from pathlib import Path

import copyplan
from copyplan.testing import assert_matches_reference, assert_matches_snapshot

GRAPH = copyplan.load(Path(__file__).with_name("smooth.json"))


def test_generated_code_is_as_reviewed(snapshot):
    assert_matches_snapshot(copyplan.emit(copyplan.SelectCopies().apply(GRAPH)), snapshot)


def test_generated_code_moves_the_right_bytes():
    assert_matches_reference(GRAPH, [{"N": 0}, {"N": 1}, {"N": 33}])
