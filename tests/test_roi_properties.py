"""RoI align and its gradient against the definition, on seeded random cases."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
import roi_reference

TOLERANCES = {"float16": 2e-3, "bfloat16": 1e-2, "float32": 2e-5, "float64": 1e-12}


def random_boxes(rng, count, extent):
    """Of all sizes, partly outside, on and off the grid, with some empty, inverted or not finite."""
    centre = rng.uniform(-0.1, 1.1, (count, 2)) * extent
    size = np.exp(rng.uniform(np.log(0.005), np.log(2), (count, 1)) + rng.normal(0, 0.4, (count, 2))) * extent
    boxes = np.concatenate([centre - size / 2, centre + size / 2], 1)
    boxes[::3] = boxes[::3].round()
    boxes[4::11, 2] = boxes[4::11, 0]
    boxes[5::13] = boxes[5::13, [0, 3, 2, 1]]
    boxes[6::17, rng.integers(4)] = rng.choice([np.nan, np.inf, -np.inf])
    return boxes


def check(
    rng,
    implementation,
    sides,
    channels,
    count,
    bins,
    ratio=0,
    aligned=True,
    first=False,
    dtype="float32",
    level_count=1,
):
    scales = [0.5**i for i in range(1, 1 + level_count)] if level_count > 1 else [rng.choice([1, 0.25, 0.3])]
    shapes = [(*(-(-side >> i) for side in sides), channels) for i in range(level_count)]
    levels = [rng.normal(size=shape).astype(jnp.dtype(dtype)) for shape in shapes]
    boxes = random_boxes(rng, count, np.array(sides[::-1]) / scales[0])
    boxes = boxes.astype(np.float64 if dtype == "float64" else np.float32)
    cotangent = rng.normal(size=(count, *bins, channels)).astype(jnp.dtype(dtype))
    pyramid = {"canonical_size": max(sides) / 2, "canonical_level": 2} if level_count > 1 else {}
    options = {"sampling_ratio": ratio, "aligned": aligned, **pyramid}

    def align(levels):
        layout = {"channel_axis": -3 if first else -1, "implementation": implementation}
        levels = [jnp.moveaxis(x, -1, 0) if first else x for x in levels]
        if level_count == 1:
            pooled = jaxops.roi_align(levels[0], boxes, bins, spatial_scale=scales[0], **options, **layout)
        else:
            pooled = jaxops.multiscale_roi_align(levels, boxes, bins, spatial_scales=scales, **options, **layout)
        return jnp.moveaxis(pooled, 1, -1) if first else pooled

    @jax.jit
    def both(levels, cotangent):
        pooled, backward = jax.vjp(align, levels)
        return pooled, backward(cotangent)[0]

    expected = roi_reference.roi_align(levels, boxes, cotangent, scales, **options)
    for found, wanted in zip(jax.tree.leaves(both(levels, cotangent)), jax.tree.leaves(expected), strict=True):
        assert found.dtype == dtype
        scale = np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(np.asarray(found, float), wanted, rtol=0, atol=TOLERANCES[dtype] * scale)


@pytest.mark.parametrize("seed", range(24))
def test_random_cases(seed, implementation):
    rng = np.random.default_rng(seed)
    dtype = list(TOLERANCES)[seed % 4] if seed < 12 else "float32"
    with jax.enable_x64(dtype == "float64"):
        check(
            rng,
            implementation,
            sides=rng.integers(1, 40, 2).tolist(),
            channels=int(rng.choice([1, 2, 3, 7, 8, 20, 32, 37, 64, 136, 264])),
            count=int(rng.choice([1, 5, 40])),
            bins=tuple(rng.choice([1, 2, 7, 8, 9, 14, 19], 2).tolist()),
            ratio=int(rng.choice([0, 0, 1, 2, 2, 3, 6])),
            aligned=seed % 3 > 0,
            first=seed % 5 == 0,
            dtype=dtype,
            level_count=int(rng.choice([1, 1, 3])),
        )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("channels", [4, 6, 32, 183, 256, 1096])
def test_every_width_of_channels(channels, dtype, kernel):
    check(np.random.default_rng(channels), kernel, (13, 21), channels, 12, (3, 4), dtype=dtype, level_count=2)


@pytest.mark.parametrize(("channels", "count"), [(1, 30), (5, 30), (40, 2), (40, 30)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_channels_first(channels, count, dtype, kernel):
    check(np.random.default_rng(count), kernel, (33, 26), channels, count, (4, 3), first=True, dtype=dtype)


@pytest.mark.parametrize(("level_count", "ratio", "dtype"), [(1, 2, "float32"), (4, 0, "float32"), (2, 2, "bfloat16")])
def test_many_boxes(level_count, ratio, dtype, kernel):
    check(np.random.default_rng(0), kernel, (90, 101), 128, 1100, (7, 9), ratio, dtype=dtype, level_count=level_count)


@pytest.mark.parametrize(("sides", "channels"), [((1, 3000), 2), ((3000, 1), 4), ((300, 400), 2), ((20, 400), 128)])
def test_long_bins(sides, channels, implementation):
    check(np.random.default_rng(1), implementation, sides, channels, 8, (1, 2))


def test_results_that_outgrow_the_cache(kernel):
    check(np.random.default_rng(2), kernel, (128, 100), 512, 350, (7, 7), 2)


@pytest.mark.parametrize(
    ("sides", "channels", "count", "bins"),
    [
        ((0, 4), 32, 3, (2, 2)),
        ((4, 0), 3, 3, (2, 2)),
        ((4, 5), 0, 3, (2, 2)),
        ((4, 5), 32, 0, (2, 2)),
        ((4, 5), 32, 3, (0, 2)),
    ],
)
@pytest.mark.parametrize("ratio", [0, 2])
def test_empty_axes(sides, channels, count, bins, ratio, implementation):
    check(np.random.default_rng(0), implementation, sides, channels, count, bins, ratio)
