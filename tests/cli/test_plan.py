"""`copyplan plan`."""

import json

import pytest

from copyplan.implementations.policies import NAMES
from tests.helpers import graph_kit as kit
from tests.helpers.cli import CLEAN, REFUSED, SLOW, run
from tests.helpers.paths import EXAMPLES
from tests.helpers.sdfg_files import State, array, branch, sdfg

SYMBOLIC = (
    SLOW.replace("66", '"N+2"')
    .replace("64, 64, 64", '"N", "N", "N"')
    .replace('"arrays"', '"symbols": ["N"], "arrays"')
)


def plan_json(text, *options):
    result = run("plan", "-", "--format", "json", *options, input=text)
    return result.exit_code, json.loads(result.stdout)


def test_json_has_exactly_the_promised_fields():
    status, plan = plan_json(CLEAN)
    assert (status, list(plan), plan["diagnostics"]) == (0, ["copies", "diagnostics", "total"], [])
    (copy,) = plan["copies"]
    assert copy.pop("reason")
    assert plan["total"] == {"calls": 1, "bus_bytes": "4*N", "predicted_us": None}
    assert {key: value.replace(" ", "") if key == "src" else value for key, value in copy.items()} == {
        "name": "upload",
        "pointer": "/body/0",
        "src": "h[1:N+1]",
        "dst": "d[0:N]",
        "kernel": None,
        "implementation": "MemcpyCUDA1D",
        "calls": 1,
        "executions": 1,
        "predicted_us": None,
        "batch": None,
    }


def test_calls_are_an_expression_until_symbols_are_bound():
    assert "N" in plan_json(SYMBOLIC)[1]["copies"][0]["calls"]
    assert plan_json(SYMBOLIC, "-D", "N=10")[1]["copies"][0]["calls"] == 100


def test_json_is_printed_for_a_refused_copy():
    status, plan = plan_json(REFUSED)
    assert (status, plan["copies"][0]["kernel"], plan["copies"][0]["implementation"]) == (1, "each_row", None)
    assert [finding["code"] for finding in plan["diagnostics"]] == ["in-kernel-cross-boundary"]


def test_json_is_printed_for_a_malformed_file():
    status, plan = plan_json(CLEAN[:-9])
    assert (status, plan["copies"], plan["diagnostics"][0]["code"]) == (1, [], "invalid-graph")


def test_a_refusal_is_a_row_and_a_finding():
    result = run("plan", "-", input=REFUSED)
    assert result.exit_code == 1
    assert ["fetch", "refused", "-", "-"] in [line.split() for line in result.stdout.splitlines()]
    assert "error[in-kernel-cross-boundary]" in result.stderr


def test_a_bad_binding_prints_no_empty_table():
    result = run("plan", "-", "-D", "n=3", input=CLEAN)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "did you mean `N`?" in result.stderr


def test_why_names_every_implementation():
    text = run("plan", "-", "--why", input=SLOW).stdout
    assert all(name in text for name in NAMES)
    (copy,) = plan_json(SLOW, "--why")[1]["copies"]
    assert {other["implementation"] for other in copy["alternatives"]} == set(NAMES)


def test_only_the_symbols_that_times_need_are_asked_for():
    text = run("plan", "-", input=SYMBOLIC.replace('["N"], "arrays"', '["N", "unused"], "arrays"')).stdout
    assert text.endswith("For predicted times, bind `N` with -D.\n")


def test_a_copy_that_its_branch_must_skip_is_not_called_refused():
    guarded = sdfg(
        {"A": array(["N"]), "B": array([8])}, branch("N > 8", State().copy("A", "0:8", "B", "0:8"))
    )
    result = run("plan", "-", "-D", "N=4", input=json.dumps(guarded))
    assert result.exit_code == 0
    assert result.stdout.splitlines()[3].split()[:3] == ["A_to_B", "left", "alone"]


def test_times_appear_once_symbols_are_bound():
    assert "bind `N` with -D" in run("plan", "-", input=SYMBOLIC).stdout
    bound = run("plan", "-", "-D", "N=64", input=SYMBOLIC).stdout
    assert bound.splitlines()[3].split()[:3] == ["upload", "MemcpyCUDANDStrided", "4,096"]
    assert bound.splitlines()[3].endswith(" ms")
    assert "StagedMemcpy" in bound.partition("others:")[2]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_the_table_fits_80_columns(path, policy):
    lines = run("plan", path, "--why", "--policy", policy).stdout.splitlines()
    assert lines[2].split() == ["COPY", "IMPLEMENTATION", "CALLS", "PREDICTED"]
    assert max(map(len, lines)) <= 80


def test_a_long_name_is_printed_whole_and_keeps_the_columns():
    name = "n" * 70
    heading, first, second = run("plan", "-", input=CLEAN.replace("upload", name)).stdout.splitlines()[2:5]
    assert first == name
    assert second.index("MemcpyCUDA1D") == heading.index("IMPLEMENTATION")


def many(*body, symbols="T"):
    arrays = {"h": kit.array(kit.PINNED, 100, 64), "d": kit.array(kit.DEVICE, 100, 64)}
    return json.dumps(kit.graph(arrays, *body, symbols=symbols).to_dict())


PAGES = many(kit.loop(kit.copy("h[i]", "d[i]"), i="0:T"))
HALO = many(*(kit.copy(f"h[{i}, 0:8]", f"d[{i}, 0:8]") for i in range(0, 60, 2)))


def test_the_total_counts_trips():
    plan = plan_json(PAGES)[1]
    assert plan["copies"][0]["executions"] == "T"
    assert plan["total"] == {"calls": "T", "bus_bytes": "256*T", "predicted_us": None}
    rules, tuned = (
        plan_json(PAGES, "-D", "T=90", "--policy", each)[1]["total"] for each in ("rules", "tuned")
    )
    assert (rules["calls"], tuned["calls"], rules["bus_bytes"], tuned["bus_bytes"]) == (90, 1, 23040, 23040)
    assert rules["predicted_us"] > 10 * tuned["predicted_us"] > 0
    assert plan_json(PAGES, "-D", "T=0")[1]["total"] == {"calls": 0, "bus_bytes": 0, "predicted_us": 0}


@pytest.mark.parametrize(("policy", "calls"), [("rules", 49), ("tuned", 1)])
def test_the_total_of_a_ragged_loop_is_exact(policy, calls):
    ragged = many(kit.loop(kit.copy("h[i, 0:min(i, 30)]", "d[i, 0:min(i, 30)]"), i="0:T"))
    total = plan_json(ragged, "-D", "T=50", "--policy", policy)[1]["total"]
    assert (total["calls"], total["bus_bytes"]) == (calls, 4 * sum(min(i, 30) for i in range(50)))
    assert total["predicted_us"] > 0
    assert plan_json(ragged, "--policy", policy)[1]["total"]["bus_bytes"] is None


def test_a_batch_is_one_row_unless_all_are_asked_for():
    copies = plan_json(HALO, "--policy", "tuned")[1]["copies"]
    assert [copy["batch"] for copy in copies] == [0] * 30
    brief, whole = (
        run("plan", "-", "--policy", "tuned", *more, input=HALO).stdout for more in ([], ["--all"])
    )
    assert brief.splitlines()[3].split()[:2] == ["batch", "0"]
    assert brief.splitlines()[-1].startswith("Total: ")
    assert (len(brief.splitlines()) < 24, whole.count("goes in batch 0")) == (True, 30)


def test_a_drawing_has_a_box_around_a_batch():
    assert run("draw", "-", "--policy", "tuned", input=HALO).stdout.count(">batch 0<") == 1


def test_why_says_what_kept_a_copy_out_of_a_batch():
    chain = many(kit.copy("d[0]", "d[2]"), kit.copy("d[2]", "d[4]"))
    text = run("plan", "-", "--policy", "tuned", "--why", input=chain).stdout
    assert "not batched: it must keep its order with `d[0] to d[2]`" in text


@pytest.mark.parametrize("text", [PAGES, HALO], ids=["trips", "neighbours"])
def test_advice_is_shown_until_the_copies_go_as_one(text):
    def codes(*options):
        return [found["code"] for found in plan_json(text, *options)[1]["diagnostics"]]

    assert codes() == codes("--policy", "tuned", "--no-optimize") == ["many-small-copies"]
    assert codes("--policy", "tuned") == []


def test_no_advice_on_trips_that_depend_on_each_other():
    assert plan_json(many(kit.loop(kit.copy("d[i]", "d[i+1]"), i="0:90")))[1]["diagnostics"] == []


def test_several_small_batches_are_a_screenful():
    halo = (EXAMPLES / "halo.json", "-D", "N=128", "--policy", "tuned")
    brief, why = (run("plan", *halo, *options).stdout for options in ((), ("--why",)))
    assert len(brief.splitlines()) < 35 and "send_down: field[" in brief
    assert why.count("goes in batch") == 12
