"""Save Surrogates of format 2 that use every part of it. This runs only at commit f37e016.

Each has a table of its own, so its record also holds the rows that it was asked about.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import uqmethods as uq

FOLDER = Path(__file__).parent / "format-2-surrogates"


def tables(rng):
    """Each gives X, y, what to pass to the fit, and a test that the fit has the wanted part."""
    shapes = np.repeat(rng.uniform(size=(8, 2)), 8, axis=0)
    X = np.c_[shapes + 0.01 * rng.normal(size=shapes.shape), np.tile(np.linspace(0, 1, 8), 8)]
    y = np.sin(3 * X[:, 2]) + np.repeat(rng.normal(size=8), 8) + 0.01 * rng.normal(size=64)
    yield "clusters", X, y, None, lambda state: state.design.clusters is not None

    X = rng.uniform(size=(90, 4))
    X[:, 1] = X[:, 0] + 0.05 * X[:, 1]
    y = X[:, 0] - X[:, 2] + 0.1 * rng.normal(size=90)
    yield "pair-views", X, y, None, lambda state: len(state.domain.views) > 1

    X = rng.uniform(size=(60, 2))
    y = 3 + np.sin(3 * X[:, 0]) + 0.05 * rng.normal(size=60)
    y[[0, 1]] = 10 * y[0], -999
    yield (
        "suspects",
        X,
        y,
        None,
        lambda state: len(state.suspects) == 2 and state.domain.doubts.size,
    )

    X = rng.uniform(size=(60, 2))
    y = np.clip(200 * X[:, 0] - 50 + 8 * rng.normal(size=60), 0, 100)
    yield "inferred-bounds", X, y, None, lambda state: np.isfinite(state.target.bounds).all()

    X = np.repeat(rng.uniform(size=(12, 2)), 4, axis=0)
    y = np.sin(4 * X[:, 0]) - X[:, 1] + 0.05 * rng.normal(size=48)
    yield "replicates", X, y, None, lambda state: state.design.replicates is not None

    X = np.stack(np.meshgrid(*3 * [np.linspace(0, 1, 4)]), axis=-1).reshape(-1, 3)
    yield "grid", X, np.cos(X @ [3, 2, 1]), None, lambda state: len(state.tiers) > 1

    X = pd.DataFrame({"metal": rng.choice(["tin", "steel", "7075"], 60), "density": 1.2})
    X["load"] = np.where(np.arange(60) % 9, rng.lognormal(0, 2, 60), np.nan)
    y = (X["metal"] == "tin") - np.log(X["load"].fillna(1)) + 0.1 * rng.normal(size=60)
    yield "text-groups", X, y, np.arange(60) // 3, lambda state: state.columns.is_text.any()


def answers(model, X):
    X = pd.DataFrame(X["data"], columns=X["columns"])
    law = model.predict_dist(X)
    found = {
        "predict": model.predict(X),
        "interval": model.predict_interval(X),
        "far bound": model.predict_interval(X, alpha=(0.001, 0)).lower,
        "chance": law.sf(model.predict(X) + 0.05),
        "resolution": law.resolution,
        "in domain": model.in_domain(X).astype(float),
        "held out": model.held_out_predictions().reset_index()[:8],
    }
    return {name: np.asarray(value).tolist() for name, value in found.items()}


if __name__ == "__main__":
    from uqmethods.surrogate import fitting, folds, training

    training.NETWORK.update(hidden_layer_sizes=(4,), epochs=100, n_frequencies=2)
    folds.N_FOLDS = folds.MOST_FOLDS = 3
    fitting.LEAST_WEIGHT = 0
    FOLDER.mkdir()
    lines = []
    for name, X, y, groups, has_its_part in tables(np.random.default_rng(0)):
        model = uq.Surrogate().fit(X, y, groups)
        assert has_its_part(model.state_), name
        uq.save(model, FOLDER / f"{name}.uq")
        known = pd.DataFrame(X)[:4]
        numbers, first = known.select_dtypes("number"), known.select_dtypes("number").columns[0]
        moved = [known.copy() for _ in range(3)]
        moved[0][numbers.columns], moved[1][first] = numbers + 0.07, 1 - known[first]
        moved[2][numbers.columns] = 3 * numbers + 1
        asked = pd.concat([known, *moved]).to_dict("split", index=False)
        record = {"X": asked, "answers": answers(model, asked), "notes": model.notes_}
        lines.append(f"{json.dumps(name)}: {json.dumps(record)}")
    (FOLDER / "records.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
