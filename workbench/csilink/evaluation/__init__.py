"""Metric definitions, and what the fed-back CSI achieves on the downlink."""
