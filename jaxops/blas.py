"""BLAS's routines in plain JAX, batched over leading axes, which broadcast together.

Products are in full precision, never TF32. Half types compute in float32 and round once. The result has the dtype that
the arrays promote to, or float32 if none holds floats. `alpha` and `beta` are scalars, and may be traced.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import _arguments
from jaxops._arguments import ArrayLike

__all__ = ["asum", "axpy", "dot", "gemm", "gemv", "outer", "scal"]


def gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 0.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> jax.Array:
    """`alpha * a @ b + beta * c`, after any transposes. `c` broadcasts to the product, and `beta=0` ignores it."""
    left, right = "ki" if _arguments.flag("trans_a", trans_a) else "ik", "jk" if _arguments.flag("trans_b", trans_b) else "kj"
    return _apply(f"{left},{right}->ij", {"a": a, "b": b}, alpha, beta, "c", c)


def gemv(
    a: ArrayLike, x: ArrayLike, y: ArrayLike | None = None, *, alpha: ArrayLike = 1.0, beta: ArrayLike = 0.0, trans: bool = False
) -> jax.Array:
    """`alpha * a @ x + beta * y`, after any transpose. `y` broadcasts to the product, and `beta=0` ignores it."""
    return _apply("ki,k->i" if _arguments.flag("trans", trans) else "ik,k->i", {"a": a, "x": x}, alpha, beta, "y", y)


def axpy(alpha: ArrayLike, x: ArrayLike, y: ArrayLike) -> jax.Array:
    """`alpha * x + y`, of shapes that broadcast together."""
    return _apply("->", {"x": x}, alpha, 1, "y", y)


def scal(alpha: ArrayLike, x: ArrayLike) -> jax.Array:
    """`alpha * x`."""
    return _apply("->", {"x": x}, alpha)


def dot(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """The sum of `x * y` over the last axis, with no complex conjugate."""
    return _apply("k,k->", {"x": x, "y": y})


def outer(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """(..., M, N), of `x` (..., M) and `y` (..., N)."""
    return _apply("i,j->ij", {"x": x, "y": y})


def asum(x: ArrayLike) -> jax.Array:
    """The sum of the absolute values over the last axis. As in BLAS, that of a complex number is |real| + |imag|."""
    return _asum(_numbers("x", x))


@jax.jit
def _asum(x: jax.Array) -> jax.Array:
    if not x.ndim:
        raise ValueError("x must have shape (..., N), got a scalar")
    dtype, wide = _dtypes(x)
    x = x.astype(wide)
    return (jnp.abs(x.real) + jnp.abs(x.imag)).sum(-1).astype(jnp.finfo(dtype).dtype)


def _numbers(name: str, value: ArrayLike) -> Any:
    if isinstance(value, int | float | complex):
        return value + 0.0  # It stays a Python number, which takes the arrays' dtype.
    checked = _arguments.array(name, value, "ordinary numbers or bools")
    _arguments.check_fits(name, checked)
    return checked


def _dtypes(*arrays: jax.Array) -> tuple[Any, Any]:
    """That of the result, and the one to compute in."""
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, np.inexact)]
    dtype = jnp.result_type(*floats or [np.float32])
    return dtype, np.float32 if dtype.itemsize < 4 else dtype


def _apply(
    spec: str, factors: dict[str, ArrayLike], alpha: Any = None, beta: Any = 0, name: str = "", addend: Any = None
) -> jax.Array:
    """`alpha * product + beta * addend`, where `spec` names the last axes of the factors and their product."""
    scales = [None if x is None else _numbers(label, x) for label, x in (("alpha", alpha), ("beta", beta))]
    if any(np.ndim(x) for x in scales):
        raise ValueError(f"alpha and beta must be scalars, got shapes {np.shape(scales[0])} and {np.shape(scales[1])}")
    is_ignored = not isinstance(beta, jax.core.Tracer) and beta == 0
    if addend is None and not is_ignored:
        raise ValueError(f"beta must be a static 0 without {name}, got {beta}")
    arrays = [_numbers(label, x) for label, x in (*factors.items(), *([] if addend is None else [(name, addend)]))]
    return _combine(spec, (*factors, name), arrays, scales[0], None if is_ignored else scales[1])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _combine(spec: str, names: tuple[str, ...], arrays: list[jax.Array], alpha: Any, beta: Any) -> jax.Array:
    inputs, output = spec.split("->")
    terms, sizes, batches = inputs.split(","), dict[str, int](), {}
    for name, term, x in zip(names, terms, arrays, strict=False):
        split = x.ndim - len(term)
        batches[name] = x.shape[:split]
        if split < 0 or any(sizes.setdefault(axis, size) != size for axis, size in zip(term, x.shape[split:], strict=True)):
            wanted = " and ".join(f"{name} (..., {', '.join(term.upper())})" for name, term in zip(names, terms, strict=False))
            raise ValueError(f"the shapes must be {wanted}, got {' and '.join(str(x.shape) for x in arrays[: len(terms)])}")
    if len(arrays) > len(terms):
        split = max(arrays[-1].ndim - len(output), 0)
        _arguments.check_broadcasts(f"the last axes of {names[-1]}", arrays[-1].shape[split:], tuple(map(sizes.__getitem__, output)), "the product's")
        batches[names[-1]] = arrays[-1].shape[:split]
    _arguments.check_batches(**batches)

    dtype, wide = _dtypes(*arrays)
    if any(map(jnp.iscomplexobj, (alpha, beta))):
        dtype = wide = np.promote_types(wide, np.complex64)
    result = arrays[0].astype(wide)
    if len(terms) == 2:
        factors = (x.astype(dtype) for x in arrays[:2])
        result = jnp.einsum(f"...{terms[0]},...{terms[1]}->...{output}", *factors, precision="highest", preferred_element_type=wide)
    if alpha is not None:
        result = alpha.astype(wide) * result
    if len(arrays) > len(terms):
        result, addend = jnp.broadcast_arrays(result, arrays[-1].astype(wide))
        if beta is not None:  # Finite values stay, to give a traced 0 its gradient.
            result += beta.astype(wide) * jnp.where((beta == 0) & ~jnp.isfinite(addend), 0, addend)
    return result.astype(dtype)
