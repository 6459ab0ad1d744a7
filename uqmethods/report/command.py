"""The ``uqmethods`` command. It imports its work late, so that help and mistakes come at once."""

import csv
import os
import re
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

INTERRUPTED = 130


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _say(sentence: str) -> None:
    click.echo(sentence, err=True)


def _choices(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    choices: dict[str, list[str]] = defaultdict(list)
    for pair in pairs:
        name, sign, value = pair.rpartition("=")
        if re.search("=[<>]$", name):  # As in life=>=2e6.
            name, value = name[:-2], f"{name[-1]}={value}"
        if not sign and option.name == "censored":
            choices[pair] = []
            continue
        if not sign:
            raise click.BadParameter(f"write it as COLUMN=VALUE; got {pair!r}.")
        choices[name].append(value)
    return dict(choices)


def _limits(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    limits = {}
    for name, _, limit in (text.rpartition("=") for text in texts):
        if name in limits:
            raise click.BadParameter("give one limit for each target.")
        limits[name] = click.FLOAT(limit.removesuffix("%"), option, context)
    return limits[""] if [*limits] == [""] else limits or None


def _rate(context: click.Context, option: click.Parameter, text: str) -> float:
    if not re.fullmatch(r"0?\.\d+|\d(\.\d+)?e-\d+", text) or not 0 < float(text) <= 0.5:
        raise click.BadParameter(f"it is the miscoverage rate, such as 0.1 for 90%; got {text!r}.")
    return float(text)


alpha = click.option(
    "--alpha",
    default="0.1",
    metavar="RATE",
    callback=_rate,
    help="How often an interval may miss, up to 0.5. The default, 0.1, gives 90% intervals.",
)
sheet = click.option("--sheet", metavar="NAME", help="The sheet, if several fit or it is hidden.")
decimal = click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the file leaves it open."
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace files that are there.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="uqmethods")
def commands() -> None:
    """Fit a model with prediction intervals to a table of runs, and use it on new ones."""


@commands.command()
@click.argument("data", type=_path)
@click.option(
    "--target",
    multiple=True,
    required=True,
    metavar="COLUMN",
    help="The column to predict, by name or number. Repeat it for several.",
)
@click.option(
    "--features",
    multiple=True,
    metavar="A,B,...",
    help="The input columns. By default, all others; it asks about a doubtful one.",
)
@click.option("--group", metavar="COLUMN", help="The column that labels related rows.")
@click.option(
    "--keep", multiple=True, metavar="COLUMN=VALUE", callback=_choices, help="Use only such rows."
)
@click.option(
    "--drop", multiple=True, metavar="COLUMN=VALUE", callback=_choices, help="Leave such rows out."
)
@click.option(
    "--censored",
    multiple=True,
    metavar="COLUMN[=VALUE]",
    callback=_choices,
    help="Such rows are run-outs: their true target is above the one given.",
)
@sheet
@decimal
@click.option("--new", type=_path, metavar="FILE", help="A file of inputs to predict.")
@click.option("--new-sheet", metavar="NAME", help="The sheet of that file.")
@alpha
@click.option(
    "--bounds", type=float, nargs=2, metavar="LOW HIGH", help="The target's range, as in 0 inf."
)
@click.option("--compare", is_flag=True, help="Also rank the other methods. This takes minutes.")
@click.option("--out", type=_path, metavar="FOLDER", help="By default, reports/NAME-TARGET.")
@overwrite
@click.option(
    "--seed",
    "random_state",
    default=0,
    type=click.IntRange(0),
    metavar="N",
    help="The seed; 0 by default.",
)
@click.option("--device", default="cpu", metavar="NAME", help="cpu, the default, or cuda.")
@click.option("--jobs", "n_jobs", default=2, metavar="N", help="Fits at a time in --compare.")
def report(
    data: Path, features: tuple[str, ...], out: Path | None, overwrite: bool, **options: Any
) -> None:
    """Fit a model to a file, and say how far to trust it.

    DATA is a CSV file, another text table or a workbook. This writes report.html, model.uq and
    predictions.csv.

    \b
      uqmethods report runs.csv --target cl --target cd --new candidates.csv
    """
    from uqmethods.report.limits import FILES, check_writable
    from uqmethods.report.making import make_report

    out = out or Path(
        "reports", re.sub(r"\W+", "-", "-".join([data.stem, *options["target"]]))[:100]
    )
    check_writable([out / name for name in FILES], [data, options["new"] or data], overwrite)
    names = [name for row in csv.reader(features, skipinitialspace=True) for name in row]
    made = make_report(data, features=names or None, **options)
    _say("Drawing the page.")
    made.write(out, overwrite=overwrite)
    for name, findings in made.findings.items():
        headline, accuracy, coverage, concerns = findings.verdict
        lines = [
            f"\n{name}: {headline}",
            *(f"- {text}" for text in concerns),
            f"To do: {findings.action}",
        ]
        click.echo("\n".join([*lines, accuracy, coverage, findings.question]))
    click.echo(f"\nWrote {out / FILES[0]}, with {FILES[1]} and {FILES[2]} beside it.")


@commands.command()
@click.argument("model", type=_path)
@click.argument("data", type=_path)
@alpha
@click.option(
    "--exceeds",
    multiple=True,
    metavar="[TARGET=]LIMIT",
    callback=_limits,
    help="Also give the chance that the target exceeds this limit.",
)
@sheet
@decimal
@click.option("--out", type=_path, metavar="FILE", help="By default, NAME-predictions.csv.")
@overwrite
def predict(model: Path, data: Path, out: Path | None, overwrite: bool, **options: Any) -> None:
    """Predict the rows of a file with a saved model.

    Columns are matched by name, and all are carried into the result. Rows that are unlike any
    that the model has seen are marked as outside its domain.

    \b
      uqmethods predict reports/runs-cl/model.uq more.csv --alpha 0.05 --exceeds 1.2
    """
    from uqmethods.io.writing import write_csv
    from uqmethods.report.limits import check_writable

    out, model = (
        out or Path(f"{data.stem}-predictions.csv"),
        model / "model.uq" if model.is_dir() else model,
    )
    if out.suffix.lower() not in (".csv", ".txt", ""):
        raise ValueError(
            f"The predictions are written as CSV, so --out cannot end in {out.suffix}."
        )
    check_writable([out], [model, data], overwrite)

    from uqmethods.io.saving import load
    from uqmethods.report.predictions import predict_file

    table, notes = predict_file(load(model), data, **options)
    check_writable([out], [model, data], overwrite)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(table, out)
    click.echo("\n".join([*notes, f"Wrote {len(table):,} row(s) to {out}."]))


def main() -> None:
    """Every failure that a user can mend is one line, and a status other than zero."""
    # Threads that spin while they wait make a fit many times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # A console may lack a letter of a column's name.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say(f"Warning: {message}")
            sys.exit(commands(prog_name="uqmethods", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except (click.Abort, KeyboardInterrupt):
        _say("Stopped.")
        sys.exit(INTERRUPTED)
    except click.ClickException as error:
        _say(f"Error: {error.format_message()}")
        sys.exit(error.exit_code)
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError) as error:
        is_of_file = isinstance(error, OSError) and error.filename
        cause = f"{error.filename}: {error.strerror}." if is_of_file else str(error)  # type: ignore[union-attr]
        sys.exit(f"Error: {' '.join(cause.split()) or type(error).__name__}")
