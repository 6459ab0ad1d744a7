import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from tools.publishing import Publisher
from tools.publishing.plotted import plotted_numbers
from uqmethods import book
from uqmethods.book import output

AWKWARD = "Cost in $ <b>per</b> *run* | `x_1` & {more}"


@pytest.fixture
def shown(monkeypatch):
    outputs = []
    monkeypatch.setattr(output, "display", lambda forms, raw: outputs.append(forms))
    return outputs


def text_of(html):
    return BeautifulSoup(html, "html.parser").get_text()


def test_in_a_notebook_a_figure_is_self_contained(shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    book.figure(plt.figure(), "a-slug", AWKWARD)
    assert text_of(shown[0]["text/html"]) == AWKWARD
    assert not list(tmp_path.iterdir())


def test_in_the_book_a_figure_has_a_file_a_name_and_a_literal_caption(shown, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "publisher", Publisher(tmp_path))
    (tmp_path / "run.json").write_text('{"seed": 3}')
    book.figure(plt.figure(), "a-slug", AWKWARD)
    lines = shown[0]["text/markdown"].splitlines()
    assert ":name: fig-a-slug" in lines
    assert text_of(MarkdownIt().renderInline(lines[-2])) == AWKWARD
    record = json.loads((tmp_path / "fig-a-slug.json").read_text())
    assert (record["seed"], record["caption"]) == (3, AWKWARD)
    assert sorted(record["files"]) == sorted(path.name for path in tmp_path.glob("fig-*"))
    assert len(record["files"]) == 5


def test_a_slider_has_a_frame_for_each_value_and_publishes_the_one_shown(
    shown, tmp_path, monkeypatch
):
    monkeypatch.setattr(output, "publisher", Publisher(tmp_path))
    (tmp_path / "run.json").write_text("{}")
    book.slider(
        lambda fig, y: fig.subplots().plot([0], [y]), [3, 5, 7], "s", AWKWARD, label="y", shown=1
    )
    page = BeautifulSoup(shown[0]["text/html"], "html.parser")
    assert page.input["value"] == "1" and page.img["src"].startswith("data:image/png")
    assert shown[0]["text/html"].count("data:image/png") == 4 and "https:" not in str(page)
    assert pd.read_csv(tmp_path / "fig-s.csv")["y"].tolist() == [5]


def test_the_plotted_numbers_are_those_that_were_drawn():
    fig, (left, right) = plt.subplots(1, 2)
    left.set(yscale="log", xlabel="angle")
    left.plot([1, 2], [3, 4], label="line")
    left.scatter([5], [6], label="dot")
    left.errorbar([7], [8], [0.5], fmt="o", label="mean")
    left.fill_between([0, 1], [2, 3], [4, 5], label="band")
    left.axhline(0.9)
    left.axvline(1.5, label="true\nvalue")
    right.barh(["gp", "cqr"], [10, 20], label="bars")
    right.stairs([0.25], [1, 3], label="steps")
    table = plotted_numbers(fig)
    points = {
        name: rows[["kind", "x", "y", "x_end", "y_end"]]
        .stack()
        .dropna()
        .groupby(level=0)
        .agg(tuple)
        .tolist()
        for name, rows in table.groupby("label")
    }
    assert points.keys() == {"line", "dot", "mean", "band", "true value", "bars", "steps"}
    assert points["line"] == [("line", 1, 3), ("line", 2, 4)]
    assert points["dot"] == [("points", 5, 6)]
    assert points["mean"] == [("points", 7, 8), ("error bar", 7, 7.5, 7, 8.5)]
    assert points["band"] == [("band", 0, 2, 4), ("band", 1, 3, 5)]
    assert points["true value"] == [("level", 1.5)]
    bars = table.query("label == 'bars'")
    assert dict(zip(bars["y_name"], bars["x_end"], strict=True)) == {"gp": 10, "cqr": 20}
    assert table.query("label == 'steps'")[["x", "x_end", "y_end"]].values.tolist() == [
        [1, 3, 0.25]
    ]
    assert set(table.query("panel == 1")["x_axis"]) == {"angle"}


def test_a_panel_takes_the_names_that_it_shares():
    fig, (top, bottom) = plt.subplots(2, sharex=True)
    top.set_title("RBF")
    bottom.set_xlabel("angle")
    fig.supylabel("lift")
    for ax in (top, bottom):
        ax.plot([1], [2])
    names = plotted_numbers(fig)[["title", "x_axis", "y_axis"]]
    assert names.to_numpy().tolist() == [["RBF", "angle", "lift"]] * 2


def test_the_reports_coverage_is_drawn_where_the_rows_are():
    X = pd.DataFrame({"size": [1.0] * 10 + [2, 3, 4, 5, 6] * 2 + [100.0] * 10})
    held_out = pd.DataFrame(
        {"row": range(30), "y": 0.0, "prediction": 0.0, "lower": -1, "upper": 1}
    )
    drawn = plotted_numbers(book.plot_diagnostics(X, held_out, 0.1, "black"))
    places = drawn.query("panel == 2 and kind == 'line'")["x"]
    assert (places.min(), places.max()) == (1, 100) and places.nunique() > 2


def test_table_cells_stay_text(shown, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "publisher", Publisher(tmp_path))
    (tmp_path / "run.json").write_text("{}")
    book.table(pd.DataFrame({"share": [0.5]}, index=[AWKWARD]), "t", "Caption", {"share": ".0%"})
    body = "\n".join(shown[0]["text/markdown"].splitlines()[3:-1])
    for html in (MarkdownIt().enable("table").render(body), shown[0]["text/html"]):
        cells = BeautifulSoup(html, "html.parser").find_all("td")
        assert [cell.get_text() for cell in cells] == [AWKWARD, "50%"]


def test_errors_are_shown_beside_their_values_and_stored_as_numbers(shown, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "publisher", Publisher(tmp_path))
    (tmp_path / "run.json").write_text("{}")
    values = pd.DataFrame({"score": [1.234, 5.0, None]}, index=["a", "b", "c"])
    errors = pd.DataFrame({"score": [None, 0.26]}, index=["b", "a"])
    book.table(values, "t", "Caption", {"score": ".1f"}, errors=errors)
    cells = BeautifulSoup(shown[0]["text/html"], "html.parser").find_all("td")
    assert [cell.get_text() for cell in cells[1::2]] == ["1.2 ± 0.3", "5.0", "–"]
    stored = pd.read_csv(tmp_path / "tab-t.csv", index_col=0)
    assert stored.loc["a"].to_dict() == {"score": 1.234, "score ±": 0.26}


def test_in_a_notebook_the_quoted_numbers_are_printed(capsys):
    book.record(coverage=0.90078, rows=26)
    assert capsys.readouterr().out.endswith("coverage = 0.9008, rows = 26\n")


def test_a_slug_cannot_be_a_path():
    with pytest.raises(ValueError, match="slug"):
        book.figure(plt.figure(), "../elsewhere", "Caption")


def test_a_chapter_refuses_a_missing_gpu():
    with pytest.raises(RuntimeError, match="CUDA"):
        book.start(f"cuda:{torch.cuda.device_count()}", 0)


def test_the_readme_and_the_front_page_share_an_example_that_runs():
    root = Path(__file__).parents[2]
    pages = [(root / name).read_text(encoding="utf-8") for name in ("README.md", "book/index.md")]
    (example,) = {re.search(r"```python\n(.*?)```", page, re.DOTALL)[1] for page in pages}
    names = {}
    exec(example, names)
    assert (names["lower"] < [0.1, -0.1]).all() and (names["upper"] > [0.1, -0.1]).all()
