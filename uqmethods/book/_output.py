"""The one way in which a chapter publishes a figure, a table or a number.

Each output has two forms: HTML, which Jupyter shows, and MyST, which the book prefers. Captions
and cells are plain text in both.
"""

import base64
import hashlib
import html
import io
import json
import os
import re
import string
from collections.abc import Mapping
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
from myst_nb import glue

from uqmethods.book._plotted import plotted_numbers

# The build sets this to a folder inside the book's source, relative to its root. It leaves there
# RUN_FILE, which says what is running, and finds there what the chapter has published.
FOLDER_VARIABLE = "UQMETHODS_FIGURES"
RUN_FILE, NUMBERS_FILE = "run.json", "numbers.jsonl"
SCREEN_DPI, PRINT_DPI = 120, 300


def figure(fig: Figure, slug: str, caption: str, numbers: pd.DataFrame | None = None) -> None:
    """Show a figure under its permanent name. The text refers to it as ``fig-<slug>``.

    In a build it also writes PDF, SVG and PNG files, the plotted numbers, and a record of the run.
    The numbers are read from the figure, unless ``numbers`` gives a clearer table of them.
    """
    _check_slug(slug)
    png = io.BytesIO()
    fig.savefig(png, format="png", dpi=SCREEN_DPI)
    plt.close(fig)
    caption = " ".join(caption.split())
    alt = caption.partition(". ")[0]
    forms = {
        "text/plain": caption,
        "text/html": (
            f'<figure><img src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}" '
            f'alt="{html.escape(alt)}" width="720"><figcaption>{html.escape(caption)}</figcaption>'
            "</figure>"
        ),
    }
    if folder := os.environ.get(FOLDER_VARIABLE):
        stem = Path(folder, f"fig-{slug}")
        numbers = plotted_numbers(fig) if numbers is None else numbers
        _publish(stem, caption, numbers, ["pdf", "svg", "png"])
        # The layout is settled. Publishers want TrueType fonts, and a rerun the same bytes.
        fig.set_layout_engine("none")
        with plt.rc_context({"pdf.fonttype": 42, "svg.hashsalt": slug}):
            fig.savefig(f"{stem}.pdf", dpi=PRINT_DPI, metadata={"CreationDate": None})
            fig.savefig(f"{stem}.svg", dpi=PRINT_DPI, metadata={"Date": None})
            fig.savefig(f"{stem}.png", dpi=PRINT_DPI)
        quoted = alt.replace("'", "''")
        forms["text/markdown"] = (
            f"```{{figure}} /{stem.as_posix()}.png\n:name: fig-{slug}\n:alt: '{quoted}'\n"
            f":class: dark-light\n\n{_literal(caption)}\n```"
        )
    display(forms, raw=True)


def table(
    frame: pd.DataFrame,
    slug: str,
    caption: str,
    formats: Mapping[str, str] | None = None,
    *,
    errors: pd.DataFrame | None = None,
) -> None:
    """Show a table, which the text refers to as ``tab-<slug>``.

    ``formats`` gives columns a format such as ``".1%"``; the others show three digits.
    ``errors`` has the same rows and columns. Each is shown after a ±, and has its own CSV column.
    """
    _check_slug(slug)
    caption = " ".join(caption.split())
    cells, numbers = _formatted(frame, formats or {}), frame
    if errors is not None:
        errors = errors.reindex_like(frame)
        cells = cells.where(errors.isna(), cells + " ± " + _formatted(errors, formats or {}))
        numbers = frame.join(errors.add_suffix(" ±"))
    cells = cells.reset_index(names=frame.index.name or " ")
    if folder := os.environ.get(FOLDER_VARIABLE):
        numbers = numbers.reset_index(names=frame.index.name or "row")
        _publish(Path(folder, f"tab-{slug}"), caption, numbers, [])
    rows = [cells.columns, *cells.to_numpy()]
    lines = ["| " + " | ".join(_literal(str(cell)) for cell in row) + " |" for row in rows]
    lines.insert(1, "|:--" + "|--:" * frame.shape[1] + "|")
    myst = [f"```{{table}} {_literal(caption)}", f":name: tab-{slug}", "", *lines, "```"]
    forms = {
        "text/plain": cells.to_string(index=False),
        "text/html": f"<p>{html.escape(caption)}</p>{cells.to_html(index=False)}",
        "text/markdown": "\n".join(myst),
    }
    display(forms, raw=True)


def say(*sentences: str) -> None:
    """Show a paragraph that depends on the run, as plain text."""
    text = " ".join(sentences)
    forms = {"text/plain": text, "text/html": f"<p>{html.escape(text)}</p>"}
    display(forms | {"text/markdown": _literal(text)}, raw=True)


def record(**numbers: float) -> None:
    """Hand measured numbers to the text, which quotes them with the ``glue:text`` role.

    Jupyter leaves that role as it is, so outside a build the numbers are printed.
    """
    for name, number in numbers.items():
        glue(name, float(number), display=False)
    if folder := os.environ.get(FOLDER_VARIABLE):
        with Path(folder, NUMBERS_FILE).open("a", encoding="utf-8") as file:
            print(json.dumps({name: float(number) for name, number in numbers.items()}), file=file)
    else:
        print(", ".join(f"{name} = {number:.4g}" for name, number in numbers.items()))


def _publish(stem: Path, caption: str, numbers: pd.DataFrame, images: list[str]) -> None:
    """Write the numbers behind a figure or a table, and the record of how they were made."""
    content = numbers.to_csv(index=False, float_format="%.10g", lineterminator="\n").encode()
    stem.with_suffix(".csv").write_bytes(content)
    about = {
        "slug": stem.name,
        "caption": caption,
        "files": [f"{stem.name}.{suffix}" for suffix in [*images, "csv", "json"]],
        "csv_sha256": hashlib.sha256(content).hexdigest(),
    }
    run = json.loads(stem.with_name(RUN_FILE).read_text(encoding="utf-8"))
    stem.with_suffix(".json").write_text(json.dumps(about | run, indent=1), encoding="utf-8")


def _formatted(frame: pd.DataFrame, formats: Mapping[str, str]) -> pd.DataFrame:
    return frame.apply(lambda column: column.map(lambda v: _format(v, formats.get(column.name))))


def _format(value: object, spec: str | None) -> str:
    if pd.isna(value):
        return "–"
    return format(value, spec or ("#.3g" if isinstance(value, float) else ""))


def _literal(text: str) -> str:
    escaped = (f"\\{c}" if c in string.punctuation else c for c in " ".join(text.split()))
    return "".join(escaped)


def _check_slug(slug: str) -> None:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", slug):
        raise ValueError(f"A slug is lower-case words and digits joined by hyphens; got {slug!r}.")
