"""Pooling under JAX's transformations, against the same windows spelled with slices."""

import functools
import itertools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops

RNG = np.random.default_rng(0)
X, TANGENT = RNG.normal(size=(2, 3, 7, 6, 2)).astype(np.float32)
INDICES = RNG.permuted(np.broadcast_to(np.arange(50)[:, None], (50, 2)), axis=0)[:42].reshape(7, 6, 2)


def taps(x):
    """Of 3x2 windows with stride (2, 1) and dilation (1, 2)."""
    return jnp.stack([x[..., i : i + 5 : 2, j : j + 4, :] for i, j in itertools.product(range(3), (0, 2))])


def unpooled(x):
    flat = jnp.zeros((*x.shape[:-3], 50, 2)).at[..., INDICES, np.arange(2)[None, None]].set(x)
    return flat.reshape(*x.shape[:-3], 5, 10, 2)


WINDOW = {"window_shape": (3, 2), "strides": (2, 1), "dilation": (1, 2)}
PAIRS = {
    "max": (functools.partial(jaxops.max_pool, **WINDOW), lambda x: taps(x).max(0)),
    "relu": (functools.partial(jaxops.max_pool, **WINDOW, relu=True), lambda x: jax.nn.relu(taps(x).max(0))),
    "avg": (functools.partial(jaxops.avg_pool, **WINDOW), lambda x: taps(x).mean(0)),
    "unpool": (
        lambda x, **options: jaxops.max_unpool(x, np.broadcast_to(INDICES, x.shape), (5, 10), **options),
        unpooled,
    ),
}


def loss(function):
    return lambda x: jnp.sin(function(x)).sum()


TRANSFORMS = {
    "jvp": lambda f: jax.jvp(f, (X,), (TANGENT,)),
    "jacfwd": lambda f: jax.jacfwd(f)(X[0]),
    "jacrev": lambda f: jax.jacrev(f)(X[0]),
    "hessian": lambda f: jax.hessian(loss(f))(X[0]),
    "reverse over reverse": lambda f: jax.grad(loss(jax.grad(loss(f))))(X),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(loss(f)))(X),
    "per-example gradients": lambda f: jax.vmap(jax.grad(lambda w, x: loss(f)(w * x)), (None, 0))(TANGENT[0], X),
    "one tangent for a batch": lambda f: jax.grad(lambda t: jax.vmap(lambda x: jax.jvp(f, (x,), (t,))[1])(X).sum())(
        X[0]
    ),
    "nested vmap": lambda f: jax.vmap(jax.vmap(f, 1), -1)(jnp.stack([X.swapaxes(0, 1), TANGENT.swapaxes(0, 1)], -1)),
    "scan": lambda f: jax.grad(lambda x: jax.lax.scan(lambda total, y: (total + loss(f)(y), None), 0.0, x)[0])(X),
}


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(transform, name, implementation):
    ours, plain = PAIRS[name]
    found = jax.jit(lambda: TRANSFORMS[transform](functools.partial(ours, implementation=implementation)))()
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), found, expected(transform, plain))


@functools.cache
def expected(transform, plain):
    return jax.device_get(jax.jit(lambda: TRANSFORMS[transform](plain))())


def test_vmap_makes_one_call(kernel):
    function = jax.vmap(jax.vmap(lambda x: jaxops.max_pool(x, (2,), implementation=kernel)))
    text = jax.jit(function).lower(X).as_text()
    assert text.count("@jaxops_pool_v1") == 1 and "while" not in text
    assert "ui8" not in text  # The forward pass alone finds no argmax.


@pytest.mark.parametrize("window", [(2, 2), (17, 15)])
@pytest.mark.parametrize("relu", [False, True])
def test_the_gradient_saves_one_byte_an_output(window, relu):
    x = jnp.ones((2, 20, 20, 3))
    best, backward = jax.vjp(lambda x: jaxops.max_pool(x, window, relu=relu), x)
    assert sum(saved.nbytes for saved in jax.tree.leaves(backward)) == best.size
    assert not jax.tree.leaves(jax.vjp(lambda x: jaxops.avg_pool(x, window), x)[1])


@pytest.mark.parametrize("channels", [1, 3, 40])
@pytest.mark.parametrize("window", [(3, 2), (5, 1)])
def test_results_do_not_depend_on_the_batch(channels, window, kernel):
    """A larger batch is cut into other tiles and strips."""

    @jax.jit
    def run(x):
        functions = [
            lambda x, f=f: f(x, *window, "SAME", implementation=kernel) for f in (jaxops.max_pool, jaxops.avg_pool)
        ]
        return [(y, backward(y)) for y, backward in (jax.vjp(f, x) for f in functions)]

    x = np.random.default_rng(0).normal(size=(9, 70, 61, channels)).astype(np.float32)
    jax.tree.map(lambda many, one: np.testing.assert_array_equal(many[:1], one), run(x), run(x[:1]))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to limit the cores")
def test_results_do_not_depend_on_the_threads(tmp_path):
    code = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, jaxops, numpy as np
for shape, window in [((90, 80, 33), (3, 3)), ((300, 200, 1), (5, 5)), ((99999, 2), (40,))]:
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    for pool in (jaxops.max_pool, jaxops.avg_pool):
        y, backward = jax.vjp(lambda x: pool(x, window, 2), x)
        print(hashlib.sha1(np.asarray(backward(y)[0])).hexdigest())
"""
    options = {"cwd": tmp_path, "env": os.environ | {"JAX_PLATFORMS": "cpu"}}
    one, many = (subprocess.check_output([sys.executable, "-c", code, cores], **options) for cores in ("1", "64"))
    assert one == many and len(one.split()) == 6
