"""A wrong argument raises when the call is traced, and says what fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxops import letterbox, normalize, preprocess, resize, to_tensor

IMAGE = np.zeros((4, 5, 3), np.uint8)
PLANAR = np.zeros((3, 8, 9), np.float32)


def abstractly(function, shape):
    return jax.eval_shape(function, jax.ShapeDtypeStruct(shape, np.uint8))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: resize(IMAGE[..., 0], (2, 2)), ValueError, r"got shape \(4, 5\).*images\[\.\.\., None\]"),
        (lambda: to_tensor(IMAGE[0]), ValueError, "height, width and channels"),
        (
            lambda: resize(IMAGE.astype(np.int32), (2, 2)),
            TypeError,
            "images must hold uint8 or floats, got dtype int32",
        ),
        (lambda: preprocess(IMAGE.astype(bool), (2, 2), method="nearest"), TypeError, "uint8 or floats"),
        (lambda: resize(IMAGE.astype(str), (2, 2), method="nearest"), TypeError, "bools or numbers"),
        (lambda: resize(IMAGE.astype(jnp.int4), (2, 2), method="nearest"), TypeError, "whole bytes, got dtype int4"),
        (lambda: resize([IMAGE, IMAGE[1:]], (2, 2)), ValueError, "images must be a rectangular array"),
        (lambda: normalize(IMAGE.astype(bool)), TypeError, "floats or integers"),
        (lambda: resize(IMAGE, 224), ValueError, r"size must be a pair \(height, width\), got 224"),
        (lambda: resize(IMAGE, (2, 2, 3)), ValueError, "size must be a pair"),
        (lambda: letterbox(IMAGE, None), ValueError, "size must be a pair"),
        (lambda: resize(IMAGE, (2, 0)), ValueError, "size must be at least 1, got 0"),
        (lambda: resize(IMAGE, (2.0, 2)), TypeError, "size must be a static integer, got 2.0"),
        (lambda: jax.jit(resize)(IMAGE, (2, 2)), TypeError, "size must be a static integer"),
        (lambda: resize(IMAGE, (2, 2**20 + 1)), ValueError, r"size must have sides of at most 2\*\*20"),
        (lambda: abstractly(lambda x: letterbox(x, (2, 2)), (2**31, 1, 1)), ValueError, "images must have sides"),
        (lambda: abstractly(lambda x: resize(x, (2, 2)), (1, 2**20, 129)), ValueError, r"rows of at most 2\*\*27"),
        (lambda: abstractly(lambda x: resize(x, (2, 2)), (1, 2**18, 1)), ValueError, "262144 pixels to 2"),
        (lambda: resize(IMAGE, (2, 2), method="bilinear"), ValueError, "method must be one of .*'linear'.*'bilinear'"),
        (lambda: resize(IMAGE, (2, 2), antialias="yes"), TypeError, "antialias must be a static bool"),
        (lambda: resize(IMAGE, (2, 2), crop=[0, 0, 2.5, 2]), TypeError, "crop must hold integers"),
        (lambda: resize(IMAGE, (2, 2), crop=[0, 0, 2]), ValueError, r"crop must have shape \(\.\.\., 4\)"),
        (lambda: resize(IMAGE, (2, 2), flip=0.5), TypeError, "flip must hold bools"),
        (lambda: resize([IMAGE] * 2, (2, 2), flip=[True] * 3), ValueError, r"\(2,\) for images, \(3,\) for flip"),
        (lambda: preprocess(IMAGE, crop=[0, 0, 2, 2]), ValueError, "crop needs a size"),
        (lambda: preprocess(IMAGE, dtype=np.uint8), TypeError, "dtype must be float16, bfloat16, float32 or float64"),
        (lambda: to_tensor(IMAGE, dtype="real"), TypeError, "dtype must be .* got 'real'"),
        (lambda: preprocess(PLANAR, (2, 2), mean=[1, 2, 3]), ValueError, "9 channels, got 3. The channels are axis -1"),
        (lambda: letterbox(IMAGE, (2, 2), fill=[1, 2]), ValueError, "fill must have one value, or one for each"),
        (
            lambda: normalize(PLANAR, np.ones((3, 1, 1))),
            ValueError,
            r"mean of shape \(3, 1, 1\) is read as \(\.\.\., C\)",
        ),
        (lambda: normalize(PLANAR, [1, 2, 3], [1, 2]), ValueError, "std must have one value, or one for each of the 3"),
        (lambda: normalize(PLANAR, [1, 2]), ValueError, "neither of axes -3 and -1.*channel_axis"),
        (lambda: normalize(PLANAR[..., :3], [1, 2, 3]), ValueError, "both of axes -3 and -1.*channel_axis"),
        (lambda: normalize(PLANAR, channel_axis=1), ValueError, r"channel_axis must be -1 or -3 \(2 or 0\)"),
        (lambda: normalize(jnp.asarray(PLANAR), 0, [1, 0, 1]), ValueError, "std must be nonzero, got 0"),
        (lambda: preprocess(IMAGE, std=jnp.zeros(3)), ValueError, "std must be nonzero"),
        (lambda: jax.jit(lambda x: letterbox(x, (2, 2), std=0))(IMAGE), ValueError, "std must be nonzero"),
        (
            lambda: letterbox(IMAGE, (2, 2))[1].to_source([0, 0, 1, 1]),
            ValueError,
            r"boxes must have shape \(\.\.\., N, 4\)",
        ),
        (lambda: letterbox([IMAGE] * 2, (2, 2))[1].from_source(np.ones((3, 1, 4))), ValueError, r"\(3,\) for boxes"),
        (lambda: to_tensor(IMAGE, implementation="cuda"), ValueError, "implementation must be one of"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
