"""Programs that earlier releases exported still run, and give the results that were stored with them."""

import jax
import numpy as np
import pytest

from jaxops import _build
from stored_programs import FOLDER

TARGETS = sorted(path.stem for path in FOLDER.glob("*.npz"))


def test_every_target_has_a_stored_program():
    for extension in _build.EXTENSIONS.values():
        assert sorted(extension.targets) == TARGETS, "run tests/stored_programs.py"


@pytest.mark.parametrize("target", TARGETS)
def test_stored_program(target, kernel):
    stored = dict(np.load(FOLDER / f"{target}.npz"))
    exported = jax.export.deserialize(bytearray(stored.pop("program")))
    assert f"@{target}" in exported.mlir_module()
    arrays, count = list(stored.values()), exported.in_tree.num_leaves
    inputs, _ = exported.in_tree.unflatten(arrays[:count])
    for found, expected in zip(jax.tree.leaves(exported.call(*inputs)), arrays[count:], strict=True):
        tolerance = 2e-5 * np.abs(expected).max() if expected.dtype == np.float32 else 0
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)
