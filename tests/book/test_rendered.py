"""The built pages."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest
from bs4 import BeautifulSoup

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "_build" / "html" / "book"
CHAPTERS = sorted(path.stem for path in ROOT.glob("book/*.py"))
PROSE = sorted(path.stem for path in ROOT.glob("book/*.md"))

pytestmark = pytest.mark.rendered


def page(name):
    return BeautifulSoup((PAGES / f"{name}.html").read_text(encoding="utf-8"), "html.parser")


@pytest.mark.parametrize("name", CHAPTERS + PROSE)
def test_all_that_a_page_loads_is_in_the_book(name):
    soup = page(name)
    addresses = [tag["src"] for tag in soup.select("[src]")]
    addresses += [tag["href"] for tag in soup.select("link[href]:not([rel=index], [rel=search])")]
    assert addresses
    for address in map(urlsplit, addresses):
        assert not address.netloc
        assert (PAGES / address.path).exists()


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_has_captioned_figures_and_no_debris(name):
    article = page(name).article
    assert article.select("figure")
    for image in article.select("img"):
        assert image["alt"]
        assert image.find_parent("figure")["id"].startswith("fig-")
        assert image.find_parent("figure").select_one(".caption-number")
    assert not article.select(".stderr, .tag_injected-parameters")
    assert "np.float64" not in article.get_text()
    assert str(ROOT) not in (PAGES.parent / "_sources/book" / f"{name}.ipynb").read_text(
        encoding="utf-8"
    )


def test_the_demo_has_its_two_figures():
    assert len(page("cqr").select("#fig-cqr-demo img, #fig-cqr-coverage-histogram img")) == 2
