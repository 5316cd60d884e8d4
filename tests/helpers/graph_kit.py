"""Short spellings of native graphs, for tests that run generated code."""

import json
import mmap

import numpy as np
import pytest

import copyplan
from copyplan.verification.trial import Trial

DEVICE, PINNED, HEAP, SHARED, REGISTER = "GPU_Global", "CPU_Pinned", "CPU_Heap", "GPU_Shared", "Register"


def array(storage, *shape, dtype="int32", **fields):
    return {"dtype": dtype, "shape": list(shape), "storage": storage, **fields}


def transient(storage, *shape, **fields):
    return array(storage, *shape, transient=True, **fields)


def copy(src, dst, **fields):
    return {"copy": f"{src} to {dst}", "src": src, "dst": dst, **fields}


def fill(dst, value, **fields):
    return {"fill": f"fill {dst}", "dst": dst, "value": value, **fields}


def compute(output, code, **inputs):
    """A tasklet that stores the C++ expression `code`."""
    return {
        "tasklet": f"compute {output}",
        "inputs": inputs,
        "outputs": {"y": output},
        "code": f"y = {code};",
    }


def loop(*body, schedule="Sequential", **ranges):
    return {"map": f"over {', '.join(ranges)}", "schedule": schedule, "range": ranges, "body": list(body)}


def kernel(*body, **ranges):
    return loop(*body, schedule="GPU_Device", **ranges)


def threads(*body, **ranges):
    return loop(*body, schedule="GPU_ThreadBlock", **ranges)


def graph(arrays, *body, symbols="", **fields):
    document = {"copyplan": 2, "name": "test", "symbols": symbols.split(), "arrays": arrays, "body": body}
    return copyplan.loads(json.dumps(document | fields))


def switched(arrays, scenarios, symbols="", **fields):
    """One graph, and so one compile, for several bodies. `only(scenarios, name)` binds it to run one."""
    body = [loop(*nodes, **{f"once_{name}": f"0:run_{name}"}) for name, nodes in scenarios.items()]
    return graph(arrays, *body, symbols=" ".join([symbols, *only(scenarios, None)]), **fields)


def only(scenarios, name):
    return {f"run_{each}": int(each == name) for each in scenarios}


def trial_of(program, values, target="sim", **options):
    """Random arguments for a native program, with what the reference expects of them."""
    return Trial(program.plan.entries[0], program.plan.graph, values, target, **options)


def assert_call_is_right(program, values, target="sim", **options):
    """The call gives the reference's bytes, or is refused as the reference says. Returns a refusal."""
    trial = trial_of(program, values, target, **options)
    if trial.illegal is None:
        assert trial.judge(program) == [], values
        return None
    with pytest.raises(copyplan.CopyPlanError) as refusal:
        pytest.fail(f"{trial.judge(program)} at {values}")
    (finding,) = refusal.value.diagnostics
    assert finding.code == trial.illegal.code, values
    return finding


def sparse(rows, columns):
    """A matrix of bytes of which only the touched pages exist."""
    return np.frombuffer(mmap.mmap(-1, rows * columns, flags=mmap.MAP_PRIVATE), np.uint8).reshape(
        rows, columns
    )
