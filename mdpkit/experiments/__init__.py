"""This package reproduces textbook experiments, most of them from Sutton and Barto."""

from __future__ import annotations

from collections.abc import Callable

from mdpkit.core.arguments import whole_number
from mdpkit.errors import MdpError, unknown
from mdpkit.experiments.barrier import barrier_grid
from mdpkit.experiments.finding import Finding
from mdpkit.experiments.mazes import blocking_maze, dyna_maze, maze_sizes, shortcut_maze
from mdpkit.experiments.temporal_difference import cliff_walking, maximization_bias, random_walk

__all__ = ["EXPERIMENTS", "Finding", "reproduce"]

EXPERIMENTS: dict[str, Callable[..., Finding]] = {
    experiment.__name__: experiment
    for experiment in (
        *(barrier_grid, random_walk, cliff_walking, maximization_bias),
        *(dyna_maze, blocking_maze, shortcut_maze, maze_sizes),
    )
}


def reproduce(name: str, *, runs: int | None = None, seed: int = 0) -> Finding:
    """Run one of the textbook experiments.

    Args:
        name: A name that `mdpkit reproduce --help` lists, such as "cliff_walking".
        runs: The runs of each agent, in place of the experiment's own number.
        seed: The seed of those runs.

    Returns:
        The `summary`, the `columns()` and the `figure()`.

    Raises:
        MdpError: There is no such experiment, or a number is out of range.
    """
    options = {} if runs is None else {"runs": whole_number("runs", runs, 1)}
    return EXPERIMENTS[experiment_name(name)](seed=whole_number("the seed", seed), **options)


def experiment_name(name: str) -> str:
    """Return the key in `EXPERIMENTS` for a name, which may have hyphens."""
    if (key := str(name).replace("-", "_")) in EXPERIMENTS:
        return key
    raise MdpError(unknown("experiment", name, EXPERIMENTS))
