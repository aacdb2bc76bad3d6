"""Timing contestants side by side, and printing the result."""

import gc
import statistics
import time

import numpy as np

import mdpkit


def median_time(contestant, *, budget=3.0, repeats=15):
    """The median seconds of up to `repeats` runs after a warm-up, and the last run's values.

    One whose warm-up takes longer than `budget` seconds is timed just once. Even that one gets its
    warm-up, since memory that a process touches for the first time can double its time.
    """
    times = []
    while len(times) <= repeats and (len(times) < 4 or sum(times) < budget):
        call, read = contestant()
        gc.collect()
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if times[0] > budget and len(times) > 1:
            break
    return statistics.median(times[1:]), read(result)


def ours(build, run=mdpkit.solve, **options):
    """mdpkit as a contestant, on a fresh model each time. It reads as the whole result."""

    def contestant():
        mdp = build()
        return lambda: run(mdp, **options), lambda result: result

    call, _ = contestant()
    call()  # Loading or compiling the kernels happens once in a process.
    return contestant


def geometric_mean(ratios):
    return float(np.exp(np.mean(np.log(ratios))))


def row(*cells):
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
