"""Benchmarks. Each compares figures from one run on one machine."""
