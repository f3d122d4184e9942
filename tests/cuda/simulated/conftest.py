import pytest
from simulator import cublas, library, stand_in

stand_in.install(library.Library())


@pytest.fixture(autouse=True, scope="session")
def _own_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _imitated_cublas(monkeypatch):
    monkeypatch.setattr("adjoint_kernels.backends.cuda.blas._library", lambda: cublas)
