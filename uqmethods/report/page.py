"""A report as one page, which needs no other file and no network."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from uqmethods.report import figures
from uqmethods.report.assessment import coverage_along
from uqmethods.report.verdict import number

if TYPE_CHECKING:
    from uqmethods.report.reports import Findings, Report

STYLE: Any = {
    "svg.fonttype": "none",  # The browser draws the text, and has fonts for every language.
    "svg.hashsalt": "uqmethods",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.use_mathtext": True,
}
PANEL, WIDE = (3.4, 2.6), (4.4, 3.6)
MOST_RESPONSES, MOST_COVERAGES, MOST_OUTLIERS = 6, 3, 30
OUTLIER_COLUMNS = {"y": "in the file", "prediction": "expected", "lower": "from", "upper": "to"}


def render(report: "Report") -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("uqmethods.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["cell"] = _cell
    with matplotlib.rc_context(matplotlib.rcParamsDefault | STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        sections = [_section(findings) for findings in report.findings.values()]
    return templates.get_template("page.html").render(report=report, sections=sections)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else number(value, 5)


def _image(draw: Callable[..., Any], *arguments: Any, size: tuple[float, float] = PANEL) -> str:
    figure, svg = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(figure.add_subplot(), *arguments)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _section(findings: "Findings") -> dict[str, Any]:
    model = findings.assessment
    shares, held_out = model.indices, model.held_out
    worst = [*coverage_along(model.X, held_out).items()][:MOST_COVERAGES]
    bars = 5, 0.6 + 0.3 * min(len(shares), figures.MOST_BARS)
    outliers = held_out.loc[model.state.outliers[:MOST_OUTLIERS], [*OUTLIER_COLUMNS]]
    return {
        "name": model.y.name,
        "model": model,
        "findings": findings,
        "outliers": outliers.set_axis(model.y.index[outliers.index]).rename(
            columns=OUTLIER_COLUMNS
        ),
        "parity": _image(figures.draw_held_out, held_out, model.label(model.y.name), size=WIDE),
        "coverages": {
            n: _image(figures.draw_coverage, s, model.label(n), model.alpha) for n, s in worst
        },
        "importance": len(shares) and _image(figures.draw_importance, shares, size=bars),
        "responses": {
            n: _image(figures.draw_response, model, n) for n in shares.index[:MOST_RESPONSES]
        },
    } | _comparison(findings)


def _comparison(findings: "Findings") -> dict[str, Any]:
    if findings.comparison is None or (ranking := findings.ranking) is None:
        return {}
    method, reason = findings.comparison.recommend()
    notes = [f"The comparison favours {method}. {reason}", "The saved model is always Surrogate."]
    if len(ranking) == 1:
        notes = ["The other methods take neither text nor blanks, and were not tried."]
    notes += [
        f"{name}: {text}" for name, text in findings.comparison.summary["message"].items() if text
    ]
    shown = ranking.map(number, na_action="ignore")
    shown["coverage"] = ranking["coverage"].map("{:.1%}".format, na_action="ignore")
    return {"ranking": shown, "comparison_notes": notes}
