import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jax_dotopt.runtime.cache import cache_directory, read_entry, write_entry

pytestmark = pytest.mark.usefixtures("cache_path")


def test_the_directory_follows_the_environment(monkeypatch, cache_path):
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("XDG_CACHE_HOME", "/xdg")
    assert cache_directory() == cache_path
    monkeypatch.delenv("JAX_DOTOPT_CACHE_DIR")
    assert cache_directory() == Path("/xdg/jax_dotopt")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_directory() == Path("/home/user/.cache/jax_dotopt")


def test_an_entry_comes_back_and_is_private(cache_path):
    assert read_entry("key") is None
    write_entry("key", b"code")
    assert read_entry("key") == b"code"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache_path, *cache_path.iterdir())]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"],
    ids=["empty", "truncated", "changed"],
)
def test_a_damaged_entry_is_a_miss(cache_path, damage):
    write_entry("key", b"code")
    entry = cache_path / "key"
    entry.write_bytes(damage(entry.read_bytes()))
    assert read_entry("key") is None


def test_an_entry_under_another_key_is_a_miss(cache_path):
    write_entry("key", b"code")
    (cache_path / "key").rename(cache_path / "other")
    assert read_entry("other") is None


def test_an_entry_that_others_can_write_is_a_miss(cache_path):
    write_entry("key", b"code")
    (cache_path / "key").chmod(0o666)
    assert read_entry("key") is None


def test_an_entry_of_another_user_is_a_miss(monkeypatch):
    write_entry("key", b"code")
    another_user = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: another_user)
    assert read_entry("key") is None


def test_an_unwritable_cache_is_not_fatal(cache_path):
    cache_path.write_text("a file where the directory should be")
    write_entry("key", b"code")
    assert read_entry("key") is None


def test_a_reader_never_misses_while_others_write():
    payloads = [bytes([value]) * 100_000 for value in range(8)]
    write_entry("key", payloads[0])

    def write_then_read(payload: bytes) -> bytes | None:
        write_entry("key", payload)
        return read_entry("key")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_then_read, payloads * 20)) <= set(payloads)
