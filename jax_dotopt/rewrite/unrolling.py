"""Unrolls a scan whose steps are shorter than the host takes to launch them."""

from jax.extend.core import JaxprEqn

from jax_dotopt.match.graph import open_jaxpr
from jax_dotopt.ops.fused import fused_p
from jax_dotopt.ops.siblings import siblings_p

# XLA launches a body of five kernels or more as one command buffer.
STEPS_TOGETHER = 4


def unrolled_if_short(eqn: JaxprEqn) -> JaxprEqn:
    if eqn.primitive.name != "scan" or eqn.params["unroll"] != 1:
        return eqn
    body, _ = open_jaxpr(eqn.params["jaxpr"])
    work = [inner for inner in body.eqns if inner.effects or not _is_scalar(inner)]
    if len(work) < STEPS_TOGETHER and all(
        inner.primitive in (fused_p, siblings_p) for inner in work
    ):
        return eqn.replace(params=eqn.params | {"unroll": STEPS_TOGETHER})
    return eqn


def _is_scalar(eqn: JaxprEqn) -> bool:
    return all(getattr(var.aval, "shape", None) == () for var in eqn.outvars)
