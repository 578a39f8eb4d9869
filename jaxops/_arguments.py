"""Checks and conversions of the arguments of public functions."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

ArrayLike = jax.typing.ArrayLike | Sequence[Any]
# A checked argument. NumPy arrays stay as they are, since jit transfers them faster than jnp.asarray does.
Array = jax.Array | np.ndarray[Any, Any]

_FLOATS = frozenset(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))
_INTEGERS = frozenset(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
_DTYPES = {
    "floats": _FLOATS,
    "integers": _INTEGERS,
    "floats or integers": _FLOATS | _INTEGERS,
    "bools": frozenset([np.dtype(bool)]),
}


def array(name: str, value: ArrayLike, holding: str) -> Array:
    """`value` as an array, which must hold a kind of number named in _DTYPES."""
    if not isinstance(value, jax.Array):
        try:
            value = np.asarray(value)
        except jax.errors.TracerArrayConversionError:
            value = jnp.asarray(value)  # A list of tracers.
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if value.dtype not in _DTYPES[holding]:
        raise TypeError(f"{name} must hold {holding}, got dtype {value.dtype}")
    return value


def compute_dtype(dtype: Any) -> np.dtype[Any]:
    """float64 if JAX will treat `dtype` as that, else float32."""
    return jax.dtypes.canonicalize_dtype(np.float64 if dtype == np.float64 else np.float32)


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    """A static integer."""
    if jax.export.is_symbolic_dim(value):
        raise TypeError(f"{name} must be a constant integer, got the symbolic size {value}")
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a static integer, got {value!r}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}")
    return number


def flag(name: str, value: Any) -> bool:
    """A static bool."""
    if isinstance(value, jax.core.Tracer) or np.ndim(value) or value not in (False, True):
        raise TypeError(f"{name} must be a static bool, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, choices: Sequence[str | None]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def check_broadcasts(name: str, shape: tuple[int, ...], to: tuple[int, ...], meaning: str) -> None:
    if len(shape) > len(to) or any(size not in (1, full) for size, full in zip(shape[::-1], to[::-1], strict=False)):
        raise ValueError(f"{name} must broadcast to {meaning} {to}, got shape {shape}")


def per_item(
    name: str,
    value: ArrayLike,
    dtype: np.dtype[Any],
    like: Array,
    batch_rank: int,
    bounds: tuple[float, float] | None = None,
) -> Array:
    """A number for each item in the batch of `like`, rounded to `dtype`. Unless traced, it must be within `bounds`."""
    if isinstance(value, float | int) and isinstance(like, jax.Array) and not isinstance(like, jax.core.Tracer):
        cached = _cached_scalar(name, value, dtype, bounds, like.sharding)
        if not (isinstance(cached, jax.Array) and cached.is_deleted()):  # As by a sweep of jax.live_arrays().
            return cached
    numbers = array(name, value, "floats or integers")
    check_broadcasts(name, numbers.shape, like.shape[:batch_rank], "the batch shape")
    return _rounded(name, numbers, dtype, bounds)


def _rounded(name: str, numbers: Array, dtype: np.dtype[Any], bounds: tuple[float, float] | None) -> Array:
    if bounds and not isinstance(numbers, jax.core.Tracer):
        # An array that spans several processes is checked by each, in the part that it holds.
        parts = [shard.data for shard in numbers.addressable_shards] if isinstance(numbers, jax.Array) else [numbers]
        for part in map(np.asarray, parts):
            if (outside := ~((part >= bounds[0]) & (part <= bounds[1]))).any():
                raise ValueError(f"{name} must be in [{bounds[0]}, {bounds[1]}], got {part[outside][0]}")
    with np.errstate(over="ignore"):
        return numbers.astype(dtype)


@functools.lru_cache(maxsize=256, typed=True)
def _cached_scalar(
    name: str, value: float, dtype: np.dtype[Any], bounds: tuple[float, float] | None, beside: jax.sharding.Sharding
) -> Array:
    """Spares an eager call a transfer to the device, which can take longer than its kernel."""
    number = _rounded(name, array(name, value, "floats or integers"), dtype, bounds)
    if beside.num_devices > 1 or not jax.sharding.get_abstract_mesh().empty:
        return number
    # Uncommitted and outside any trace, so that it suits every later call.
    with jax.default_device(*beside.device_set), jax.ensure_compile_time_eval():
        return jax.device_put(number)


def with_rank(x: jax.Array, rank: int) -> jax.Array:
    """Adds leading axes of size 1."""
    return jnp.expand_dims(x, range(rank - x.ndim))
