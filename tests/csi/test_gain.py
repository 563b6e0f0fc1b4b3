import numpy as np

from csilink.csi.gain import GAIN_BITS, decode_gain, encode_gain
from csilink.csi.quality import nmse_db


def test_gain_codes_span_float32():
    gains = np.geomspace(1.5e-45, 3.4e38 * 1024, 5000)
    codes = encode_gain(gains)
    assert codes.min() > 0 and codes.max() < 2**GAIN_BITS - 1
    assert nmse_db((decode_gain(codes) / gains - 1) ** 2) < -42.5
    assert decode_gain(encode_gain(np.zeros(1))) == [0]
