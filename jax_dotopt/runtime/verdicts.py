"""What the check of a kernel on a device found, kept in memory and beside the compiled kernels."""

import contextlib
import fcntl
import functools
import hashlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from jax_dotopt.runtime import cache
from jax_dotopt.runtime.compiler import kernel_directory, read_headers

# A check enters this for as long as its kernel is on the device.
Launching = Callable[[], contextlib.AbstractContextManager[None]]

_DONE = "done:"
# For a cache that cannot be written.
_in_memory: dict[Path, str] = {}
_in_this_process = threading.Lock()


class CrashError(Exception):
    """A kernel did not run to its end, and may have taken the GPU's context with it."""


def fault_of(
    gpu: object, kernel: object, check: Callable[[Launching], str], *, afresh: bool = False
) -> str:
    """What `check` returns, which is empty for a right kernel. It runs once for a GPU and a kernel.

    Kernels share most of their code, so after one has crashed no other is tried on that GPU.
    If `check` raises anything else, nothing is kept.
    """
    verdict, crash = _key("verdict", gpu, kernel), _key("crash", gpu, _headers_key())
    if not afresh and (entry := _read(verdict)):
        return entry.removeprefix(_DONE)
    with _one_at_a_time(crash):
        if afresh:
            _write(verdict, "")
        if afresh or not (_read(verdict) or _read(crash)):
            with contextlib.suppress(CrashError):
                _write(verdict, _DONE + check(functools.partial(_launching, crash)))
        if entry := _read(verdict):
            return entry.removeprefix(_DONE)
        path = cache.cache_directory() / crash
        return f"no new kernel is trusted, since {_read(crash)} (delete {path} to try again)"


@contextlib.contextmanager
def _launching(crash: str) -> Iterator[None]:
    afterwards = _read(crash)
    _write(crash, "an earlier process ended while it ran one")
    try:
        yield
    except CrashError as error:
        afterwards = f"one did not run: {error}"
        raise
    finally:
        _write(crash, afterwards)


def _key(kind: str, *facts: object) -> str:
    return f"{kind}-{hashlib.sha256(repr(facts).encode()).hexdigest()}"


@functools.cache
def _headers_key() -> str:
    return _key("headers", read_headers(kernel_directory()))


def _read(key: str) -> str:
    stored = cache.read_entry(key)
    return stored.decode() if stored else _in_memory.get(cache.cache_directory() / key, "")


def _write(key: str, text: str) -> None:
    _in_memory[cache.cache_directory() / key] = text
    cache.write_entry(key, text.encode())


@contextlib.contextmanager
def _one_at_a_time(key: str) -> Iterator[None]:
    """A lock ends with its process, which tells a check that died from one that is running."""
    directory = cache.cache_directory()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_in_this_process)
        with contextlib.suppress(OSError):  # as in the cache, which may be read-only
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((directory / f"{key}.lock").open("w")), fcntl.LOCK_EX)
        yield
