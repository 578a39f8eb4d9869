"""Calls from several Python threads at once, which also race to compile."""

import concurrent.futures
import functools
import threading

import jax
import numpy as np
import pytest

import stored_programs

THREADS = 8
PROGRAMS = stored_programs.programs()


def vary(x, thread):
    """Other values for each thread, so that any mix-up shows."""
    if x.dtype == np.int32:  # CSR's structure, or the starts of windows, which must stay inside.
        return x if x.ndim == 1 else (x + thread) % 2
    return np.roll(x, thread, min(1, x.ndim - 1))


@pytest.mark.parametrize("target", PROGRAMS)
def test_eight_threads(target, kernel):
    function, *inputs = PROGRAMS[target]
    eager, device = functools.partial(function, implementation=kernel), jax.config.jax_default_device
    jitted, start = jax.jit(eager), threading.Barrier(THREADS)
    own = [jax.device_put(jax.tree.map(functools.partial(vary, thread=i), inputs), device) for i in range(THREADS)]

    def work(inputs):
        start.wait()
        with jax.default_device(device):
            return [jax.block_until_ready(call(*inputs)) for call in (jitted, jitted, eager) * 3]

    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        found = list(pool.map(work, own))
    for inputs, results in zip(own, found, strict=True):
        for result, alone in zip(results, [jitted(*inputs), jitted(*inputs), eager(*inputs)] * 3, strict=True):
            # A GPU's atomic additions come in any order.
            jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-4), result, alone)
