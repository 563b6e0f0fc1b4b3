"""Load generation, and the latency of the services under that load."""
