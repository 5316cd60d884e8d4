"""Graphs, arrays and commands for the tests of the runtime."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import copyplan
from tests.helpers.paths import EXAMPLES, ROOT

SMOOTH = EXAMPLES / "smooth.json"
LEGAL_EXAMPLES = [path for path in sorted(EXAMPLES.glob("*.json")) if "refused" not in path.name]

needs_cuda_packages = pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs a CUDA extra")


def array(shape, storage="CPU_Heap", dtype="float32", **more):
    return {"dtype": dtype, "shape": shape, "storage": storage, **more}


def graph_text(arrays, body=(), symbols=(), name="g"):
    return json.dumps({"copyplan": 1, "name": name, "symbols": symbols, "arrays": arrays, "body": body})


def graph(*parts, **named):
    return copyplan.loads(graph_text(*parts, **named))


def on_device(target, values):
    if target != "cuda":
        return values.copy()
    made = pytest.importorskip("cupy").asarray(values)
    made.device.synchronize()  # Other streams do not follow the upload.
    return made


def pinned(target, values):
    if target == "sim":
        return values.copy()
    result = pytest.importorskip("cupyx").empty_like_pinned(values)
    result[...] = values
    return result


def on_host(values):
    return values if isinstance(values, np.ndarray) else values.get()


def new_stream(target):
    """A stream that the default one does not wait for."""
    if target == "cuda":
        return pytest.importorskip("cupy").cuda.Stream(non_blocking=True)
    from copyplan.runtime.sim.control import Stream

    return Stream()


def smooth_case(target, n, seed=0):
    """The arguments of the example `smooth`, and what `d` must hold after the call."""
    h = np.random.default_rng(seed).random((n + 2, n + 2, 6))
    expected = h[1:-1, 1:-1, 1:-1].copy()
    expected[..., 0] += expected[..., 3]
    arguments = {"h": pinned(target, h), "d": on_device(target, np.zeros_like(expected))}
    if target == "cuda":
        pytest.importorskip("cupy").cuda.get_current_stream().synchronize()
    return arguments, expected


def check_smooth(program, target, n=5):
    arguments, expected = smooth_case(target, n)
    program(**arguments)
    np.testing.assert_array_equal(on_host(arguments["d"]), expected)


def build_and_check_smooth(target):
    check_smooth(copyplan.compile(copyplan.load(SMOOTH), target=target), target)


def refusal(call, *arguments, **named):
    """The first finding of a call that must be refused."""
    with pytest.raises(copyplan.CopyPlanError) as caught:
        call(*arguments, **named)
    return caught.value.diagnostics[0]


def start_python(source, *arguments):
    """A new interpreter that can import copyplan and these helpers."""
    path = os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-c", source, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": path.rstrip(os.pathsep)}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def output_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return output


def tool(*command, **options):
    """Run a compiler or an executable that must succeed, and return its output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class OnlyDLPack:
    """An array of a library that copyplan has never heard of."""

    def __init__(self, inner):
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__


class OnlyCudaInterface:
    def __init__(self, inner):
        self._inner = inner

    @property
    def __cuda_array_interface__(self):
        return self._inner.__cuda_array_interface__
