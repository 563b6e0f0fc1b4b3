"""The path format: a report is a list of off-grid propagation paths, coded under a learned context model."""
