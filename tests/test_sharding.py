"""A sharded batch gives the same values as one device, and gathers nothing. It runs on eight CPU devices."""

import functools

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxops
import workloads

BOXES, SCORES = workloads.detector_batch(8, 90, 3)
THRESHOLDS = np.linspace(0.1, 0.8, 8, dtype=np.float32)
CLASSES = np.arange(90, dtype=np.int32) % 2


def single(boxes, scores, thresholds, **options):
    return jaxops.nms(boxes, scores.max(-1), thresholds, classes=CLASSES, **options)


def multiclass(boxes, scores, thresholds, **options):
    return jaxops.multiclass_nms(boxes, scores, 0.4, max_output=20, top_k=50, score_threshold=0.01, **options)


def rows(boxes, scores, thresholds, **options):
    data = jax.numpy.concatenate([scores[..., :2], boxes], -1)
    return jaxops.box_nms(data, thresholds, topk=70, id_index=0, out_format="center", **options)


def mapped_over_shared_boxes(boxes, scores, thresholds, **options):
    return jax.vmap(lambda s, t: single(BOXES[0], s, t, **options))(scores, thresholds)


def gradient(boxes, scores, thresholds, **options):
    return jax.grad(lambda b: (single(b, scores, thresholds, **options).boxes ** 2).sum())(boxes)


def softened(boxes, scores, thresholds, **options):
    def total(scores):
        found = jaxops.soft_nms(boxes, scores, max_output=20, sigma=thresholds, classes=CLASSES, **options)
        return found.scores.sum(), found.indices

    return jax.grad(total, has_aux=True)(scores[..., 0])


def coded(boxes, scores, thresholds, **options):
    sizes = 900 * thresholds[..., None] + np.float32([[0, 50]])
    moved = jaxops.box_clip(jaxops.box_decode(jaxops.box_encode(boxes, BOXES[0]), BOXES[0]), sizes)
    return jaxops.box_convert(moved, "xyxy", "yxyx") / 640, jaxops.box_iou(moved, BOXES[0], kind="ciou")


IMAGES = workloads.photos(8, 11, 14, 3)
CROPS = workloads.crop_boxes(8, 11, 14)
MEAN = np.float32([0.4, 0.5, 0.6])


def augmented(images, crops, stds, **options):
    flips = crops[..., 0] % 2 == 0
    return jaxops.preprocess(images, (5, 6), mean=MEAN, std=stds[..., None], crop=crops, flip=flips, **options)


def crops_of_a_shared_image(images, crops, stds, **options):
    return jaxops.resize(IMAGES[0], (5, 6), crop=crops, method="nearest", **options)


def letterboxed(images, crops, stds, **options):
    result, placement = jaxops.letterbox(images, (5, 6), crop=crops, channels_first=True, **options)
    return result, placement, placement.to_source(BOXES[0])


def image_gradients(images, crops, stds, **options):
    def loss(images, stds):
        small = jaxops.letterbox(images, (5, 6), crop=crops, fill=stds, std=stds, **options)[0]
        return (jaxops.normalize(jaxops.to_tensor(small, **options), stds * MEAN[None], stds, **options) ** 2).sum()

    return jax.grad(loss, (0, 1))(images.astype(np.float32), stds[..., None])


def pooled(images, crops, stds, **options):
    best, indices = jaxops.max_pool(images, 3, 2, "SAME", return_indices=True, relu=True, **options)
    planes = jaxops.adaptive_max_pool(images, (30, 2), return_indices=True, channel_axis=1, **options)
    return jaxops.max_unpool(best, indices, (11, 14), **options), planes


def pooling_gradients(images, crops, stds, **options):
    def loss(images):
        x = jaxops.conv(images, np.full((2, 2, 3, 4), 0.01, np.float32), np.ones(4, np.float32), padding=4)
        x, indices = jaxops.max_pool(x, 2, 1, return_indices=True, **options)
        x = jaxops.avg_pool(jaxops.max_unpool(x, indices, (18, 21), **options), 3, 1, 1, **options)
        return (jaxops.max_pool(x, (17, 17), **options) * jaxops.adaptive_avg_pool(x, 1, **options)).sum()

    return jax.jvp(jax.grad(loss), *[(images.astype(np.float32),)] * 2)


def regions(images, crops, stds, **options):
    boxes = crops[:, None] * np.int32([[[1], [2], [3]]])

    def loss(fine, coarse):
        pyramid = {"spatial_scales": (0.5, 0.25), "canonical_size": 50, "valid": boxes[..., 0] != 2}
        parts = (
            jaxops.multiscale_roi_align([fine, coarse], boxes, 2, **pyramid, **options),
            jaxops.roi_align(fine, boxes, 2, sampling_ratio=2, channel_axis=1, **options),
            jaxops.roi_align(np.float32(IMAGES[0]) / 255, boxes, 2, **options),
        )
        return sum((part**2).sum() for part in parts), parts

    fine = images.astype(np.float32) / 255
    return jax.grad(loss, (0, 1), has_aux=True)(fine, fine[:, ::2, ::2])


SPARSE = scipy.sparse.csr_array(np.float32(IMAGES[0, :, :12, 0]) % 3)
MATRIX = jaxops.CSR.from_matrix(SPARSE)


def slices_of_shared_matrices(images, crops, stds, **options):
    def slices(matrix):
        mapped = jax.vmap(lambda start: jaxops.slice_matrix(matrix, start, (3, 4), **options))(crops[..., :2])
        return (
            mapped,
            jaxops.take_rows(matrix, crops % 11, **options),
            jaxops.take_rows(matrix, crops[..., 1], **options),
        )

    return slices(MATRIX), slices(SPARSE.toarray())


def slices_of_a_batch(images, crops, stds, **options):
    def loss(dense, data):
        matrix = jaxops.CSR(data, SPARSE.indices, SPARSE.indptr, SPARSE.shape)
        parts = [jaxops.slice_matrix(m, crops[..., :2], (3, 4), **options) for m in (dense, matrix)]
        parts += [jaxops.take_rows(m, crops % 11, **options) for m in (dense, matrix)]
        parts += [jaxops.sparse_max_pool(matrix, (1, 3, 4), taps, 1, "SAME", **options) for taps in (2, 9)]
        return sum((part**2).sum() for part in parts)

    return jax.grad(loss, (0, 1))(images[..., 0].astype(np.float32), stds[..., None] * SPARSE.data[None])


def products(images, crops, stds, **options):
    a, blas = images[..., 0].astype(np.float32) / 255, jaxops.blas
    square = blas.gemm(a, a, SPARSE.toarray()[:, :11], alpha=2, beta=0.3, trans_b=True)
    x = blas.axpy(2, blas.gemv(square, a[..., 0]), a[..., 1])
    return blas.outer(x, blas.scal(3, x)), blas.dot(x, x), blas.asum(x)


def cpu_mesh(shape, names, axis_type):
    return jax.make_mesh(shape, names, (axis_type,) * len(shape), devices=jax.devices("cpu"))


def check(function, sharded_function, mesh, spec, inputs=(BOXES, SCORES, THRESHOLDS), tolerance=0):
    expected = function(*inputs)
    with jax.set_mesh(mesh):
        inputs = jax.device_put(inputs, NamedSharding(mesh, spec))
        compiled = jax.jit(sharded_function).lower(*inputs).compile()
        for found in (compiled(*inputs), sharded_function(*inputs)):
            for result, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
                np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)
                assert result.sharding.is_equivalent_to(NamedSharding(mesh, spec), result.ndim)
    assert "all-gather" not in compiled.as_text()


def check_one_axis(mode, function, **options):
    mesh = cpu_mesh((8,), ("data",), AxisType.Auto if mode == "auto" else AxisType.Explicit)
    sharded = (
        jax.jit(jax.shard_map(function, in_specs=P("data"), out_specs=P("data"))) if mode == "shard_map" else function
    )
    check(function, sharded, mesh, P("data"), **options)


@pytest.mark.parametrize("implementation", ["native", "xla"])
@pytest.mark.parametrize("function", [single, multiclass, rows, mapped_over_shared_boxes, gradient])
@pytest.mark.parametrize("mode", ["auto", "explicit", "shard_map"])
def test_boxes(mode, function, implementation):
    check_one_axis(mode, functools.partial(function, implementation=implementation))


@pytest.mark.parametrize("implementation", ["native", "xla"])
@pytest.mark.parametrize(
    "function", [augmented, crops_of_a_shared_image, letterboxed, image_gradients, pooled, pooling_gradients]
)
@pytest.mark.parametrize("mode", ["auto", "explicit", "shard_map"])
def test_images(mode, function, implementation):
    function = functools.partial(function, implementation=implementation)
    check_one_axis(mode, function, inputs=(IMAGES, CROPS, THRESHOLDS), tolerance=1e-4)


@pytest.mark.parametrize("implementation", ["native", "xla"])
@pytest.mark.parametrize("function", [slices_of_shared_matrices, slices_of_a_batch, regions])
@pytest.mark.parametrize("mode", ["auto", "explicit", "shard_map"])
def test_lookups(mode, function, implementation):
    function = functools.partial(function, implementation=implementation)
    check_one_axis(mode, function, inputs=(IMAGES, CROPS, THRESHOLDS), tolerance=1e-4)


@pytest.mark.parametrize(("function", "implementation"), [(softened, "native"), (softened, "xla"), (coded, None)])
@pytest.mark.parametrize("mode", ["auto", "explicit", "shard_map"])
def test_soft_nms_and_helpers(mode, function, implementation):
    check_one_axis(mode, functools.partial(function, implementation=implementation), tolerance=1e-4)


@pytest.mark.parametrize("implementation", ["native", "xla"])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_shared_pyramid_sums_its_gradient(axis_type, implementation):
    @jax.jit
    @jax.grad
    def gradient(levels, boxes):
        options = {"spatial_scales": (1, 0.5), "canonical_size": 70, "implementation": implementation}
        return (jaxops.multiscale_roi_align(levels, boxes, 2, **options) ** 2).sum()

    levels = [np.float32(IMAGES[0]) / 255, np.float32(IMAGES[1, :6, :7]) / 255]
    expected = gradient(levels, CROPS)
    with jax.set_mesh(cpu_mesh((8,), ("data",), axis_type)):
        found = gradient(*jax.device_put((levels, CROPS), (P(), P("data"))))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), found, expected)


@pytest.mark.parametrize("mode", ["auto", "explicit", "shard_map"])
def test_blas(mode):
    check_one_axis(mode, products, inputs=(IMAGES, CROPS, THRESHOLDS), tolerance=1e-4)


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    ("shape", "spec"), [((16,), P("a")), ((16,), P(("a", "b"))), ((2, 4, 3), P("a", "b")), ((6,), P("a")), ((7,), P())]
)
def test_a_shared_matrix_is_not_copied_and_sums_its_gradient(shape, spec, axis_type, is_dense):
    sparse = scipy.sparse.random_array((300, 200), density=0.5, format="csr", dtype=np.float32, rng=0)
    values = sparse.toarray() if is_dense else sparse.data
    rows = np.arange(np.prod(shape), dtype=np.int32).reshape(shape) % 5

    def take(values, rows):
        return jaxops.take_rows(
            values if is_dense else jaxops.CSR(values, sparse.indices, sparse.indptr, (300, 200)), rows
        )

    gradient = jax.grad(lambda values, rows: (take(values, rows) ** 2).sum())
    mesh = cpu_mesh((2, 4), ("a", "b"), axis_type)
    inputs = jax.device_put((values, rows), (NamedSharding(mesh, P()), NamedSharding(mesh, spec)))
    np.testing.assert_array_equal(take(*inputs), take(values, rows))
    assert jax.jit(take).lower(*inputs).compile().memory_analysis().temp_size_in_bytes < values.nbytes / 4
    with jax.set_mesh(mesh):
        found = jax.jit(gradient)(*inputs)
    np.testing.assert_allclose(found, gradient(values, rows), rtol=1e-6)


def test_slicing_on_a_mesh_that_only_jit_names():
    sharding, rows = NamedSharding(cpu_mesh((8,), ("data",), AxisType.Auto), P("data")), CROPS % 11
    for matrix in (SPARSE.toarray(), np.stack([SPARSE.toarray()] * 4)):
        take = jax.vmap(lambda m, r: jaxops.take_rows(m, r[..., None]), (None, 0))
        shardings = sharding.update(spec=P()), sharding
        compiled = jax.jit(take, in_shardings=shardings, out_shardings=sharding).lower(matrix, rows).compile()
        np.testing.assert_array_equal(compiled(matrix, rows), take(matrix, rows))
        assert "all-gather" not in compiled.as_text()


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("matrix", "rows"), [(IMAGES[..., 0], CROPS % 11), (IMAGES[0, ..., 0], CROPS[:, :0])])
def test_gradient_of_a_replicated_batch_and_of_no_rows(matrix, rows, axis_type):
    gradient = jax.jit(jax.grad(lambda m, r: (jaxops.take_rows(m, r) ** 2).sum()))
    expected = gradient(np.float32(matrix), rows)
    with jax.set_mesh(cpu_mesh((8,), ("data",), axis_type)):
        np.testing.assert_array_equal(gradient(*jax.device_put((np.float32(matrix), rows), (P(), P("data")))), expected)


def test_slicing_within_a_partly_manual_mesh():
    take = functools.partial(jaxops.take_rows, MATRIX)
    sharded = jax.jit(
        jax.shard_map(lambda rows: take(rows[0])[None], in_specs=P("a"), out_specs=P("a"), axis_names={"a"})
    )
    check(take, sharded, cpu_mesh((2, 4), ("a", "b"), AxisType.Auto), P("a", "b"), [CROPS[..., 1].reshape(2, 4)])


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_pooling_with_sharded_channels_first(axis_type):
    gradient = jax.grad(lambda x: (jaxops.max_pool(x, 3, 2, channel_axis=1) ** 2).sum())
    inputs = [np.float32(IMAGES[None, ..., 0])]
    check(gradient, gradient, cpu_mesh((8,), ("model",), axis_type), P(None, "model"), inputs)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_shared_statistics_sum_their_gradients_over_the_shards(axis_type):
    gradient = jax.jit(jax.grad(lambda mean, x: (jaxops.preprocess(x, (5, 6), mean=mean, std=2 * mean) ** 2).sum()))
    expected, mesh = gradient(MEAN, IMAGES), cpu_mesh((8,), ("data",), axis_type)
    with jax.set_mesh(mesh):
        np.testing.assert_allclose(gradient(MEAN, jax.device_put(IMAGES, P("data"))), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("manual", "axis_type"), [(False, AxisType.Auto), (False, AxisType.Explicit), (True, AxisType.Auto)]
)
def test_two_axes(manual, axis_type):
    inputs = [x.reshape(2, 4, *x.shape[1:]) for x in (BOXES, SCORES, THRESHOLDS)]
    sharded = jax.jit(jax.shard_map(single, in_specs=P("a"), out_specs=P("a"), axis_names={"a"})) if manual else single
    check(single, sharded, cpu_mesh((2, 4), ("a", "b"), axis_type), P("a", "b"), inputs)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_without_a_current_mesh(axis_type):
    inputs = jax.device_put((BOXES, SCORES), NamedSharding(cpu_mesh((8,), ("data",), axis_type), P("data")))
    np.testing.assert_array_equal(multiclass(*inputs, None).indices, multiclass(BOXES, SCORES, None).indices)


def test_pmap():
    found = jax.pmap(single, devices=jax.devices("cpu"))(BOXES, SCORES, THRESHOLDS)
    np.testing.assert_array_equal(found.indices, single(BOXES, SCORES, THRESHOLDS).indices)


def test_sharded_boxes_of_one_image():
    def on(axis_type):
        sharding = NamedSharding(cpu_mesh((8,), ("data",), axis_type), P(None, "data"))
        return jax.device_put((BOXES[:, :80], SCORES[:, :80, 0]), sharding)

    expected = jaxops.nms(BOXES[:, :80], SCORES[:, :80, 0])
    np.testing.assert_array_equal(jaxops.nms(*on(AxisType.Auto)).indices, expected.indices)
    with pytest.raises(ValueError, match="only batch axes"):
        jaxops.nms(*on(AxisType.Explicit))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("implementation", ["native", "xla"])
def test_half_gradients_are_rounded_after_the_sum_over_devices(implementation, kind):
    def gradient(matrix, rows, cotangent):
        return jax.vjp(lambda x: jaxops.take_rows(x, rows, implementation=implementation), matrix)[1](cotangent)[0]

    mesh = jax.make_mesh((4,), ("data",), (kind,), devices=jax.devices("cpu")[:4])
    cotangent = np.float16([4e4, 4e4, -4e4, -4e4, 1, 0, 0, 0])[:, None].repeat(8, 1)  # Each half overflows alone.
    with jax.set_mesh(mesh):
        split = jax.device_put((np.zeros(8, np.int32), cotangent), NamedSharding(mesh, P("data")))
        assert jax.jit(gradient)(np.zeros((2, 8), np.float16), *split).tolist() == [[1] * 8, [0] * 8]
