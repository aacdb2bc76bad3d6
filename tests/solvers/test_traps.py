"""Models on which common solvers give a confident wrong number. Answers are worked by hand."""

from fractions import Fraction
from math import inf

import numpy as np
import pytest

import mdpkit
from mdpkit import SolveError
from mdpkit.solvers.api import methods_for
from mdpkit.solvers.explanations import explain_infinities


def table(rows, objective="maximize total"):
    ending = "; terminal done" if "done" in rows else ""
    return f"table {{ {rows}; start a{ending} }}\n{objective}"


def two_ladders(rungs, objective):
    """After Haddad and Monmege: a slip sends you back to the middle, so ending takes 2^n steps."""
    return f"""
        var x: -{rungs}..{rungs} = 0
        action climb {{
            cost 1
            if x == 0 {{ chance {{ 0.75: x = 1; else: x = -1 }} }}
            else {{ chance {{ 0.5: x += 1 if x > 0 else -1; else: x = 0 }} }}
        }}
        action dither when x == 0 {{ cost 1; chance {{ 0.625: x = 1; else: x = -1 }} }}
        terminal when abs(x) == {rungs}
        {objective}
    """


TRAPS = {
    "a free loop ties with the exit": (table("a wait -> a; a go -> done reward 2"), 2, "go"),
    "a free loop ties with a free exit": (table("a wait -> a; a go -> done"), 0, "go"),
    "a free loop beats the exit": (
        table("a go -> done cost 2; a wait -> a", "minimize total"),
        0,
        "wait",
    ),
    "each state of a free cycle has an exit": (
        table("b back -> a; b go -> done reward 1; a on -> b; a go -> done reward 1"),
        1,
        "go",
    ),
    "a mixed cycle loses": (
        table(
            "a quit -> done reward 1; a on -> b reward 5; b back -> a cost 6; b quit -> done cost 2"
        ),
        3,
        "on",
    ),
    "a mixed cycle barely gains": (
        table("a quit -> done reward 9; a on -> b reward 1.000000001; b back -> a cost 1"),
        inf,
        "on",
    ),
    "a cycle is zero but for rounding": (
        table(
            "a on -> b reward 0.1; b on -> c reward 0.2; c on -> a cost 0.3;a quit -> done reward 5"
        ),
        5,
        "quit",
    ),
    "rewards cancel and the sum converges": (
        table(
            "a go -> a prob 0.5 reward 1; a go -> b prob 0.5 reward 1;"
            "a quit -> done reward 0.5;"
            "b go -> a prob 0.5 cost 1; b go -> b prob 0.5 cost 1"
        ),
        1,
        "go",
    ),
    "a trap is rare but unavoidable": (
        table("a go -> done prob 1 - 1e-15 reward 1; a go -> b prob 1e-15;b sit -> b cost 1e-12"),
        -inf,
        "go",
    ),
    "a loop pays": (table("a exit -> done reward 7; a loop -> a reward 1e-9"), inf, "loop"),
    "the first policy never ends": (table("a stay -> a cost 1; a exit -> done cost 1"), -1, "exit"),
    "the first backups are all equal": (
        table("a go -> a reward 2; b go -> b reward 2", "maximize discounted(0.875)"),
        16,
        "go",
    ),
    "the discount is nearly 1": (
        table("a go -> b reward 1; b go -> a", "maximize discounted(1 - 2 ** -40)"),
        1 / (1 - (1 - Fraction(1, 2**40)) ** 2),
        "go",
    ),
    "the average is periodic": (
        table("a go -> b; b go -> c; c go -> a reward 6", "maximize average"),
        2,
        "go",
    ),
    "the average has several chains": (
        table(
            "a rest -> a reward 1; a cash -> done reward 999;"
            "a bet -> b prob 0.5; a bet -> done prob 0.5;"
            "b go -> c; c go -> b reward 8",
            "maximize average",
        ),
        2,
        "bet",
    ),
    "the value is far below the tolerance": (
        "var x: 0..4 = 0\naction bad { chance { 1e-20: x += 1; else: stop } }\n"
        "action good { chance { 3e-20: x += 1; else: stop } }\n"
        "terminal when x == 4\nmaximize reach(x == 4)",
        Fraction(3e-20) ** 4,
        "good",
    ),
    "ending takes 2^200 steps": (two_ladders(200, "maximize reach(x == 200)"), 0.75, "climb"),
    "the worse ladder is wanted": (two_ladders(90, "minimize reach(x == 90)"), 0.625, "dither"),
    "the steps are counted": (two_ladders(90, "minimize total"), 3 * 2**89 - 2, "climb"),
    "a rare loss makes the average": (
        "var x: 0..60 = 0\naction go { cost x == 60\n"
        "chance { 0.25: x = min(x + 1, 60); else: x = max(x - 1, 0) } }\nminimize average",
        Fraction(2, 3**61 - 1),
        "go",
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_every_method_gets_the_trap_right(name):
    text, exact, action = TRAPS[name]
    mdp = mdpkit.loads(text)
    start = int(mdp.start.argmax())
    for method in methods_for(mdp):
        solution = mdpkit.solve(mdp, method=method)
        assert solution.start_value == pytest.approx(float(exact), rel=1e-6, abs=0), method
        assert solution.action(start) == action, method
        if abs(exact) < inf:
            assert abs(
                Fraction(solution.start_value) - exact
            ) <= solution.error_bound + 1e-15 * abs(exact)
        attained = mdpkit.evaluate(mdp, solution.policy).start_value
        assert attained == pytest.approx(float(exact), rel=1e-6, abs=0), method


@pytest.mark.parametrize(
    ("rows", "cycle"),
    [
        ("a up -> b reward 1; b down -> a cost 1", "(state=b) down -> (state=a) up"),
        ("a up -> b reward 1; b down -> a cost 1; a quit -> done reward 0.75", "(state=b) down"),
        (
            "a go -> b prob 0.5; a go -> c prob 0.5; b win -> b reward 2; c lose -> c cost 1",
            "(state=b) win",
        ),
    ],
)
def test_a_total_without_a_limit_shows_the_cycle(rows, cycle):
    with pytest.raises(SolveError, match="has no limit") as caught:
        mdpkit.solve(mdpkit.loads(table(rows)))
    assert f"the cycle: {cycle}" in str(caught.value)


def test_an_infinite_value_is_explained_by_its_trap():
    rows = "a go -> b prob 0.5; a go -> done prob 0.5; b on -> c cost 1; c back -> b"
    (finding,) = explain_infinities(mdpkit.solve(mdpkit.loads(table(rows, "minimize total"))))
    assert finding.message.startswith("3 states are worth inf")
    assert finding.notes == ("the trap: (state=b) on -> (state=c) back", "reached by: (state=a) go")


def test_values_too_large_for_doubles_are_refused():
    with pytest.raises(SolveError, match="too large"):
        mdpkit.solve(mdpkit.loads(table("a go -> a reward 1e308", "maximize discounted(0.9)")))


def test_a_sure_goal_is_reached_by_a_short_way():
    text = 'grid """\nS.......\n........\n.......G\n"""\nmoves up, left, down, right slip 0.2\n'
    mdp = mdpkit.loads(text + 'tile "G" terminal\nmaximize reach(at("G"))')
    assert mdpkit.simulate(mdp, mdpkit.solve(mdp), episodes=200).lengths.mean() < 14


def test_tiny_values_still_rank_the_moves_of_a_large_maze():
    mdp = mdpkit.load("dyna_maze", params={"scale": 40})
    solution = mdpkit.solve(mdp)
    assert solution.start_value == pytest.approx(0.95**520, rel=1e-6, abs=0)
    assert mdpkit.simulate(mdp, solution.policy, episodes=1).lengths[0] == 521


def test_the_gambler_never_stakes_nothing():
    solution = mdpkit.solve(mdpkit.load("gambler"))
    assert np.all(solution.policy[1:-1] > 0)
    assert solution.best_actions(capital=51) == ["stake(0)", "stake(1)", "stake(49)"]
    assert solution.action(capital=64) == "stake(11)"
