"""Runs each test that asks for `implementation` on every implementation, instruction set and device at hand."""

import contextlib
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest

import initcheck
import jaxops
from jaxops import _build

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

ISAS = ["baseline", "avx2", "avx512"]
BEST_ISA = jaxops.build_info().cpu_isa
KERNELS = [f"cpu-{isa}" for isa in ISAS[: ISAS.index(BEST_ISA) + 1]]
PLAIN = ["cpu-xla"]
if jax.default_backend() == "gpu":
    KERNELS.append("gpu-native")
    PLAIN.append("gpu-xla")


def pytest_addoption(parser):
    parser.addoption("--initcheck", action="store_true", help="copy the kernels' operands and results; see testing.md")


def pytest_configure(config):
    if config.getoption("--initcheck"):
        initcheck.isolate_kernels()


@contextlib.contextmanager
def running_on(backend):
    platform, variant = backend.split("-")
    _build.cap_cpu_isa(variant if variant in ISAS else BEST_ISA)
    with jax.default_device(jax.devices(platform)[0]):
        yield "xla" if variant == "xla" else "native"
    _build.cap_cpu_isa(BEST_ISA)


@pytest.fixture(params=KERNELS + PLAIN)
def implementation(request):
    with running_on(request.param) as name:
        yield name


@pytest.fixture(params=KERNELS)
def kernel(request):
    """For inputs too large for plain JAX to be quick."""
    with running_on(request.param) as name:
        yield name


@pytest.fixture(scope="module", autouse=True)
def release_programs():
    """Each compiled program holds memory mappings, of which Linux allows a process only 65,530 by default."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
