"""Measurements that stand above the link: the demo, benchmarks and ablations."""
