"""A Sphinx extension that makes every figure and table of the book citable."""

from sphinx.application import Sphinx

from .citations import add_citations
from .listings import BookCitation, ChapterRuns, Gallery
from .records import write_files


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("gallery", Gallery)
    app.add_directive("chapter-runs", ChapterRuns)
    app.add_directive("book-citation", BookCitation)
    app.connect("doctree-resolved", add_citations)
    app.connect("build-finished", write_files)
    return {"parallel_read_safe": True}
