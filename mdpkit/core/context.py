"""This module gives a context variable a value for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def assigned(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give `variable` this value within the block, and its former value however the block ends."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
