"""What every method rests on: checks, encoding, fitted state, folds, and the model adapter."""
