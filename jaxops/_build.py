"""The compiled extensions, and what they were built for."""

import dataclasses
import importlib
import importlib.metadata
import importlib.util
import os
from types import ModuleType

import jax

if importlib.util.find_spec("jaxops._cpu") is None:
    raise ImportError(
        f"{os.path.dirname(__file__)} holds jaxops' source but not its compiled kernels. In a checkout, run "
        "`pip install -e .`, or leave the checkout to use a copy that is already installed."
    )

_cpu = importlib.import_module("jaxops._cpu")
# By the platform's name in JAX's lowering rules.
EXTENSIONS: dict[str, ModuleType] = {"cpu": _cpu}
if importlib.util.find_spec("jaxops._cuda") is not None:
    EXTENSIONS["cuda"] = importlib.import_module("jaxops._cuda")


def cap_cpu_isa(name: str) -> None:
    """Makes the CPU kernels use the best instruction set that the processor has, up to `name`."""
    known = _cpu.Isa.__members__
    if name.lower() not in known:
        raise ValueError(f"JAXOPS_CPU_ISA must be one of {', '.join(known)}, got {name!r}")
    _cpu.cap_isa(known[name.lower()])


cap_cpu_isa(os.environ.get("JAXOPS_CPU_ISA") or "avx512")


@dataclasses.dataclass(frozen=True)
class BuildInfo:
    """What this copy of jaxops can run.

    Attributes:
        version: The package's version.
        cpu_isa: The instruction set in use: "baseline", "avx2" or "avx512".
        cuda_architectures: The compute capabilities with machine code, such as 90. Empty without CUDA.
        platforms: The platforms that have kernels: "cpu", and "cuda" if it was built.
    """

    version: str
    cpu_isa: str
    cuda_architectures: tuple[int, ...]
    platforms: tuple[str, ...]


def build_info() -> BuildInfo:
    """Describes the installed build."""
    return BuildInfo(
        version=importlib.metadata.version("jaxops"),
        cpu_isa=_cpu.active_isa().name,
        cuda_architectures=EXTENSIONS["cuda"].architectures if "cuda" in EXTENSIONS else (),
        platforms=tuple(EXTENSIONS),
    )


def export_checks() -> tuple[jax.export.DisabledSafetyCheck, ...]:
    """The `disabled_checks` that `jax.export.export` needs for a function that calls jaxops' kernels."""
    return tuple(jax.export.DisabledSafetyCheck.custom_call(target) for target in _cpu.targets)
