import numpy as np
import pandas as pd
import pytest

from book.study import __main__ as command
from book.study import ablations, data, plan, simulators, store, tables
from uqmethods import Surrogate

RUN = {"run": "r1", "commit": "1e10000"}
TASKS = [plan.Task("sets", "airfoil", 0, "CQR", split) for split in range(3)]


def rows_of(task, score):
    return {"scores": [task._asdict() | {"interval_score": score}], "stall": []}


def test_every_planned_fit_is_stored_with_its_run():
    scores, runs = store.read("scores"), store.read("runs")
    stored = set(scores[store.KEYS].itertuples(index=False, name=None))
    assert not set(plan.tasks()) - stored
    assert scores["run"].isin(runs["run"]).all()
    assert runs.notna().all(axis=None) and not runs["commit"].str.contains("dirty").any()


def test_an_ablation_switches_its_part_off_and_back_on(quick_surrogate, rng):
    X, y, *_ = tables.decades(rng, 40)
    with ablations.without("Surrogate without the target's warp"):
        assert Surrogate().fit(X, y).state_.target.strength == 0
    assert Surrogate().fit(X, y).state_.target.strength > 4


def test_the_circuit_gives_its_voltage_by_hand():
    # 12 V over two equal resistors, with no feedback, and a drop of 0.74 V.
    assert simulators.otl_circuit(50, 50, 0, 1.5, 1, 100) == pytest.approx(6.74)


def test_publishing_replaces_its_own_rows_and_keeps_the_others(tmp_path):
    pending, folder = tmp_path / "pending", tmp_path / "results"
    for tasks, score, run in [(TASKS, np.inf, RUN), (TASKS[1:2], 2.0, RUN | {"run": "r2"})]:
        for task in tasks:
            store.keep(task, rows_of(task, score), run, pending)
        store.publish(tasks, pending, folder)
    assert store.read("scores", folder)["interval_score"].tolist() == [np.inf, 2, np.inf]
    assert store.read("runs", folder)["commit"].tolist() == ["1e10000"] * 2
    assert not list(pending.iterdir())


def test_an_interrupted_run_repeats_no_finished_fit(tmp_path, monkeypatch):
    fitted = []

    def run(task):
        fitted.append(task.split)
        if fitted == [0, 1]:
            raise KeyboardInterrupt
        return rows_of(task, task.split)

    monkeypatch.setattr(command, "run", run)
    folders = tmp_path / "pending", tmp_path / "results"
    with pytest.raises(KeyboardInterrupt):
        command.complete(TASKS, RUN, 1, *folders)
    assert command.complete(TASKS, RUN, 1, *folders) == []
    assert fitted == [0, 1, 1, 2]
    assert store.read("scores", folders[1])["interval_score"].tolist() == [0, 1, 2]


def test_the_airfoil_sample_is_tested_on_new_sections():
    _, _, groups, training, test = data.standard("airfoil", 3)
    assert (len(training), len(test)) == (800, 500)
    assert not np.isin(groups[test], groups[training]).any()


def test_distance_from_stall_is_taken_within_each_polar():
    table = pd.DataFrame({"polar": list("aaabb"), "angle": [0, 5, 9, 1, 2], "cl": [0, 3, 1, 9, 8]})
    assert data.degrees_past_stall(table, "polar").tolist() == [-5, 0, 4, 0, 1]
