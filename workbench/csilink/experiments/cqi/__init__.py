"""SemCSINet's experiments on the CQI: the ablation and the information analysis."""
