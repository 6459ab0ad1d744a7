"""A Sphinx extension that links each method's name to its derivation, and code to its API entry."""

import re
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

import uqmethods

# The section that derives each method, with the names that the book gives it. Longer names first.
METHODS = {
    "sec-normalized-cv-plus": r"[Nn]ormalized CV\+",
    "sec-conformal-ensemble": r"[Cc]onformal ensembles?",
    "sec-normalized": r"[Nn]ormalized (?:split|conformal(?: prediction)?)",
    "sec-kfold-cqr": r"K-fold CQR",
    "sec-cqr": r"CQR|[Cc]onformalized quantile regression",
    "sec-cv-minmax": r"CV-minmax",
    "sec-cv-plus": r"CV\+",
    "sec-split": r"[Ss]plit conformal(?: prediction)?",
    "sec-ensemble": r"[Dd]eep ensembles?",
    "sec-dropout": r"(?:MC|Monte.Carlo) dropout",
    "sec-bbmm": r"BBMM(?: GP)?",
    "sec-gp": r"[Ee]xact GP|Gaussian process(?:es)?",
}
ANY_METHOD = re.compile("|".join(rf"(?<![\w-])({names})(?![\w+-])" for names in METHODS.values()))
DERIVED_IN = {
    "Surrogate": ["sec-surrogate"],
    "probability": ["sec-design-scatter"],
    "sobol": ["sec-sobol"],
    "suggest": ["sec-active-learning"],
    "ExactGP": ["sec-gp"],
    "BBMMGP": ["sec-bbmm"],
    "MCDropout": ["sec-dropout"],
    "DeepEnsemble": ["sec-ensemble"],
    "MeanEnsemble": ["sec-conformal-ensemble"],
    "QuantileNetwork": ["sec-cqr"],
    "SplitConformal": ["sec-split", "sec-cqr", "sec-normalized"],
    "CrossConformal": ["sec-cv-plus", "sec-kfold-cqr", "sec-normalized-cv-plus"],
}
NO_LINKS = (nodes.reference, addnodes.pending_xref, nodes.title, nodes.caption, nodes.footnote)
NO_PROSE = (nodes.literal, nodes.FixedTextElement, nodes.math, nodes.Invisible, nodes.term)


def _is_free(node: nodes.Node) -> bool:
    while node := node.parent:
        if isinstance(node, (*NO_LINKS, *NO_PROSE, addnodes.desc_signature)):
            return False
    return True


def _scope(node: nodes.Node) -> int:
    """A name is linked once in each section, and in each cell of a table."""
    while node.parent and not isinstance(node, nodes.section | nodes.entry):
        node = node.parent
    return id(node)


def _link(app: Sphinx, content: nodes.Node, domain: str, kind: str, target: str) -> nodes.Node:
    place = {"refdomain": domain, "reftype": kind, "reftarget": target, "refdoc": app.env.docname}
    return addnodes.pending_xref("", content, refexplicit=True, refwarn=True, **place)


def add_links(app: Sphinx, doctree: nodes.document) -> None:
    seen = set()

    def is_first(node: nodes.Node, name: str) -> bool:
        is_new = (key := (_scope(node), name)) not in seen
        seen.add(key)
        return is_new

    for code in [*filter(_is_free, doctree.findall(nodes.literal))]:
        name = code.astext().removeprefix("uqmethods.").partition("(")[0]
        if name in uqmethods.__all__ and is_first(code, name):
            code.replace_self(_link(app, code.deepcopy(), "py", "obj", f"uqmethods.{name}"))
    for text in [*filter(_is_free, doctree.findall(nodes.Text))]:
        parts, end = [], 0
        for match in ANY_METHOD.finditer(text):
            label = [*METHODS][match.lastindex - 1]
            if label not in doctree.ids and is_first(text, label):
                link = _link(app, nodes.inline("", match[0]), "std", "ref", label)
                parts, end = [*parts, nodes.Text(text[end : match.start()]), link], match.end()
        if parts:
            text.parent.replace(text, [*parts, nodes.Text(text[end:])])


def point_to_derivations(app: Sphinx, kind: str, name: str, *details: Any) -> None:
    if labels := DERIVED_IN.get(name.removeprefix("uqmethods.")):
        links = ", ".join(f":ref:`{label}`" for label in labels)
        details[-1][1:1] = ["", f"In the book: {links}.", ""]


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("doctree-read", add_links)
    app.connect("autodoc-process-docstring", point_to_derivations)
    return {"parallel_read_safe": True}
