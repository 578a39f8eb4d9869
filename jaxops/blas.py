"""BLAS's routines in plain JAX, batched over leading axes, which broadcast together.

Products are in full precision, never TF32. Half types accumulate in float32. The result has the dtype that the arrays
promote to, or float32 if none holds floats. `alpha` and `beta` are scalars, and may be traced.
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
    left = "ki" if _arguments.flag("trans_a", trans_a) else "ik"
    right = "jk" if _arguments.flag("trans_b", trans_b) else "kj"
    return _apply(f"{left},{right}->ij", {"a": a, "b": b}, alpha, beta, "c", c)


def gemv(
    a: ArrayLike,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 0.0,
    trans: bool = False,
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
    if not np.ndim(x):
        raise ValueError("x must have shape (..., N), got a scalar")
    dtype, wide = _dtypes(x)
    x = x.astype(dtype)
    magnitudes = jnp.abs(x.real) + jnp.abs(x.imag) if jnp.iscomplexobj(x) else jnp.abs(x)
    return magnitudes.sum(-1, jnp.finfo(wide).dtype).astype(jnp.finfo(dtype).dtype)


def _numbers(name: str, value: ArrayLike) -> Any:
    if isinstance(value, int | float):
        return float(value)  # A Python number, which takes the arrays' dtype.
    checked = _arguments.array(name, value, "ordinary numbers or bools")
    _arguments.check_fits(name, checked)
    return checked


def _dtypes(*arrays: jax.Array) -> tuple[Any, Any]:
    """That of the result, and the one to compute in."""
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, np.inexact)]
    dtype = jnp.result_type(*floats) if floats else np.dtype(np.float32)
    return dtype, np.float32 if dtype.itemsize < 4 else dtype


def _apply(
    spec: str, factors: dict[str, ArrayLike], alpha: Any = 1, beta: Any = 0, name: str = "", addend: Any = None
) -> jax.Array:
    """`alpha * product + beta * addend`, where `spec` names the last axes of the factors and of their product."""
    alpha, beta = _numbers("alpha", alpha), _numbers("beta", beta)
    if np.ndim(alpha) or np.ndim(beta):
        raise ValueError(f"alpha and beta must be scalars, got shapes {np.shape(alpha)} and {np.shape(beta)}")
    if addend is None and (isinstance(beta, jax.core.Tracer) or beta != 0):
        raise ValueError(f"beta must be a static 0 without {name}, got {beta}")
    named = factors if addend is None else {**factors, name: addend}
    arrays = [_numbers(*pair) for pair in named.items()]
    # Only round numbers are static, so that an eager loop that varies its scales does not compile at each step.
    is_round = isinstance(beta, float) and abs(beta) <= 4 and (beta * 64).is_integer()
    is_unscaled = isinstance(alpha, float) and alpha == 1
    return _combine(spec, tuple(named), beta if is_round else None, arrays, None if is_unscaled else alpha, beta)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _combine(
    spec: str, names: tuple[str, ...], round_beta: float | None, arrays: list[jax.Array], alpha: Any, beta: Any
) -> jax.Array:
    *terms, output = spec.replace("->", ",").split(",")
    arrays = list(map(jnp.asarray, arrays))
    _check_shapes(names, arrays, terms, output)
    dtype, wide = _dtypes(*arrays)
    if jnp.iscomplexobj(alpha) or jnp.iscomplexobj(beta):
        dtype = wide = np.promote_types(wide, np.complex64)
    has_addend = len(arrays) > len(terms)
    is_added = has_addend and round_beta != 0

    result = arrays[0].astype(wide)
    if len(terms) == 2:
        given = dtype if arrays[0].dtype == arrays[1].dtype == dtype else wide
        result = jnp.einsum(
            f"...{terms[0]},...{terms[1]}->...{output}",
            *(x.astype(given) for x in arrays[:2]),
            precision="highest",
            preferred_element_type=given if output == "ij" and alpha is None and not is_added else wide,
        )
    if alpha is not None:
        result = jnp.asarray(alpha, wide) * result
    if has_addend:
        result, addend = jnp.broadcast_arrays(result, arrays[-1])
    if not is_added:
        return result.astype(dtype)
    if round_beta is None:  # Finite values stay, so that a traced 0 has its gradient.
        addend = jnp.where((beta == 0) & ~jnp.isfinite(addend), 0, addend.astype(wide))

    def rounded_once() -> jax.Array:
        return (result + jnp.asarray(round_beta or beta, wide) * addend.astype(wide)).astype(dtype)

    if not (round_beta and output == "ij" and dtype == addend.dtype == jnp.bfloat16):
        return rounded_once()
    # XLA fuses an addend into a product only if nothing scales or converts it. A float16 could overflow this way.
    return jax.lax.platform_dependent(
        cuda=lambda: round_beta * ((result * (1 / round_beta)).astype(dtype) + addend), default=rounded_once
    )


def _check_shapes(names: tuple[str, ...], arrays: list[jax.Array], terms: list[str], output: str) -> None:
    sizes, batches = dict[str, int](), {}
    for name, term, x in zip(names, terms, arrays, strict=False):
        batches[name], own = x.shape[: x.ndim - len(term)], x.shape[x.ndim - len(term) :]
        if x.ndim < len(term) or tuple(map(sizes.setdefault, term, own)) != own:
            wanted = (f"{name} (..., {', '.join(term.upper())})" for name, term in zip(names, terms, strict=False))
            raise ValueError(f"the shapes must be {' and '.join(wanted)}, got {arrays[0].shape} and {arrays[1].shape}")
    if len(arrays) > len(terms):
        split = max(arrays[-1].ndim - len(output), 0)
        batches[names[-1]], own = arrays[-1].shape[:split], arrays[-1].shape[split:]
        _arguments.check_broadcasts(
            f"the last axes of {names[-1]}", own, tuple(map(sizes.__getitem__, output)), "the product's"
        )
    _arguments.check_batches(**batches)
