"""This module shows the results of `mdpkit learn`, as tables or as the fields of its JSON."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mdpkit.analysis.statistics import median_interval
from mdpkit.display.alignment import aligned
from mdpkit.errors import counted
from mdpkit.learning import Curve, Estimate, Run, curves_of, labels
from mdpkit.learning.protocol import settings_of

_ROWS = 10


def learning_fields(runs: Sequence[Run], measure: str | None) -> dict[str, Any]:
    """Return each agent's settings, whole curve and totals, for `--json`."""
    curves, agents = [run.curve(measure) for run in runs], []
    for run, curve in zip(runs, curves, strict=True):
        agents.append(
            {"agent": run.agent.name, "settings": settings_of(run.agent)}
            | {k: getattr(curve, k) for k in ("at", "mean", "low", "high", "optimum", "is_median")}
            | _totals(run)
            | {"notes": run.notes}
        )
    heading = {"measure": curves[0].measure, "unit": curves[0].unit, "runs": len(runs[0].steps)}
    return heading | {"optimal_value": runs[0].optimal_value, "agents": agents}


def _totals(run: Run) -> dict[str, Any]:
    return {
        "policy_value": run.policy_value if run.has_table else None,
        "steps": run.steps,
        "updates": run.updates if run.counts_updates else None,
        "truncated": np.ma.filled(run.truncated, False).sum(axis=1),
    }


def learning_text(runs: Sequence[Run], measure: str | None) -> str:
    """Return a table of the curves, a table of the runs' ends, and any notes."""
    last = min(run.curve(measure, points=1).at[-1] for run in runs)
    curves = curves_of(runs, measure, points=_ROWS, last=last)
    count = len(runs[0].steps)
    over = "in one run" if count == 1 else f"as the mean of {count:,} runs, with 95% confidence"
    heading = f"{curves[0].title.capitalize()}, {over}"
    notes = [note.render("note") for note in next((run.notes for run in runs if run.notes), ())]
    if np.isnan(runs[0].optimal_value):
        notes += ["note: the optimum could not be proven; `mdpkit solve` says why"]
    return "\n\n".join([heading, _curve_table(curves), _final_table(runs), *notes])


def _curve_table(curves: Sequence[Curve]) -> str:
    first = curves[0]
    rows = [[first.unit, *(curve.label for curve in curves), "optimum"]]
    for i, (before, at) in enumerate(pairwise([0, *first.at])):
        is_block = first.measure in ("return", "length") and at > before + 1
        means = [
            Estimate(curve.mean[i], 0 if curve.is_median else curve.high[i] - curve.mean[i])
            for curve in curves
        ]
        # Where the world changes, one agent's n-th episode may be in another world than another's.
        optima = sorted(curve.optimum[i] for curve in curves)
        optimum = " to ".join(dict.fromkeys(str(Estimate(optima[end])) for end in (0, -1)))
        rows += [[f"{before + 1:,}-{at:,}" if is_block else f"{at:,}", *map(str, means), optimum]]
    return aligned(rows, ">" * len(rows[0]))


def _final_table(runs: Sequence[Run]) -> str:
    ends = [["at the end", "greedy policy's value", "steps", "updates", "truncated episodes"]]
    for name, run in zip(labels([run.agent for run in runs]), runs, strict=True):
        ends += [[name, *map(_summary, _totals(run).values())]]
    ends += [["optimum", str(Estimate(runs[0].optimal_value)), "", "", ""]]
    return aligned(ends, "<>>>>")


def _summary(samples: Any) -> str:
    """Return the mean over runs; or, if some have no finite value, the median and their share."""
    if samples is None:
        return "-"
    if np.isfinite(samples).all():
        return str(Estimate.of(samples))
    others = np.unique(samples[~np.isfinite(samples)], return_counts=True)
    shares = [f"{Estimate(value)} in {count:,}" for value, count in zip(*others, strict=True)]
    summary = f"{', '.join(shares)} of {counted(len(samples), 'run')}"
    median = median_interval(samples)[0]
    return f"median {Estimate(median)}; {summary}" if np.isfinite(median) else summary
