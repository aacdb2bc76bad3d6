"""Threads for kernels, which release the GIL."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from mdpkit.core.threads import thread_count

T = TypeVar("T")

_WORK_PER_THREAD = 150_000
"""Nonzeros whose backup takes about as long as waking a thread."""

_WORK_PER_CALL = 2_000_000
"""Nonzeros that any of our kernels gets through before a user could notice."""


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits a pool but none of its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix="mdpkit")


def in_parts(task: Callable[[int, int], T], size: int, work: int) -> list[T]:
    """`task(first, stop)` for consecutive parts of `range(size)`, which touch `work` nonzeros."""
    if work < 2 * _WORK_PER_THREAD:
        return [task(0, size)]
    threads = min(thread_count(), work // _WORK_PER_THREAD)
    count = threads * (1 + work // (threads * 4 * _WORK_PER_CALL))
    parts = list(pairwise(size * part // count for part in range(count + 1)))
    results = []
    for batch in range(0, count, threads):
        own, *others = parts[batch : batch + threads]
        futures = [_pool(os.getpid(), thread_count()).submit(task, *part) for part in others]
        results += [task(*own), *(future.result() for future in futures)]
    return results


def interruptible(work: int, function: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call a function that cannot be cut into parts, so that Ctrl-C need not wait for it."""
    if work < _WORK_PER_CALL:
        return function(*args, **options)
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(call,), daemon=True).start()
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()
