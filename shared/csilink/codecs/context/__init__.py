"""The context codec: a learned context model in front of a range coder, on angle-delay coefficients."""
