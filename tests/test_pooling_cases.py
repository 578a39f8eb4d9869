"""Small inputs with known answers: faults that other libraries have shipped, and edges."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops

NAN, INF = np.nan, np.inf


@pytest.fixture(params=[1, 40])
def pool(request, implementation):
    """Calls a function on a list of values, copied to one channel or to many."""

    def call(function, values, *arguments, dtype=np.float32, **options):
        x = jnp.repeat(jnp.asarray(values, dtype)[:, None], request.param, 1)
        return jax.tree.map(lambda y: y[:, -1], function(x, *arguments, implementation=implementation, **options))

    return call


def assert_equal(found, expected, dtype=np.float32):
    assert found.dtype == dtype
    np.testing.assert_array_equal(np.asarray(found, np.float64), np.float64(expected), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
def test_max_keeps_nan(pool, dtype):
    assert_equal(pool(jaxops.max_pool, [1, NAN, 3, 2], (2,), 2, dtype=dtype), [NAN, 3], dtype)
    best, indices = pool(jaxops.max_pool, [INF, -NAN, NAN, 9], (4,), return_indices=True, dtype=dtype)
    assert_equal(best, [NAN], dtype)
    assert_equal(indices, [1], np.int32)


def test_a_window_of_minus_infinity_has_an_index(pool):
    best, indices = pool(jaxops.max_pool, [5, 1, -INF, -INF], (2,), 2, return_indices=True)
    assert_equal(best, [5, -INF])
    assert_equal(indices, [0, 2], np.int32)
    assert_equal(pool(jaxops.max_pool, [-INF] * 3, (3,), 1, 2, return_indices=True)[1], [0, 0, 0, 1, 2], np.int32)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_zeros_tie(pool, dtype):
    indices = pool(jaxops.max_pool, [-0.0, 0.0, 0.0, -0.0], (2,), 2, return_indices=True, dtype=dtype)[1]
    assert_equal(indices, [0, 2], np.int32)


def test_ceil_mode_adds_no_empty_window(pool):
    assert_equal(pool(jaxops.max_pool, [1, 2, 3, 4, 5], (2,), 2, 1, ceil_mode=True), [1, 3, 5])
    assert_equal(pool(jaxops.avg_pool, [1, 2, 3, 4, 5], (2,), 2, ceil_mode=True), [1.5, 3.5, 5])
    assert_equal(pool(jaxops.max_pool, [1, 2], (3,), 2, ceil_mode=True), [2])


def test_padding_is_not_zero(pool):
    assert_equal(pool(jaxops.max_pool, [-7, -3, -9], (2,), 2, 1, dtype=np.int8), [-7, -3], np.int8)


def test_adaptive_bins(pool):
    assert_equal(pool(jaxops.adaptive_avg_pool, [1, 2, 3, 4, 5], (3,)), [1.5, 3, 4.5])


@pytest.mark.parametrize(("values", "expected"), [([-1, -2], 0), ([0, -2], 0), ([3, NAN], NAN)])
@pytest.mark.parametrize("indices", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_relu_leaks_no_gradient(pool, values, expected, indices, dtype):
    def function(x):
        return jax.tree.leaves(pool(jaxops.max_pool, x, (2,), relu=True, return_indices=indices, dtype=dtype))[0][0]

    best, gradient = jax.value_and_grad(function)(np.float32(values))
    assert_equal(best, expected, dtype)
    assert_equal(gradient, [0, 0])


def test_an_infinite_value_stays_in_its_windows(pool):
    x = np.float32([1, 2, 3, 4])
    assert_equal(pool(jaxops.avg_pool, [INF, 2, 4, 6], (2,)), [INF, 3, 5])
    for function, expected in ((jaxops.max_pool, [0, INF, 2, 4]), (jaxops.avg_pool, [INF, INF, 3, 2])):
        backward = jax.vjp(functools.partial(pool, function, window_shape=(2,)), x)[1]
        assert_equal(backward(np.float32([INF, 2, 4]))[0], expected)


def test_half_sums_do_not_overflow(pool):
    assert_equal(pool(jaxops.avg_pool, [60000] * 4, (4,), dtype=np.float16), [60000], np.float16)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, bool])
def test_an_integer_average_is_float32(pool, dtype):
    assert_equal(pool(jaxops.avg_pool, [1, 0, 1, 1], (2,), 2, dtype=dtype), [0.5, 1])


@pytest.mark.parametrize("channels", [1, 3, 16])
def test_a_long_average_is_accurate(channels, kernel):
    x = np.full((2**22 // channels, channels), 0.1, np.float32)
    np.testing.assert_allclose(jaxops.adaptive_avg_pool(x, (1,), implementation=kernel), 0.1, rtol=1e-4)


@pytest.mark.large
def test_offsets_past_two_to_the_31(kernel):
    x = jax.jit(lambda: jnp.pad(jnp.full((1, 1, 1, 1), 7, np.uint8), [(2048, 0), (1023, 0), (1023, 0), (0, 0)]))()
    best = np.asarray(jaxops.max_pool(x, 2, 2, implementation=kernel))
    assert best.shape == (2049, 512, 512, 1)
    assert best[-1, -1, -1, 0] == 7 and np.count_nonzero(best) == 1
    # One plane, whose result passes 2^31 too.
    best = np.asarray(jaxops.max_pool(x.reshape(2049 * 32, 512, 64), (2, 1), 1, "SAME", implementation=kernel))
    assert best[-2:, -1, -1].tolist() == [7, 7] and np.count_nonzero(best) == 2


@pytest.mark.parametrize(
    ("shape", "window", "expected"),
    [
        ((0, 4, 4, 3), (2, 2), (0, 3, 3, 3)),
        ((2, 4, 4, 0), (2, 2), (2, 3, 3, 0)),
        ((2, 0, 4, 3), (2, 2), (2, 0, 3, 3)),
        ((2, 4, 4, 3), (9, 2), (2, 0, 3, 3)),
        ((2, 40, 4, 3), (30, 30), (2, 11, 0, 3)),
    ],
)
def test_empty_results(shape, window, expected, implementation):
    x = np.ones(shape, np.float32)
    for function in (jaxops.max_pool, jaxops.avg_pool):
        found, backward = jax.vjp(functools.partial(function, window_shape=window, implementation=implementation), x)
        assert found.shape == expected
        assert_equal(backward(found)[0], np.zeros(shape))
    best, indices = jaxops.max_pool(x, window, return_indices=True, relu=True, implementation=implementation)
    assert_equal(jaxops.max_unpool(best, indices, shape[1:3], implementation=implementation), np.zeros(shape))
    assert jaxops.conv(x, np.ones((*window, shape[-1], 5), np.float32)).shape == (*expected[:-1], 5)


def test_empty_output_size(implementation):
    x = np.ones((2, 4, 3), np.float32)
    assert jaxops.adaptive_max_pool(x, (0, 2), implementation=implementation).shape == (0, 2, 3)
    unpool = functools.partial(jaxops.max_unpool, indices=np.int32(x), output_size=0, implementation=implementation)
    found, backward = jax.vjp(unpool, x)
    assert found.shape == (0, 0, 3)
    assert_equal(backward(found)[0], 0 * x)


def test_huge_indices_do_not_wrap(implementation):
    indices = np.array([[2**32], [-(2**32) + 1], [2]])
    assert_equal(jaxops.max_unpool([[1.0], [2], [3]], indices, (3,), implementation=implementation), [[0], [0], [3]])


def test_arguments_as_users_bring_them():
    x = np.random.default_rng(0).normal(size=(2, 9, 8, 3)).astype(np.float32)
    expected = jaxops.max_pool(jnp.asarray(x), (3, 3), (2, 2), ((1, 1), (1, 1)))
    for found in (
        jaxops.max_pool(x.tolist(), 3, 2, 1),
        jaxops.max_pool(np.asfortranarray(x), [3, 3], np.array([2, 2]), [1, [1, 1]], channel_axis=np.int8(3)),
        jaxops.max_pool(x.astype(np.float64), np.int64(3), 2, np.ones((2, 2), int), ceil_mode=np.False_),
        jaxops.max_pool(x, 3, 2, [(1, 1), (1, 0)], dilation=[1, 1]),
        jaxops.max_pool(x, 3, 2, "same_Lower"),
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_conv():
    x, weights = np.arange(5, dtype=np.uint8)[:, None], np.float32([[[1]], [[-100]]])
    assert_equal(jaxops.conv(x, weights, [0.5]), [[-99.5], [-198.5], [-297.5], [-396.5]])
    assert_equal(jaxops.conv(x, weights, None, 2, "SAME", dilation=2), [[-100], [-299], [3]])
    assert_equal(
        jaxops.conv(x.T, np.int8([[[100, 100]]]), padding=[(0, 3)], channel_axis=0), [[100, 300, 500, 700, 400, 0, 0]]
    )
    batch = np.broadcast_to(x, (2, 3, 5, 1)).astype(jnp.bfloat16)
    assert_equal(jaxops.conv(batch, jnp.full((5, 1, 1), 1.0)), np.full((2, 3, 1, 1), 10), jnp.bfloat16)
