"""A lowered program prints, and passes after selection see and change it."""

import io

import pytest

import copyplan
from copyplan.ir.module import Module
from copyplan.ir.printer import module_text
from copyplan.ir.steps import Barrier, Queued, Wait
from copyplan.passes import Lower, Pipeline, SelectCopies
from copyplan.passes.lowering import lowered
from tests.helpers.cli import run
from tests.helpers.graph_kit import DEVICE, array, copy, graph
from tests.helpers.paths import DATA, EXAMPLES

PATHS = [
    EXAMPLES / "smooth.json",
    EXAMPLES / "shared_tile.json",
    DATA / "cases" / "pinned-scalar-ordering.json",
]


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_text(path, snapshot):
    assert module_text(lowered(SelectCopies().apply(copyplan.load(path)))) == snapshot


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_waits_and_barriers_come_from_their_passes_alone(path):
    plan = SelectCopies().apply(copyplan.load(path))
    bare, finished = Lower().apply(plan), lowered(plan)

    def ordering(module):
        return [step for step in module.steps() if isinstance(step, Wait | Queued | Barrier)]

    assert not ordering(bare) and ordering(finished)
    assert lowered(finished) == finished
    assert copyplan.emit(bare) == copyplan.emit(plan)


def test_names_stay_on_their_line():
    of = graph({name: array(DEVICE, 4) for name in "ab"}, copy("a", "b") | {"copy": "one\ntwo"})
    assert "copy `one\\ntwo`(%src, %dst): MemcpyCUDA1D" in module_text(lowered(SelectCopies().apply(of)))


def test_passes_get_the_form_that_they_take():
    seen = []

    class Look:
        def __init__(self, takes):
            self.takes = takes

        def apply(self, program):
            seen.append(type(program))
            return program

    log, of = io.StringIO(), copyplan.load(PATHS[0])
    module = Pipeline([SelectCopies(), Look(copyplan.Plan), Lower(), Look(Module)], log).apply(of)
    assert seen == [copyplan.Plan, Module]
    assert log.getvalue().endswith(f"# after Look\n{module_text(module)}\n")
    with pytest.raises(TypeError, match="Lower takes a Plan, but would get a Graph"):
        Pipeline([Look(copyplan.Graph), Lower()]).apply(of)


def test_the_command_prints_each_pass(tmp_path):
    result = run("compile", PATHS[0], "-o", tmp_path, "--print-passes")
    titles = [line for line in result.stderr.splitlines() if line.startswith("# ")]
    assert titles == [
        "# input",
        *(f"# after {name}" for name in ("SelectCopies", "Lower", "PrefetchTiles", "PlaceSharedArrays")),
        *(f"# after {name}" for name in ("PlaceWaits", "PlaceBarriers")),
    ]
    assert (tmp_path / "smooth.cubin").exists()
