"""This module passes the progress of long jobs to a listener, such as the command line's bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mdpkit.core.context import assigned

Listener = Callable[[str, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(activity: str, fraction: float | None = None) -> None:
    """Say what is going on and, if it is known, which share of it is done."""
    if listener := _listener.get():
        listener(activity, fraction)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send reports to `listener`. `None` silences the parts of a job that reports as a whole."""
    with assigned(_listener, listener):
        yield
