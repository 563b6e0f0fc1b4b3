"""Eigenvector feedback: each layer is a map of its own, with no gain, no delay and no common phase."""
