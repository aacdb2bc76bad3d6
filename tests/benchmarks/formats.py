"""Files and pictures of a slippery square maze, at a size and at ten times that.

python -m tests.benchmarks.formats [STATES]    # 100,000 by default
"""

import csv
import math
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import mdpkit
from mdpkit import formats, plot
from tests.benchmarks.timing import header, median_time, row


def maze(states):
    """About this many free cells, among 10% of scattered walls."""
    side = round(math.sqrt(states / 0.9))
    cells = np.where(np.random.default_rng(0).random((side, side)) < 0.1, "#", ".")
    cells[:3, :3] = cells[-3:, -3:] = "."
    cells[0, 0], cells[-1, -1] = "S", "G"
    rows = "\n".join(map("".join, cells))
    rules = 'moves up, down, left, right slip 0.2 { cost 1 }\ntile "G" terminal\nminimize total'
    return mdpkit.loads(f'grid """\n{rows}\n"""\n{rules}')


def seconds(job):
    """The median time, and the result."""
    return median_time(lambda: (job, lambda result: result), repeats=5)


def rows_of(path):
    with path.open(newline="") as file:
        return sum(1 for _ in csv.reader(file)) - 1


def measure(states, folder):
    mdp, times = maze(states), {}
    solution = mdpkit.solve(mdp)
    ours, theirs, table = (folder / name for name in ("ours.umb", "storm.umb", "table.csv"))

    times["`--csv`"], _ = seconds(lambda: formats.write_csv(table, solution.columns()))
    assert rows_of(table) == mdp.n_states
    times["`--plot`, PNG"], _ = seconds(lambda: plot.save(plot.grid(solution), folder / "map.png"))
    times["`to_pandas`"], frame = seconds(solution.to_pandas)
    assert len(frame) == mdp.n_states
    times["export, CSV"], _ = seconds(lambda: formats.export(mdp, table))
    assert rows_of(table) == len(mdp.outcomes.rewards)
    times["export, UMB"], _ = seconds(lambda: formats.export(mdp, ours))
    times["its bytes alone, read"], _ = seconds(lambda: len(ours.read_bytes()))
    times["load, UMB"], again = seconds(lambda: mdpkit.load(ours))
    assert (again.transitions != mdp.transitions).nnz == 0
    try:
        import stormpy
    except ImportError:
        return times
    times["the same in Storm"], model = seconds(lambda: stormpy.build_model_from_umb(ours))
    stormpy.io.export_to_umb(model, theirs)
    objective = "minimize total(until=terminal)"
    times["load, Storm's gzip"], again = seconds(lambda: mdpkit.load(theirs, objective=objective))
    assert (again.transitions != mdp.transitions).nnz == 0
    times["the same, in Storm"], _ = seconds(lambda: stormpy.build_model_from_umb(theirs))
    return times


def main(states=100_000):
    with TemporaryDirectory() as folder:
        _, small, large = (measure(size, Path(folder)) for size in (100, states, 10 * states))
    header("seconds", f"{states:,} states", f"{10 * states:,} states")
    for job in small:
        row(job, small[job], large[job])


if __name__ == "__main__":
    # The larger CSV export is past the default limit.
    os.environ.setdefault("MDPKIT_MAX_CHARACTERS", "1e10")
    main(*map(int, sys.argv[1:]))
