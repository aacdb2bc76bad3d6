"""Sharing batches among threads. NumPy lets go of the interpreter while it works on one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from mdpkit.core.threads import thread_count

Job = TypeVar("Job")
Result = TypeVar("Result")


def in_parallel(
    task: Callable[[Job], Result], jobs: Sequence[Job], is_large: bool = True
) -> list[Result]:
    if len(jobs) < 2 or not is_large or thread_count() == 1:
        return list(map(task, jobs))
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(thread_count())
    try:
        return list(pool.map(task, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
