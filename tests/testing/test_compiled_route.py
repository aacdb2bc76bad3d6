"""Small random models, sent down the route of large ones: numba's kernels and ordered sweeps."""

import pytest

import mdpkit
from mdpkit import Average, Discounted, Horizon, Reach, Total
from mdpkit.solvers import posing
from mdpkit.solvers.api import methods_for
from mdpkit.testing import check_solver


@pytest.mark.parametrize("method", ["value-iteration", "modified-policy-iteration", "gauss-seidel"])
def test_the_kernels_agree_with_the_vectorized_route(method, monkeypatch):
    def solver(mdp):
        with monkeypatch.context() as patch:
            patch.setattr(posing, "is_large", lambda *_: True)
            return mdpkit.solve(mdp, method=method if method in methods_for(mdp) else "auto")

    check_solver(solver, objective=[Discounted, Total, Horizon, Average, Reach], examples=60)
