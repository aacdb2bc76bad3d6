"""This module shares work that releases the GIL among threads, and keeps a solve's time limit."""

import math
import os
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.context import assigned
from mdpkit.errors import MdpError

T = TypeVar("T")
U = TypeVar("U")

_WORK_PER_THREAD = 150_000
"""The number of nonzeros whose backup takes about as long as waking a thread."""

_HEAD_START = 200_000
"""The number of nonzeros that the calling thread gets through while the others wake."""

_WORK_PER_CALL = 2_000_000
"""The number of nonzeros that any of our kernels gets through before a user could notice."""

_CHUNK = 1 << 16
"""The number of items whose temporary arrays stay in the cache."""

_is_confined: ContextVar[bool] = ContextVar("is_confined", default=False)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class Stopped(Exception):
    """A limit on time or on iterations was reached. `values` are the latest, if there are any."""

    def __init__(self, reason: str, values: Any = None) -> None:
        super().__init__(reason)
        self.values = values


@contextmanager
def time_limited(seconds: float) -> Iterator[None]:
    """Make `check_time` and `interruptible` raise `Stopped` once `seconds` have passed."""
    with assigned(_deadline, time.monotonic() + seconds):
        yield


def time_left() -> float:
    """Return the seconds until the time limit, which are infinite if there is none."""
    return _deadline.get() - time.monotonic()


def check_time(values: Any = None) -> None:
    """Raise `Stopped`, with the latest `values`, if the time limit has passed."""
    if time_left() < 0:
        raise Stopped("the time limit was reached", values)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep the work on the calling thread, as where a scheduler has a task on every core."""
    with assigned(_is_confined, True):
        yield


def thread_count() -> int:
    """Return `MDPKIT_THREADS` if it is set, else the number of cores that this process may use."""
    if _is_confined.get():
        return 1
    if setting := os.environ.get("MDPKIT_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise MdpError(f"MDPKIT_THREADS must be a whole number of at least 1, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits a pool but none of its threads.
    # Its threads share no work in turn, for which they would wait on each other.
    return ThreadPoolExecutor(threads, "mdpkit", _is_confined.set, (True,))


def in_parallel(task: Callable[[T], U], jobs: Sequence[T], is_large: bool = True) -> list[U]:
    """Return the result of `task` on each of `jobs`, with threads only if the work `is_large`."""
    if len(jobs) < 2 or not is_large or thread_count() == 1:
        return list(map(task, jobs))
    return list(_pool(os.getpid(), thread_count()).map(task, jobs))


def in_parts(
    task: Callable[[int, int], T],
    size: int,
    work: int,
    work_before: Callable[[int], int] | None = None,
) -> list[T]:
    """Return `task(first, stop)` for consecutive parts of `range(size)`, from several threads.

    All the parts together touch `work` nonzeros. Where that work is uneven, `work_before` says how
    much of it comes before an item.
    """
    if work < 2 * _WORK_PER_THREAD:
        return [task(0, size)]
    threads = min(thread_count(), work // _WORK_PER_THREAD)
    count = threads * (1 + work // (threads * 4 * _WORK_PER_CALL))
    # The caller does more than its share, so that it is not woken in turn by the last to finish.
    ends = (_HEAD_START + (work - _HEAD_START) * part // count for part in range(1, count))
    cuts = [
        bisect_left(range(size), end, key=work_before) if work_before else size * end // work
        for end in ends
    ]
    parts = list(pairwise([0, *cuts, size]))
    results = []
    for batch in range(0, count, threads):
        own, *others = parts[batch : batch + threads]
        futures = [_pool(os.getpid(), thread_count()).submit(task, *part) for part in others]
        results += [task(*own), *(future.result() for future in futures)]
    return results


def in_chunks(task: Callable[[slice], object], size: int) -> None:
    """Call `task` on small consecutive slices of `size` items, with threads if there are many."""

    def run(first: int, stop: int) -> None:
        for start in range(first, stop, _CHUNK):
            task(slice(start, min(start + _CHUNK, stop)))

    in_parts(run, size, size)


def gather(table: NDArray[Any], indices: NDArray[Any]) -> NDArray[Any]:
    """Return `table[indices]` for valid indices, several times as fast where they are many."""
    result = np.empty(len(indices), table.dtype)
    in_chunks(lambda part: table.take(indices[part], out=result[part], mode="clip"), len(indices))
    return result


def mark(mask: NDArray[np.bool_], indices: NDArray[Any]) -> None:
    """Set `mask[indices]`, as quickly as `gather` reads."""
    in_chunks(lambda part: mask.__setitem__(indices[part].astype(np.intp), True), len(indices))


def extremes(array: NDArray[Any]) -> tuple[float, float]:
    """Return the least and the greatest entry, with one pass over the memory of a large array."""
    if not isinstance(array, np.ndarray) or len(array) <= 4 * _CHUNK:
        return float(array.min()), float(array.max())
    found: list[Any] = []
    in_chunks(lambda part: found.extend((array[part].min(), array[part].max())), len(array))
    return float(np.min(found)), float(np.max(found))


def meanwhile(work: int, function: Callable[[], T]) -> Callable[[], T]:
    """Return a way to get the result of a call, which starts now if that is worth a thread.

    The time limit applies to the wait for the result, and not to the call.
    """
    if work < _WORK_PER_THREAD or thread_count() == 1:
        return cache(function)
    with time_limited(math.inf):
        return partial(_finish, start_daemon(function)[0])


def interruptible(work: int, function: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call a long function so that neither Ctrl-C nor the time limit has to wait for it.

    If one of those comes first, the call runs on and its result is dropped.
    """
    check_time()
    if work < _WORK_PER_CALL:
        return function(*args, **options)
    return _finish(start_daemon(partial(function, *args, **options))[0])


def start_daemon(function: Callable[[], T]) -> tuple[Future[T], threading.Thread]:
    """Start a call in a daemon thread, which does not hold up the exit after Ctrl-C."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=(call,), daemon=True)
    thread.start()
    return future, thread


def _finish(future: Future[T]) -> T:
    while not wait([future], timeout=0.1).done:
        check_time()
    return future.result()
