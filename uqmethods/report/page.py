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
from uqmethods.report.insight import Insight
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
PANEL, WIDE = (3.4, 2.6), (5, 4)
MOST_RESPONSES, MOST_COVERAGES, MOST_SUSPECTS = 6, 3, 30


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
    insight, own = findings.insight, findings.insight.assessment
    shown = insight.importance.index[:MOST_RESPONSES]
    worst = [*figures.coverage_along(own.X, own.held_out).items()][:MOST_COVERAGES]
    bars = 5, 0.6 + 0.3 * min(len(insight.importance), figures.MOST_BARS)
    ends = {"prediction": "predicted", "lower": "from", "upper": "to"}
    answers = insight.next_runs[[*ends]].map(number).rename(columns=ends)
    return {
        "name": own.y.name,
        "own": own,
        "verdict": findings.verdict,
        "columns": findings.columns,
        "suspects": _suspects(insight),
        "held_out": _image(figures.draw_held_out, own.held_out, own.label(own.y.name), size=WIDE),
        "coverages": {
            n: _image(figures.draw_coverage, s, own.label(n), own.alpha) for n, s in worst
        },
        "importance": len(shown) and _image(figures.draw_importance, insight, size=bars),
        "responses": {name: _image(figures.draw_response, insight, name) for name in shown},
        "central": insight.central_row,
        "next_runs": pd.concat(
            [insight.next_runs.iloc[:, :-3].rename(columns=own.label), answers], axis=1
        ),
        "comparison": findings.comparison,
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


def _suspects(insight: Insight) -> pd.DataFrame:
    own = insight.assessment
    rows = sorted([*own.state.set_aside, *own.state.outliers])[:MOST_SUSPECTS]
    X, y = own.X.iloc[rows], own.y.iloc[rows]
    if X.empty:
        return X
    # The model has seen a row that was kept, so that row's answers come from its fold.
    expected = insight.answers(X)[["prediction", "lower", "upper"]].set_axis(rows)
    expected.update(own.held_out)
    expected = expected.map(number)
    return pd.DataFrame(
        {f"{y.name} in the file": y, "expected": expected["prediction"].to_numpy()}
        | {"from": expected["lower"].to_numpy(), "to": expected["upper"].to_numpy()}
    )
