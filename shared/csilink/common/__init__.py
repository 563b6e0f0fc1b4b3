"""Infrastructure that is not specific to CSI: validation, files, plugins, Numba and torch set-up."""
