"""File formats. Each lists the arrays of a file as `Variable` objects, without interpreting them."""
