"""Several agents' runs side by side."""

from collections.abc import Sequence

import numpy as np

from mdpkit.core.tables import Columns
from mdpkit.errors import MdpError
from mdpkit.learning.agents import labels
from mdpkit.learning.curves import Curve
from mdpkit.learning.run import Run


def curves_of(
    runs: Sequence[Run], measure: str | None = None, points: int | None = None
) -> list[Curve]:
    """The curves of several agents, which must measure the same thing."""
    if not runs or not all(isinstance(run, Run) for run in runs):
        raise MdpError("expected one or more results of `learn`")
    curves = [run.curve(measure, points=points) for run in runs]
    if len(titles := sorted({curve.title for curve in curves})) > 1:
        raise MdpError(f"these curves cannot be compared: they show {' and '.join(titles)}")
    return curves


def compare(runs: Sequence[Run], measure: str | None = None) -> Columns:
    """The curves of several agents as one table, one under another, with a column `agent`."""
    tables = [curve.columns() for curve in curves_of(runs, measure)]
    names = np.array(labels([run.agent for run in runs]), object)
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return {"agent": names.repeat([len(table["optimum"]) for table in tables])} | columns
