"""Compiled kernels on disk. Whatever goes wrong here costs a compilation and nothing more."""

import hashlib
import logging
import os
import stat
import tempfile
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_logger = logging.getLogger(__name__)


def cache_directory() -> Path:
    """Where compiled kernels are kept. It may not exist yet."""
    if chosen := os.environ.get("JAX_DOTOPT_CACHE_DIR"):
        return Path(chosen)
    # Unlike pathlib's, this expanduser does not raise for a user who has no home.
    default = os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "jax_dotopt"


def read_entry(key: str) -> bytes | None:
    """What was stored under `key`, unless it is missing, damaged or open to other users."""
    try:
        with (cache_directory() / key).open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return payload if checksum == _checksum(key, payload) else None


def write_entry(key: str, payload: bytes) -> None:
    """Store `payload`, so that a reader sees all of it or none."""
    directory = cache_directory()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".writing-") as staging:
            entry = Path(staging) / key
            entry.touch(mode=0o600)
            entry.write_bytes(_checksum(key, payload) + payload)
            entry.replace(directory / key)
    except OSError as error:
        _logger.info("Cannot cache a kernel in %s: %s", directory, error)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are code that will run, so no one else may have written them."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
