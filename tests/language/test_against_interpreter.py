"""The compiler gives what a plain interpreter gives, for constructs in any combination."""

from collections import defaultdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mdpkit
from mdpkit.core import paths
from mdpkit.language.evaluation import budget
from mdpkit.language.exploration import factoring, terms
from tests.language import forms, tabulate
from tests.language.interpreter import END, Invalid, interpret
from tests.language.programs import programs

pytestmark = pytest.mark.filterwarnings("ignore::mdpkit.errors.ModelWarning")

seeded = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=HealthCheck,
)

# A variable that never changes leaves the model as it is, but not the way it is searched for.
BOXES = {"small": "0..0", "too large to list": "0..10**9", "beyond 64 bits": "0..2**62"}


def assert_same(mdp, start, model):
    def order(state):
        if state == END:
            return (9,)
        x, flag, colour, *rest = state
        return x, flag, ("green", "red", "blue").index(colour), *rest

    tabulate.check_storage(mdp)
    names = [state if state == END else state[:-1] for state in tabulate.states(mdp)]
    assert names == sorted(model, key=order)
    assert mdp.start.tolist() == pytest.approx([float(start.get(name, 0)) for name in names])
    assert mdp.terminal.tolist() == [model[name] is None for name in names]
    matrix, outcomes = mdp.transitions.toarray(), mdp.outcomes
    for state, name in enumerate(names):
        assert mdp.actions(state) == list(model[name] or "-")
        for pair, expected in enumerate((model[name] or {}).values(), mdp.offsets[state]):
            found, row = {}, defaultdict(float)
            for k in range(*outcomes.offsets[pair : pair + 2]):
                found[names[outcomes.next_states[k]], outcomes.rewards[k]] = outcomes.probabilities[
                    k
                ]
                row[outcomes.next_states[k]] += outcomes.probabilities[k]
            assert found.keys() == expected.keys()
            assert all(abs(found[key] - expected[key]) < 1e-12 for key in found)
            assert all(abs(matrix[pair, following] - p) < 1e-12 for following, p in row.items())
            mean = sum(chance * reward for (_, reward), chance in expected.items())
            assert abs(mdp.rewards[pair] - mean) <= 1e-12 * (1 + abs(mean))


@pytest.mark.parametrize("form", [forms.flat, forms.factored])
@pytest.mark.parametrize("box", BOXES.values(), ids=BOXES)
@settings(seeded, max_examples=40)
@given(program=programs(), batch=st.sampled_from([7, 2048]))
def test_generated_programs(form, box, program, batch):
    text = f"{program.text()}\nvar unused: {box} = 0"
    with pytest.MonkeyPatch.context() as patch, form():
        patch.setattr(budget, "FIRST_BATCH", batch)
        if batch == 7:
            # Take the ways that are meant for large models.
            patch.setattr(paths, "_FEW_EDGES", 0)
            patch.setattr(terms, "repays_kernel", lambda work: True)
            patch.setattr(factoring, "_STATES_AT_ONCE", 16)
        try:
            start, model = interpret(program)
        except Invalid:
            with pytest.raises(mdpkit.ModelError, match="in state"):
                mdpkit.loads(text)
        else:
            assert_same(mdpkit.loads(text), start, model)


def by_pair(mdp, model):
    """The interpreter's outcomes of each pair that is no terminal state's, by its number."""
    for state, name in enumerate(tabulate.states(mdp)):
        actions = model[name if name == END else name[:-1]] or {}
        yield from enumerate(actions.values(), mdp.offsets[state])


def mean(outcomes, of=lambda amount: amount):
    return float(sum(chance * of(amount) for (_, amount), chance in outcomes.items()))


@pytest.mark.parametrize("form", [forms.flat, forms.factored])
@settings(seeded, max_examples=15)
@given(program=programs(timed=True))
def test_generated_amounts_and_durations(form, program):
    text = f"{program.text()}\nvar unused: 0..0\naction idle {{ measure a: 0; cost b: 0; takes 1 }}"
    idle = ("idle", None, "true", (("takes", "1"),))
    program = program._replace(actions=[*program.actions, idle])
    try:
        start, counted = interpret(program, {"a": 2, "b": -0.5, "cost": 1})
    except Invalid:
        return
    with form():
        mdp = mdpkit.loads(text, objective="minimize average(reward=cost + 2 * (a - b / 4))")
        assert_same(mdp, start, counted)
        for name in "a", "b", "reward", "cost":
            for pair, outcomes in by_pair(mdp, interpret(program, {name: 1})[1]):
                assert mdp.amounts[name][pair] == pytest.approx(mean(outcomes), abs=1e-12)
    drawn = mdp.build_durations and mdp.build_durations()
    names = [name if name == END else name[:-1] for name in tabulate.states(mdp)]
    for pair, outcomes in by_pair(mdp, interpret(program, {"time": 1})[1]):
        assert mdp.durations[pair] == pytest.approx(mean(outcomes, lambda time: time or 1))
        expected = defaultdict(float)
        for (following, time), chance in outcomes.items():
            expected[following, time or 1] += float(chance)
        if drawn:
            own = range(*drawn.offsets[pair : pair + 2])
            law = {
                (names[drawn.next_states[k]], drawn.rewards[k]): drawn.probabilities[k] for k in own
            }
            assert law == pytest.approx(expected)
        else:
            assert len({time for _, time in expected}) == 1
