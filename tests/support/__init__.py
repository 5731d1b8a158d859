"""Servers, data and oracles that the tests and benchmarks share."""
