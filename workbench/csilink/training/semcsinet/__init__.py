"""Training and evaluation of SemCSINet."""
