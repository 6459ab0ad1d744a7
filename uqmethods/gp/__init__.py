"""One Gaussian process model, with two ways of solving its linear systems."""
