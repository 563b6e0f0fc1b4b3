"""Integer neural-network kernels. They use no floating point, so they agree exactly on every CPU."""
