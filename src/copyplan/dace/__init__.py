"""A pass that gives a DaCe 2.0 program copyplan's copies. Needs the `dace` extra."""

from importlib.util import find_spec

if find_spec("dace") is None:
    raise ModuleNotFoundError("copyplan.dace needs DaCe 2.0: pip install 'copyplan[dace]'", name="dace")

from copyplan.dace.plan_copies import PlanCopies

__all__ = ["PlanCopies"]
