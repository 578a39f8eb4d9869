"""`gemm` with `alpha` and `beta`, beside the bare product."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from harness import HEADLINE, Case, Contender, mean_difference, ours


def _contenders(sides: tuple[int, ...], dtype: Any, beta: float, device: jax.Device) -> Iterator[Contender]:
    rows, inner, columns = (side // 4 if device.platform == "cpu" else side for side in sides)
    rng, shapes = np.random.default_rng(0), ((rows, inner), (inner, columns), (rows, columns))
    a, b, c = inputs = jax.device_put(
        [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes], device
    )
    gemm = functools.partial(jaxops.blas.gemm, alpha=1.5, beta=beta)
    matmul = jax.jit(functools.partial(jnp.matmul, precision="highest"))

    def first_row(result: jax.Array) -> np.ndarray:
        return np.asarray(result[0], np.float32)

    yield ours(HEADLINE, jax.jit(gemm), inputs, first_row)
    yield Contender("matmul", lambda: matmul(a, b), lambda x: 1.5 * first_row(x) + beta * first_row(c), is_peer=True)


_SQUARE, _SHALLOW = (4096, 4096, 4096), (8192, 1000, 3000)

CASES = [
    Case(
        f"gemm {'x'.join(map(str, sides))}, {np.dtype(dtype)}, beta {beta}",
        functools.partial(_contenders, sides, dtype, beta),
        mean_difference,
        0.01,
    )
    for sides, dtype, betas in (
        (_SQUARE, np.float32, (1, 0.3)),
        (_SHALLOW, np.float32, (0.3,)),
        (_SQUARE, jnp.bfloat16, (1, 0.5, 0.3)),
        (_SHALLOW, jnp.bfloat16, (1, 0.5)),
    )
    for beta in betas
]
