import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from uqmethods import plots


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def test_a_band_is_sorted_and_marks_its_misses(ax):
    result = plots.plot_band(
        [2, 0, 1], [0] * 3, [1] * 3, prediction=[0.2, 0, 0.1], y=[5, 1, 0], ax=ax
    )
    assert result is ax
    assert_array_equal(ax.lines[0].get_xydata(), [[0, 0], [1, 0.1], [2, 0.2]])
    assert_array_equal(ax.lines[2].get_xydata(), [[2, 5]])


def test_a_label_stays_text(ax):
    plots.plot_band([0, 1], [0, 0], [1, 1], label=r"_cost in $ or \bad$", ax=ax)
    assert len(ax.legend().texts) == 1
    ax.figure.canvas.draw()


def test_an_infinite_band_is_refused(ax):
    with pytest.raises(ValueError, match="infinite"):
        plots.plot_band([0], [-np.inf], [np.inf], ax=ax)


def test_the_histogram_and_its_law_are_densities_that_agree(ax, rng):
    coverages = stats.betabinom(500, 226, 25).rvs(5000, random_state=rng) / 500
    plots.plot_coverage_histogram(coverages, n_calibration=250, n_test=500, ax=ax)
    x, density = ax.lines[0].get_data()
    assert np.sum(x * density) / 500 == pytest.approx(226 / 251, abs=1e-3)
    heights, edges, _ = ax.patches[0].get_data()
    assert np.sum(heights * np.diff(edges)) == pytest.approx(1)
    assert heights.max() == pytest.approx(density.max(), rel=0.15)
    with pytest.raises(ValueError, match="n_test=77"):
        plots.plot_coverage_histogram(coverages, n_calibration=250, n_test=77, ax=ax)


def test_true_intervals_lie_on_the_diagonal(ax):
    law = stats.norm(np.zeros(1000))
    plots.plot_calibration(
        stats.norm.ppf(np.arange(0.5, 1000) / 1000), lambda a: law.interval(1 - a), ax=ax
    )
    assert_allclose(*ax.lines[0].get_data(), atol=2e-3)


def test_predictions_against_truth(ax):
    plots.plot_predictions([1, 2], [3, 4], [2, 3], [5, 6], ax=ax)
    assert_array_equal(ax.lines[0].get_xydata(), [[1, 3], [2, 4]])
    assert_array_equal(ax.collections[0].get_segments()[1], [[2, 3], [2, 6]])
