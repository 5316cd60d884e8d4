"""Random whole programs give the reference's bytes. `COPYPLAN_PROGRAMS` names other seeds."""

import os

import pytest

from copyplan.analysis import placement
from tests.helpers.graph_kit import HEAP, copy
from tests.helpers.programs import runner
from tests.helpers.programs.draft import Draft
from tests.helpers.programs.generate import PARTS
from tests.helpers.programs.runner import faults, faults_together, packs, parse_seeds

SAMPLE = range(max(len(PARTS), 28))
SEEDS = parse_seeds(os.environ.get("COPYPLAN_PROGRAMS", str(len(SAMPLE))))


@pytest.mark.parametrize("seeds", packs(SEEDS), ids=lambda seeds: f"{seeds.start}:{seeds.stop}")
def test_programs_match_the_reference(seeds, policy, target):
    assert faults(seeds, policy=policy, target=target) == []


@pytest.mark.parametrize("overlooked", ["open_reads", "reads_across_threads"])
def test_the_sample_catches_a_transient_that_is_wrongly_private(overlooked, monkeypatch):
    monkeypatch.setattr(placement._Transient, overlooked, [])
    assert any("elements differ" in fault for seeds in packs(SAMPLE) for fault in faults_together(seeds))


def test_a_fault_is_traced_to_its_seed(monkeypatch):
    def with_a_wrong_copy(seed):
        draft = Draft(seed)
        draft.body = [copy(f"{draft.new(HEAP, 4)}[{seed}:{seed + 4}]", draft.new(HEAP, 4))]
        return draft

    monkeypatch.setattr(runner, "program", with_a_wrong_copy)
    (fault,) = faults(range(2))
    assert fault.startswith("seeds 1:2: CopyPlanError")
