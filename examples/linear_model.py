"""Trains a logistic regression on minibatches of a CSR matrix, in one `lax.scan` that never leaves the device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import jaxops

TRAINING_ROWS, HELD_OUT_ROWS, FEATURES, WORDS_A_ROW = 50_000, 2_000, 5_000, 40
EPOCHS, BATCH, LEARNING_RATE = 4, 256, 5.0


def make_documents() -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Synthetic bags of words, labelled by a hidden linear rule. A word that repeats is a duplicate entry."""
    rng, rows = np.random.default_rng(0), TRAINING_ROWS + HELD_OUT_ROWS
    words = rng.integers(FEATURES, size=rows * WORDS_A_ROW)
    counts = scipy.sparse.csr_array((np.ones(words.size), words, np.arange(rows + 1) * WORDS_A_ROW), (rows, FEATURES))
    return counts, counts @ rng.normal(size=FEATURES) > 0


def loss(weights: jax.Array, matrix: jaxops.CSR, labels: jax.Array, rows: jax.Array) -> jax.Array:
    logits = jaxops.take_rows(matrix, rows) @ weights
    return jnp.mean(jax.nn.softplus(jnp.where(labels[rows], -logits, logits)), where=rows >= 0)


@jax.jit
def train(key: jax.Array, matrix: jaxops.CSR, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weights, and each epoch's mean loss. The matrix is an argument, so that it is not compiled in."""
    orders = jax.vmap(functools.partial(jax.random.permutation, x=TRAINING_ROWS))(jax.random.split(key, EPOCHS))
    # Row -1 pads each epoch's last minibatch.
    minibatches = jnp.pad(orders, ((0, 0), (0, -TRAINING_ROWS % BATCH)), constant_values=-1).reshape(-1, BATCH)

    def step(weights: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, gradient = jax.value_and_grad(loss)(weights, matrix, labels, rows)
        return weights - LEARNING_RATE * gradient, value

    weights, losses = jax.lax.scan(step, jnp.zeros(FEATURES), minibatches)
    return weights, losses.reshape(EPOCHS, -1).mean(1)


def main() -> None:
    counts, labels = make_documents()
    matrix = jaxops.CSR.from_matrix(counts)
    weights, losses = train(jax.random.key(0), matrix, jnp.asarray(labels))
    for epoch, value in enumerate(losses, 1):
        print(f"Epoch {epoch}: loss {value:.3f}")

    held_out = jaxops.slice_matrix(matrix, (TRAINING_ROWS, 0), (HELD_OUT_ROWS, FEATURES))
    print(f"Accuracy on held-out rows: {jnp.mean((held_out @ weights > 0) == labels[TRAINING_ROWS:]):.1%}")


if __name__ == "__main__":
    main()
