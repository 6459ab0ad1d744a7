"""Surrogate: the book's methods, composed as an expert would compose them."""
