"""Exported programs, and lowering for platforms that this machine may lack."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxops
import workloads
from jaxops import _build, _primitive

BOXES, SCORES = workloads.detector_batch(8, 300, 2)
FUNCTIONS = {
    "nms": lambda b, s, **options: jaxops.nms(b, s[..., 0], 0.3, top_k=200, **options),
    "multiclass_nms": functools.partial(jaxops.multiclass_nms, max_output=20),
    "soft_nms": lambda b, s, **options: jaxops.soft_nms(b, s[..., 0], max_output=20, **options),
    "box_nms": lambda b, s, **options: jaxops.box_nms(jax.numpy.concatenate([s, b], -1), **options),
}


def export(function, *specs, **options):
    exported = jax.export.export(jax.jit(function), disabled_checks=jaxops.export_checks(), **options)
    return jax.export.deserialize(exported(*specs or (BOXES, SCORES)).serialize())


def assert_same(found, expected):
    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", ["8, 300", "b, n"])
def test_round_trip(name, shape, implementation):
    function = functools.partial(FUNCTIONS[name], implementation=implementation)
    specs = jax.export.symbolic_args_specs((BOXES, SCORES), f"{shape}, _")
    platform = "cpu" if jax.config.jax_default_device.platform == "cpu" else "cuda"
    assert_same(export(function, *specs, platforms=[platform]).call(BOXES, SCORES), function(BOXES, SCORES))


def image_steps(images, crops, **options):
    def loss(x):
        return (jaxops.preprocess(jaxops.normalize(x, 100, 50, **options), (5, 4), crop=crops, **options) ** 2).sum()

    return (
        jaxops.letterbox(images, (6, 6), crop=crops, method="cubic", **options),
        jaxops.resize(images, (3, 20), method="nearest", flip=True, **options),
        jaxops.to_tensor(images, **options),
        jax.grad(loss)(images.astype(np.float32)),
    )


@pytest.mark.parametrize("shapes", [("2, 11, 14, 3", "2, 4"), ("b, h, w, c", "b, 4")])
def test_images_round_trip(shapes, implementation):
    inputs = workloads.photos(2, 11, 14, 3), workloads.crop_boxes(2, 11, 14)
    function = functools.partial(image_steps, implementation=implementation)
    platform = "cpu" if jax.config.jax_default_device.platform == "cpu" else "cuda"
    exported = export(function, *jax.export.symbolic_args_specs(inputs, shapes), platforms=[platform])
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), exported.call(*inputs), function(*inputs))


@pytest.mark.parametrize("platform", ["tpu", "rocm"])
def test_images_get_plain_jax_on_other_platforms(platform):
    inputs = workloads.photos(2, 11, 14, 3), workloads.crop_boxes(2, 11, 14)
    assert "@jaxops_" not in export(image_steps, *inputs, platforms=[platform]).mlir_module()


def pooling_steps(x, **options):
    def loss(x):
        x = jaxops.avg_pool(
            jaxops.max_pool(x, 3, 2, "SAME", relu=True, **options), 2, 2, "SAME_LOWER", False, **options
        )
        return jaxops.adaptive_avg_pool(x, (3, 1), **options).sum()

    best, indices = jaxops.max_pool(x, 3, 2, 1, ceil_mode=True, return_indices=True, **options)
    return (
        jaxops.conv(x, jax.numpy.ones((2, 2, x.shape[-1], 4)), strides=2, padding="SAME"),
        jaxops.max_unpool(best, indices, x.shape[1:3], **options),
        jaxops.adaptive_max_pool(x, (4, 3), return_indices=True, **options),
        jax.grad(loss)(x),
    )


FEATURES = np.random.default_rng(0).integers(-9, 9, (2, 21, 14, 3)).astype(np.float32)


@pytest.mark.parametrize("shape", ["2, 21, 14, 3", "b, h, w, c"])
def test_pooling_round_trip(shape, implementation):
    function = functools.partial(pooling_steps, implementation=implementation)
    platform = "cpu" if jax.config.jax_default_device.platform == "cpu" else "cuda"
    exported = export(function, jax.export.symbolic_args_specs(FEATURES, shape), platforms=[platform])
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), exported.call(FEATURES), function(FEATURES))


def test_windows_of_padding_alone_with_symbolic_sizes():
    function = functools.partial(jaxops.max_pool, window_shape=(2,), padding=((0, 2),))
    spec = jax.export.symbolic_args_specs(FEATURES, "2, 21, w, 3")
    with pytest.raises(ValueError, match="padding must leave every window a cell"):
        export(function, spec)
    exported = export(functools.partial(function, strides=2), spec, platforms=["cpu"])  # Fine for an odd width.
    with pytest.raises(jax.errors.JaxRuntimeError, match="only padding"):
        exported.call(jax.device_put(FEATURES, jax.devices("cpu")[0])).block_until_ready()


@pytest.mark.parametrize("platform", ["tpu", "rocm"])
def test_pooling_gets_plain_jax_on_other_platforms(platform):
    assert "@jaxops_" not in export(pooling_steps, FEATURES, platforms=[platform]).mlir_module()


def region_steps(fine, coarse, boxes, **options):
    boxes = jaxops.box_clip(boxes, (32 * fine.shape[1], 32 * fine.shape[2]))

    def loss(fine, coarse):
        parts = (
            jaxops.multiscale_roi_align(
                [fine, coarse], boxes, 2, spatial_scales=(1 / 32, 1 / 64), canonical_level=6, **options
            ),
            jaxops.roi_align(fine, boxes, 3, spatial_scale=0.01, sampling_ratio=2, channel_axis=1, **options),
        )
        return sum((part**2).sum() for part in parts) / 1000, parts

    return jax.grad(loss, (0, 1), has_aux=True)(fine, coarse), jaxops.box_iou(boxes, boxes, kind="giou")


REGIONS = FEATURES, FEATURES[:, ::2, ::2], BOXES[:2, :9]


@pytest.mark.parametrize("shapes", [None, ("b, h, w, c", "b, y, x, c", "b, r, 4")])
def test_regions_round_trip(shapes, implementation):
    function = jax.jit(functools.partial(region_steps, implementation=implementation))
    platform = "cpu" if jax.config.jax_default_device.platform == "cpu" else "cuda"
    exported = export(function, *jax.export.symbolic_args_specs(REGIONS, shapes), platforms=[platform])
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), exported.call(*REGIONS), function(*REGIONS))


@pytest.mark.parametrize("platform", ["tpu", "rocm"])
def test_regions_get_plain_jax_on_other_platforms(platform):
    assert "@jaxops_" not in export(region_steps, *REGIONS, platforms=[platform]).mlir_module()


def slicing_steps(dense, matrix, starts, **options):
    def loss(dense, data):
        sparse = jaxops.CSR(data, matrix.indices, matrix.indptr, matrix.shape)
        parts = [jaxops.slice_matrix(m, starts, (2, 3), **options) for m in (dense, sparse)]
        parts += [jaxops.take_rows(m, starts[:, 0], **options) for m in (dense, sparse)]
        parts += [jaxops.slice_matrix(dense, (dense.shape[0] - 1, 0), (1, dense.shape[1]), **options)]
        parts += [jaxops.sparse_max_pool(sparse, (1, 2, 3), taps, 1, "SAME", **options) for taps in (2, 9)]
        return sum((part**2).sum() for part in parts), parts

    return jax.grad(loss, (0, 1), has_aux=True)(dense, matrix.data), jaxops.blas.gemm(dense, dense, trans_a=True)


SLICED = (
    FEATURES[0, ..., 0],
    jaxops.CSR([1.0, -2.0, 3.0, 4.0], [0, 4, 2, 2], [0, 2, 2, 4], (3, 6)),
    np.int32([[0, 0], [2, 1], [-1, 3]]),
)


@pytest.mark.parametrize("shapes", [None, ("r, c", jaxops.CSR("n", "n", "_", (3, 6)), "k, 2")])
def test_slicing_round_trip(shapes, implementation):
    function = jax.jit(functools.partial(slicing_steps, implementation=implementation))
    platform = "cpu" if jax.config.jax_default_device.platform == "cpu" else "cuda"
    exported = export(function, *jax.export.symbolic_args_specs(SLICED, shapes), platforms=[platform])
    assert_same(exported.call(*SLICED), function(*SLICED))


@pytest.mark.parametrize("platform", ["tpu", "rocm"])
def test_slicing_gets_plain_jax_on_other_platforms(platform):
    assert "@jaxops_" not in export(slicing_steps, *SLICED, platforms=[platform]).mlir_module()


@pytest.mark.parametrize("implementation", ["native", "xla"])
def test_shared_indices_are_not_copied(implementation):
    data = np.ones((16, 100_000), np.float32)
    matrix = jax.device_put(
        jaxops.CSR(data, np.zeros(100_000, int), np.arange(10_001) * 10, (10_000, 3)), jax.devices("cpu")[0]
    )
    take = functools.partial(jaxops.take_rows, rows=[4], implementation=implementation)
    compiled = jax.jit(export(take, matrix, platforms=["cpu"]).call).lower(matrix).compile()
    assert compiled(matrix).tolist() == [[[10, 0, 0]]] * 16
    assert compiled.memory_analysis().temp_size_in_bytes < data.nbytes * 0.75


def test_slicing_for_several_platforms():
    inputs = jax.device_put(SLICED, jax.devices("cpu")[0])
    assert_same(export(slicing_steps, *inputs, platforms=["tpu", "cpu"]).call(*inputs), jax.jit(slicing_steps)(*inputs))


def test_a_program_for_one_device_runs_sharded():
    function = FUNCTIONS["nms"]
    mesh = jax.make_mesh((8,), ("data",), (AxisType.Auto,), devices=jax.devices("cpu"))
    inputs = jax.device_put((BOXES, SCORES), NamedSharding(mesh, PartitionSpec("data")))
    assert_same(export(function, platforms=["cpu"]).call(*inputs), function(BOXES, SCORES))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("platform", ["tpu", "rocm"])
def test_other_platforms_get_plain_jax(name, platform):
    assert "@jaxops_" not in export(FUNCTIONS[name], platforms=[platform]).mlir_module()
    with pytest.raises(ValueError, match="implementation='native' needs a kernel"):
        export(functools.partial(FUNCTIONS[name], implementation="native"), platforms=[platform])


def test_several_platforms_in_one_program():
    exported = export(FUNCTIONS["nms"], platforms=["tpu", "cpu"])
    assert "@jaxops_nms_v1" in exported.mlir_module()
    assert_same(exported.call(*jax.device_put((BOXES, SCORES), jax.devices("cpu")[0])), FUNCTIONS["nms"](BOXES, SCORES))


@pytest.mark.skipif("cuda" not in jaxops.build_info().platforms, reason="built without CUDA")
def test_cuda_lowering_needs_no_gpu():
    assert "@jaxops_nms_v1" in export(FUNCTIONS["nms"], platforms=["cuda"]).mlir_module()


def test_a_cpu_only_build_warns_once_on_cuda(monkeypatch):
    monkeypatch.delitem(_build.EXTENSIONS, "cuda", raising=False)
    _primitive._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="JAXOPS_CUDA=ON") as caught:
        for count in (11, 12):
            exported = export(FUNCTIONS["nms"], BOXES[:, :count], SCORES[:, :count], platforms=["cuda"])
            assert "@jaxops_" not in exported.mlir_module()
    assert len(caught) == 1
    with pytest.raises(ValueError, match="for CPU only"):
        export(functools.partial(FUNCTIONS["nms"], implementation="native"), platforms=["cuda"])
