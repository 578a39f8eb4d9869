"""Slicing under JAX's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse
from jax.test_util import check_grads

import jaxops
import slicing_reference as reference
from slicing_reference import Untidy, assert_same

RNG = np.random.default_rng(0)
UNTIDY = [Untidy.random(RNG, (9, 11), RNG.permutation(9)) for _ in range(3)]
DENSE = np.stack([untidy.dense() for untidy in UNTIDY])
STARTS = RNG.integers(0, 6, (2, 3, 2))


def stacked():
    return jax.tree.map(lambda *parts: jnp.stack(parts), *(untidy.csr for untidy in UNTIDY))


def windows(matrices, starts):
    """Of one matrix for each start along the last batch axis."""
    cells = (reference.window_cells((9, 11), starts[..., i, :], (4, 5)) for i in range(starts.shape[-2]))
    return np.stack(list(map(reference.gather, matrices, cells)), -3)


@pytest.mark.parametrize("form", ["dense", "CSR", "BCSR"])
def test_batches_broadcast_and_map(form, implementation):
    matrix = {"dense": lambda: DENSE, "CSR": stacked, "BCSR": lambda: sparse.BCSR.fromdense(DENSE, n_batch=1)}[form]()
    window = functools.partial(jaxops.slice_matrix, size=(4, 5), implementation=implementation)
    expected = windows(DENSE, STARTS)
    assert_same(window(matrix, STARTS), expected)
    assert_same(window(matrix, STARTS[:, :1]), windows(DENSE, STARTS[:, [0, 0, 0]]))
    assert_same(jax.vmap(window, (0, None))(matrix, STARTS[0, 0]), windows(DENSE, STARTS[0, [0, 0, 0]]))
    assert_same(jax.vmap(jax.vmap(window), (None, 0))(matrix, STARTS), expected)
    assert_same(jax.vmap(jax.vmap(window, (None, 0)), (0, 1), 1)(matrix, STARTS), expected)
    rows = jaxops.take_rows(matrix, STARTS, implementation=implementation)
    assert_same(rows, DENSE[np.arange(3)[:, None], STARTS])


def test_a_batch_axis_of_one_matrix(implementation):
    starts = STARTS.swapaxes(0, 1)
    for matrix in (DENSE[:, None], jax.tree.map(lambda x: x[:, None], stacked())):
        found = jaxops.slice_matrix(matrix, starts, (4, 5), implementation=implementation)
        assert_same(found, windows(DENSE, STARTS).swapaxes(0, 1))


def test_values_that_share_a_structure(implementation):
    one = UNTIDY[0].csr
    matrix = reference.with_data(one, jnp.stack([one.data, 2 * one.data, 3 * one.data]))
    window = functools.partial(jaxops.slice_matrix, size=(4, 5), implementation=implementation)
    expected = windows([DENSE[0], 2 * DENSE[0], 3 * DENSE[0]], STARTS[0])
    assert_same(window(matrix, STARTS[0]), expected)
    assert_same(jax.vmap(window, (jaxops.CSR(0, None, None, (9, 11)), 0))(matrix, STARTS[0]), expected)


def test_structures_that_share_values(implementation):
    matrix = reference.with_data(stacked(), UNTIDY[0].data)
    take = functools.partial(jaxops.take_rows, implementation=implementation)
    cotangent = np.ones((3, 9, 11), np.float32)
    expected = sum(untidy.at_slots(cotangent[0]) for untidy in UNTIDY)
    assert_same(reference.gradient(take, matrix, np.arange(9), cotangent), expected)


@pytest.mark.parametrize("is_dense", [False, True])
def test_derivatives(is_dense, implementation, x64):
    matrix = DENSE[0] if is_dense else UNTIDY[0].csr

    def function(values):
        m = reference.with_data(matrix, values)
        one = jaxops.slice_matrix(m, (1, 2), (4, 5), implementation=implementation)
        many = jax.vmap(lambda start: jaxops.slice_matrix(m, start - 2, (4, 5), implementation=implementation))(
            STARTS[0]
        )
        return jnp.sin(one[None] * many), jnp.sin(jaxops.take_rows(m, [3, 3, -1, 8], implementation=implementation))

    values = reference.values_of(matrix).astype(np.float64)
    check_grads(jax.jit(jax.checkpoint(function)), (values,), order=1 + (implementation == "native"), eps=1e-6)
    jax.tree.map(np.testing.assert_allclose, jax.jacfwd(function)(values), jax.jacrev(function)(values))


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_gradient_for_each_window(is_dense, implementation):
    matrix = DENSE[0] if is_dense else UNTIDY[0].csr
    window = functools.partial(jaxops.slice_matrix, size=(4, 5), implementation=implementation)
    ones = np.ones((4, 5), np.float32)
    found = jax.vmap(lambda start: reference.gradient(window, matrix, start, ones))(STARTS[0])
    for gradient, start in zip(found, STARTS[0], strict=True):
        sums = reference.scatter((9, 11), reference.window_cells((9, 11), start, (4, 5)), ones)
        assert_same(gradient, sums if is_dense else UNTIDY[0].at_slots(sums))


def test_scan_over_minibatches(implementation):
    @jax.jit
    def minibatches(matrix):
        window = functools.partial(jaxops.slice_matrix, size=(4, 11), implementation=implementation)
        return jax.lax.scan(lambda row, _: (row + 4, window(matrix, (row, 0))), 0, length=3)[1]

    assert_same(minibatches(UNTIDY[0].csr).reshape(12, 11), np.pad(DENSE[0], ((0, 3), (0, 0))))


@pytest.mark.parametrize("is_dense", [False, True])
def test_mapped_positions_copy_no_matrix(is_dense, implementation):
    """Nor does the gradient, but for its own result."""
    values = jnp.zeros((2000, 1000) if is_dense else 2_000_000)
    matrix = values if is_dense else jaxops.CSR(values, np.zeros(2_000_000, int), np.arange(200_001) * 10, (200_000, 9))
    starts = jnp.zeros((8, 4, 2), int)

    def mapped(matrix, starts):
        window = functools.partial(jaxops.slice_matrix, size=(4, 5), implementation=implementation)
        return jax.vmap(jax.vmap(window, (None, 0)), (None, 0))(matrix, starts)

    def gradient(matrix, starts):
        return reference.gradient(mapped, matrix, starts, mapped(matrix, starts))

    for function, calls in ((mapped, 1), (gradient, 2)):
        compiled = jax.jit(function).lower(matrix, starts).compile()
        assert compiled.memory_analysis().temp_size_in_bytes < values.nbytes * (calls - 0.75)
        assert compiled.as_text().count('custom_call_target="jaxops_') == calls * (implementation == "native")
