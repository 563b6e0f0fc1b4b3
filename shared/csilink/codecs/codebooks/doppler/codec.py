"""The model `etype2-doppler`."""

from csilink.codecs.codebooks.doppler.codebook import DopplerCodebook
from csilink.codecs.codebooks.etype2.codec import Etype2Codec


class Etype2DopplerCodec(Etype2Codec):
    """The enhanced Type II codebook for predicted PMI, of Release 18. `horizon` is N4."""

    settings = Etype2Codec.settings | {"horizon"}
    codebook_type = DopplerCodebook
