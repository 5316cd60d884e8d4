import pytest


@pytest.fixture(autouse=True)
def cuda_backend(tmp_path, monkeypatch):
    """DaCe saves an SDFG that it finds invalid in the working directory, so that is a temporary one."""
    monkeypatch.chdir(tmp_path)
    dace = pytest.importorskip("dace")
    with dace.config.temporary_config():
        dace.Config.set("compiler", "cuda", "backend", value="cuda")
        yield
