"""Timings. `make bench` runs them, and book/speed.py shows the stored results."""
