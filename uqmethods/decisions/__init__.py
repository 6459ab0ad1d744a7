"""From a model's functions to a decision: a chance of failure, sensitivities and the next runs."""
