"""Neural regressors, all fitted by one batched trainer."""
