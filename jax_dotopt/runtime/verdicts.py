"""What the check of a kernel on a device found, kept beside the compiled kernels."""

import contextlib
import fcntl
import hashlib
from collections.abc import Callable, Iterator, Sequence

from jax_dotopt.runtime import cache

_UNKNOWN, _STARTED, _DONE = b"", b"started", b"done:"


def fault_of(facts: Sequence[object], check: Callable[[], str], *, afresh: bool = False) -> str:
    """What `check` returns, which is empty for a right kernel. It runs once for the same `facts`.

    If it raises, nothing is kept. If it ends the process, that is the fault from then on.
    """
    key = f"verdict-{hashlib.sha256(repr(facts).encode()).hexdigest()}"
    with _one_at_a_time(key):
        entry = _UNKNOWN if afresh else cache.read_entry(key) or _UNKNOWN
        if entry == _STARTED:
            path = cache.cache_directory() / key
            return f"an earlier process ended while it ran (delete {path} to try again)"
        if entry == _UNKNOWN:
            cache.write_entry(key, _STARTED)
            try:
                entry = _DONE + check().encode()
            finally:
                cache.write_entry(key, entry)
    return entry.removeprefix(_DONE).decode()


@contextlib.contextmanager
def _one_at_a_time(key: str) -> Iterator[None]:
    """A lock ends with its process, which tells a check that died from one that is running."""
    directory = cache.cache_directory()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # as in the cache, which may be read-only
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((directory / f"{key}.lock").open("w")), fcntl.LOCK_EX)
        yield
