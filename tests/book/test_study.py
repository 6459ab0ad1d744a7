import numpy as np
import pandas as pd
import pytest

from book.study import __main__ as command
from book.study import data, plan, store, surrogate

RUN = {"run": "r1", "commit": "1e10000"}
TASKS = [plan.Task("sets", "airfoil", 0, "CQR", split) for split in range(3)]


def tables(task, score):
    return {"scores": [task._asdict() | {"interval_score": score}], "stall": []}


def test_every_planned_fit_is_stored_with_its_run():
    scores, runs = store.read("scores"), store.read("runs")
    stored = set(scores[store.KEYS].itertuples(index=False, name=None))
    assert not set(plan.tasks()) - stored
    assert scores["run"].isin(runs["run"]).all()
    assert runs.notna().all(axis=None) and not runs["commit"].str.contains("dirty").any()


def test_every_measurement_of_surrogate_is_stored_from_a_commit():
    stored = store.read("surrogate")
    assert set(surrogate.tasks()) == set(stored[surrogate.KEYS].itertuples(index=False, name=None))
    assert not stored["commit"].str.contains("dirty").any()


def test_publishing_replaces_its_own_rows_and_keeps_the_others(tmp_path):
    pending, folder = tmp_path / "pending", tmp_path / "results"
    for tasks, score, run in [(TASKS, np.inf, RUN), (TASKS[1:2], 2.0, RUN | {"run": "r2"})]:
        for task in tasks:
            store.keep(task, tables(task, score), run, pending)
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
        return tables(task, task.split)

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
