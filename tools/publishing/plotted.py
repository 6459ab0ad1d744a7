"""The numbers that a figure shows, read back from what was drawn."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection, PathCollection, QuadMesh
from matplotlib.container import ErrorbarContainer
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.lines import AxLine, Line2D
from matplotlib.patches import Patch, Rectangle, StepPatch

Series: TypeAlias = tuple[str, dict[str, Any]]
COLUMNS = ["panel", "title", "x_axis", "y_axis", "series", "label", "kind", "x", "y"]


def plotted_numbers(fig: Figure) -> pd.DataFrame:
    """One row for each point, bar or slice of a band, in the units of its axes."""
    frames = []
    for panel, ax in enumerate((a for a in fig.axes if a.get_label() != "<colorbar>"), 1):
        about = _about(ax, fig)
        for number, (label, (kind, values)) in enumerate(_series(ax), 1):
            name = _one_line(label) if _is_shown(label) else ""
            frame = pd.DataFrame(values | _tick_names(ax, values))
            frames.append(frame.assign(panel=panel, **about, series=number, label=name, kind=kind))
    table = pd.concat(frames or [pd.DataFrame(columns=COLUMNS)], ignore_index=True)
    return table[[*COLUMNS, *table.columns.difference(COLUMNS)]]


def _about(ax: Axes, fig: Figure) -> dict[str, str]:
    """A panel's title and axis labels. Of panels that share an axis, only one may name it."""
    x_names = [a.get_xlabel() for a in (ax, *ax.get_shared_x_axes().get_siblings(ax))]
    y_names = [a.get_ylabel() for a in (ax, *ax.get_shared_y_axes().get_siblings(ax))]
    left = ax.get_position().x0
    titles = [a.get_title() for a in (ax, *fig.axes) if np.isclose(a.get_position().x0, left)]
    found = {"title": titles, "x_axis": x_names, "y_axis": [*y_names, fig.get_supylabel()]}
    return {key: _one_line(next(filter(None, names), "")) for key, names in found.items()}


def _series(ax: Axes) -> Iterator[tuple[str, Series]]:
    labels = {id(a): c.get_label() for c in ax.containers for a in c.get_children()}
    bars = [c for c in ax.containers if len(c) and isinstance(c[0], Rectangle)]
    for container in bars:
        x, y, width, height = np.array([bar.get_bbox().bounds for bar in container]).T
        label = max(str(container.get_label()), str(container[0].get_label()), key=_is_shown)
        yield label, ("bar", {"x": x, "y": y, "x_end": x + width, "y_end": y + height})
    skipped = {id(bar) for container in bars for bar in container}
    # The caps of error bars would pass for data.
    skipped |= {id(cap) for c in ax.containers if isinstance(c, ErrorbarContainer) for cap in c[1]}
    for artist in (*ax.lines, *ax.collections, *ax.patches):
        if id(artist) not in skipped:
            label = str(labels.get(id(artist)) or artist.get_label())
            yield from ((label, series) for series in _read(artist, ax))


def _read(artist: Any, ax: Axes) -> Iterator[Series]:
    if isinstance(artist, Line2D):
        yield from _read_line(artist, ax)
    elif isinstance(artist, ContourSet):
        # A filled set has one path for each band, or one more for each open end.
        lows = [-np.inf] * (artist.extend in ("min", "both") and artist.filled) + [*artist.levels]
        for level, path in zip(lows, artist.get_paths(), strict=False):
            yield "contour", _xy(path.vertices) | {"value": level}
    elif isinstance(artist, PathCollection):
        values = {} if artist.get_array() is None else {"value": artist.get_array()}
        yield "points", _xy(artist.get_offsets()) | values
    elif isinstance(artist, QuadMesh):
        corners = np.asarray(artist.get_coordinates())
        centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
        yield "cell", _xy(centres) | {"value": np.ravel(artist.get_array())}  # type: ignore[arg-type]
    elif isinstance(artist, LineCollection):
        if ends := [segment for segment in artist.get_segments() if len(segment)]:
            x, y, x_end, y_end = np.reshape(ends, (-1, 4)).T
            yield "error bar", {"x": x, "y": y, "x_end": x_end, "y_end": y_end}
    elif isinstance(artist, Collection) and artist.get_transform() == ax.transData:
        yield from (_band(path.vertices) for path in artist.get_paths())
    elif isinstance(artist, StepPatch):
        heights, edges, _ = artist.get_data()
        yield "bar", {"x": edges[:-1], "y": 0.0, "x_end": edges[1:], "y_end": heights}
    elif isinstance(artist, Patch) and artist.get_data_transform() == ax.transData:
        yield "outline", _xy(artist.get_patch_transform().transform(artist.get_path().vertices))


def _read_line(line: Line2D, ax: Axes) -> Iterator[Series]:
    """A line across the whole panel has one coordinate. With no label, it is a mere guide."""
    points, transform = _xy(line.get_xydata()), line.get_transform()
    if transform == ax.transData and not isinstance(line, AxLine):
        yield "points" if line.get_linestyle() == "None" else "line", points
    elif _is_shown(str(line.get_label())):
        if transform is ax.get_xaxis_transform():
            yield "level", {"x": points["x"][:1], "y": np.nan}
        elif transform is ax.get_yaxis_transform():
            yield "level", {"x": np.nan, "y": points["y"][:1]}


def _band(vertices: Any) -> Series:
    """fill_between goes out along one edge and back along the other, with three extra corners."""
    n = (len(vertices) - 3) // 2
    first, second = vertices[1 : n + 1], vertices[n + 2 : -1][::-1]
    if not np.array_equal(first[:, 0], second[:, 0]):
        return "outline", _xy(vertices)
    return "band", _xy(first) | {"y_end": second[:, 1]}


def _tick_names(ax: Axes, values: dict[str, Any]) -> dict[str, Any]:
    """On an axis of names, a position means nothing without its name."""
    found = {}
    for key, axis in [("x", ax.xaxis), ("y", ax.yaxis)]:
        ticks = axis.get_majorticklocs()
        labels = axis.get_major_formatter().format_ticks(list(ticks))
        names = dict(zip(ticks, map(_one_line, labels), strict=True))
        if any(name[:1].isalpha() for name in names.values()):
            middle = (values[key] + values.get(f"{key}_end", values[key])) / 2
            found[f"{key}_name"] = pd.Series(np.round(middle)).map(names).to_numpy()
    return found


def _one_line(text: object) -> str:
    return " ".join(str(text).split())


def _is_shown(label: str) -> bool:
    return not label.startswith("_")


def _xy(points: Any) -> dict[str, Any]:
    x, y = np.asarray(points, dtype=float).reshape(-1, 2).T
    return {"x": x, "y": y}
