"""The custom call that issues steps: its registration and its attributes."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import jax

from jax_dotopt.plan.steps import Step
from jax_dotopt.runtime import _launcher
from jax_dotopt.runtime.code_object import CodeObject
from jax_dotopt.runtime.encoding import encode_steps

CALL_TARGET = "dotopt_launch"


@functools.cache
def register(platform: str) -> None:
    """Make `CALL_TARGET` known to XLA, for "cuda" or "rocm". This starts no backend."""
    handlers = _launcher.hip_handlers() if platform == "rocm" else _launcher.cuda_handlers()
    jax.ffi.register_ffi_target(CALL_TARGET, handlers, platform=platform.upper())


def call_attributes(
    steps: Sequence[Step], codes: Sequence[CodeObject], *, carry_code: bool
) -> dict[str, Any]:
    """The attributes of a call to `CALL_TARGET` that issues `steps`.

    This process can run the call whether or not it carries the code. For the executable to run in
    another process, at least one of its calls must carry each code object.
    """
    distinct = list(dict.fromkeys(codes))
    words = encode_steps(steps, distinct)
    kernel_ids = [f"{code.name}@{code.key}" for code in distinct]
    for kernel_id, code in zip(kernel_ids, distinct, strict=True):
        _launcher.add_kernel(kernel_id, code.image)
    carried = distinct if carry_code else []
    return {
        "kernels": " ".join(kernel_ids),
        "code": b"".join(struct.pack("=Q", len(code.image)) + code.image for code in carried),
        "steps": words,
    }


def launch_count(kernel_name: str | None = None) -> int:
    """The launches issued so far, of one kernel or of all.

    A launch in a command buffer counts when it is recorded, and not when it is replayed.
    """
    return _launcher.launch_count(kernel_name)
