"""No fit runs long in silence."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from tqdm import tqdm

# Seconds before a bar appears unasked.
PATIENCE = 3.0

_outer_bar: ContextVar[Any] = ContextVar("outer_bar", default=None)


@contextmanager
def progress(verbose: bool, unit: str, total: int | None = None) -> Iterator[Callable[[], object]]:
    """A function to call after each step. A fit inside another keeps that one's clock running."""
    if not verbose and (outer := _outer_bar.get()) is not None:
        yield lambda: outer.update(0)
        return
    options: dict[str, Any] = {"disable": False} if verbose else {"disable": True}
    if not verbose and _is_watched():
        # With no word on `disable`, tqdm obeys the variable TQDM_DISABLE.
        options = {"delay": PATIENCE, "leave": False}
    with tqdm(total=total, unit=unit, desc="Fitting", miniters=0, **options) as bar:
        token = _outer_bar.set(bar)
        try:
            yield bar.update
        finally:
            _outer_bar.reset(token)


@contextmanager
def silence() -> Iterator[None]:
    """For fits whose caller shows their progress, or was asked not to."""
    token = _outer_bar.set(SimpleNamespace(update=lambda n: None))
    try:
        yield
    finally:
        _outer_bar.reset(token)


def _is_watched() -> bool:
    """Whether a terminal or a notebook shows the error stream."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())
