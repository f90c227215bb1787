import pytest


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty download cache, for this process and its children."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "drainline"
