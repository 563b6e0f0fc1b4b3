"""CSI feedback schemes behind one interface."""

from csilink.codecs.base import Codec
from csilink.codecs.config import ReportConfig
from csilink.codecs.registry import load_codec
from csilink.csi.payload import BitPayload, SymbolPayload

__all__ = ["BitPayload", "Codec", "ReportConfig", "SymbolPayload", "load_codec"]
