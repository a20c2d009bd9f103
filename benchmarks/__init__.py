"""Timings against a textbook learner. Run `python -m benchmarks --help`."""
