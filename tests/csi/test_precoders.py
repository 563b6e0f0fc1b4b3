import numpy as np
import pytest

from csilink.csi.precoders import to_precoders
from csilink.csi.quality import compute_layer_sgcs, sgcs


@pytest.mark.parametrize(("shape", "subbands"), [((3, 4, 52, 32), 13), ((3, 4, 10, 4), 3), ((3, 7, 8), 7)])
def test_precoders_are_the_right_singular_vectors_of_each_subband(shape, subbands):
    csi = np.random.default_rng(0).standard_normal((*shape, 2)).view(complex)[..., 0] * 1e-30
    channels, rank = csi.reshape(3, -1, *shape[-2:]), 4 if len(shape) == 4 else 1
    precoders = to_precoders(csi.astype(np.complex64), "frequency", rank, subbands)
    for subband in range(subbands):
        rows = channels[:, :, subband * shape[-2] // subbands : (subband + 1) * shape[-2] // subbands]
        conjugates = np.linalg.svd(rows.reshape(3, -1, shape[-1]))[2][:, :rank]
        assert np.abs((conjugates * precoders[:, :, subband]).sum(2)) == pytest.approx(1, abs=1e-5)


def test_a_layer_without_energy_is_zero_and_not_scored():
    csi = np.outer([1, 0.3j], np.exp(1j * np.arange(8))).astype(np.complex64).reshape(1, 2, 1, 8)
    precoders = to_precoders(csi, "frequency", 2, 1)
    assert precoders[0, 0].any() and not precoders[0, 1].any()
    np.testing.assert_allclose(compute_layer_sgcs(precoders, 2j * precoders, "precoder"), [[1, np.nan]])
    assert sgcs(precoders, precoders, "precoder") == pytest.approx([1])
