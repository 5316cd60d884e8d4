"""The recipes of docs/gt4py.md: as far as generated code, and on a GPU."""

import json
import sys
import types

import numpy as np
import pytest

from tests.helpers.paths import ROOT
from tests.test_docs import samples

gtx = pytest.importorskip("gt4py.next")

import dace  # noqa: E402
from gt4py.cartesian import config, gtscript  # noqa: E402
from gt4py.cartesian.backend import dace_backend  # noqa: E402
from gt4py.cartesian.gtscript import PARALLEL, computation, interval  # noqa: E402
from gt4py.cartesian.stencil_builder import StencilBuilder  # noqa: E402
from gt4py.next.experimental import concat_where  # noqa: E402
from gt4py.next.program_processors.runners.dace.workflow.common import dace_context  # noqa: E402

Cell = gtx.Dimension("Cell")
K = gtx.Dimension("K", gtx.DimensionKind.VERTICAL)
Field = gtx.Field[gtx.Dims[Cell, K], gtx.float64]


@pytest.fixture(scope="module")
def recipes():
    module = sys.modules["recipes"] = types.ModuleType("recipes")
    dace_backend.register.__globals__["REGISTRY"].pop("dace:gpu_copyplan", None)
    for sample in samples(ROOT / "docs" / "gt4py.md"):
        exec(sample, vars(module))
    yield module
    del sys.modules["recipes"]


@gtx.field_operator
def with_boundaries(top: Field, inner: Field, levels: gtx.int32) -> Field:
    return concat_where(K < 2, top, concat_where(levels - 1 > K, 2.0 * inner, inner))


@gtx.program
def boundaries(top: Field, inner: Field, out: Field, cells: gtx.int32, levels: gtx.int32):
    with_boundaries(top, inner, levels, out=out, domain={Cell: (1, cells), K: (0, levels)})


def test_next_generates_code(recipes):
    translator = recipes.backend.executor.translation.step
    program = boundaries.with_backend(recipes.backend).gtir
    document = json.dumps(translator.generate_sdfg(program, {}, None).to_json())
    with dace_context(device_type=translator.device_type):
        units = {
            code.language: code.clean_code
            for code in dace.SDFG.from_json(json.loads(document)).generate_code()
            if code.linkable
        }
    assert "_session.run(" in units["cpp"]
    assert "check_for_" in units["cu"]


@pytest.mark.gpu
def test_next_matches_numpy(recipes, monkeypatch):
    monkeypatch.setattr(gtx.config, "BUILD_JOBS", 0)
    cells, levels = 30_000, 40
    top, inner, expected = np.random.default_rng(0).random((3, cells + 3, levels + 2))
    fields = [gtx.as_field([Cell, K], array, allocator=recipes.backend) for array in (top, inner, expected)]
    boundaries.with_backend(recipes.backend)(*fields, cells, levels, offset_provider={})
    level = np.arange(levels + 2)
    result = np.where(level < 2, top, np.where(level < levels - 1, 2 * inner, inner))
    expected[1:cells, :levels] = result[1:cells, :levels]
    np.testing.assert_array_equal(fields[2].asnumpy(), expected)


def doubled(a: gtscript.Field[np.float64], b: gtscript.Field[np.float64]):
    with computation(PARALLEL), interval(...):
        b = 2.0 * a + b


@pytest.fixture
def cartesian(recipes, tmp_path, monkeypatch):
    """The back end's name. Its stencils end by copying `b` to `a`, as GT4Py itself writes only maps."""
    monkeypatch.setitem(config.cache_settings, "root_path", str(tmp_path))
    monkeypatch.setattr(dace_backend.SDFGManager, "_loaded_sdfgs", {})
    lower = dace_backend.SDFGManager.sdfg_via_schedule_tree

    def with_copy(manager):
        sdfg = lower(manager)
        if not any(edge.dst.label == "a" for state in sdfg.states() for edge in state.edges()):
            state, whole = sdfg.add_state_after(sdfg.sink_nodes()[0]), "0:__I, 0:__J, 0:__K"
            state.add_nedge(
                state.add_read("b"), state.add_write("a"), dace.Memlet(f"b[{whole}] -> [{whole}]")
            )
        return sdfg

    monkeypatch.setattr(dace_backend.SDFGManager, "sdfg_via_schedule_tree", with_copy)
    with dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
        yield recipes.PlannedBackend.name


def test_cartesian_generates_code(cartesian):
    builder = StencilBuilder(doubled, backend=cartesian)
    builder.module_path.parent.mkdir(parents=True, exist_ok=True)
    code = builder.backend.PYEXT_GENERATOR_CLASS("doubled", "doubled", builder.backend)()
    assert "_session.run(" in code["computation"]["computation.hpp"]


@pytest.mark.gpu
def test_cartesian_matches_numpy(cartesian):
    import cupy

    stencil = gtscript.stencil(backend=cartesian, definition=doubled)
    a, b = np.random.default_rng(0).random((2, 70, 50, 30))
    fields = [cupy.asarray(array, order="F") for array in (a, b)]
    stencil(*fields, origin=(2, 1, 0), domain=(65, 47, 29))
    inside = np.s_[2:67, 1:48, :29]
    a[inside] = b[inside] = 2 * a[inside] + b[inside]
    np.testing.assert_array_equal([field.get() for field in fields], [a, b])
