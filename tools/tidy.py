"""A Sphinx extension that removes what Jupyter Book would leave empty or broken."""

from typing import Any

from docutils import nodes
from sphinx.application import Sphinx


def drop_references_heading(app: Sphinx, doctree: nodes.document, _: str) -> None:
    """In print the references are footnotes, which would leave their section empty."""
    for section in list(doctree.findall(nodes.section)) if app.builder.format == "latex" else ():
        if section[0].astext() == "References":
            section.parent.replace(section, section[1:])


def drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], _: Any) -> None:
    """The book has no live code, and Jupyter Book declares that script twice, which is an error."""
    scripts = context.get("script_files", [])
    scripts[:] = [s for s in scripts if "thebe" not in f"{s.filename} {s.attributes}".lower()]


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("doctree-resolved", drop_references_heading)
    app.connect("html-page-context", drop_thebe)
    return {"parallel_read_safe": True}
