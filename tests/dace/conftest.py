import pytest


@pytest.fixture(autouse=True)
def cuda_backend():
    dace = pytest.importorskip("dace")
    with dace.config.temporary_config():
        dace.Config.set("compiler", "cuda", "backend", value="cuda")
        yield
