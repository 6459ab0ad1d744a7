"""Comparing methods on the same splits of one table."""
