"""A pass that gives a DaCe 2.0 program copyplan's copies. Needs the `dace` extra."""

_LEAST_VERSION = "2.0.0b2"


def _check_version() -> None:
    import dace
    from packaging.version import Version

    if Version(dace.__version__) < Version(_LEAST_VERSION):
        raise ModuleNotFoundError(f"{dace.__version__} is installed", name="dace")


try:
    _check_version()
    from copyplan.dace.plan_copies import PlanCopies
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "dace":
        raise
    raise ModuleNotFoundError(
        f"copyplan.dace needs DaCe 2.0 (at least {_LEAST_VERSION}; {error}): "
        'install copyplan with its `dace` extra: in a checkout, pip install ".[dace]"',
        name="dace",
    ) from None

__all__ = ["PlanCopies"]
