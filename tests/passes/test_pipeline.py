import io
from dataclasses import replace

import pytest

import copyplan
from copyplan import CopyPlanError, SelectCopies
from copyplan.passes import InsertMirrors, Pass, Pipeline
from tests.helpers.paths import DATA, EXAMPLES


@pytest.fixture
def refused():
    return copyplan.load(EXAMPLES / "refused_in_kernel.json")


class Function:
    def __init__(self, apply):
        self.apply = apply


def test_passes_run_in_order_and_pipelines_nest(refused):
    inner = Pipeline([InsertMirrors("tuned"), SelectCopies()])
    assert isinstance(inner, Pass)
    plan = Pipeline([inner, SelectCopies("tuned")]).apply(refused)
    assert (plan.policy, [choice.name for choice in plan.copies]) == (
        "tuned",
        ["fill_table_mirror", "fetch_row"],
    )
    assert Pipeline([]).apply(refused) is refused
    with pytest.raises(CopyPlanError, match="in-kernel-cross-boundary"):
        Pipeline([SelectCopies(), InsertMirrors()]).apply(refused)


def test_printed_graphs_load_again(refused):
    log = io.StringIO()
    plan = Pipeline([InsertMirrors(), SelectCopies()], print_to=log).apply(refused)
    titles, texts = zip(*(part.split("\n", 1) for part in log.getvalue().split("# ")[1:]), strict=True)
    assert titles == ("input", "after InsertMirrors", "after SelectCopies")
    assert [copyplan.loads(text) for text in texts[:2]] == [refused, plan.graph]
    assert "`fetch_row`: MappedTasklet" in texts[2]


def test_a_dace_graph_prints_as_an_outline():
    log, graph = io.StringIO(), copyplan.load(DATA / "dace" / "programs" / "halo_exchange3d.sdfgz")
    Pipeline([], print_to=log).apply(graph)
    assert log.getvalue().count(" -> ") >= 7


def test_a_faulty_pass_is_named(refused):
    with pytest.raises(CopyPlanError, match="unknown symbol `N`") as refusal:
        Pipeline([Function(lambda graph: replace(graph, symbols=())), InsertMirrors()]).apply(refused)
    assert "`Function`" in refusal.value.diagnostics[0].notes[-1]
    with pytest.raises(TypeError, match=r"Function\.apply returned NoneType"):
        Pipeline([Function(lambda graph: None)]).apply(refused)
    with pytest.raises(TypeError, match="is no pass"):
        Pipeline([InsertMirrors])


@pytest.mark.parametrize(
    "step", [SelectCopies(), InsertMirrors(), Pipeline([])], ids=lambda s: type(s).__name__
)
def test_a_pass_says_what_it_takes(step, refused):
    for wrong in ("graph.json", SelectCopies().analyze(refused)):
        with pytest.raises(TypeError, match=f"expected a Graph, not {type(wrong).__name__}: copyplan.load"):
            step.apply(wrong)


def test_emit_and_the_selector_say_what_they_take(refused):
    with pytest.raises(TypeError, match="expected a Plan, not Graph: SelectCopies"):
        copyplan.emit(refused)
    with pytest.raises(TypeError, match=r"not str: DeviceProfile\.load"):
        SelectCopies("tuned", profile="h100.json")
