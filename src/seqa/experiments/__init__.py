"""Sweeps of many runs, and the statistics and reports made from them."""
