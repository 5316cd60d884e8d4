"""A pass that gives a DaCe 2.0 program copyplan's copies. Needs the `dace` extra."""

try:
    from copyplan.dace.plan_copies import PlanCopies
except ModuleNotFoundError as error:
    # DaCe 1.0 imports, but has no copy nodes.
    if (error.name or "").partition(".")[0] != "dace":
        raise
    raise ModuleNotFoundError(
        f"copyplan.dace needs DaCe 2.0 ({error}): "
        'install copyplan with its `dace` extra: in a checkout, pip install ".[dace]"',
        name="dace",
    ) from None

__all__ = ["PlanCopies"]
