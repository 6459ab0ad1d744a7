import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from uqmethods import book
from uqmethods.book import _output

AWKWARD = "Cost in $ <b>per</b> *run* | `x_1` & {more}"


@pytest.fixture
def shown(monkeypatch):
    outputs = []
    monkeypatch.setattr(_output, "display", lambda forms, raw: outputs.append(forms))
    return outputs


def text_of(html):
    return BeautifulSoup(html, "html.parser").get_text()


def test_in_a_notebook_a_figure_is_self_contained(shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    book.figure(plt.figure(), "a-slug", AWKWARD)
    assert text_of(shown[0]["text/html"]) == AWKWARD
    assert not list(tmp_path.iterdir())


def test_in_the_book_a_figure_has_a_file_a_name_and_a_literal_caption(shown, tmp_path, monkeypatch):
    monkeypatch.setenv(_output.FOLDER_VARIABLE, str(tmp_path))
    book.figure(plt.figure(), "a-slug", AWKWARD)
    lines = shown[0]["text/markdown"].splitlines()
    assert ":name: fig-a-slug" in lines
    assert text_of(MarkdownIt().renderInline(lines[-2])) == AWKWARD
    assert (tmp_path / "a-slug.png").exists()


def test_table_cells_stay_text(shown):
    book.table(pd.DataFrame({"share": [0.5]}, index=[AWKWARD]), "t", "Caption", {"share": ".0%"})
    body = "\n".join(shown[0]["text/markdown"].splitlines()[3:-1])
    for html in (MarkdownIt().enable("table").render(body), shown[0]["text/html"]):
        cells = BeautifulSoup(html, "html.parser").find_all("td")
        assert [cell.get_text() for cell in cells] == [AWKWARD, "50%"]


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
