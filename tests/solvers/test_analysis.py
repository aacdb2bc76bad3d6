"""Amounts, distributions, arrival, logit, durations and constraints, against plain references."""

import json
import pickle
from dataclasses import replace
from fractions import Fraction
from itertools import product
from math import inf

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from scipy.special import logsumexp, softmax

import mdpkit
from mdpkit import (
    MDP,
    Arrival,
    Average,
    Constraint,
    Discounted,
    Horizon,
    MdpError,
    Reach,
    SolveError,
    Total,
    evaluate,
    solve,
)
from mdpkit.cli import main
from mdpkit.cli.solution_text import solution_fields
from mdpkit.core.factored import FactoredTransitions
from mdpkit.core.rows import owners
from mdpkit.solvers.amounts import Occupation
from mdpkit.solvers.certificate.contraction import logit_error
from mdpkit.solvers.posing import pose
from tests.language import forms
from tests.solvers import oracle

SEEDS = range(25)


def drawn(seed, objective, *, dense=False, n=None):
    """A few states, often with several recurrent classes and periods. Amount `a` has one sign."""
    rng = np.random.default_rng(seed)
    n = n or int(rng.integers(2, 6))
    states = np.repeat(np.arange(n), rng.integers(1, 4, n))
    P = rng.integers(1, 4, (len(states), n)) * (dense | (rng.random((len(states), n)) < 0.15))
    P[np.arange(len(states)), rng.integers(n, size=len(states))] += 1
    if objective.target is not None:
        objective = replace(objective, target=[n - 1])
    mdp = MDP.from_pairs(
        P / P.sum(axis=1, keepdims=True),
        rng.integers(-3, 3, len(states)) * (rng.random(len(states)) < 0.7),
        states,
        objective=replace(objective, minimize=bool(rng.integers(2))),
        terminal=[1] if n > 2 and (dense or seed % 3 == 0) and not objective.is_average else None,
        start=0 if seed % 2 else None,
    )
    live = ~mdp.terminal[owners(mdp.offsets)]
    a, b = (rng.integers(low, 4, mdp.n_pairs) * 1.0 * live for low in (0, -3))
    return replace(mdp, amounts={"a": a, "b": b}), rng


def random_policy(mdp, rng):
    weights = rng.integers(0, 2, mdp.n_pairs) * 1.0
    weights[mdp.offsets[:-1] + rng.integers(np.diff(mdp.offsets))] += 1
    return weights / np.add.reduceat(weights, mdp.offsets[:-1])[owners(mdp.offsets)]


def mixing(mdp, probabilities):
    return (owners(mdp.offsets) == np.arange(mdp.n_states)[:, None]) * probabilities


def exact_chain(mdp, probabilities):
    """The policy's matrix in fractions, with each end absorbing."""
    P = mixing(mdp, probabilities) @ mdp.transitions.toarray()
    P[mdp.ends] = np.eye(mdp.n_states)[mdp.ends]
    return [[Fraction(p).limit_denominator(10**6) for p in row] for row in P]


def from_start(mdp, values):
    return sum(p * float(value) for p, value in zip(mdp.start, values, strict=True) if p)


def policies(mdp):
    for actions in product(*map(range, np.diff(mdp.offsets))):
        yield np.bincount(mdp.offsets[:-1] + actions, minlength=mdp.n_pairs) * 1.0


def near(expected, tol=1e-6):
    return pytest.approx(expected, abs=tol, rel=0)


# Amounts and distributions


@pytest.mark.parametrize("objective", [Discounted(0.9), Total(), Average(), Reach([])])
def test_totals_and_distributions_are_exact(objective):
    for seed in SEEDS:
        mdp, rng = drawn(seed, objective)
        mdp, policy = mdp.with_rewards(np.zeros(mdp.n_pairs)), random_policy(mdp, rng)
        result, P = evaluate(mdp, policy), exact_chain(mdp, policy)
        amount = [*map(Fraction, mixing(mdp, policy) @ mdp.amounts["a"] * ~mdp.ends)]
        units = np.eye(mdp.n_states, dtype=int)

        def summed(r, P=P, mdp=mdp):
            if objective.discount == 1:
                return from_start(mdp, oracle.total(P, r))
            return from_start(mdp, oracle.until_known(P, r, {}, Fraction(objective.discount)))

        rate = from_start(mdp, oracle.gain(P, amount))
        shares = [from_start(mdp, oracle.gain(P, unit)) for unit in units.tolist()]
        assert result.probabilities == near(policy, 1e-15)
        assert result.rates("a") == near({"a": rate})
        assert result.totals("a") == near({"a": rate if objective.is_average else summed(amount)})
        assert result.stationary() == near(shares)
        assert result.occupancy() == near([summed(unit) for unit in (units * ~mdp.ends).tolist()])


@pytest.mark.parametrize("objective", [Horizon(4, 0.9), Horizon(3, logit=0.5), Reach([], within=3)])
def test_a_plan_is_followed_stage_by_stage(objective):
    for seed in SEEDS[:8]:
        mdp, _ = drawn(seed, objective)
        solution, mass, steps = solve(mdp), mdp.start, 0
        for taken in range(objective.steps):
            flows = (mass * ~mdp.ends) @ mixing(mdp, solution.stage(taken).probabilities)
            steps, mass = steps + flows, objective.discount * flows @ mdp.transitions.toarray()
        for result in solution, evaluate(mdp, solution):
            assert result.totals() == near({name: steps @ a for name, a in mdp.amounts.items()})
            assert result.occupancy() == near(np.add.reduceat(steps, mdp.offsets[:-1]))
            assert result.values == near(solution.values)


def birth_and_death(up, objective=None, start=0):
    """A chain that goes up with probability `up[s]`, and else down; and its exact shares."""
    n, states = len(up), np.arange(len(up))
    targets = np.r_[np.minimum(states + 1, n - 1), np.maximum(states - 1, 0)]
    P = sp.csr_array((np.r_[up, 1 - up], (np.r_[states, states], targets)))
    logs = np.append(0, np.cumsum(np.log(up[:-1] / (1 - up[1:]))))
    mdp = MDP.from_pairs(
        P, np.zeros(n), states, objective=objective or Discounted(0.9), start=start
    )
    return replace(mdp, amounts={"level": states / n, "top": 1.0 * (states == n - 1)}), softmax(
        logs
    )


@pytest.mark.parametrize(
    "up",
    [
        np.repeat([0.2, 0.8], 50),
        np.repeat([0.49, 0.51], 1000),
        np.full(3000, 0.7),
        np.full(5_000, 0.5),
    ],
    ids=["two wells", "two wide wells", "far from the start", "diffusion"],
)
def test_a_chain_that_mixes_slowly_has_its_distribution(up):
    mdp, shares = birth_and_death(up)
    assert np.abs(solve(mdp).stationary() - shares).sum() < 1e-6


def test_a_rare_amount_has_its_digits():
    mdp, shares = birth_and_death(np.full(30, 0.25))
    assert solve(mdp).rates("top")["top"] == pytest.approx(shares[-1], rel=1e-6, abs=0)


def test_a_total_without_a_limit_is_nan():
    text = "table { a go -> b; b go -> a; start a }; maximize discounted(1)"
    with pytest.warns(mdpkit.ModelWarning):
        mdp = mdpkit.loads(text)
    amounts = {"swing": np.array([1.0, -1.0]), "loss": np.array([0.0, -1.0])}
    totals = solve(replace(mdp, amounts=amounts)).totals()
    assert np.isnan(totals["swing"])
    assert totals["loss"] == -inf


STOCK = """
var a: 0..6 = 0
var b: 0..6 = 0
action order(k: 0..2) when a + k <= 6 { cost bought: k; a += k; takes 1 + k * {slow} }
action shift when a > 0 and b < 6 { a -= 1; b += 1; cost 0.25; measure moves: 1 }
each step {
    d ~ binomial(3, 0.3)
    reward sales: 3 * min(a, d)
    a = max(a - d, 0)
    e ~ binomial(2, 0.2)
    reward sales: 5 * min(b, e)
    b = max(b - e, 0)
}
"""


@pytest.mark.parametrize(
    ("objective", "slow"),
    [
        ("maximize discounted(0.9)", 0.5),
        ("maximize average", 0.5),
        ("maximize average; subject to moves <= 0.1", 0.5),
        ("maximize discounted(0.9); subject to moves <= 1", None),
        ("maximize discounted(0.9, logit=0.5)", None),
        ("maximize horizon(4, logit=0.5)", None),
        ("maximize reach(b == 3, within=6)", None),
        ("minimize arrival(b == 3, reward=1)", None),
    ],
)
def test_a_factored_model_is_not_multiplied_out(objective, slow, monkeypatch):
    text = (
        STOCK.replace("{slow}", str(slow)) if slow else STOCK.replace("; takes 1 + k * {slow}", "")
    )
    expected = solve(flat := mdpkit.loads(text + objective))
    with forms.factored():
        mdp = mdpkit.loads(text + objective)
        assert not mdp.operator.is_flat
        assert flat.operator.is_flat
        monkeypatch.delattr(FactoredTransitions, "_matrix")
        found = solve(mdp)
        assert found.start_value == near(expected.start_value, 2e-6)
        for ours, theirs in (found, expected), (evaluate(m, "uniform") for m in (mdp, flat)):
            assert ours.totals() == near(theirs.totals(), 1e-5)
            if mdp.objective.target is None:
                assert ours.stationary() == near(theirs.stationary())


def test_all_amounts_come_from_one_solve(monkeypatch):
    solution = solve(mdpkit.loads(STOCK.replace("{slow}", "0") + "maximize discounted(0.9)"))
    monkeypatch.delattr(Occupation, "evaluate")
    totals = pickle.loads(pickle.dumps(solution)).totals()
    assert totals["reward"] - totals["cost"] == near(solution.start_value)
    assert solution.rates()["sales"] > 0
    assert pickle.loads(pickle.dumps(solution)).totals() == totals
    with pytest.raises(MdpError, match="did you mean `sales`"):
        solution.totals("sale")


def test_a_table_has_the_arguments_of_the_actions():
    solution = solve(mdpkit.loads(STOCK.replace("{slow}", "0") + "maximize discounted(0.9)"))
    table = solution.columns()
    labels = ["shift" if k is None else f"order({k})" for k in table["k"].tolist()]
    assert labels == table["action"].tolist()
    assert {"shift", "order(2)"} <= set(labels)


def test_the_command_shows_amounts_and_prices(capsys):
    def output(*options):
        with pytest.raises(SystemExit):
            main(["solve", "admission", *options])
        return capsys.readouterr().out

    shown, fields = output(), json.loads(output("--json"))
    assert ["queue", "2", f"{fields['prices']['queue']:.7g}"] in map(str.split, shown.splitlines())
    assert fields["totals"] == near({"queue": 2, "fees": 15.435214})
    assert fields["probabilities"][4] == near({"admit": 0.484795, "refuse": 0.515205})


def test_the_command_keeps_a_solution_whose_amounts_fail(monkeypatch):
    def fail(*_):
        raise SolveError("too slow")

    monkeypatch.setattr(Occupation, "totals", fail)
    with pytest.warns(mdpkit.ModelWarning, match="left out: too slow"):
        assert "totals" not in solution_fields(solve(mdpkit.load("bus_engine")))


def test_a_cluster_gives_the_same_amounts():
    distributed = pytest.importorskip("distributed")
    text = STOCK.replace("; takes 1 + k * {slow}", "") + "maximize discounted(0.9)"
    expected = solve(mdpkit.loads(text))
    options = {"processes": False, "protocol": "inproc://", "dashboard_address": None}
    with distributed.Client(n_workers=1, **options) as client:
        found = solve(mdpkit.loads(text, client=client))
        assert found.totals("sales", "moves") == near(expected.totals("sales", "moves"), 2e-6)
        assert found.rates("sales") == near(expected.rates("sales"), 2e-6)


def test_other_rewards_and_more_terminal_states():
    mdp, _ = drawn(1, Discounted(0.5), n=4)
    assert solve(mdp.with_rewards(np.ones(4))).values == near(np.full(4, 2))
    with pytest.raises(MdpError, match="rewards has shape"):
        mdp.with_rewards([1, 2])
    with pytest.raises(MdpError, match="is nan"):
        mdp.with_rewards(np.full(4, np.nan))
    arguments = mdp.transitions, mdp.rewards, owners(mdp.offsets)
    rebuilt = MDP.from_pairs(*arguments, objective=mdp.objective, terminal=[2])
    assert solve(mdp.with_terminal([2])).values == near(solve(rebuilt).values)


# Arrival


def arrival_values(mdp, policy):
    P, target = exact_chain(mdp, policy), mdp.objective.target
    is_sure = np.array(oracle.reach(P, target)) == 1
    known = dict.fromkeys(np.flatnonzero(target | ~is_sure).tolist(), 0)
    values = oracle.until_known(P, [*map(Fraction, mixing(mdp, policy) @ mdp.rewards)], known)
    return np.where(is_sure, np.array(values, float), mdp.objective.never)


@pytest.mark.parametrize("never_is_inf", [False, True])
def test_arrival_is_the_best_of_all_policies(never_is_inf):
    for seed in range(60):
        mdp, rng = drawn(seed, Arrival([], never_is_inf))
        solution, sign = solve(mdp), mdp.objective.sign
        best = sign * np.max([sign * arrival_values(mdp, each) for each in policies(mdp)], axis=0)
        # A cycle that pays may be run through any number of times before one arrives.
        is_attained = solution.values != -mdp.objective.never
        assert np.isfinite(best[~is_attained]).all()
        assert solution.values[is_attained] == near(best[is_attained])
        assert arrival_values(mdp, solution.probabilities)[is_attained] == near(best[is_attained])
        policy = random_policy(mdp, rng)
        assert evaluate(mdp, policy).values == near(arrival_values(mdp, policy))


@pytest.mark.parametrize(("back", "value"), [(-1, -9), (-2, -9), (-0.5, inf)])
def test_one_must_leave_a_cycle_to_arrive(back, value):
    rows = f"a on -> b reward 1; b back -> a reward {back}; b out -> c reward -10; terminal c"
    mdp = mdpkit.loads(f"table {{ {rows}; start a }}; maximize arrival(state == c)")
    assert solve(mdp).start_value == near(value)


# Logit choice


def soft_backup(mdp, values, scale):
    sign = mdp.objective.sign
    q = sign * (mdp.rewards + mdp.objective.discount * mdp.transitions @ values) / scale
    parts = np.split(q, mdp.offsets[1:-1])
    return sign * scale * np.array([*map(logsumexp, parts)]), np.concatenate([*map(softmax, parts)])


@pytest.mark.parametrize(
    "objective", [Discounted(0.7, 2), Discounted(0.7, 1e-3), Horizon(5, 1, None, 1)]
)
def test_logit_choice_is_the_limit_of_soft_backups(objective):
    for seed in SEEDS[:6]:
        mdp, _ = drawn(seed, objective)
        solution, values = solve(mdp), np.zeros(mdp.n_states)
        for _ in range(objective.steps or 100):
            values, probabilities = soft_backup(mdp, values, objective.logit)
        assert solution.values == near(values, solution.error_bound + 1e-13)
        assert solution.probabilities == near(probabilities, 1e-6 / objective.logit)
        assert evaluate(mdp, solution).values == near(values)


def test_logit_choice_near_a_discount_of_one():
    mdp = MDP.from_pairs([[1], [1]], [1, 0], [0, 0], objective=Discounted(1 - 2**-23, logit=1))
    solution = solve(mdp)
    assert solution.error_bound <= 1e-6
    assert solution.start_value == near(np.log1p(np.e) * 2**23, solution.error_bound + 1e-8)


def test_the_check_of_logit_choice_rejects_wrong_values():
    mdp, _ = drawn(3, Discounted(0.9, logit=1), n=5)
    problem, sign, live = pose(mdp), mdp.objective.sign, ~mdp.terminal
    right = sign * solve(mdp).values
    hard = sign * solve(mdp.with_objective(replace(mdp.objective, logit=None))).values
    assert logit_error(problem, right, 1) < 1e-6
    assert logit_error(problem, right, 1.01) > 1e-3
    for wrong in hard, right + np.euler_gamma * live, right - 1e-5 * (np.arange(5) == 0):
        assert logit_error(problem, wrong, 1) >= np.abs(wrong - right).max() - 1e-6 > 1e-6
    for unsound in right + 1e-9 * mdp.terminal, np.where(live, np.nan, 0):
        assert logit_error(problem, unsound, 1) == inf


# Durations


def timed_values(mdp, policy):
    """Return the values of a policy, with its shares of time under `average`."""
    weights, P = mixing(mdp, policy), mdp.transitions.toarray()
    if not mdp.objective.is_average:
        kept = weights @ (mdp.objective.discount ** mdp.durations[:, None] * P)
        return np.linalg.solve(np.eye(mdp.n_states) - kept, weights @ mdp.rewards), None
    chain = exact_chain(mdp, policy)
    limits = np.array(
        [oracle.gain(chain, unit) for unit in np.eye(len(chain), dtype=int).tolist()], float
    ).T
    times = weights @ mdp.durations
    # The time between two steps of a recurrent state's own class weighs that state.
    steps = limits / np.where(np.diag(limits) > 0, limits @ times, 1)
    return steps @ weights @ mdp.rewards, mdp.start @ steps * times


@pytest.mark.parametrize("objective", [Discounted(0.8), Average()])
def test_durations_give_the_best_of_all_policies(objective):
    for seed in SEEDS[:15]:
        mdp, rng = drawn(seed, objective, n=3)
        mdp = replace(mdp, durations=rng.choice([0.1, 1, 2.5, 30], mdp.n_pairs))
        solution, sign = solve(mdp), mdp.objective.sign
        best = sign * np.max([sign * timed_values(mdp, each)[0] for each in policies(mdp)], axis=0)
        assert solution.values == near(best, solution.error_bound + 1e-12)
        following = objective.discount**mdp.durations * (mdp.transitions @ best)
        assert solution.q == near(following + mdp.rewards * (not objective.is_average))
        policy = random_policy(mdp, rng)
        result, (values, shares) = evaluate(mdp, policy), timed_values(mdp, policy)
        assert result.values == near(values)
        expected = mdp.start @ timed_values(mdp.with_rewards(mdp.amounts["b"]), policy)[0]
        assert result.totals()["b"] == near(expected)
        assert shares is None or result.stationary() == near(shares)


def test_a_duration_may_depend_on_the_draw():
    mdp = mdpkit.loads("""
        var up: bool = true
        action work {
            reward 1
            chance { 0.25: { up = false; takes 4 }; else: { up = true; takes 0.5 } }
        }
        action rest when not up { reward 0.5; up = true; takes 0.25 }
        maximize discounted(0.5)
    """)
    down, up = 0.25 * 0.5**4, 0.75 * 0.5**0.5
    values = np.linalg.solve([[1, -(0.5**0.25)], [-down, 1 - up]], [0.5, 1])
    assert solve(mdp).values == near(values)
    assert solve(mdp).totals()["reward"] == near(values[1])


# Constraints


def occupancy_program(mdp, rewards):
    """The best that `rewards` can add up to, and the multipliers; for dense models."""
    objective, P, sums = mdp.objective, mdp.transitions.toarray(), mixing(mdp, 1.0)
    durations = np.ones(mdp.n_pairs) if mdp.durations is None else mdp.durations
    balance = (sums - objective.discount**durations * P.T)[~mdp.ends]
    given = mdp.start[~mdp.ends]
    if objective.is_average:
        balance, given = np.vstack([balance, durations]), np.append(0 * given, 1)
    rows = [each.sign * mdp.amounts[each.name] for each in mdp.constraints] or None
    limits = [each.sign * each.bound for each in mdp.constraints] or None
    bounds = [(0, 0 if ends else None) for ends in mdp.ends[owners(mdp.offsets)]]
    found = linprog(-rewards, rows, limits, balance, given, bounds)
    return (-found.fun, -found.ineqlin.marginals) if found.success else (None, None)


@pytest.mark.parametrize("objective", [Discounted(0.9), Total(), Average(), Reach([])])
def test_constraints_give_the_optimum_of_the_linear_program(objective):
    outcomes = set()
    for seed in SEEDS[:14]:
        mdp, rng = drawn(seed, objective, dense=True, n=5)
        if seed % 4 == 0:
            mdp = replace(mdp, durations=rng.choice([0.5, 1, 3], mdp.n_pairs))
        usual, sign = evaluate(mdp, "uniform").totals(), mdp.objective.sign
        limits = (
            Constraint("a", usual["a"] * rng.uniform(0.5, 1.1)),
            Constraint("b", usual["b"], False),
        )
        mdp = replace(mdp, constraints=limits[: 1 + seed % 2])
        rewards, at_start = mdp.rewards, 0.0
        if (target := mdp.objective.target) is not None:
            rewards, at_start = mdp.transitions @ target, mdp.start @ target
        best, prices = occupancy_program(mdp, sign * rewards)
        outcomes.add(best is None)
        if best is None:
            with pytest.raises(SolveError, match="attainable is"):
                solve(mdp)
            continue
        solution = solve(mdp)
        assert solution.error_bound <= 1e-6
        assert solution.start_value == near(sign * best + at_start, solution.error_bound + 1e-12)
        assert [*solution.prices.values()] == near(prices, 1e-5)
        totals = evaluate(mdp, solution).totals()
        assert all(c.sign * totals[c.name] <= c.sign * c.bound for c in mdp.constraints)
    assert False in outcomes


@pytest.mark.parametrize(("seed", "bound"), [(49, 0.379725277346), (68, 0.128005093763)])
def test_a_policy_may_switch_rarely_between_two_classes(seed, bound):
    mdp = replace(drawn(seed, Average(), n=3 + seed % 2)[0], constraints=(Constraint("a", bound),))
    best = mdp.objective.sign * occupancy_program(mdp, mdp.objective.sign * mdp.rewards)[0]
    assert solve(mdp).start_value == near(best)


def limited(actions, objective, variables="var s: 0..1 = 0"):
    return mdpkit.loads(f"{variables}\n{actions}\n{objective}")


BURN = "action burn { reward 2; measure fuel: 1 }; action quit { stop }"
PLACES = """
action stay { reward s; measure fuel: s }
action move { s = 1 - s; cost 1 }
"""
SPLIT = """
action safe when s == 0 { s = 1 }
action bold when s == 0 { s = 2 }
action stay when s > 0 { reward s; measure fuel: s - 1 }
"""


@pytest.mark.parametrize(
    ("actions", "objective", "value", "price"),
    [
        (BURN, "maximize total; subject to fuel <= 10", 20, 2),
        (BURN, "minimize total(reward=fuel); subject to reward >= 6", 3, 0.5),
        (BURN, "maximize discounted(0.5); subject to fuel <= 0", 0, None),
        (BURN, "maximize discounted(0.5); subject to fuel <= 1; subject to fuel >= 1", 2, None),
        (BURN, "maximize discounted(0.5); subject to fuel <= 1e-12", 2e-12, 2),
        (PLACES, "maximize average; subject to fuel <= 0.25", 0.25, 1),
        (SPLIT, "maximize average; subject to fuel <= 0.25", 1.25, 1),
    ],
)
def test_constraints_on_cycles_and_several_classes(actions, objective, value, price):
    solution = solve(limited(actions, objective, "var s: 0..2 = 0"))
    assert solution.start_value == pytest.approx(value, rel=1e-6, abs=0)
    assert price is None or [*solution.prices.values()] == near([price])


@pytest.mark.parametrize(
    ("actions", "objective", "message"),
    [
        (BURN, "maximize discounted(0.5); subject to fuel >= 3", "the most attainable is 2$"),
        (
            BURN,
            "maximize discounted(0.5); subject to fuel <= 1; subject to reward >= 3",
            "together with .*fuel <= 1.*: the most attainable is 2$",
        ),
        (BURN, "maximize total; subject to fuel >= 1", "the value is infinite"),
        (
            "action burn { reward 2; measure fuel: 1 }",
            "maximize total; subject to fuel <= 1",
            "is inf$",
        ),
        (
            "action wait { pass }; action go { reward 1; measure fuel: 1; stop }",
            "maximize total; subject to fuel <= 0.5",
            "no stationary policy",
        ),
    ],
)
def test_what_cannot_be_met_is_an_error(actions, objective, message):
    with pytest.raises(SolveError, match=message):
        solve(limited(actions, objective))


@pytest.mark.parametrize(
    ("objective", "changes"),
    [
        (Horizon(3), {"constraints": (Constraint("a", 1),)}),
        (Arrival([0]), {"constraints": (Constraint("a", 1),)}),
        (Discounted(0.5, logit=1), {"constraints": (Constraint("a", 1),)}),
        (Discounted(0.5, logit=1), {"durations": 2.0}),
        (Reach([0], within=3), {"durations": 2.0}),
    ],
)
def test_an_unsupported_combination_is_refused(objective, changes):
    mdp, _ = drawn(0, objective)
    changes = {k: np.full(mdp.n_pairs, v) if k == "durations" else v for k, v in changes.items()}
    with pytest.raises(MdpError, match="do not apply to"):
        solve(replace(mdp, **changes))
