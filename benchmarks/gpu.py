"""The work that should gain most from a GPU. It needs no peer library and no download."""

from functools import partial

import numpy as np

import uqmethods as uq
from benchmarks.case import Case, Work, versus
from benchmarks.scale import fit
from uqmethods import metrics
from uqmethods.datasets import make_demo


def refits(batched: bool, device: str) -> Work:
    """The networks of the CQR chapter. One at a time, only the first 100 are fitted."""
    rng = np.random.default_rng(0)
    X, y = make_demo(1000, random_state=rng)
    subsets = [rng.permutation(1000)[:250] for _ in range(10_000)]
    settings = {"hidden_layer_sizes": (16, 16), "epochs": 60, "learning_rate": 0.06}
    network = uq.QuantileNetwork(
        n_estimators=1, **settings, early_stopping=False, random_state=rng, device=device
    )

    def judge(fits: list[uq.QuantileNetwork]) -> float:
        return float(
            np.mean([metrics.interval_score(y, *fit.predict_interval(X)) for fit in fits[:100]])
        )

    if batched:
        return Work(lambda: network.fit_subsets(X, y, subsets), judge)
    return Work(
        lambda: [network.fit_subsets(X, y, [s])[0] for s in subsets[:100]], judge, scale=100
    )


CASES = [
    versus("10,000 refits", partial(refits), "one at a time", "interval score", 0.002, 15),
    Case("large", "BBMMGP fits 20,000 rows", partial(fit, uq.BBMMGP(), 20_000)),
    Case("large", "BBMMGP fits 100,000 rows", partial(fit, uq.BBMMGP(), 100_000), cuda_only=True),
]
