"""Lowers padding for the CPU as for a GPU, and runs its kernels on the model of one."""

import contextlib
from unittest import mock

import jax
import numpy as np
from jax._src.interpreters.mlir import _platform_specific_lowerings
from jax.interpreters import mlir

from jax_dotopt.ops.weight import stored_bytes
from jax_dotopt.rewrite import padding
from support.gpu_model import run_steps, small_gpu


def run_on_the_model(steps, source, operands, results, scratch_bytes=0):
    """`results` are the types of the arrays that it returns."""
    # The model packs narrow types, but knows no wide ones.
    operands = [np.ravel(a).view(np.uint8) if a.itemsize > 1 else a for a in operands]
    sizes = list(map(stored_bytes, results))
    run = run_steps(steps, [source], operands, sizes + [scratch_bytes] * bool(scratch_bytes))
    assert all(mask.all() for mask in run.written[len(operands) :]), "a byte was not written"
    return tuple(map(_unpacked, run.results, results))


def _unpacked(data, like):
    if (bits := jax.dtypes.itemsize_bits(like.dtype)) < 8:
        fields = data[:, None] >> np.arange(0, 8, bits, np.uint8) & (2**bits - 1)
        data = fields.ravel()[: like.size]
    return data.view(like.dtype).reshape(like.shape)


@contextlib.contextmanager
def padding_on_the_model(cores, target="sm_90"):
    """For functions that are lowered for the first time. Yields the launches that have run."""
    launches = []

    def lower_steps(ctx, operands, steps, sources, scratch_bytes, **_):
        def run(*arrays):
            launches.extend(steps)
            return run_on_the_model(steps, *sources, arrays, ctx.avals_out, scratch_bytes)

        return mlir.emit_python_callback(
            ctx, run, None, list(operands), ctx.avals_in, ctx.avals_out, has_side_effect=False
        )[0]

    stand_ins = {
        "lower_steps": lower_steps,
        "compile_kernel": lambda source: source,
        "default_target": lambda *_: small_gpu(cores, target),
        "launcher": mock.Mock(),
    }
    with (
        mock.patch.multiple(padding, **stand_ins),
        mock.patch.dict(_platform_specific_lowerings["cpu"]),
        jax.default_device(jax.devices("cpu")[0]),
    ):
        for primitive, rule in padding.RULES.items():
            mlir.register_lowering(primitive, rule, platform="cpu")
        yield launches
