"""The far tails of distributions, where doubles overflow and underflow, against exact fractions."""

from fractions import Fraction
from math import comb

import numpy as np
import pytest

import mdpkit


def test_a_binomial_of_many_trials_has_its_exact_masses():
    n, p = 1500, Fraction(3, 10)
    mdp = mdpkit.loads(
        f"var x: -1..{n} = -1\naction draw {{ x ~ binomial({n}, 0.3) }}\n"
        "terminal when x >= 0\nmaximize total"
    )
    exact = np.array([float(comb(n, k) * p**k * (1 - p) ** (n - k)) for k in range(n + 1)])
    assert mdp.transitions[[0]].toarray()[0, 1:] == pytest.approx(exact, rel=1e-9, abs=1e-300)


@pytest.mark.parametrize(
    "draw", ["binomial(400, 0.01)", "poisson(0.5, max=400)", "geometric(0.99, max=400)"]
)
def test_a_trap_too_unlikely_for_doubles_is_still_a_trap(draw):
    mdp = mdpkit.loads(
        f"""
        var trapped: bool = false
        action draw when not trapped {{
            k ~ {draw}
            if k == 400 {{ trapped = true }} else {{ stop }}
        }}
        action sit when trapped {{ cost 1 }}
        minimize total
        """
    )
    assert mdpkit.solve(mdp).start_value == np.inf
