"""Runs AMD's kernels, from their own sources, on an NVIDIA GPU. Two warps act as one wavefront.

That shows their indexing and their barriers under real concurrency, and nothing of AMD's compiler.
A kernel hangs if only some lanes of a wavefront reach an MFMA or a shuffle. The model reports that,
so run a new case there first.
"""

import contextlib
from pathlib import Path
from unittest import mock

from jax_dotopt import config
from jax_dotopt.runtime import compiler

_HERE = Path(__file__).parent
_MODEL = _HERE.with_name("gpu_model") / "device"


@contextlib.contextmanager
def on_two_warps(target):
    """Plans are for `target`, an AMD GPU, and NVRTC can compile their sources."""
    headers = compiler.read_headers(compiler.kernel_directory()) | compiler.read_headers(_HERE)
    headers |= {name: (_MODEL / name).read_text() for name in ("amdgcn.h", "matrix_core.h")}
    headers["types.cuh"] += '#ifdef DOTOPT_GFX\n#include "wavefront.cuh"\n#endif\n'
    with (
        mock.patch.object(compiler, "read_headers", return_value=headers),
        config.overrides(plans_for=target),
    ):
        yield
