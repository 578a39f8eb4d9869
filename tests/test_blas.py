"""`jaxops.blas`, against NumPy in float64."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxops import blas

RNG = np.random.default_rng(0)
A, B, C = (RNG.normal(size=shape).astype(np.float32) for shape in ((2, 1, 50, 300), (3, 300, 40), (50, 40)))
X, Y = B[..., 0], C[:, 0]


def assert_close(found, expected, dtype=np.float32):
    assert (found.shape, found.dtype) == (np.shape(expected), dtype)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())  # TF32 would be past 1e-4.


@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
def test_gemm(trans_a, trans_b):
    a, b = A.mT if trans_a else A, B.mT if trans_b else B
    product = np.float64(A) @ B
    assert_close(blas.gemm(a, b, trans_a=trans_a, trans_b=trans_b), product)
    assert_close(blas.gemm(a, b, C, alpha=2, beta=-0.5, trans_a=trans_a, trans_b=trans_b), 2 * product - 0.5 * C)


@pytest.mark.parametrize("trans", [False, True])
def test_gemv(trans):
    expected = 3 * (np.float64(A) @ X[..., None])[..., 0] + 2 * Y
    assert_close(blas.gemv(A.mT if trans else A, X, Y, alpha=3, beta=2, trans=trans), expected)


def test_vectors():
    x = np.float64(X)
    assert_close(blas.axpy(2, X, X[0]), 2 * x + x[0])
    assert_close(blas.scal(np.float64(-3), X), -3 * x)
    assert_close(blas.dot(X, X[0]), x @ x[0])
    assert_close(blas.outer(X, Y), x[..., None] * Y)
    assert_close(blas.asum(X), np.abs(x).sum(-1))


def test_lists_integers_and_empty_axes():
    assert_close(blas.gemm([[1, 2]], [[3], [4]], alpha=0.5), [[5.5]])
    assert_close(blas.asum(np.int8([-128, -128])), 256)
    assert_close(blas.gemm(np.ones((2, 0)), np.ones((0, 3)), 1.0, beta=2), np.full((2, 3), 2))
    assert blas.asum(np.ones((2, 0))).tolist() == [0, 0]


def test_complex_numbers_and_float64(x64):
    z = np.complex64([3 - 4j, 1j])
    assert_close(blas.dot(z, z), z @ z, np.complex64)
    assert_close(blas.asum(z), 8)
    assert_close(blas.scal(1j, X), 1j * X, np.complex64)
    assert blas.axpy(1 + 2**-40, np.ones(1), np.zeros(1)).item() == 1 + 2**-40


def test_zero_beta_ignores_nan():
    a, b, nans = A[0, 0], B[0], np.full_like(C, np.nan)
    traced = jax.jit(lambda beta: blas.gemm(a, b, nans, beta=beta))
    for found in (blas.gemm(a, b, nans), traced(0.0)):
        assert_close(found, np.float64(a) @ b)
    assert_close(blas.gemv(a, X[0], nans[:, 0]), np.float64(a) @ X[0])
    assert np.isnan(traced(1.0)).all()


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_types_compute_in_float32(dtype):
    ones, large = np.ones(4096, dtype), np.full((64, 64), 256, dtype)
    results = blas.dot(ones, ones), blas.asum(ones), blas.gemm(large, large, -large, alpha=2**-9, beta=16)[0, 0]
    assert [(x.item(), x.dtype) for x in results] == [(4096, dtype)] * 3


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 0), (0.3, 0), (0.3, 1), (0.3, -0.75), (500, 1 / 64), (1, 0.9)])
def test_half_gemm_is_right_to_rounding(alpha, beta, dtype):
    a, b, c = (x.astype(dtype) for x in (A[0, 0], B[0], 10 * C))
    terms = alpha * (np.float64(a) @ np.float64(b)), beta * np.float64(c)
    found, backward = jax.vjp(lambda c: blas.gemm(a, b, c, alpha=alpha, beta=beta), c)
    assert found.dtype == dtype
    assert (backward(jnp.ones_like(found))[0] == dtype(beta)).all()
    assert (
        np.abs(np.float64(found) - sum(terms)) <= 2 * float(jnp.finfo(dtype).eps) * (sum(map(np.abs, terms)) + alpha)
    ).all()


@pytest.mark.parametrize("kind", [float, np.float32])
def test_half_types_cancel_before_they_round(kind):
    large = np.full((1, 2), 200, np.float16)
    assert blas.gemm(large, large.T, np.float16([[-60_000]]), beta=kind(1)).item() == 20_000
    assert blas.dot(np.float16([300, -300, 1]), np.float16([300, 300, 1])).item() == 1
    assert blas.dot([70_000], np.float16([0.5])).item() == np.float16(35_000)
    ones = jax.device_put(np.ones((1, 257), jnp.bfloat16), jax.devices("cpu")[0])
    assert blas.gemm(ones, ones.T, 256 * ones[:, :1], beta=kind(-1)).item() == 1


def test_without_jit():
    with jax.disable_jit():
        assert_close(blas.gemm(C, C.T, 1, alpha=2, beta=0.3), 2 * np.float64(C) @ C.T + 0.3)
        assert_close(blas.axpy(2, X, X), 3 * X)


def test_transformations(x64):
    def function(a, b, c, alpha, beta):
        return blas.gemm(a, b, c, alpha=alpha, beta=beta)

    a, b, c = np.float64(A[0, 0, :3, :4]), np.float64(B[0, :4, :5]), np.float64(C[:3, :5])
    check_grads(function, (a, b, c, 2.0, 0.5), order=2)
    assert jax.grad(lambda beta: function(a, b, c, 1.0, beta).sum())(0.0) == pytest.approx(c.sum())
    found = jax.vmap(function, (None, None, None, 0, 0))(a, b, c, np.arange(2.0), np.arange(2.0))
    assert_close(found, [0 * c, a @ b + c], np.float64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: blas.gemm(A, B, beta=1), ValueError, "beta must be a static 0 without c, got 1"),
        (lambda: jax.jit(lambda beta: blas.gemv(A, X, beta=beta))(0.0), ValueError, "without y"),
        (lambda: blas.gemm(A, B, trans_b=True), ValueError, r"a \(..., I, K\) and b \(..., J, K\), got \(2, 1, 50"),
        (lambda: blas.gemm(Y, C), ValueError, "the shapes must be"),
        (lambda: blas.dot(X, X[:, :1]), ValueError, "the shapes must be"),
        (lambda: blas.gemm(A[:, 0], B), ValueError, r"\(2,\) for a, \(3,\) for b"),
        (lambda: blas.gemm(A, B, C.T, beta=1), ValueError, "the last axes of c must broadcast"),
        (lambda: blas.axpy(1, X, Y), ValueError, "must broadcast together"),
        (lambda: blas.scal(Y, Y), ValueError, "must be scalars"),
        (lambda: blas.asum(1.0), ValueError, "got a scalar"),
        (lambda: blas.gemm(A, B, trans_a="T"), TypeError, "trans_a must be a static bool"),
        (lambda: blas.dot(["a"], [1]), TypeError, "x must hold"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("scales", [{"alpha": 0.3, "beta": 1}, {}])
def test_gemm_is_one_call_on_a_gpu(scales, dtype):
    square = jax.ShapeDtypeStruct((2048, 2048), dtype)
    compiled = jax.jit(lambda *abc: blas.gemm(*abc, **scales)).lower(square, square, square).compile()
    entry = compiled.as_text().split("ENTRY")[1]
    assert len(re.findall(r" (?:custom-call|fusion|copy)\(", entry)) == 1, entry
