"""Reading tables of runs, and saving models."""
