"""Parallel execution, local service processes and metric scraping."""
