"""This module writes what commands show: a progress bar, warnings, text and JSON."""

from __future__ import annotations

import io
import json
import math
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mdpkit.core import progress
from mdpkit.errors import Diagnostic, ModelWarning

if TYPE_CHECKING:
    from rich.progress import Progress

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

_BAR_DELAY = 0.4
"""The seconds before a bar appears, so that a quick job neither flickers nor imports rich."""


class _ProgressBar:
    """A listener to `core.progress`, which shows a bar once a job has run for a while."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._display: Progress | None = None

    def __call__(self, activity: str, fraction: float | None) -> None:
        if self._display is None:
            if time.monotonic() - self._since < _BAR_DELAY:
                return
            self._display = _start_display()
        task = self._display.tasks[0]
        task.total = None if fraction is None else 1.0
        self._display.update(task.id, description=activity, completed=fraction or 0.0)

    def clear(self) -> None:
        if self._display:
            self._display.stop()
        self._display, self._since = None, time.monotonic()


def _start_display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    display.add_task("")
    display.start()
    return display


_bar = _ProgressBar()


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the library's progress reports on standard error, if that is a terminal."""
    _bar.clear()
    try:
        with progress.listening(_bar if sys.stderr.isatty() else None):
            yield
    finally:
        _bar.clear()


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print each `ModelWarning` once on standard error, in the form of an error."""
    show_others = warnings.showwarning

    def show_warning(warning: Any, *origin: Any) -> None:
        if isinstance(warning, ModelWarning):
            _bar.clear()
            print(warning.diagnostic.render("warning"), end="\n\n", file=sys.stderr)
        else:
            show_others(warning, *origin)

    with warnings.catch_warnings(action="default", category=ModelWarning):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


def redirect_as_utf8() -> None:
    """Write UTF-8 to a pipe or a file, as that is what mdpkit reads, whatever the code page."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def show(text: str = "") -> None:
    """Print to standard output, with no markup, after taking the progress bar away."""
    _bar.clear()
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_json(fields: Mapping[str, Any]) -> None:
    """Print one JSON object. Dataclasses become objects, arrays lists, and infinities strings."""
    show(json.dumps(_plain(fields), allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind != "f" or np.isfinite(value).all():
            return value.tolist()
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, Diagnostic):
        line = value.span and value.span.line
        return {"message": value.message, "line": line, "notes": value.notes}
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def value_text(value: float, error: float | None = None) -> str:
    """Return seven digits of a number, or 0 if its `error` does not tell it from 0."""
    return "0" if abs(value) <= (error or 0) else f"{value:.7g}"
