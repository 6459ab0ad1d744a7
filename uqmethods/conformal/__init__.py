"""Conformal prediction: two schemes (split, cross) times three scores."""
