"""Given a tensor, a model returns tensors whose slopes are those of its predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Ridge

import uqmethods as uq

SMALL = {"hidden_layer_sizes": (8,), "epochs": 10, "random_state": 0}
DEEP, QUANTILE = uq.DeepEnsemble(2, **SMALL), uq.QuantileNetwork(n_estimators=2, **SMALL)
FIXED = {"length_scale": [1, 2, 3], "signal_variance": 1, "noise_variance": 0.05}
MODELS = [
    uq.Surrogate(),
    *(uq.ExactGP(kernel, **FIXED) for kernel in ("rbf", "matern12", "matern32", "matern52")),
    uq.BBMMGP("matern52", **FIXED),
    uq.MCDropout(0.1, n_passes=5, **SMALL),
    uq.MeanEnsemble(2, **SMALL),
    uq.MeanEnsemble(1, **SMALL),
    DEEP,
    QUANTILE,
    uq.SplitConformal(DEEP),
    uq.SplitConformal(QUANTILE, "quantile"),
    uq.SplitConformal((DEEP, QUANTILE), "quantile"),
    uq.SplitConformal(DEEP, "normalized", 0.5, categories=uq.Categories(0, [0])),
    *(uq.CrossConformal(DEEP, "normalized", 3, method) for method in ("plus", "minmax", "mean")),
    uq.CrossConformal(QUANTILE, "quantile", 3),
    uq.CrossConformal(uq.ExactGP("rbf", **FIXED), "absolute", 3),
    uq.MultiOutput(uq.SplitConformal(DEEP, "normalized")),
]


def everything(model, X):
    found = [model.predict(X)]
    if isinstance(model, uq.MeanEnsemble) or hasattr(model, "predict_variance"):
        found += model.predict(X, return_std=True)
    for name in ("predict_interval", "predict_variance"):
        found += getattr(model, name)(X) if hasattr(model, name) else ()
    return found


@pytest.mark.parametrize("model", MODELS, ids=lambda m: repr(m)[:40])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_slopes_equal_finite_differences(model, device, data, rng, quick_surrogate):
    X, y = data
    y = np.c_[y, y**2] if isinstance(model, uq.MultiOutput) else y
    model = clone(model).set_params(random_state=0, device=device).fit(X, y)
    points = X[:4] + 0.1 * rng.normal(size=(4, 3))
    tensor = torch.tensor(points, requires_grad=True, device=device)
    is_iterative = isinstance(model, uq.BBMMGP)
    for ours, plain in zip(everything(model, tensor), everything(model, points), strict=True):
        assert (ours.dtype, ours.device) == (torch.float64, tensor.device)
        assert_allclose(ours.detach().cpu(), plain, rtol=6e-3 if is_iterative else 1e-10)
    assert torch.autograd.gradcheck(
        lambda X: torch.stack(everything(model, X)), tensor, eps=1e-5, atol=2e-5, rtol=1e-4
    )


def test_a_float32_tensor_serves_a_model_that_was_fitted_on_names(data):
    X = pd.DataFrame(data[0], columns=list("abc"))
    model = uq.SplitConformal(DEEP, "normalized", 0.5, categories=uq.Categories("a", [0]))
    model.fit(X, data[1])
    tensor = torch.tensor(data[0], dtype=torch.float32, requires_grad=True)
    lower, upper = model.predict_interval(tensor, alpha=(0.1, 0))
    lower.sum().backward()
    assert_allclose(lower.detach(), model.predict_interval(X, alpha=(0.1, 0)).lower, atol=1e-5)
    assert upper.isinf().all() and tensor.grad.isfinite().all() and tensor.grad.any()


def test_a_gp_has_a_finite_slope_at_its_own_rows(data):
    tensor = torch.tensor(data[0], requires_grad=True)
    uq.ExactGP("matern12", **FIXED).fit(*data).predict_interval(tensor).upper.sum().backward()
    assert tensor.grad.isfinite().all()


def test_bad_tensors_and_models_without_slopes_are_refused(data):
    model = clone(DEEP).fit(*data)
    for tensor, cause in [
        (torch.zeros(2, 4), "4 features"),
        (torch.zeros(3), "2D"),
        (torch.full((2, 3), torch.nan), "NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.predict(tensor)
    with pytest.raises(TypeError, match="Ridge is not differentiable"):
        uq.SplitConformal(Ridge()).fit(*data).predict(torch.zeros(2, 3, requires_grad=True))
