"""The contract's reference: each operation in its written dtype, and every sum in float64."""

import itertools
import string

import jax
import numpy as np
from jax.extend.core import Literal

UNIT_ERROR = 2.0**-23


def _dot(eqn, lhs, rhs):
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = eqn.params["dimension_numbers"]
    left = string.ascii_lowercase[: lhs.ndim]
    right = list(string.ascii_uppercase[: rhs.ndim])
    for a, b in zip((*lhs_summed, *lhs_batch), (*rhs_summed, *rhs_batch), strict=True):
        right[b] = left[a]
    kept = [left[d] for d in lhs_batch]
    kept += [name for name in (*left, *right) if (name in left) != (name in right)]
    spec = f"{left},{''.join(right)}->{''.join(kept)}"
    terms = np.prod([lhs.shape[d] for d in lhs_summed])
    sums = [np.einsum(spec, f(lhs), f(rhs), optimize=True) for f in (np.asarray, np.abs)]
    return *sums, terms


def _reduce_sum(eqn, values):
    axes = tuple(eqn.params["axes"])
    return values.sum(axes), np.abs(values).sum(axes), np.prod([values.shape[d] for d in axes])


_SUMS = {"dot_general": _dot, "reduce_sum": _reduce_sum}


def _evaluate(jaxpr, constants, arguments, nudges):
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *arguments), strict=True))

    def read(atom):
        return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        operands = [read(atom) for atom in eqn.invars]
        if eqn.primitive.name in ("jit", "custom_jvp_call"):
            body = eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]
            results = _evaluate(body.jaxpr, body.consts, operands, nudges)
        elif eqn.primitive.name in _SUMS:
            if len({operand.dtype for operand in operands}) > 1:  # as JAX lowers a mixed dot
                operands = [np.asarray(v).astype(eqn.outvars[0].aval.dtype) for v in operands]
            wide = [np.asarray(operand).astype(np.float64) for operand in operands]
            exact, magnitude, terms = _SUMS[eqn.primitive.name](eqn, *wide)
            error = next(nudges) * (terms + 8) * UNIT_ERROR * np.nan_to_num(magnitude, posinf=0)
            results = [(exact + error).astype(np.float32).astype(eqn.outvars[0].aval.dtype)]
        else:  # one operation at a time, so that XLA can skip no rounding
            if eqn.primitive.name == "div":  # XLA multiplies by a broadcast divisor's reciprocal
                operands = np.broadcast_arrays(*operands)
            results = eqn.primitive.bind(*operands, **eqn.params)
            results = results if eqn.primitive.multiple_results else [results]
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def reference(fn, *arguments, nudges=()):
    """`fn`'s one result in float64. Each sum in turn moves by a nudge times its allowed error."""
    nudges = itertools.chain(nudges, itertools.repeat(0))
    arguments = [np.asarray(argument) for argument in arguments]
    with jax.default_device(jax.devices("cpu")[0]), np.errstate(all="ignore"):
        closed = jax.make_jaxpr(fn)(*arguments)
        (result,) = _evaluate(closed.jaxpr, closed.consts, arguments, nudges)
        return np.asarray(result).astype(np.float64)


def assert_exact(result, fn, *arguments):
    np.testing.assert_array_equal(np.asarray(result).astype(np.float64), reference(fn, *arguments))


def assert_within_bound(result, fn, *arguments):
    """For an epilogue that is monotonic in each sum."""
    result = np.asarray(result).astype(np.float64)
    sums = sum(str(jax.make_jaxpr(fn)(*arguments)).count(name) for name in _SUMS)
    corners = itertools.product((-1, 1), repeat=sums)
    extremes = [reference(fn, *arguments, nudges=nudges) for nudges in corners]
    low, high = np.min(extremes, axis=0), np.max(extremes, axis=0)
    finite = np.isfinite(low) & np.isfinite(high)
    np.testing.assert_array_equal(np.isfinite(result), finite)
    outside = finite & ((result < low) | (result > high))
    assert not outside.any(), f"{outside.sum()} outside the bound, first {np.argwhere(outside)[0]}"
