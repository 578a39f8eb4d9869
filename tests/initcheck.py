"""Separates the kernels' faults from XLA's false alarms under compute-sanitizer's initcheck.

The tool takes a constant that XLA has copied for uninitialized memory, and blames whichever kernel reads it.
"""

import jax.numpy as jnp
from jax import lax

from jaxops import _primitive


def written_anew(*arrays):
    """By XLA's kernels, which then get the blame."""
    pairs = lax.optimization_barrier([jnp.stack([x, x]) for x in arrays])
    return [jnp.where(first == second, first, second) for first, second in pairs]


def read_whole(*arrays):
    """By kernels with "reverse" in their names."""
    backwards = lax.optimization_barrier([jnp.flip(x.ravel()) for x in arrays])
    return [jnp.flip(y).reshape(x.shape) for x, y in zip(arrays, backwards, strict=True)]


def isolate_kernels():
    lower_kernel = _primitive._lower_kernel

    def lower(op, platform, ctx, operands, params):
        results = lower_kernel(op, platform, ctx, _primitive._lower_jax(written_anew, ctx, operands), params)
        return _primitive._lower_jax(read_whole, ctx.replace(avals_in=ctx.avals_out), results)

    _primitive._lower_kernel = lower
