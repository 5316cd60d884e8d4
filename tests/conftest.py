"""Fixtures and settings for the whole suite."""

import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers.paths import POLICIES

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Give the run a build cache of its own, unless one is named. Workers inherit it."""
    if "COPYPLAN_CACHE_DIR" not in os.environ:
        folder = os.environ["COPYPLAN_CACHE_DIR"] = tempfile.mkdtemp(prefix="copyplan-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from copyplan.runtime.build.toolchain import gpu_available

        if not gpu_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    """Run a test in the simulator, and on a GPU where there is one."""
    return request.param


@pytest.fixture(params=POLICIES)
def policy(request):
    """Run a test under both policies."""
    return request.param
