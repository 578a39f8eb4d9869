"""Makes random training crops of four photos of different sizes in one jitted call, and saves a grid of them."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import skimage.data
import skimage.io

import jaxops

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
VIEWS, SIZE = 8, (224, 224)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def augment(key: jax.Array, image: jax.Array, extent: jax.Array) -> jax.Array:
    """One random resized crop and flip of the top left `extent` = (width, height) of a padded image."""
    area_key, aspect_key, place_key, flip_key = jax.random.split(key, 4)
    area = extent.prod() * jax.random.uniform(area_key, minval=0.08)
    aspect = (4 / 3) ** jax.random.uniform(aspect_key, minval=-1)
    sides = jnp.minimum(jnp.sqrt(area * jnp.array([aspect, 1 / aspect])).astype(int), extent)
    start = jax.random.randint(place_key, (2,), 0, extent - sides + 1)
    crop, flip = jnp.concatenate([start, start + sides]), jax.random.bernoulli(flip_key)
    return jaxops.preprocess(image, SIZE, mean=MEAN, std=STD, crop=crop, flip=flip, dtype=jnp.bfloat16)


@jax.jit
def make_batch(key: jax.Array, images: jax.Array, extents: jax.Array) -> jax.Array:
    """VIEWS views of each image. Both maps become one kernel call, which copies no image."""
    views = jax.vmap(augment, (0, None, None))
    return jax.vmap(views)(jax.random.split(key, (len(images), VIEWS)), images, extents)


def load() -> tuple[np.ndarray, np.ndarray]:
    """The photos, padded to one shape, and each one's width and height."""
    photos = [getattr(skimage.data, name)() for name in PHOTOS]
    extents = np.array([photo.shape[1::-1] for photo in photos])
    padding = [((0, rows), (0, columns), (0, 0)) for columns, rows in extents.max(0) - extents]
    return np.stack(list(map(np.pad, photos, padding))), extents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="augmented.png", help="where to save it (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    images, extents = load()
    batch = make_batch(jax.random.key(options.seed), images, extents)
    print(f"{jax.typeof(images)} became {jax.typeof(batch)}")

    pixels = ((np.asarray(batch, np.float32) * STD + MEAN) * 255).round().clip(0, 255).astype(np.uint8)
    skimage.io.imsave(options.picture, np.vstack([np.hstack(views) for views in pixels]))
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
