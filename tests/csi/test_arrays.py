import numpy as np
import pytest

from csilink.csi.arrays import validate_csi_batch
from csilink.csi.errors import InputError


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (np.ones((2, 4, 4)), "must be complex"),
        (np.ones((4, 4), complex), "axes"),
        ([[[1j]], [[np.nan]]], "report 1 holds NaN"),
        ([[[1e300j]]], "beyond complex64"),
        ([[[1e-300j]]], "too small"),
    ],
)
def test_unusable_csi_is_refused(batch, message):
    with pytest.raises(InputError, match=message):
        validate_csi_batch(batch)
