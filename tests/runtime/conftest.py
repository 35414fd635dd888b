import pytest


@pytest.fixture
def cache_path(tmp_path, monkeypatch):
    """A kernel cache that does not exist yet."""
    path = tmp_path / "cache"
    monkeypatch.setenv("JAX_DOTOPT_CACHE_DIR", str(path))
    return path
