"""Every page, as Chromium shows it."""

import re
import shutil
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build" / "html"
NAMES = sorted(path.stem for pattern in ("*.py", "*.md") for path in ROOT.glob(f"book/{pattern}"))
DESKTOP, PHONE = {"width": 1300, "height": 900}, {"width": 390, "height": 700}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

PROSE = """() => {
    const article = document.querySelector("article").cloneNode(true);
    article.querySelectorAll("pre, code, mjx-container, script").forEach(e => e.remove());
    return article.textContent;
}"""
OVERHANG = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
# An equation must fit. Anything else that is cut off must say that it scrolls.
CLIPPED = """() => [...document.querySelectorAll("article *")].filter(box =>
    box.scrollWidth > box.clientWidth + 2 && getComputedStyle(box).overflowX !== "visible"
    && !box.closest("mjx-container, .sr-only")
    && (box.matches(".equation")
        || !box.previousElementSibling?.matches(".scroll-hint:not([hidden])"))
).map(box => box.closest("[id]").id)"""
# Maths that MathJax left, roles that MyST left, and values that a chapter failed to compute.
UNRENDERED = re.compile(r"\\[a-zA-Z(\[]|\$|\{[a-z:]+\}`|\bnan\b|np\.float")
DEBRIS = re.compile(r"Warning|Traceback|it/s|\d+%\||<\w+[\w.]* (object )?at 0x")

pytestmark = pytest.mark.browser


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "Install Chromium."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser, address):
    """Opens a page. Any outside request, missing file or script error then fails the test."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(20_000)

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith(address), refuse)
    page.on("response", lambda response: response.status >= 400 and faults.append(response.url))
    page.on("pageerror", lambda error: faults.append(str(error)))

    def visit(path, size=DESKTOP):
        page.set_viewport_size(size)
        page.goto(address + path)
        page.wait_for_selector("html[data-fitted]", state="attached")
        return page

    yield visit
    page.close()
    assert not faults


@cache
def anchors(file):
    return set(re.findall(r'\bid="([^"]+)"', file.read_text(encoding="utf-8")))


@pytest.mark.parametrize("name", NAMES)
def test_a_page_is_whole_on_a_desktop_and_on_a_phone(name, visit, address):
    page = visit(f"book/{name}.html")
    # MathJax draws an unknown macro in red, and reports no error.
    assert not page.locator("mjx-merror, mjx-container [style*='color: red']").count()
    assert not UNRENDERED.findall(page.evaluate(PROSE))
    assert not DEBRIS.findall("\n".join(page.locator(".cell_output").all_inner_texts()))
    assert not re.findall(rf"{re.escape(str(ROOT))}|/tmp/|/home/|site-packages", page.content())
    assert all(text.strip() for text in page.locator(".pasted-text").all_text_contents())

    for link in page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)"):
        if link.startswith(address):
            parts = urlsplit(link)
            file = SITE / unquote(parts.path).lstrip("/")
            assert file.is_file(), link
            assert not parts.fragment or unquote(parts.fragment) in anchors(file), link

    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    images = page.eval_on_selector_all(
        "article img",
        """images => Promise.all(images.map(async image => {
            image.loading = "eager";
            await image.decode();
            const style = getComputedStyle(image);
            return [image.alt.length > 10, style.filter, style.backgroundColor];
        }))""",
    )
    assert images == [[True, "none", "rgb(255, 255, 255)"]] * len(images)

    assert page.evaluate(OVERHANG) <= 0
    page.set_viewport_size(PHONE)
    page.eval_on_selector_all("details", "boxes => boxes.forEach(box => box.open = true)")
    page.evaluate("fitAndMark()")
    assert page.evaluate(OVERHANG) <= 0
    assert not page.evaluate(CLIPPED)


@pytest.mark.parametrize(
    ("word", "place"),
    [
        ("Mondrian", "exchangeability"),
        ("kriging", "gaussian_processes"),
        ("heteroscedastic", "glossary"),
        ("jackknife", "cv_plus"),
        ("CFD", "glossary"),
    ],
)
def test_search_lands_on_a_section(visit, word, place):
    page = visit("book/index.html")
    page.locator(".search-button__button:visible").first.click()
    page.locator("input[name=q]:visible").fill(word)
    page.keyboard.press("Enter")
    found = page.locator(f"#search-results li:has(a[href*='{place}.html#']) .context")
    expect(found.first).to_be_visible(timeout=30_000)
    snippets = " ".join(page.locator("#search-results .context").all_text_contents())
    assert not re.findall(r"\\[a-z(\[]|@misc", snippets)


def test_a_slider_moves_by_keyboard(visit):
    page = visit("book/gaussian_processes.html")
    image, slider = page.locator(".animation img").first, page.locator(".animation input").first
    first = image.get_attribute("src")
    slider.press("ArrowRight")
    expect(image).not_to_have_attribute("src", first)
    still = page.locator("figure.movable img").first
    expect(still).to_be_hidden()
    page.emulate_media(media="print")
    expect(still).to_be_visible()


def test_on_a_phone_a_figure_grows_and_the_contents_close(visit):
    page = visit("book/cqr.html", PHONE)
    page.locator("#fig-cqr-demo img").click()
    assert page.locator("dialog.enlarged img").bounding_box()["width"] > 2 * PHONE["width"]
    page.keyboard.press("Escape")
    page.evaluate("scrollTo({top: 0, behavior: 'instant'})")
    page.locator(".secondary-toggle:visible").first.click()
    page.locator("dialog[open] a[href='#exercises']").click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#exercises h2")).to_be_in_viewport()


def test_the_mobile_menu_leads_to_a_chapter(visit):
    page = visit("book/index.html", PHONE)
    link = page.locator(".bd-docs-nav a[href='cqr.html']")
    expect(link).not_to_be_in_viewport()
    page.locator(".primary-toggle:visible").first.click()
    link.click()
    page.wait_for_url("**/cqr.html")
    expect(page.locator("article h1").first).to_contain_text("quantile")


def test_a_citation_of_a_figure_that_has_moved_still_leads_to_it(browser, address):
    page = browser.new_page()
    page.goto(f"{address}book/design.html#fig-design-gaps", wait_until="commit")
    page.locator("li#fig-design-gaps > a").first.click()
    page.wait_for_url("**/failure.html#fig-design-gaps")
    page.close()
