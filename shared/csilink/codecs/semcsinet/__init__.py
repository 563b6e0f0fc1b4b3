"""SemCSINet: joint coding-modulation of CSI, conditioned on the CQI."""
