"""Discounted logit choice, by Newton's method on the soft Bellman equation.

A Newton step evaluates the softmax policy of the current values, so this is soft policy iteration.
It converges from anywhere, and quadratically near the end (Rust, 1987).
"""

from dataclasses import replace

import numpy as np

from mdpkit.core.logit import soft_maximum
from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.solvers.accuracy import Tolerance, is_acceptable
from mdpkit.solvers.certificate.contraction import logit_error, soft_rounding
from mdpkit.solvers.certificate.residuals import residuals
from mdpkit.solvers.job import Job, Uncertified
from mdpkit.solvers.methods import improve
from mdpkit.solvers.objectives.answer import Answer
from mdpkit.solvers.problem import TINY, Problem, Reals

_FORCING = 0.01
"""The share of the residual that an evaluation may leave."""

_NEGLIGIBLE = 1e-12
"""A pair with less probability hardly changes a Newton step, so its row is left out."""


def solve_logit(problem: Problem, scale: float, job: Job) -> Answer:
    """Return the fixed point of the soft Bellman operator, and each state's likeliest pair."""
    job.using("policy-iteration")
    start = job.resumed(problem, None)
    values: Reals = _newton(
        problem, problem.terminal_values if start is None else start, scale, job
    )
    error = logit_error(problem, values, scale)
    if job.tol < error < np.inf and problem.is_flat:
        # Near a discount of 1, even the nearest doubles leave too large a residual.
        values = _newton(problem, values.astype(np.longdouble), scale, job)
        error = logit_error(problem, values, scale)
    values = values.astype(float)
    errors = (error + EPSILON * np.abs(values)) * ~problem.decided
    if not (error < np.inf and is_acceptable(replace(problem, sign=0), values, errors, job.tol)):
        raise Uncertified()
    return Answer(values, errors, problem.greedy(values)[1])


def _newton(problem: Problem, values: Reals, scale: float, job: Job) -> Reals:
    """Improve `values` until their residuals are small enough, or are lost in rounding."""
    offsets, allowed, last = problem.operator.offsets, np.inf, np.inf
    while True:
        job.spend(1, values.astype(float, copy=False))
        found, errors = (each.astype(float, copy=False) for each in residuals(problem, values))
        changes, probabilities = soft_maximum(found, offsets, scale)
        changes[problem.decided] = 0.0
        residual, size = np.abs(changes).max(), float(np.abs(values).max())
        aim = job.tol / 4 * (1 - problem.discount) * min(max(size, TINY), 1.0)
        noise = np.add.reduceat(probabilities * errors, offsets[:-1]) + soft_rounding(
            problem, scale
        )
        floor = noise.max() + np.finfo(values.dtype).eps * size
        if not aim < residual < np.inf or last / 2 < residual < 100 * floor:
            return values
        allowed, last = max(min(allowed / 2, _FORCING * residual), aim / 2, floor / 8), residual
        chain = _chain(problem, probabilities).with_rewards(changes)
        values = values + improve(chain, None, Tolerance(allowed), job.auxiliary()).values


def _chain(problem: Problem, probabilities: Floats) -> Problem:
    operator = problem.operator
    if problem.is_flat and not (is_kept := probabilities >= _NEGLIGIBLE).all():
        kept, pairs = problem.keeping(is_kept)
        operator, probabilities = kept.operator, probabilities[pairs]
        probabilities /= operator.by_pair(np.add.reduceat(probabilities, operator.offsets[:-1]))
    return replace(problem, operator=operator.mix(probabilities), sign=0)
