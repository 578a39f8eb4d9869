"""What `box_nms` adds to `nms`: columns, ids, formats and whole rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boxes_reference
import jaxops
import workloads

ROWS = np.float32(
    [[0, 0.5, 0, 0, 4, 4], [1, 0.4, 0, 0, 4, 4], [1.7, 0.3, 0, 0, 4, 4], [-1, 0.6, 8, 8, 9, 9], [2, 0, 5, 5, 6, 6]]
)


def padded(rows, length):
    return np.pad(rows, ((0, length - len(rows)), (0, 0)), constant_values=-1)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [3, 0]),
        ({"valid_thresh": -1}, [3, 0, 4]),
        ({"id_index": 0}, [0, 1]),
        ({"id_index": 0, "force_suppress": True}, [0]),
        ({"id_index": 0, "background_id": 1}, [3, 0, 2]),
        ({"background_id": 0}, [3, 0]),
        ({"id_index": 0, "topk": 1}, [0]),
        ({"topk": 0}, []),
        ({"topk": -5}, [3, 0]),
        ({"topk": np.int64(99)}, [3, 0]),
        ({"overlap_thresh": 1.5}, [3, 0, 1, 2]),
    ],
)
def test_options(options, kept, implementation):
    np.testing.assert_array_equal(jaxops.box_nms(ROWS, **options, implementation=implementation), padded(ROWS[kept], 5))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16])
@pytest.mark.parametrize(("count", "topk"), [(300, -1), (5000, 400)])
def test_wide_rows_are_carried_along(count, topk, dtype, implementation):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(2, count, 117))
    for seed, image in enumerate(data):
        image[:, 51:55], image[:, 116] = workloads.clustered(count, seed)
        image[:, 7] = rng.integers(-1, 3, count)
    data = data.astype(dtype)
    function = jax.jit(
        jax.vmap(lambda x: jaxops.box_nms(x, 0.4, 0.02, topk, 51, 116, 7, implementation=implementation))
    )
    for image, result in zip(data, function(data), strict=True):
        ids = image[:, 7]
        kept = boxes_reference.nms(
            image[:, 51:55], image[:, 116], 0.4, ids, ids != -1, 0.02, topk if topk > 0 else None
        )
        np.testing.assert_array_equal(result, padded(image[kept], count))


@pytest.mark.parametrize("in_format", ["corner", "center"])
@pytest.mark.parametrize("out_format", ["corner", "center"])
def test_formats(in_format, out_format, implementation):
    rows = {
        "corner": np.float16([[-400, -2, 0, 398, 0.5], [-400, 0, 0, 398, 0.4], [4e4, 2, 4.8e4, 4, 0.6]]),
        "center": np.float16([[-200, 198, 400, 400, 0.5], [-200, 199, 400, 398, 0.4], [4.4e4, 3, 8e3, 2, 0.6]]),
    }
    options = {"coord_start": 0, "score_index": 4, "in_format": in_format, "out_format": out_format}
    result = jaxops.box_nms(rows[in_format], **options, implementation=implementation)
    np.testing.assert_array_equal(result, padded(rows[out_format][[2, 0]], 3))


def test_gradient_reaches_a_row_that_float16_cannot_count_to(implementation):
    data = np.tile(np.float16([0, 0.5, 0, 0, 4, 4]), (2100, 1))
    data[2049, 1] = 0.9
    gradient = jax.grad(lambda x: jaxops.box_nms(x, implementation=implementation).sum())(data)
    np.testing.assert_array_equal(gradient, np.tile(np.arange(2100)[:, None] == 2049, 6))


def test_gradient_includes_the_conversion(implementation):
    _, pull_back = jax.vjp(lambda x: jaxops.box_nms(x, in_format="center", implementation=implementation), ROWS[:2])
    (gradient,) = pull_back(np.float32([[1, 2, 4, 8, 16, 32], [np.nan] * 6]))
    assert gradient.tolist() == [[1, 2, 20, 40, 6, 12], [0] * 6]
