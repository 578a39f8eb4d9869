"""Impossible arguments raise when the call is traced, and name the cause."""

import jax
import numpy as np
import pytest

import jaxops

X = np.zeros((2, 8, 8, 3), np.float32)


@pytest.mark.parametrize("function", [jaxops.max_pool, jaxops.avg_pool])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"window_shape": 2}, ValueError, "strides must be given .* PyTorch would take strides=2"),
        ({"window_shape": (2, 0)}, ValueError, "window_shape must be at least 1, got 0"),
        ({"window_shape": ()}, ValueError, "window_shape must .* one, two or three entries"),
        ({"window_shape": (1, 1, 1, 1)}, ValueError, "window_shape must .* one, two or three entries"),
        ({"window_shape": (2.0, 2)}, TypeError, "window_shape must be a static integer"),
        ({"strides": 0}, ValueError, "strides must be at least 1"),
        ({"strides": (1, 1, 1)}, ValueError, "strides must .* each of the 2 spatial axes"),
        ({"strides": 2**31}, ValueError, r"at most 2\*\*30 cells"),
        ({"dilation": -1}, ValueError, "dilation must be at least 1"),
        ({"padding": "FULL"}, ValueError, "padding must be one of 'VALID', 'SAME', 'SAME_LOWER'"),
        ({"padding": -1}, ValueError, "padding must be at least 0, got -1"),
        ({"padding": [(1, 1)]}, ValueError, "padding must be .* each of the 2 spatial axes"),
        ({"padding": [(1, 1, 1), 1]}, ValueError, "padding must be .* pair"),
        ({"padding": None}, TypeError, "padding must be a static integer"),
        ({"padding": 2}, ValueError, r"padding must leave every window a cell of the input, got \(2, 2\)"),
        ({"padding": [0, (0, 2)]}, ValueError, "padding must leave .* axis 1"),
        ({"padding": 5, "dilation": 9}, ValueError, "padding must leave"),
        ({"inputs": X[:, :0], "padding": 1}, ValueError, "padding must leave"),
        ({"inputs": X[0, 0]}, ValueError, r"2 spatial axes and one for channels, got shape \(8, 3\)"),
        ({"inputs": X.astype(np.complex64)}, TypeError, "inputs must hold"),
        ({"inputs": np.full(X.shape, 2**31)}, ValueError, "inputs must fit int32, to which JAX narrows int64"),
        ({"channel_axis": 2}, ValueError, r"channel_axis must be .*\(-1 or -3\), got 2"),
        ({"ceil_mode": "yes"}, TypeError, "ceil_mode must be a static bool"),
        ({"implementation": "cuda"}, ValueError, "implementation must be one of"),
    ],
)
def test_windows(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(**{"inputs": X, "window_shape": (2, 2)} | arguments)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: jaxops.max_pool(np.int32(X), 2, 2, implementation="native"),
            TypeError,
            "int8 or uint8, got dtype int32",
        ),
        (lambda: jaxops.max_pool(np.int32(X), (1, 1), implementation=""), ValueError, "implementation must be one of"),
        (lambda: jaxops.adaptive_avg_pool(X, (-1, 2)), ValueError, "output_size must be at least 0"),
        (lambda: jaxops.adaptive_max_pool(X[:, :0], 2), ValueError, "output_size must be 0 along an empty axis"),
        (lambda: jaxops.max_unpool(X, X, 16), TypeError, "indices must hold integers"),
        (lambda: jaxops.max_unpool(X, np.int32(X[0]), 16), ValueError, "indices must have the shape of inputs"),
        (lambda: jaxops.max_unpool(X, np.int32(X), 2**16), ValueError, r"output_size must have fewer than 2\*\*31"),
        (lambda: jaxops.conv(X, np.ones((3, 4))), ValueError, "weights must have two channel axes"),
        (
            lambda: jaxops.conv(X, np.ones((4, 3, 2, 2))),
            ValueError,
            r"weights must be \(\*window, C_in / groups, C_out",
        ),
        (lambda: jaxops.conv(X, np.ones((2, 2, 1, 4)), groups=3), ValueError, "groups = 3 must divide"),
        (lambda: jaxops.conv(X, np.ones((0, 2, 3, 4))), ValueError, "the window of weights must be at least 1"),
        (lambda: jaxops.conv(X, np.ones((2, 2, 3, 4)), np.ones(3)), ValueError, r"bias must have shape .*\(4,\)"),
    ],
)
def test_other_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_indices_must_fit_int32():
    huge = jax.ShapeDtypeStruct((2**16, 2**15, 1), np.uint8)
    assert jax.eval_shape(lambda x: jaxops.max_pool(x, 2, 2), huge).shape == (2**15, 2**14, 1)
    with pytest.raises(ValueError, match=r"fewer than 2\*\*31 cells"):
        jax.eval_shape(lambda x: jaxops.max_pool(x, 2, 2, return_indices=True), huge)
