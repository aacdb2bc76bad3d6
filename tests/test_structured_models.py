"""The models that factor give the published or independently computed values."""

import pytest

import mdpkit
from tests.benchmarks import by_hand, economics, operations
from tests.language import forms


def solved(name, **params):
    return mdpkit.solve(mdpkit.load(name, params=params))


def test_perishable():
    assert solved("perishable").start_value == pytest.approx(1603.597427, abs=2e-6)
    expected = by_hand.perishable(life=3, lead=1)
    assert solved("perishable", life=3).start_value == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(("lead", "cost"), [(1, 4.040711), (2, 4.395295), (3, 4.598719)])
def test_lost_sales(lead, cost):
    """Zipkin's costs, to more digits."""
    assert solved("lost_sales", lead=lead).start_value == pytest.approx(cost, abs=2e-6)


@pytest.mark.parametrize("size", [(30, 15), (60, 25)])
def test_savings(size):
    solution = solved("savings", points=size[0], levels=size[1])
    assert solution.values[0] == pytest.approx(by_hand.savings(*size), abs=2e-6)


@pytest.mark.parametrize(
    ("model", "params"),
    [
        pytest.param(each.MODELS[name], params, id=name)
        for each in (operations, economics)
        for name, params in each.SMALL.items()
    ],
)
def test_a_model_of_the_benchmark_agrees_with_its_solver_in_numpy(model, params):
    text, _, baseline, state = model
    with forms.factored():
        values = mdpkit.solve(mdpkit.loads(text, params=params)).values
    assert values[state] == pytest.approx(baseline(**params), abs=3e-6)
