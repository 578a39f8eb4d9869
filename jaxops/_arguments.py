"""Checks and conversions of the arguments of public functions."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

ArrayLike = jax.typing.ArrayLike | Sequence[Any]
# A checked argument. NumPy arrays stay as they are, since jit transfers them faster than jnp.asarray does.
Array = jax.Array | np.ndarray[Any, Any]

FLOATS = frozenset(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))
_INTEGERS = frozenset(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
_DTYPES = {
    "floats": FLOATS,
    "integers": _INTEGERS,
    "floats or integers": FLOATS | _INTEGERS,
    "floats, integers or bools": FLOATS | _INTEGERS | {np.dtype(bool)},
    "floats, int8 or uint8": FLOATS | {np.dtype(np.int8), np.dtype(np.uint8)},
    "ordinary numbers or bools": FLOATS | _INTEGERS | set(map(np.dtype, (np.complex64, np.complex128, bool))),
    "uint8 or floats": FLOATS | {np.dtype(np.uint8)},
    "bools": frozenset([np.dtype(bool)]),
}
_FLOAT64 = np.dtype(np.float64)
_MAX_CACHED_LENGTH = 16


class Rule(NamedTuple):
    """What every number in a concrete argument must be."""

    text: str
    holds: Callable[[np.ndarray[Any, Any]], np.ndarray[Any, Any]]


def array(name: str, value: ArrayLike, holding: str | None) -> Array:
    """`value` as an array, which must hold a kind of number named in _DTYPES, if one is given."""
    if not isinstance(value, jax.Array):
        try:
            value = np.asarray(value)
        except jax.errors.TracerArrayConversionError:
            value = jnp.asarray(value)  # A list of tracers.
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if holding and not holds(value.dtype, holding):
        raise TypeError(f"{name} must hold {holding}, got dtype {value.dtype}")
    return value


def integers(name: str, value: Any) -> Array:
    """Like `array`, but an empty list holds integers too, and a list may mix tracers of any type and symbolic sizes."""
    if isinstance(value, list | tuple):
        one_of_each_type = {type(item): item for item in value}.values()
        if any(isinstance(item, jax.core.Tracer) or jax.export.is_symbolic_dim(item) for item in one_of_each_type):
            items = (jnp.asarray(item) if jax.export.is_symbolic_dim(item) else item for item in value)
            return jnp.stack([jnp.asarray(as_indices(integers(name, item)), int) for item in items])
    given = array(name, value, None)
    return array(name, given.astype(np.int32) if given.size == 0 and not hasattr(value, "dtype") else given, "integers")


def as_indices(x: Array) -> Array:
    """As int32 or int64. A value that does not fit becomes the largest or the smallest that does."""
    if x.dtype == np.int32:
        return x
    signed = jax.dtypes.canonicalize_dtype(np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)
    if x.dtype == signed:
        return x
    given, wanted = np.iinfo(x.dtype), np.iinfo(signed)
    bounds = np.array([max(given.min, wanted.min), min(given.max, wanted.max)], x.dtype)
    return x.clip(*bounds).astype(signed)


def holds(dtype: Any, holding: str) -> bool:
    return dtype in _DTYPES[holding]


def check_fits(name: str, x: Array) -> None:
    """For 64-bit NumPy integers, which JAX would wrap around."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and x.dtype.itemsize == 8 and x.size:
        held = np.iinfo(jax.dtypes.canonicalize_dtype(x.dtype))
        if held.dtype != x.dtype and (x.min() < held.min or x.max() > held.max):
            raise ValueError(
                f"{name} must fit {held.dtype}, to which JAX narrows {x.dtype}, got values from {x.min()} to "
                f"{x.max()}. Convert them to floats, or enable jax_enable_x64."
            )


def known_parts(x: Array) -> list[np.ndarray[Any, Any]]:
    """The values of `x` that this process holds, and none if it is traced."""
    if isinstance(x, jax.core.Tracer):
        return []
    if isinstance(x, jax.Array) and not x.is_fully_addressable:
        return [np.asarray(shard.data) for shard in x.addressable_shards]
    return [np.asarray(x)]


def compute_dtype(*dtypes: Any) -> np.dtype[Any]:
    """float64 if JAX will treat any of `dtypes` as that, else float32."""
    return jax.dtypes.canonicalize_dtype(_FLOAT64 if _FLOAT64 in dtypes else np.float32)


def float_dtype(name: str, value: Any) -> np.dtype[Any]:
    """A static floating-point dtype, as JAX will treat it."""
    try:
        dtype = None if value is None else np.dtype(value)
    except TypeError:
        dtype = None
    if dtype not in FLOATS:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {value!r}")
    return jax.dtypes.canonicalize_dtype(dtype)


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    """A static integer."""
    if type(value) is not int and jax.export.is_symbolic_dim(value):
        raise TypeError(f"{name} must be a constant integer, got the symbolic size {value}")
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a static integer, got {value!r}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}")
    return number


def size(name: str, value: Any, minimum: int = 0) -> Any:
    """A static integer, or a symbolic size."""
    return value if type(value) is not int and jax.export.is_symbolic_dim(value) else integer(name, value, minimum)


def positive(name: str, value: Any) -> float:
    """A static number that is positive and finite."""
    if not isinstance(value, float | int):
        if isinstance(value, jax.core.Tracer) or np.ndim(value):
            raise TypeError(f"{name} must be a static number, got {value!r}")
        value = float(array(name, value, "floats or integers"))
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """A static bool."""
    if isinstance(value, bool):
        return value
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


def check_is_no_pair_of_arrays(name: str, value: Any, meaning: str) -> None:
    """For an argument (..., 2), which would take such a pair of two values each the wrong way round."""
    if isinstance(value, tuple) and len(value) == 2 and any(getattr(item, "ndim", 0) for item in value):
        raise ValueError(f"{name} must not be a pair of arrays. For several, pass jnp.stack({meaning}, -1).")


def check_batches(**shapes: tuple[int, ...]) -> None:
    """For arguments that may each add batch axes."""
    try:
        jax.lax.broadcast_shapes(*shapes.values())
    except ValueError:
        given = ", ".join(f"{shape} for {name}" for name, shape in shapes.items())
        raise ValueError(f"the batch shapes must broadcast together, got {given}") from None


def per_box(name: str, value: ArrayLike, holding: str, shape: tuple[int, ...]) -> Array:
    checked = array(name, value, holding)
    if checked.shape[-1:] != shape[-1:]:
        raise ValueError(f"{name} must have one value for each box, as in shape {shape}, got {checked.shape}")
    check_broadcasts(name, checked.shape, shape, "the shape")
    return checked


def per_item(
    name: str, value: ArrayLike, dtype: np.dtype[Any], like: Array, batch_rank: int, rule: Rule | None = None
) -> Array:
    """A number for each item in the batch of `like`."""
    checked = numbers(name, value, dtype, like, rule)
    check_broadcasts(name, checked.shape, like.shape[:batch_rank], "the batch shape")
    return checked


def numbers(name: str, value: ArrayLike, dtype: np.dtype[Any], like: Array, rule: Rule | None = None) -> Array:
    """`value` rounded to `dtype`, for use beside `like`. Unless traced, it must follow `rule`."""
    if isinstance(like, jax.Array) and not isinstance(like, jax.core.Tracer) and (key := _cache_key(value)) is not None:
        cached = _cached(name, key, dtype, rule, like.sharding)
        if not (isinstance(cached, jax.Array) and cached.is_deleted()):  # As by a sweep of jax.live_arrays().
            return cached
    return _rounded(name, value, dtype, rule)


def _cache_key(value: Any) -> float | tuple[float, ...] | None:
    if isinstance(value, np.ndarray) and value.ndim == 1 and len(value) <= _MAX_CACHED_LENGTH:
        value = value.tolist()
    if isinstance(value, tuple | list):
        return tuple(value) if len(value) <= _MAX_CACHED_LENGTH and {*map(type, value)} <= {float, int} else None
    return value if isinstance(value, float | int) else None


def _rounded(name: str, value: ArrayLike, dtype: np.dtype[Any], rule: Rule | None) -> Array:
    given = array(name, value, "floats or integers")
    if rule:
        for part in known_parts(given):
            if (broken := ~rule.holds(part)).any():
                raise ValueError(f"{name} must be {rule.text}, got {part[broken][0]}")
    if given.dtype == dtype and not getattr(given, "weak_type", False):
        return given
    with np.errstate(over="ignore"):
        return given.astype(dtype)


@functools.lru_cache(maxsize=256, typed=True)
def _cached(
    name: str, value: float | tuple[float, ...], dtype: np.dtype[Any], rule: Rule | None, beside: jax.sharding.Sharding
) -> Array:
    """Spares an eager call a transfer to the device, which can take longer than its kernel."""
    rounded = _rounded(name, value, dtype, rule)
    if beside.num_devices > 1 or not jax.sharding.get_abstract_mesh().empty:
        return rounded
    # Uncommitted and outside any trace, so that it suits every later call.
    with jax.default_device(*beside.device_set), jax.ensure_compile_time_eval():
        return jax.device_put(rounded)


@functools.cache
def within(low: float, high: float) -> Rule:
    return Rule(f"in [{low}, {high}]", lambda x: (x >= low) & (x <= high))


def with_rank(x: jax.Array, rank: int) -> jax.Array:
    """Adds leading axes of size 1."""
    return jnp.expand_dims(x, range(rank - x.ndim))
