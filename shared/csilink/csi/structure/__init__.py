"""Statistics that identify the axes, domain and occupied subcarriers of unlabelled CSI."""
