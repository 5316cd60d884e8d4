"""A pass that gives a DaCe program copyplan's copies. Needs the `dace` extra."""


def _check_version() -> None:
    import dace
    from packaging.version import Version

    version = Version(dace.__version__)
    if version < Version("2.0.0b2" if version.major == 2 else "1.0.2"):
        raise ModuleNotFoundError(f"{dace.__version__} is installed", name="dace")


try:
    _check_version()
    from copyplan.dace.plan_copies import PlanCopies
    from copyplan.dace.report import Outcome, Report
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "dace":
        raise
    raise ModuleNotFoundError(
        f"copyplan.dace needs DaCe 1.0 from 1.0.2, or DaCe 2.0 from 2.0.0b2 ({error}): "
        'install copyplan with its `dace` extra: in a checkout, pip install ".[dace]"',
        name="dace",
    ) from None

__all__ = ["Outcome", "PlanCopies", "Report"]
