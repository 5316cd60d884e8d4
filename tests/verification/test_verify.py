"""`verify` passes right code and fails wrong code, from Python, from pytest and from the command line."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import copyplan
from copyplan.cli.app import app
from copyplan.model.dtypes import DTYPES
from copyplan.runtime import program
from copyplan.testing import assert_matches_reference
from copyplan.verification import driver, verify
from copyplan.verification.contents import GUARD_BYTES
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    SHARED,
    array,
    compute,
    copy,
    graph,
    kernel,
    loop,
    only,
    switched,
    threads,
    transient,
)
from tests.helpers.paths import DATA, EXAMPLES, ROOT

LEGAL = sorted(path for path in EXAMPLES.glob("*.json") if not path.stem.startswith("refused"))
HALO = DATA / "dace" / "programs" / "halo_exchange3d.sdfgz"
SMOOTH = str(EXAMPLES / "smooth.json")
ARRAYS = {"h": array(HEAP, "N", 4), "d": array(DEVICE, "N", 4)}
UPLOAD = graph(ARRAYS, copy("h[:, 0:2]", "d[:, 1:3]"), symbols="N")


def command(*arguments):
    return CliRunner().invoke(app, ["verify", *arguments])


def emit_instead(monkeypatch, old, new):
    def emit(plan):
        code = copyplan.emit(plan)
        assert old in code.host
        return replace(code, host=code.host.replace(old, new))

    monkeypatch.setattr(program, "emit", emit)


@pytest.mark.parametrize("path", [*LEGAL, HALO], ids=lambda path: path.stem)
def test_example(path, policy, target):
    assert_matches_reference(copyplan.load(path), policy=policy, target=target)


def test_tasklets_of_every_type_agree_on_both_sides(target):
    arrays, body = {}, []
    for dtype in (name for name, each in DTYPES.items() if each.has_values):
        arrays |= {f"{side}_{dtype}": array(side, 2, "N", dtype=dtype) for side in (HEAP, DEVICE)}
        code = "x * z + x / z - i % N"
        if dtype.startswith("complex"):
            code = "{x.re * z.re - x.im * z.im, x.re * z.im + x.im * z.re}"
        elif dtype == "bool":
            code = "x != z"
        for side, over in (HEAP, loop), (DEVICE, kernel):
            name = f"{side}_{dtype}"
            body.append(over(compute(f"{name}[0, i]", code, x=f"{name}[0, i]", z=f"{name}[1, i]"), i="0:N"))
    name = f"{DEVICE}_float32"
    body.append(
        kernel(compute(f"{name}[1, i]", "max(sqrtf(x), 1.0f) * expf(-x)", x=f"{name}[1, i]"), i="0:N")
    )
    assert_matches_reference(graph(arrays, *body, symbols="N"), [{"N": 300}], target=target)


def test_unusual_nests_of_maps(target):
    arrays = {
        "a": array(DEVICE, 3, 1500),
        "b": array(DEVICE, 3, 1500),
        "h": array(HEAP, 3, 1500),
        "p": array(PINNED, 3, 2),
        "s": transient(SHARED, 1500),
        "own": transient("Default", 4),
        "carried": transient("Default", "N"),
        "maybe_empty": transient(DEVICE, "N-3"),
        "row": transient("CPU_ThreadLocal", "N"),
    }
    element = copy("a[i, j]", "b[i, j]")
    pairs = threads(threads(copy("a[i, 2*j+k]", "s[2*j+k]"), k="0:2"), j="0:N//2")
    nests = {
        "kernel_in_kernel": [kernel(kernel(element, j="0:N"), i="0:3")],
        "multicore_in_kernel": [kernel(loop(element, j="0:N", schedule="CPU_Multicore"), i="0:3")],
        "threads_in_threads": [kernel(pairs, copy("s[0:N//2*2]", "b[i, 0:N//2*2]"), i="0:3")],
        "triangle": [
            kernel(threads(copy("a[0, k]", "b[i, 30*j+k]"), j="0:min(N, 30)", k="0:j"), i="2:-1:-1")
        ],
        "dependent_step": [kernel(element, i="0:3", j="i:N:i+1")],
        "two_inverted_ranges": [kernel(element, i="2:N%3", j="3:N")],
        "floors": [kernel(copy("a[0, (i-3)//2+2]", "b[0, i]"), copy("a[1, (i-7)%5]", "b[1, i]"), i="0:N")],
        "private_default": [kernel(copy("a[0, i:i+4]", "own"), copy("own[3]", "b[0, i]"), i="0:N")],
        "between_kernels": [
            kernel(copy("a[0, i]", "carried[i]"), i="0:N"),
            kernel(copy("carried[N-1-i]", "b[0, i]"), i="0:N"),
        ],
        "negative_extent": [copy("a[0, 3:N]", "maybe_empty"), copy("maybe_empty", "b[0, 3:N]")],
        "thread_local": [
            loop(copy("h[i, 0:N]", "row"), copy("row[::-1]", "h[i, 0:N]"), i="0:3", schedule="CPU_Multicore")
        ],
        "pinned_in_a_block": [kernel(copy("p[i, 0]", "s[0]"), copy("s[0]", "p[i, 1]"), i="0:3")],
        "unused_value": [kernel(copy("h[1, N-1]", "b[0, i]"), i="0:N")],
    }
    bindings = [{"N": n, **only(nests, name)} for name in nests for n in (0, 1, 300)]
    assert_matches_reference(switched(arrays, nests, "N"), bindings, target=target)


def test_a_fault_in_a_kernel_is_traced_to_its_dace_copy(monkeypatch):
    tiled = copyplan.load(DATA / "dace" / "programs" / "tiled_matmul_shared.sdfgz")
    in_kernels = [choice.name for choice in copyplan.SelectCopies().apply(tiled).copies if choice.kernel]

    def emit(plan):
        """The code with one copy left out."""
        code = copyplan.emit(plan)
        if not plan.graph.separate_copies:
            start = code.device.find(f"void copy_{in_kernels[-1]}(")
            head, tail = code.device[:start], code.device[start:]
            code = replace(code, device=head + tail.replace("{", "{ return;", start >= 0))
        return code

    monkeypatch.setattr(program, "emit", emit)
    report = verify(tiled, target="sim")
    assert len(in_kernels) > 1
    assert [run.entry for run in report.runs if run.mismatches] == in_kernels[-1:]


def test_a_binding_is_tried_compiled_in_and_at_call_time():
    report = verify(UPLOAD, {"N": 5}, target="sim")
    assert [(run.specialized, run.symbols, run.picked) for run in report.runs] == [
        (True, {"N": 5}, set()),
        (False, {"N": 5}, set()),
    ]
    assert report.ok


def test_another_meaning_is_noticed():
    other = graph(ARRAYS, copy("h[:, 1::-1]", "d[:, 1:3]"), symbols="N")
    with pytest.raises(AssertionError, match=r"`d`: 10 of 20 elements differ, first at \[0, 1\]"):
        assert_matches_reference(UPLOAD, [{"N": 5}], reference=other)


def test_bytes_that_cannot_be_compared_are_counted():
    arrays = {
        "h": array(HEAP, "N", 4, dtype="float32"),
        "i": array(HEAP, 2, dtype="int16"),
        "t": transient(DEVICE, "N", 2, dtype="float32"),
    }
    partly_written = graph(
        arrays,
        copy("h[:, 0]", "t[:, 0]"),
        copy("t", "h[:, 2:4]"),
        compute("h[0, 0]", "x + 1", x="h[0, 3]"),
        compute("h[0, 1]", "expf(x)", x="h[0, 1]"),
        compute("i[0]", "logf(x)", x="i[1]"),
        symbols="N",
    )
    report = verify(partly_written, [{"N": 5}], target="sim")
    assert report.ok and report.runs[0].uncompared == {"h": (5 + 1) * 4, "i": 2}
    assert f"{4 * GUARD_BYTES + 80 + 4 - 26:,} bytes match; not compared: 24 of `h`, 2 of `i`" in str(report)
    with pytest.warns(UserWarning, match="warning: 26 bytes were not compared"):
        assert_matches_reference(partly_written, [{"N": 5}])
    assert "compared" not in str(verify(UPLOAD, [{"N": 5}], target="sim"))


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="expected a Graph, not str"):
        assert_matches_reference(SMOOTH)
    with pytest.raises(TypeError, match="no option 'N'; symbols go in a mapping"):
        assert_matches_reference(UPLOAD, N=5)
    with_more = graph(ARRAYS | {"extra": array(HEAP, 1)}, symbols="N")
    for one, other in (UPLOAD, with_more), (with_more, UPLOAD):
        with pytest.raises(ValueError, match="only one has `extra`"):
            assert_matches_reference(one, reference=other)


def test_a_missing_refusal_is_noticed():
    other = graph(ARRAYS, copy("h[:, 0:2]", "d[:, 3:5]"), symbols="N")
    assert "not refused with out-of-bounds" in str(verify(UPLOAD, [{"N": 5}], target="sim", reference=other))


def test_a_violation_in_the_simulator_fails_the_command(monkeypatch):
    emit_instead(monkeypatch, "cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost")
    result = command(SMOOTH, "--target", "sim")
    assert result.exit_code == 1
    assert "FAILED `smooth`" in result.stdout and "wrong kind" in result.stdout


def test_command_says_where_it_ran_and_what_it_picked(monkeypatch):
    monkeypatch.setattr(driver, "gpu_available", lambda: False)
    result = command(SMOOTH)
    assert result.exit_code == 0
    assert "No GPU was found" in result.stderr
    assert ", picked N=" in result.stdout and "1 run passed in the simulator" in result.stdout


def test_command_runs_on_the_chosen_target(target):
    result = command(SMOOTH, "-D", "N=3", "--target", target)
    assert result.exit_code == 0, result.output
    assert "compiled for N=3" in result.stdout and "with N=3" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([str(EXAMPLES / "refused_in_kernel.json")], "in-kernel-cross-boundary"),
        ([SMOOTH, "-D", "n=3"], "invalid-graph"),
        ([str(DATA / "cases" / "shifted-self-copy.json"), "-D", "S=0", "-D", "B=2", "-D", "T=2"], "overlap"),
    ],
)
def test_command_reports_a_refusal(arguments, text):
    result = command(*arguments, "--target", "sim")
    assert result.exit_code == 1 and text in result.stderr


def test_command_explains_sizes_beyond_memory():
    result = command(SMOOTH, "-D", "N=100000000", "--target", "sim")
    assert result.exit_code == 2 and "memory" in result.stderr and "internal" not in result.stderr


def test_snapshots_are_source_files_that_notice_a_change(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}

    def run_example(*options):
        words = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:hypothesispytest",
            "-k",
            "reviewed",
            *options,
        ]
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    (tmp_path / "test_my_graph.py").write_text((EXAMPLES / "test_my_graph.py").read_text())
    document = json.loads((EXAMPLES / "smooth.json").read_text())
    (tmp_path / "smooth.json").write_text(json.dumps(document))
    assert run_example("--snapshot-update").returncode == 0
    stored = {path.suffix: path.read_text() for path in tmp_path.glob("__snapshots__/*/*")}
    assert stored.keys() == {".cu", ".cpp", ".h"}
    assert "// copyplan support\n" in stored[".cu"] and "begin copyplan support" not in stored[".cu"]

    (tmp_path / "smooth.json").write_text(json.dumps(document).replace("a + b", "a - b"))
    failure = run_example()
    assert (
        failure.returncode == 1 and "the device code differs" in failure.stdout and "a - b" in failure.stdout
    )
