"""Graphs that provoke faults of other copy engines give the results in their manifest."""

import json

import numpy as np
import pytest

import copyplan
from copyplan.runtime.build.toolchain import import_cupy
from copyplan.runtime.sim import control
from copyplan.verification import verify
from tests.helpers.graph_kit import assert_call_is_right, sparse, trial_of
from tests.helpers.paths import DATA

CASES = DATA / "cases"
MANIFEST = json.loads((CASES / "manifest.json").read_text())
LEGAL = [name for name, case in MANIFEST.items() if case["expect"] == "ok"]
OFFSETS = "offsets-past-32-bits.json"
# These bindings take too long in the simulator.
GPU_ONLY = {
    "long-axis-grid-limit.json": lambda at: at["N"] > 600_000,
    "very-high-rank.json": lambda at: at["E"] > 1,
}


@pytest.mark.parametrize("name", [name for name in LEGAL if name != OFFSETS])
def test_legal_case_matches_numpy(name, policy, target):
    skipped = GPU_ONLY.get(name) if target == "sim" else None
    bindings = [values for values in MANIFEST[name]["symbols"] if not (skipped and skipped(values))]
    report = verify(copyplan.load(CASES / name), bindings, policy=policy, target=target)
    assert report.ok and report.runs, str(report)


@pytest.mark.parametrize("name", LEGAL)
def test_legal_case_is_planned_at_every_binding(name, policy):
    for values in MANIFEST[name]["symbols"]:
        plan = copyplan.SelectCopies(policy, values).apply(copyplan.load(CASES / name))
        assert all(isinstance(choice.calls, int) for choice in plan.copies)


@pytest.mark.parametrize("name", sorted(MANIFEST.keys() - LEGAL))
def test_illegal_case_is_refused_when_bound(name, policy):
    for values in MANIFEST[name]["symbols"]:
        plan = copyplan.SelectCopies(policy, values).analyze(copyplan.load(CASES / name))
        assert {f.code for f in plan.diagnostics if f.severity == "error"} == {MANIFEST[name]["expect"]}


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("host-source-inside-kernel.json", ["fetch", "outer_kernel"]),
        ("host-tasklet-writes-device.json", ["negate", "d"]),
    ],
)
def test_wrong_side_is_refused_before_code_is_emitted(name, named, policy):
    with pytest.raises(copyplan.CopyPlanError) as refusal:
        copyplan.compile(copyplan.load(CASES / name), policy, "sim")
    assert all(f"`{each}`" in refusal.value.diagnostics[0].message for each in named)


@pytest.mark.parametrize("name", ["shifted-self-copy.json", "destination-extents-differ.json"])
def test_illegal_binding_is_refused_at_call_time(name, policy, target):
    with copyplan.compile(copyplan.load(CASES / name), policy, target) as program:
        for values in MANIFEST[name]["symbols"]:
            finding = assert_call_is_right(program, values, target)
            assert finding.code == MANIFEST[name]["expect"]
            if "Q" in values:
                assert "({R}, {C})".format(**values) in finding.message
                assert "({P}, {Q})".format(**values) in finding.message


def queueing_calls(program, values):
    trial = trial_of(program, values)
    with control.counting() as counted:
        assert trial.judge(program) == []
    return {
        name[5:]: total
        for name, total in counted.items()
        if name.startswith(("call cudaMemcpy", "call cudaLaunch"))
    }


def test_a_column_is_one_transfer():
    program = copyplan.compile(copyplan.load(CASES / "column-across-boundary.json"), target="sim")
    for values in MANIFEST["column-across-boundary.json"]["symbols"]:
        assert sum(queueing_calls(program, values).values()) == 3


def test_calls_do_not_grow_with_the_rows():
    program = copyplan.compile(copyplan.load(CASES / "many-narrow-rows.json"), target="sim")
    for values in MANIFEST["many-narrow-rows.json"]["symbols"]:
        function = "cudaMemcpyAsync" if values["W"] == values["P"] else "cudaMemcpy2DAsync"
        assert queueing_calls(program, values) == {function: 2}


def test_empty_ranges_queue_nothing():
    program = copyplan.compile(copyplan.load(CASES / "empty-and-inverted-ranges.json"), target="sim")
    for values in MANIFEST["empty-and-inverted-ranges.json"]["symbols"]:
        assert bool(queueing_calls(program, values)) == (values["HI"] > values["LO"])


def test_offsets_past_32_bits(policy, target):
    """`big` is never copied whole. The simulator touches only its used pages, and a GPU counts its bytes."""
    device = np if target == "sim" else import_cupy()
    with copyplan.compile(copyplan.load(CASES / OFFSETS), policy, target) as program:
        for values in MANIFEST[OFFSETS]["symbols"]:
            rows, pitch = values["R"], values["P"]
            big = sparse(rows, pitch) if target == "sim" else device.zeros((rows, pitch), np.uint8)
            h = np.random.default_rng(0).integers(1, 256, (rows, 5), np.uint8)
            small, out = device.zeros((rows, 5), np.uint8, "F"), np.zeros_like(h)
            program(big=big, h=h, small=small, out=out)
            for result in small, out, big[:, :5], big[:, -5:]:
                assert result.tolist() == h.tolist()
            if target == "cuda":
                parts = (big.reshape(-1)[start : start + (1 << 30)] for start in range(0, big.size, 1 << 30))
                assert sum(int(device.count_nonzero(part)) for part in parts) == 2 * h.size
