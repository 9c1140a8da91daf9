"""Benchmarks: the product beside a bare client, in turn, on one machine. See docs/performance.md."""
