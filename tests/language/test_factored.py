"""A factored model is the same model as its flat form, and works where that cannot fit."""

import json
import pickle
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mdpkit
from mdpkit.cli import main
from mdpkit.core import conditioning, support, tensors
from mdpkit.core.dead_ends import dead_ends
from mdpkit.language import Model
from mdpkit.language.exploration import afterstates, staging, terms
from mdpkit.language.review import review
from tests.benchmarks import by_hand, operations, texts
from tests.language import forms
from tests.language.programs import programs
from tests.language.tabulate import compiled, states
from tests.language.test_against_interpreter import seeded

pytestmark = pytest.mark.filterwarnings("ignore::mdpkit.errors.ModelWarning")

FORMS = pytest.mark.parametrize("form", [forms.flat, forms.factored])

# 4,096 states that each lead to all the others in 30 ways: 5e8 transitions.
HUGE = """var level[3]: 0..15
    action push(n: 0..29) {
        cost n / 8
        for i in 0..2 {
            level[i] ~ binomial(15, (1 + level[i] + n * (i == 0)) / 50)
            reward level[i]
        }
    }
    maximize discounted(0.9)"""


@pytest.fixture(scope="module")
def huge():
    return mdpkit.loads(HUGE)


def both(text, form=forms.factored):
    with forms.flat():
        flat = compiled(text)
    with form():
        return flat, compiled(text)


def assert_same_operator(operator, matrix):
    rng = np.random.default_rng(0)
    n_pairs, n_states = matrix.shape
    values, weights = rng.normal(size=n_states), rng.random(n_pairs)
    some_states, some_pairs = rng.random(n_states) < 0.2, rng.random(n_pairs) < 0.2
    chosen = rng.integers(n_pairs, size=5)
    assert ((operator.tocsr() > 0) != (matrix > 0)).nnz == 0
    assert operator.flat_size >= matrix.nnz
    assert abs(operator.rows(chosen) - matrix[chosen]).max() < 1e-13
    assert operator.expect(values) == pytest.approx(matrix @ values, abs=1e-12)
    assert operator.push(weights) == pytest.approx(weights @ matrix, abs=1e-11)
    assert operator.entering(some_states).tolist() == (matrix @ some_states > 0).tolist()
    assert operator.successors(some_pairs).tolist() == (some_pairs @ matrix > 0).tolist()
    highest = np.where(matrix.toarray() > 0, values, -np.inf).max(axis=1)
    assert operator.highest(values).tolist() == highest.tolist()
    part = operator.restrict(chosen)
    assert part.expect(values) == pytest.approx(matrix[chosen] @ values, abs=1e-12)
    assert part.push(np.ones(5)) == pytest.approx(np.ones(5) @ matrix[chosen], abs=1e-12)
    assert abs(part.tocsr() - matrix[chosen]).max() < 1e-13


def assert_samples_occur(mdp, table):
    rng = np.random.default_rng(0)
    pairs, uniforms = rng.integers(mdp.n_pairs, size=50), rng.random(50)
    drawn = list(zip(*(each.tolist() for each in mdp.sample(pairs, uniforms)), strict=True))
    assert drawn == list(map(mdp.sampler, pairs.tolist(), uniforms.tolist()))
    for pair, (state, reward) in zip(pairs, drawn, strict=True):
        own = slice(*table.offsets[pair : pair + 2])
        assert ((table.next_states[own] == state) & (table.rewards[own] == reward)).any()


@settings(seeded, max_examples=40)
@given(programs(), st.sampled_from([forms.factored, forms.layered]))
def test_generated_programs_are_the_same_in_both_forms(program, form):
    try:
        with forms.flat():
            mdpkit.loads(program.text())
    except mdpkit.ModelError as error:
        nearest = error.diagnostics[0]
    else:
        flat, factored = both(program.text(), form)
        assert states(factored) == states(flat)
        assert factored.has_same_pairs(flat)
        assert_same_operator(factored.operator, flat.transitions)
        assert_samples_occur(factored, flat.outcomes)
        for name in "reward", "cost":
            assert factored.amounts[name] == pytest.approx(flat.amounts[name], abs=1e-11)
        net = factored.amounts["reward"] - factored.amounts["cost"]
        assert factored.rewards == pytest.approx(net, abs=1e-11)
        return
    with form(), pytest.raises(mdpkit.ModelError) as caught:
        mdpkit.loads(program.text())
    found = caught.value.diagnostics[0]
    assert (found.message, found.span, found.notes[0]) == (
        nearest.message,
        nearest.span,
        nearest.notes[0],
    )


@pytest.mark.parametrize(
    "text",
    [
        # A grid, whose tiles stop, jump and replace the step.
        '''grid """S.A.\n.#..\nB..G"""
        moves up, down, left, right slip 0.2 { cost 1 }
        tile "A" { reward 5; goto "S" }
        tile "B" instead { chance { 0.5: stop; else: move right } }
        tile "G" terminal''',
        # A table, whose labels do not tell its rows.
        "table {\na go -> a prob 0.3 reward 1\na go -> b prob 0.7\nb go -> a reward 2\n}",
        # Draws under a condition, with a list that exists only there.
        """var x[3]: 0..2 = 0
        action go(open: bool) {
            if open {
                let odds = [[1, 1], [1, 2, 3], [4]][x[0]]
                for i in 0..2 { k ~ categorical(weights=odds); x[i] = k; reward k * i }
            } else { x[x[1]] = 1 }
        }""",
        # Stages between two chances to stop, and a change of the world.
        """param p = 0.25; var x: 0..5 = 0; var y: 0..5 = 0
        action go { x ~ uniform(0..y + (y < 5)); chance { p: stop; else: reward x } }
        each step { y ~ binomial(5, p); if y == x { stop }; cost y }
        after 5 steps set p = 0.5""",
        # Arguments that choose items, out of order and with a repeat, around one that does not.
        """var q[3]: 0..2
        action move(i: [2, 0, 2], n: 1..2, j: 0..2) when i != j and q[i] >= n {
            k ~ binomial(n, 0.3); q[i] -= k; q[j] = min(q[j] + k, 2); cost n + j * q[i]
        }
        action wait { q[1] ~ uniform(0..2) }""",
        # Choices that are no range, and afterstates that are no product.
        """var x: 0..9; var y: 0..9
        action go(n: 0..x, m: [y, 3]) when (n + y) % 3 != 1 or n == 0 {
            reward x / 8 + n / 4; cost m / 2; measure far: n * y
            d ~ uniform(0..1); x = max(min(x + y - n, 9) - d, 0); y = (x + 2 * m) % 10
        }""",
        # An argument whose fault lies only in states that cannot be reached.
        """var x: 0..5 = 0
        action go(n: 1..x + 1) { reward 1 / (5 - n); x ~ uniform(0..min(n, 2)) }""",
        # A guard whose parts read only some of the arguments, and items that one of them chooses.
        """var q[3]: 0..2
        action go(i: 0..2, n: 0..2, m: [1, 0]) when (
            q[i] >= n and [q[0], m] != [1, 1] and n // (m + q[1] + 1) < 2
        ) {
            k ~ binomial(n, 0.3); q[i] -= k; q[2] = max(q[2], m)
        }
        action wait { q[1] ~ uniform(0..2) }""",
        # Variables that ride along, and fill only a simplex.
        """var a: 0..6 = 0; var b: 0..6 = 0; var c: 0..6 = 0; var rain: 0..3 = 0
        action go(n: 0..6 - a - b) { c = b; b = a; a = n; rain ~ binomial(3, (1 + rain) / 5) }""",
        # Afterstates that would not fit in one integer.
        """var x[40]: 0..2 = 0; var k: 0..2 = 0
        action go(n: 0..2) { x = [(n + k + i) % 3 for i in 0..39]; k ~ uniform(0..2) }""",
    ],
)
def test_grids_tables_and_branches_are_the_same_in_both_forms(text):
    for flat, factored in zip(
        *([m, *(c.world for c in m.changes)] for m in both(text)), strict=True
    ):
        assert states(factored) == states(flat)
        assert factored.has_same_pairs(flat)
        assert factored.rewards == pytest.approx(flat.rewards)
        for name, amount in flat.amounts.items():
            assert factored.amounts[name] == pytest.approx(amount)
        assert_same_operator(factored.operator, flat.transitions)
        assert_samples_occur(factored, flat.outcomes)


@pytest.mark.parametrize(
    "step",
    [
        "for i in 0..2 { x[i] ~ binomial(3, (1 + x[i] + m) / 9); reward x[i] * m }",
        "for i in 0..2 { x[i] ~ binomial(x[i], (1 + m) / 4) }; m ~ binomial(2, (m + 1) / 4)",
        "m ~ uniform(0..2); for i in 0..2 { if i != m { x[i] ~ uniform(0..x[i]); cost x[i] } }",
        """for i in 0..2 { if i != n { k ~ poisson(1 + n, max=3 - x[i]); x[i] += k } }
        for i in 0..2 { x[i] ~ binomial(x[i], 0.9) }
        chance { 0.1: stop; else: reward x[0] }""",
    ],
)
def test_stages_that_pass_an_axis_on_are_taken_case_by_case(step, monkeypatch):
    monkeypatch.setattr(afterstates, "_FEW_VARIANTS", 0)
    monkeypatch.setattr(conditioning, "_LEAST_CASE", 1)
    monkeypatch.setattr(conditioning, "_CACHE_GAIN", np.inf)
    flat, factored = both(f"var x[3]: 0..3; var m: 0..2; action go(n: 0..2) {{ {step} }}")
    products = (p for each in factored.operator.branches for p in each.contraction._products)
    assert any(isinstance(product, tensors.Cases) for product in products)
    assert_same_operator(factored.operator, flat.transitions)
    assert factored.rewards == pytest.approx(flat.rewards, abs=1e-12)
    firsts = flat.offsets[:-1]
    values = np.random.default_rng(0).random(flat.n_states)
    expected = flat.transitions[firsts] @ values
    assert factored.operator.restrict(firsts).expect(values) == pytest.approx(expected)


def test_cases_do_not_each_read_a_tensor_that_one_product_would_share():
    mdp = mdpkit.loads(texts.EPIDEMIC, params={"people": 100})
    products = (p for each in mdp.operator.branches for p in each.contraction._products)
    assert not any(isinstance(product, tensors.Cases) for product in products)
    assert mdpkit.solve(mdp).start_value == pytest.approx(by_hand.epidemic(100), abs=2e-6)


@pytest.mark.parametrize("ending", ["", "chance { 0.1: stop; else: pass }"])
def test_actions_with_draws_of_their_own_share_the_stages_of_each_step(ending):
    flat, factored = both(f"""var q[3]: 0..4
        action serve(j: 0..2) {{ done ~ binomial(q[j], 0.7); q[j] -= done; reward done }}
        action wait {{ }}
        each step {{
            for i in 0..2 {{ k ~ poisson(1 + i, max=4 - q[i]); q[i] += k; cost k }}
            {ending}
        }}""")
    tails = [each.contraction.tail for each in factored.operator.branches]
    assert len(set(tails[-4:])) == 1
    assert tails[-1]
    assert_same_operator(factored.operator, flat.transitions)
    assert_same_operator(pickle.loads(pickle.dumps(factored.operator)), flat.transitions)
    assert factored.rewards == pytest.approx(flat.rewards, abs=1e-12)


def test_a_shared_stage_may_read_an_axis_that_only_some_actions_have_drawn():
    flat, factored = both(operations.ASSEMBLY.replace("= 59", "= 5").replace("= 16", "= 3"))
    (tail,) = {each.contraction.tail for each in factored.operator.branches}
    assert tail
    assert_same_operator(factored.operator, flat.transitions)


def test_stages_that_only_look_alike_are_not_shared():
    flat, factored = both("""var q[4]: 0..3
        action go(j: 0..3) {
            q[j] ~ uniform(0..q[j])
            for i in 0..3 { q[i] ~ binomial(3, (1 + q[i]) / (6 if i == j else 5)) }
        }""")
    assert_same_operator(factored.operator, flat.transitions)


def test_what_does_not_depend_on_the_action_is_stored_once():
    text = "var x: 0..99; action keep { }; {}; each step { x ~ binomial(99, (x + 1) / 101) }"
    with forms.factored():
        one, two = (compiled(text.replace("{};", more)) for more in ("", "action new { x = 0 };"))
    assert one.operator.stored_size == two.operator.stored_size == 100 * 100


def test_an_order_rides_along_while_the_demand_is_drawn():
    def stored(most):
        mdp = compiled(f"""var stock: 0..40; var due: 0..{most}; var old: 0..{most}
            action order(n: 0..{most}) {{
                wanted ~ poisson(9, max=40)
                cost 3 * n + 5 * max(wanted - stock, 0) + old
                stock = max(stock - wanted, 0); old = due; due = n
            }}""")
        return mdp.operator.stored_size

    assert stored(12) == stored(20) == 41 * 42 // 2


@pytest.mark.parametrize(
    "step",
    [
        "X; Y; Z; a -= x; b = min(b - y + x, 9); c = min(y + c - z, 9)",
        "Z; c -= z; Y; b -= y; c = min(c + y, 9); X; a -= x; b = min(b + x, 9)",
    ],
)
def test_a_chain_of_flows_never_needs_more_axes_than_the_state(step):
    for flow, stock in "xa", "yb", "zc":
        step = step.replace(flow.upper(), f"{flow} ~ binomial({stock}, 0.3)")
    flat, factored = both(f"var a: 0..9; var b: 0..9; var c: 0..9\naction go {{ {step} }}")
    assert_same_operator(factored.operator, flat.transitions)
    assert max(branch.contraction.widest for branch in factored.operator.branches) == 1000


def test_a_sum_of_state_and_action_is_an_afterstate_though_a_draw_is_added_to_it():
    text = """var stock: 0..30
        action order(n: 0..30 - stock) {
            d ~ binomial(9, 0.4)
            stock = max(stock - d // 2 + n, 0)
        }"""
    flat, factored = both(text)
    assert_same_operator(factored.operator, flat.transitions)
    assert [branch.n_afterstates for branch in factored.operator.branches] == [31]


INVESTING = """var capital: 1..8
    var debt: 0..5
    var demand: 0..4
    action plan(k: 1..8, b: 0..5) when b <= k + capital {
        let invested = k - 0.9 * capital
        let adjustment = sqrt(invested ** 2 / capital - FLOOR)
        if k != capital { adjustment += 0.1 * (b - debt) }
        let payout = demand * capital / 3 - invested - adjustment + b / 1.1 - debt
        reward payout if payout > 0 else 1.2 * payout
        measure spent: invested
        capital = k
        debt = b
        demand ~ binomial(4, (demand + 1) / 6)
    }
    maximize discounted(0.9)"""


def test_what_reads_few_variables_is_computed_once_for_all_values_of_the_others(monkeypatch):
    text, sizes, sqrt = INVESTING.replace("FLOOR", "0"), [], np.sqrt
    flat, factored = both(text)
    assert factored.rewards.tolist() == flat.rewards.tolist()
    assert factored.amounts["spent"].tolist() == flat.amounts["spent"].tolist()
    monkeypatch.setattr(np, "sqrt", lambda value: sizes.append(value.size) or sqrt(value))
    with forms.factored():
        mdpkit.loads(text)
    assert flat.n_pairs // 30 in sizes


def test_a_fault_in_what_is_computed_once_is_told_as_in_the_flat_form():
    messages = set()
    for form in forms.flat, forms.factored:
        with form(), pytest.raises(mdpkit.ModelError, match="not a real number") as caught:
            mdpkit.loads(INVESTING.replace("FLOOR", "0.012"))
        messages.add(str(caught.value))
    assert len(messages) == 1


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_small_frontier_is_followed_without_a_product(monkeypatch, is_compiled):
    text = HUGE.replace("0..15", "0..3").replace("binomial(15,", "binomial(min(level[i] + 1, 3),")
    flat, factored = both(text.replace("cost n / 8", "chance { n / 30: stop; else: pass }"))
    monkeypatch.setattr(support, "repays_kernel", lambda work: is_compiled)
    monkeypatch.delattr(tensors.Product, "push")
    for pair in range(0, flat.n_pairs, 77):
        pairs = np.arange(flat.n_pairs) == pair
        found = factored.operator.successors(pairs)
        assert found.tolist() == (pairs @ flat.transitions > 0).tolist()


def test_a_clock_does_not_tie_the_other_variables_together():
    flat, factored = both("""var season: 0..11; var stock: 0..9; var due: 0..4
        action order(n: 0..4) {
            sold ~ poisson(1 + season / 4, max=stock)
            stock = min(stock - sold + due, 9)
            due = n
            season = (season + 1) % 12
        }""")
    (branch,) = factored.operator.branches
    assert len(branch.contraction.entry) > 1
    assert_same_operator(factored.operator, flat.transitions)


def test_a_part_of_an_expression_is_an_afterstate():
    text = """var stock: 0..20; var due: 0..5
        action order(n: 0..5) {
            d ~ binomial(9, 0.4)
            stock = max(min(stock + due, 20) - d, 0); due = n
        }"""
    flat, factored = both(text)
    assert_same_operator(factored.operator, flat.transitions)
    assert [branch.n_afterstates for branch in factored.operator.branches] == [21 * 6]


def test_an_argument_that_chooses_an_item_ties_no_others_to_it():
    mdp = compiled("""var q[4]: 0..19
        action serve(j: 0..3) { q[j] ~ binomial(q[j], 0.7) }""")
    assert mdp.operator.stored_size == 4 * 20 * 21 // 2


def test_an_argument_that_switches_draws_ties_no_stages_together():
    flat, factored = both("""var q[3]: 0..9
        action rest(j: 0..3) { for i in 0..2 { if i != j { q[i] ~ binomial(q[i], 0.7) } } }""")
    assert [each.n_afterstates for each in factored.operator.branches] == [1000] * 4
    assert factored.has_same_pairs(flat)
    assert_same_operator(factored.operator, flat.transitions)


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "j = (j + 1) % 3",
        "j ~ uniform(0..j); cost q[j]",
        "chance { 0.2: stop; 0.3: j = 0; else: pass }",
        "while j < 2 and q[j] == 0 { j += 1 }",
        "reward q[j]; stop",
    ],
)
def test_a_variable_that_chooses_an_item_ties_no_others_to_it(rest):
    flat, factored = both(f"""var j: 0..2; var q[3]: 0..5
        action serve(n: 1..2) when q[j] >= n or n == 1 {{ q[j] ~ binomial(q[j], 0.3 * n); {rest} }}
        action move {{ j = 2 - j; reward q[j] }}""")
    assert factored.has_same_pairs(flat)
    assert factored.rewards == pytest.approx(flat.rewards, abs=1e-12)
    assert_same_operator(factored.operator, flat.transitions)
    assert rest or factored.operator.stored_size <= 3 * 2 * 21


def test_a_join_of_two_draws_does_not_tie_them_into_one_kernel():
    assert mdpkit.loads(operations.CLOSED_LOOP).operator.stored_size < 500_000


def test_choices_that_the_guard_rules_out_do_not_count_as_variants():
    mdp = compiled("""var q[9]: 0..2
        action serve(i: 0..8, j: 0..8) when j == i + 1 {
            q[i] ~ uniform(0..2); q[j] ~ uniform(0..2)
        }""")
    assert mdp.operator.stored_size <= 8 * 9
    assert mdp.n_pairs == 8 * 3**9


def test_a_draw_is_made_once_for_each_value_of_the_part_that_it_meets(monkeypatch):
    text = """var staff[3]: 0..9
        action go {
            for i in 0..2 { staff[i] ~ binomial(9, (1 + staff[i]) / 11) }
            calls ~ uniform(0..29); cost sqrt(max(calls - sum(staff), 0))
        }"""
    monkeypatch.setattr(staging, "_LARGE_AXIS", 0)
    (flat, factored), sizes, sqrt = both(text), [], np.sqrt
    assert factored.rewards == pytest.approx(flat.rewards, abs=1e-12)
    monkeypatch.setattr(np, "sqrt", lambda value: sizes.append(value.size) or sqrt(value))
    with forms.factored():
        mdpkit.loads(text + "; maximize average")
    assert sizes[-1] == 28 * 30


@pytest.mark.parametrize("is_compiled", [False, True])
def test_rewards_of_the_state_and_of_the_action_cancel_exactly(monkeypatch, is_compiled):
    monkeypatch.setattr(terms, "repays_kernel", lambda work: is_compiled)
    with forms.factored():
        mdp = compiled("var x: 2..3; action go(n: 0..1) { reward 0.1 * x; cost 0.3 * n }")
    assert mdp.rewards.tolist() == [0.2, 0.2 - 0.3, 0.1 * 3, 0]


@FORMS
def test_a_sum_of_rewards_that_overflows_is_a_fault(form):
    with form(), pytest.raises(mdpkit.ModelError, match=r"overflow(.*\n)+.*x=1"):
        compiled("var x: 0..1; action go(n: 0..1) { reward 1e308 * x; reward 1e308 * n }")


def test_a_fault_in_a_combination_that_cannot_occur_is_none():
    text = """var x: 0..3 = 0; var y: 0..3 = 1
        action go {
            x ~ uniform(0..3); y = (x + 1 + y % 2) % 4
            k ~ uniform(x..3)
            reward k / (x - y)
        }"""
    flat, factored = both(text)
    assert states(factored) == states(flat)
    assert factored.rewards == pytest.approx(flat.rewards)


@FORMS
def test_what_reads_only_the_state_is_not_evaluated_where_no_action_needs_it(form):
    text = """var x: 0..3
        action go(k: 0..2) when k < x and k < 6 / x {
            reward k * (6 / x) + (3 / k if k > 0 else 0)
            x ~ uniform(0..3)
        }
        action never(k: 1..0) when k < 1 / x { }
        action wait when x == 0 { x = 1 }"""
    with form():
        assert compiled(text).rewards.tolist() == [0, 0, 0, 6, 0, 5]


def test_probabilities_close_to_0_and_1_are_proven_without_multiplying_out():
    text = """var a: 0..45 = 45; var b: 0..45 = 45
        action go(k: 1..4) {
            x ~ poisson(2 * k, max=a); y ~ poisson(1.8 * k, max=b); a -= x; b -= y
        }
        terminal when a == 0 or b == 0
        maximize reach(b == 0 and a > 0)"""
    mdp = mdpkit.loads(text)
    solution = mdpkit.solve(mdp)
    assert not mdp.operator.is_flat
    assert "_matrix" not in vars(mdp.operator)
    expected = mdp.objective.target.astype(float)
    for _ in range(60):
        expected = np.maximum.reduceat(mdp.transitions @ expected, mdp.offsets[:-1])
    assert (abs(solution.values - expected) <= solution.errors + 1e-14).all()
    assert solution.error_bound <= 1e-6


def test_a_fault_is_told_with_its_values_where_one_step_is_too_wide_to_list():
    text = """var x: 0..299 = 0; var y: 0..299 = 0
        action go(n: 1..2) {
            a ~ uniform(0..299); x = a
            b ~ uniform(0..299); y = b
            c ~ uniform(0..99); y = y + (c == 99) * (n - 1)
        }"""
    with pytest.raises(mdpkit.ModelError, match=r"`y` would become 300(.*\n)+.*action go\(2\)"):
        compiled(text)


def test_no_way_is_too_unlikely_to_count():
    text = """var n: 0..5 = 0
        action go { n = 0; for i in 1..5 { chance { 1e-200: n += 1; else: pass } } }"""
    with forms.factored():
        mdp = compiled(text)
    assert mdp.n_states == 6
    assert mdp.operator.entering(np.arange(6) == 5).all()
    assert mdp.operator.successors(np.arange(6) == 0).all()
    assert mdp.transitions.nnz == 36


@FORMS
def test_the_errors_of_rewards_and_products_are_bounded(form):
    with form():
        mdp = compiled("""var x: 0..3
            action go {
                reward 1e6 / 3
                k ~ categorical([0.3, 0.2000000004, 0.5]); j ~ poisson(70.1, max=300)
                cost 1e6 / 3 + 0.1 * k; reward j / 7; x = (x + j + k) % 4
            }""")
    table, values = mdp.outcomes, np.array([1e9, -1 / 3, 7.1, -1e9])
    for pair in range(mdp.n_pairs):
        own = slice(*table.offsets[pair : pair + 2])
        chances = np.array([Fraction(p) for p in table.probabilities[own]])
        mean, expected = (
            chances @ [Fraction(each) for each in column] / chances.sum()
            for column in (table.rewards[own], values[table.next_states[own]])
        )
        assert abs(Fraction(mdp.rewards[pair]) - mean) <= mdp.reward_errors[pair] < 1e-6
        error = abs(Fraction(mdp.operator.expect(values)[pair]) - expected)
        assert error <= mdp.operator.rounding * (mdp.transitions @ abs(values))[pair]


@FORMS
def test_rewards_that_no_draw_touches_are_exact(form):
    with form():
        mdp = compiled("var x: 0..3; action go { reward 0.7 * x; cost 0.1; x ~ uniform(0..3) }")
    assert mdp.reward_errors is None
    assert mdp.rewards.tolist() == [0.7 * x - 0.1 for x in range(4)]


@FORMS
@pytest.mark.parametrize("sense", ["maximize", "minimize"])
def test_amounts_are_as_written(form, sense):
    with form():
        mixed = compiled(f"action go {{ cost 2; k ~ uniform(0..3); reward k }}\n{sense} average")
        costs = compiled(f"action go {{ k ~ uniform(0..3); cost k }}\n{sense} average")
    assert {name: each.tolist() for name, each in mixed.amounts.items()} == {
        "reward": [1.5],
        "cost": [2],
    }
    assert (costs.amounts["reward"].tolist(), costs.amounts["cost"].tolist()) == ([0], [1.5])


def test_one_uniform_number_drives_more_draws_than_it_has_bits():
    with forms.factored():
        mdp = compiled("action go { for i in 1..80 { k ~ bernoulli(0.5); reward k * (i > 70) } }")
    _, rewards = mdp.sample(np.zeros(20_000, int), np.random.default_rng(0).random(20_000))
    counts = Counter(rewards.tolist())
    expected = 20_000 * stats.binom.pmf(range(11), 10, 0.5)
    assert stats.chisquare([counts[k] for k in range(11)], expected).pvalue > 0.01


def test_repeated_rows_of_arrays_are_stored_once():
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.ones(100), size=30)
    P = rows[rng.integers(30, size=(40, 100))]
    mdp = mdpkit.MDP.from_arrays(P, rng.random((100, 40)), objective=mdpkit.Discounted(0.9))
    assert mdp.operator.stored_size == 3000
    assert np.array_equal(mdp.transitions.toarray(), P.transpose(1, 0, 2).reshape(-1, 100))
    assert_same_operator(mdp.operator, mdp.transitions)


# A model whose flat form cannot fit


def test_it_is_not_multiplied_out(huge):
    assert huge.operator.stored_size < 20_000 < 5e8 < huge.operator.flat_size
    for flatten in lambda: huge.transitions, lambda: huge.outcomes, huge.predecessor_graph:
        with pytest.raises(mdpkit.LimitError):
            flatten()
    with pytest.raises(mdpkit.LimitError, match=r"about 5\.0e\+08"):
        huge.operator.tocsr()


def test_it_steps_and_pickles(huge):
    copy, state = pickle.loads(pickle.dumps(huge)), huge.index(level=[3, 0, 9])
    following, reward, _ = copy.step(state, 8, np.random.default_rng(0))
    assert (following, reward, False) == huge.step(state, 8, np.random.default_rng(0))
    assert reward == sum(huge.state(following)["level"]) - 1
    assert not copy.operator.afterstates.flags.writeable

    pairs = np.full(20_000, huge.offsets[state] + 8)
    drawn, rewards = huge.sample(pairs, np.random.default_rng(0).random(len(pairs)))
    levels = huge.names.variable("level").codes[drawn]
    assert levels.mean(axis=0) == pytest.approx(np.array([12, 1, 10]) * 15 / 50, abs=0.05)
    assert abs(np.corrcoef(levels.T) - np.eye(3)).max() < 0.03
    assert huge.rewards[pairs[0]] == pytest.approx(23 * 15 / 50 - 1)
    costs = huge.with_objective(mdpkit.Discounted(0.9, minimize=True))
    assert (costs.sample(pairs, np.random.default_rng(0).random(len(pairs)))[1] == -rewards).all()


def test_it_is_reviewed(huge):
    assert review(huge, Model(HUGE).world()) == []
    stuck = compiled(
        HUGE.replace("for i in 0..2 {", "for i in 0..2 { if sum(level) < 45 {")
        .replace("reward level[i]", "}")
        .replace("cost n / 8", "")
    )
    assert not stuck.operator.is_flat
    assert np.flatnonzero(dead_ends(stuck)).tolist() == [stuck.index(level=[15, 15, 15])]


def test_check_shows_both_sizes(tmp_path, capsys):
    (tmp_path / "huge.mdp").write_text(HUGE)
    with pytest.raises(SystemExit):
        main(["check", str(tmp_path / "huge.mdp"), "--json"])
    sizes = json.loads(capsys.readouterr().out)
    assert sizes["stored_probabilities"] < 20_000 < 5e8 < sizes["transitions"] < 6e8
