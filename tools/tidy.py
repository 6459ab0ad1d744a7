"""A Sphinx extension that removes or mends what Jupyter Book would leave empty or broken."""

from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

# Published addresses whose pages have been merged into others.
MOVED = {"composing": "surrogate"}


def drop_references_heading(app: Sphinx, doctree: nodes.document, _: str) -> None:
    """In print the references are footnotes, which would leave their section empty."""
    for section in list(doctree.findall(nodes.section)) if app.builder.format == "latex" else ():
        if section[0].astext() == "References":
            section.parent.replace(section, section[1:])


def drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], _: Any) -> None:
    """The book has no live code, and Jupyter Book declares that script twice, which is an error."""
    scripts = context.get("script_files", [])
    scripts[:] = [s for s in scripts if "thebe" not in f"{s.filename} {s.attributes}".lower()]


def redirect_moved_pages(app: Sphinx, error: Exception | None) -> None:
    for old, new in MOVED.items() if app.builder.format == "html" and not error else ():
        Path(app.outdir, "book", f"{old}.html").write_text(
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Moved</title>'
            f'<script>location.replace("{new}.html" + location.hash)</script>'
            f'<p>This chapter is now part of <a href="{new}.html">another</a>.</p></html>',
            encoding="utf-8",
        )


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("doctree-resolved", drop_references_heading)
    app.connect("html-page-context", drop_thebe)
    app.connect("build-finished", redirect_moved_pages)
    return {"parallel_read_safe": True}
