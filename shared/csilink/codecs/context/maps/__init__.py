"""The map format: every cell of the angle-delay map, coded in rings under a learned context model."""
