import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from uqmethods import MultiOutput, SplitConformal

SPLIT = SplitConformal(Ridge(), calibration_size=59, random_state=0)


@pytest.mark.filterwarnings("ignore::uqmethods.DataWarning", "ignore:No guarantee")
@parametrize_with_checks([MultiOutput(SplitConformal(Ridge()))])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_each_output_is_its_own_fit(data):
    X, y = data
    Y, groups = pd.DataFrame({"cl": y, "cd": 1e-6 * y**2}), np.arange(120) // 2
    model = MultiOutput(clone(SPLIT).set_params(calibration_size=0.7)).fit(X, Y, groups)
    assert model.output_names_ == ["cl", "cd"]
    for i, name in enumerate(Y):
        alone = clone(model.estimator).fit(X, Y[name], groups)
        assert_array_equal(model.predict(X)[:, i], alone.predict(X))
        for joint, alpha, confidence in [(False, 0.4, 0.8), (True, 0.2, 0.9)]:
            ours = model.predict_interval(
                X, alpha=0.4, joint=joint, confidence=0.8, whole_groups=True
            )
            theirs = alone.predict_interval(
                X, alpha=alpha, confidence=confidence, whole_groups=True
            )
            assert_array_equal(np.array(ours)[:, :, i], theirs)
    mean, sd = MultiOutput(BayesianRidge()).fit(X, Y).predict(X[:1], return_std=True)
    assert mean.shape == sd.shape == (1, 2)


def test_joint_intervals_cover_all_outputs_at_once(rng):
    hits = {False: [], True: []}
    for _ in range(60):
        X, Y = rng.normal(size=(600, 1)), rng.normal(size=(600, 3))
        model = MultiOutput(SPLIT).fit(X[:100], Y[:100])
        for joint, found in hits.items():
            lower, upper = model.predict_interval(X[100:], alpha=0.15, joint=joint)
            found.append(((lower <= Y[100:]) & (Y[100:] <= upper)).all(axis=1).mean())
    assert np.mean(hits[True]) == pytest.approx(0.95**3, abs=0.025)
    assert np.mean(hits[False]) == pytest.approx(0.85**3, abs=0.03)


def test_bad_input(data):
    with pytest.raises(ValueError, match="one column for each output"):
        MultiOutput(SPLIT).fit(*data)
    model = MultiOutput(SPLIT).fit(data[0], data[0])
    with pytest.raises(ValueError, match="alpha"):
        model.predict_interval(data[0], alpha=1.5, joint=True)
