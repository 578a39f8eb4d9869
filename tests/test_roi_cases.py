"""RoI align on small inputs with known answers, hostile boxes, and wrong arguments."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops

RAMP = np.arange(16, dtype=np.float32).reshape(4, 4, 1)


def with_gradient(features, boxes, size, cotangent=1, **options):
    pooled, backward = jax.vjp(lambda x: jaxops.roi_align(x, boxes, size, **options), features)
    return pooled, backward(jnp.ones_like(pooled) * cotangent)[0]


def test_aligned_bins_are_means_of_cells(implementation):
    pooled, gradient = with_gradient(RAMP, [[0, 0, 4, 4]], 2, implementation=implementation)
    assert pooled[0, ..., 0].tolist() == [[2.5, 4.5], [10.5, 12.5]]
    assert (gradient == 0.25).all()


def test_unaligned_boxes_are_at_least_one_cell(implementation):
    align = functools.partial(jaxops.roi_align, RAMP, [[1, 1, 1, 1]], 1, implementation=implementation)
    assert align(aligned=False).item() == 7.5
    assert align(sampling_ratio=2).item() == 2.5
    assert align().item() == align(sampling_ratio=-1).item() == 0  # It has no samples.


def test_samples_count_up_to_a_cell_past_the_edge(implementation):
    xs = np.float32([-1.001, -1, 4, 4.001]) + 0.5
    boxes = np.stack([xs, np.full(4, 1.5), xs, np.full(4, 1.5)], 1)
    pooled = jaxops.roi_align(RAMP, boxes, 1, sampling_ratio=1, implementation=implementation)
    assert pooled.ravel().tolist() == [0, 4, 7, 0]


def test_a_sample_that_rounds_past_the_edge(implementation):
    if implementation == "xla" and jax.config.jax_default_device.platform != "cpu":
        pytest.skip("XLA divides inexactly there")
    pooled = jaxops.roi_align(np.ones((9, 11, 1)), [[-2, -4, 13.5, 3]], 3, implementation=implementation)
    np.testing.assert_allclose(pooled[0, 1, 1], 1 / 3, 1e-6)


@pytest.mark.parametrize("channels", [1, 256])
def test_many_boxes_in_one_place(channels, implementation):
    boxes = np.zeros((300, 4), np.float32)
    boxes[::7] = 1, 1, 3, 2
    features = np.ones((70, 70, channels), np.float32)
    gradient = with_gradient(features, boxes, 8, aligned=False, sampling_ratio=2, implementation=implementation)[1]
    expected = np.zeros_like(features)
    expected[:2, :2] += 257 * 16
    expected[1:3, 1:4] += 43 * np.float32([8, 16, 8])[:, None]
    np.testing.assert_allclose(gradient, expected, 2e-3)


def test_padding_makes_no_nan_for_jax_to_report():
    def loss(x):
        found = jaxops.soft_nms(x.reshape(4, 4), x[0, :, 0], max_output=5)
        return found.scores.sum() + jaxops.roi_align(x, found.boxes, 2, valid=found.valid).sum()

    with jax.debug_nans(True), jax.disable_jit():
        assert jax.grad(loss)(RAMP).any()


@pytest.mark.parametrize("channels", [1, 128])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_faulty_boxes_give_zeros_and_no_gradient(aligned, ratio, channels, implementation):
    boxes = [[0, 0, 2, 2]] + [
        np.where(np.arange(4) == i, x, [0, 0, 2, 2]) for i in range(4) for x in (np.nan, np.inf, -np.inf)
    ]
    boxes += [[2, 0, 1.9, 2], [0, 2, 2, 0], [3, 3, 0, 0], [np.inf] * 4, [-3e38, 0, 3e38, 2], [150, 150, 160, 160]]
    options = {"valid": np.arange(len(boxes)) > 0, "sampling_ratio": ratio, "aligned": aligned}
    features = np.full((33, 140, channels), np.nan, np.float32)
    pooled, gradient = with_gradient(features, np.float32(boxes), 3, np.nan, implementation=implementation, **options)
    assert not pooled.any()
    assert not gradient.any()


@pytest.mark.parametrize("channels", [1, 128])
@pytest.mark.parametrize("ratio", [0, 3])
def test_enormous_boxes(ratio, channels, implementation):
    """A sample for each cell would never finish. The map is a vanishing part of each."""
    sizes = np.float32([1e5, 3e7, 1e9, 3e9, 1e19, 1e30, 1e38])[:, None]
    shapes = [[0, 0, 1, 1], [-1, -1, 0, 0], [-1, -1, 1, 1], [-0.3, -0.7, 1, 0.1], [1, 1, 1, 1], [-1, -1, -1, -1]]
    boxes = np.concatenate([sizes * np.float32([shape]) for shape in shapes])
    features = np.ones((69, 72, channels), np.float32)
    pooled, gradient = with_gradient(features, boxes, 2, sampling_ratio=ratio, implementation=implementation)
    assert ((pooled >= 0) & (pooled <= 1e-5)).all()
    np.testing.assert_allclose(gradient.sum(), pooled.sum(), rtol=1e-4, atol=1e-30)
    if not ratio:
        np.testing.assert_allclose(pooled[0, 0, 0], 70 * 73 / 5e4**2, rtol=1e-4)


@pytest.mark.parametrize("channels", [1, 128])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity_reach_only_what_they_have_weight_in(value, channels, implementation):
    features = np.zeros((70, 70, channels), np.float32)
    features[2, 3] = value
    cotangent = features[None, 1:4, 1:5]
    pooled, gradient = with_gradient(features, [[1, 1, 5, 4]], (3, 4), cotangent, implementation=implementation)
    np.testing.assert_array_equal(pooled, cotangent)
    np.testing.assert_array_equal(gradient, features)


def test_each_box_reads_only_its_level(implementation):
    levels = [np.full((256 >> i, 256 >> i, 1), i + 2, np.float32) for i in range(4)]
    sides = np.float32([0, 5, 111.99, 112, 223.99, 224, 447.99, 448, 1000])[:, None]
    align = functools.partial(
        jaxops.multiscale_roi_align,
        boxes=sides * np.float32([[0, 0, 1, 1]]),
        output_size=1,
        spatial_scales=[1 / 4, 1 / 8, 1 / 16, 1 / 32],
        sampling_ratio=1,
        implementation=implementation,
    )
    assert align(levels).ravel().tolist() == [2, 2, 2, 3, 3, 4, 4, 5, 5]
    assert align(levels, canonical_size=112, canonical_level=2).ravel().tolist() == [2, 2, 2, 2, 2, 3, 3, 4, 5]
    assert align(levels, canonical_level=-2000).ravel().tolist() == [2] * 9
    poisoned = [x if i == 1 else x * np.nan for i, x in enumerate(levels)]
    assert np.isfinite(align(poisoned)).ravel().nonzero()[0].tolist() == [3, 4]


def test_half_precision_sums_in_float32(implementation):
    boxes = np.tile(np.float32([0, 0, 1, 1]), (700, 1))
    for channels in 1, 64:
        features = jnp.ones((2, 2, channels), jnp.bfloat16)
        assert (with_gradient(features, boxes, 1, implementation=implementation)[1][0, 0] == 700).all()
    features = jnp.full((80, 80, 8), 60000, jnp.float16)
    assert (jaxops.roi_align(features, [[0, 0, 80, 80]], 1, implementation=implementation) == 60000).all()


def test_inputs_as_users_bring_them(implementation):
    align = functools.partial(jaxops.roi_align, implementation=implementation)
    expected = align(RAMP, np.float32([[0, 1, 3, 4]]), (2, 2), spatial_scale=0.5)
    for dtype in np.uint8, np.int64, np.float16, np.float64:
        found = align(RAMP[::-1][::-1].tolist(), dtype([[0, 1, 3, 4]]), np.int64(2), spatial_scale=np.float32(0.5))
        np.testing.assert_array_equal(found, expected)
    levels = (RAMP.astype(np.float16), RAMP[::2, ::2])
    mixed = jaxops.multiscale_roi_align(
        levels, [[0, 1, 3, 4]], [2, 2], spatial_scales=np.array([0.5, 0.25]), implementation=implementation
    )
    np.testing.assert_array_equal(mixed, expected, strict=True)


@pytest.mark.large
def test_offsets_past_two_to_the_31(kernel):
    features = jnp.zeros((2049, 1024, 1024), jnp.bfloat16).at[-1, -1, -1].set(7)
    pooled = jaxops.roi_align(features, [[1023, 2048, 1024, 2049]], 1, implementation=kernel).ravel()
    assert (pooled[-1], pooled.sum()) == (7, 7)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"features": RAMP[..., 0]}, ValueError, r"features must have 2 spatial axes and one for channels"),
        ({"features": RAMP.astype(np.uint8)}, TypeError, "features must hold floats, got dtype uint8"),
        ({"boxes": np.zeros((2, 5))}, ValueError, r"boxes must have shape \(..., R, 4\), got \(2, 5\)"),
        ({"boxes": np.zeros(4)}, ValueError, r"boxes must have shape \(..., R, 4\), got \(4,\)"),
        ({"features": np.zeros((3, 4, 4, 1)), "boxes": np.zeros((2, 1, 4))}, ValueError, "must broadcast together"),
        ({"output_size": (2, 2, 2)}, ValueError, "output_size must be an integer or have"),
        ({"output_size": -1}, ValueError, "output_size must be at least 0"),
        ({"output_size": 2**15}, ValueError, r"output_size must have fewer than 2\*\*31"),
        ({"spatial_scale": 0}, ValueError, "spatial_scale must be positive and finite, got 0"),
        ({"spatial_scale": [1, 2]}, TypeError, "spatial_scale must be a static number"),
        ({"spatial_scale": "1"}, TypeError, "spatial_scale must hold floats or integers"),
        ({"sampling_ratio": 1.5}, TypeError, "sampling_ratio must be a static integer"),
        ({"sampling_ratio": 1025}, ValueError, "sampling_ratio must be at most 1024, got 1025"),
        ({"aligned": "yes"}, TypeError, "aligned must be a static bool"),
        ({"valid": [1, 0]}, TypeError, "valid must hold bools"),
        ({"valid": [True] * 3}, ValueError, "valid must have one value for each box"),
        ({"channel_axis": -2}, ValueError, r"channel_axis must be .* got -2 for features"),
        ({"features": np.zeros((0, 2**24 + 1, 1))}, ValueError, r"at most 2\*\*24"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        jaxops.roi_align(**{"features": RAMP, "boxes": np.zeros((2, 4)), "output_size": 2} | options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"features": np.stack([RAMP] * 2)}, TypeError, "features must be a list or tuple of maps, got ndarray"),
        ({"features": {"a": RAMP}}, TypeError, r"Pass list\(features.values\(\)\)"),
        ({"features": []}, ValueError, "features must have 1 to 8 levels, got 0"),
        ({"features": [RAMP, np.zeros((2, 2, 3))]}, ValueError, "same batch axes and channels"),
        ({"features": [RAMP, RAMP[None]]}, ValueError, "same batch axes and channels"),
        ({"spatial_scales": 0.25}, ValueError, "a scale for each of 2 levels, got 0.25"),
        ({"spatial_scales": [4, 8]}, ValueError, r"half the one before, got \(4.0, 8.0\)"),
        ({"canonical_size": 0}, ValueError, "canonical_size must be positive"),
        ({"canonical_level": 1.5}, TypeError, "canonical_level must be a static integer"),
    ],
)
def test_pyramid_errors(options, error, message):
    given = {"features": [RAMP, RAMP], "boxes": np.zeros((2, 4)), "output_size": 2, "spatial_scales": [0.5, 0.25]}
    with pytest.raises(error, match=message):
        jaxops.multiscale_roi_align(**given | options)
