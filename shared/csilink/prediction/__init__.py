"""Channel prediction at the UE, from its past estimates."""

from csilink.prediction.autoregressive import AutoregressivePredictor
from csilink.prediction.base import Predictor

__all__ = ["AutoregressivePredictor", "Predictor"]
