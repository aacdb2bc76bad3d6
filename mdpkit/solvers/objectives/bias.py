"""The constant that the optimality equations leave open in the bias of each end component."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.bounds.gains import optimal_gains
from mdpkit.solvers.graph.components import EndComponents, end_components
from mdpkit.solvers.job import Job, Uncertified
from mdpkit.solvers.methods.iterate import SlowMixing
from mdpkit.solvers.operators.sharded import ShardedChain
from mdpkit.solvers.problem import Bounds, Problem


class RelativeValues(NamedTuple):
    """A bias up to a constant in each closed set of `states`. The sets differ in their `labels`."""

    values: Floats
    states: Mask
    labels: Ints

    def centred(self, chain: Problem, job: Job) -> Floats:
        """Return the values, shifted in each set to a long-run mean of 0 in a policy's `chain`.

        That is a gain with the values as rewards, so it costs about as much as they did.
        """
        chain = replace(chain.with_rewards(self.values.copy()), sign=0, decided=~self.states)
        sets = EndComponents(chain.operator, self.states, self.states, self.labels)
        if isinstance(chain.operator, ShardedChain):
            return self._shifted(chain, sets, sets, job)
        if not (chain.is_flat or self.labels.any()):
            with suppress(SlowMixing):
                return self._shifted(replace(chain, may_be_multichain=True), sets, sets, job)
        return self._shifted(chain, sets, end_components(chain.operator, self.states), job)

    def _shifted(
        self, chain: Problem, sets: EndComponents, classes: EndComponents, job: Job
    ) -> Floats:
        enough = job.tol * max(1, np.abs(self.values).max()) / 8
        job = job.auxiliary("finding the bias", 4 * enough)
        try:
            gains = optimal_gains(chain, classes, job, lambda found: found.errors.max() <= enough)
            means = gains.bounds
        except Uncertified as failure:
            # No proven bound rests on the shift, so the best estimate of it will do.
            means = cast(Bounds, failure.bounds)
        shifts = sets.highest(np.where(classes.states, means.values, -np.inf))
        return np.where(self.states, self.values - shifts, 0.0)
