"""The bundled models: one contract for all, and the numbers that their sources publish."""

import os
import pickle
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import mdpkit
from mdpkit.language.review import review, without_effect
from mdpkit.loading import read
from mdpkit.resources import bundled_models
from tests.language.tabulate import check_storage

GALLERY = Path(__file__).parents[1] / "docs" / "gallery.md"


def solved(name, objective=None, **params):
    return mdpkit.solve(mdpkit.load(name, params=params, objective=objective))


def numbers(text):
    return [float(Fraction(word)) for word in text.split()]


def policy(solution):
    return [solution.action(state) for state in range(solution.mdp.n_states)]


@pytest.mark.parametrize("name", bundled_models())
def test_contract(name):
    model = pickle.loads(pickle.dumps(read(name)))
    summary, source, *_ = lines = model.text.splitlines()
    assert summary.startswith("# ")
    assert summary.endswith((".", "?"))
    assert any(line.startswith("# Source: ") for line in lines[:4]), source
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 100
    mdp = model.compile()
    check_storage(mdp)
    assert review(mdp, model.world()) == []
    assert not list(without_effect(mdp, model.world(), model.objective()))
    assert np.isfinite(mdpkit.solve(mdp).start_value)
    assert all(
        each.range[0] <= each.default <= each.range[1] for each in model.parameters if each.range
    )


def gallery():
    page = [
        "# Gallery\n",
        "These models come with mdpkit. Any command takes one by name, as in `mdpkit solve taxi`,",
        "and `mdpkit examples taxi > taxi.mdp` gives a copy to change.\n",
        "| model | states | objective | parameters |",
        "| --- | ---: | --- | --- |",
    ]
    models = {name: read(name) for name in bundled_models()}
    for name, model in models.items():
        mdp = model.compile()
        listed = ", ".join(f"`{each.name}`" for each in model.parameters)
        page.append(f"| [{name}](#{name}) | {mdp.n_states} | `{mdp.objective}` | {listed} |")
    for name, model in models.items():
        page += [f"\n## {name}\n", f"```mdp\n{model.text}```"]
    return "\n".join(page) + "\n"


def test_the_gallery_shows_the_models():
    """To write it anew, set `MDPKIT_UPDATE_GOLDEN=1`."""
    if os.environ.get("MDPKIT_UPDATE_GOLDEN"):
        GALLERY.write_text(gallery(), "utf-8")
    assert GALLERY.read_text("utf-8") == gallery()


def test_barrier_grid():
    expected = numbers("0 -1 -2 -3   -1 -2 -4   -2 -6 -5   -3 -4 -5 -6")
    assert solved("barrier_grid").values == approx(expected)


def test_gridworld_5x5():
    """Sutton and Barto, Figures 3.2 and 3.5."""
    solution = solved("gridworld_5x5")
    at_random = """3.3 8.8 4.4 5.3 1.5   1.5 3.0 2.3 1.9 0.5   0.1 0.7 0.7 0.4 -0.4
        -1.0 -0.4 -0.4 -0.6 -1.2   -1.9 -1.3 -1.2 -1.4 -2.0"""
    best = """22.0 24.4 22.0 19.4 17.5   19.8 22.0 19.8 17.8 16.0   17.8 19.8 17.8 16.0 14.4
        16.0 17.8 16.0 14.4 13.0   14.4 16.0 14.4 13.0 11.7"""
    assert mdpkit.evaluate(solution.mdp, "uniform").values == approx(numbers(at_random), abs=0.05)
    assert solution.values == approx(numbers(best), abs=0.05)


def test_gridworld_4x4():
    """Sutton and Barto, Figure 4.1."""
    expected = numbers("0 -14 -20 -22   -14 -18 -20 -20   -20 -20 -18 -14   -22 -20 -14 0")
    assert mdpkit.evaluate(mdpkit.load("gridworld_4x4"), "uniform").values == approx(expected)


def test_gambler():
    solution = solved("gambler")
    expected = [0.0020656248, 0.16, 0.4, 0.64, 0.9643329672]
    assert solution.values[[1, 25, 50, 75, 99]] == approx(expected, abs=1e-6)
    assert "stake(0)" not in policy(solution)


def test_car_rental():
    solution = solved("car_rental")
    assert solution.values[[0, -1]] == approx([421.414063, 636.989607], abs=1e-5)
    corners = [solution.action(first=a, second=b) for a, b in ((20, 0), (0, 20), (20, 20))]
    assert corners == ["move(5)", "move(-4)", "move(0)"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("cliff", -13),
        ("windy", -15),
        ("dyna_maze", 0.95**13),
        ("taxi", 7.93),
        ("frozen_lake", 14 / 17),
    ],
)
def test_start_values(name, value):
    assert solved(name).start_value == approx(value, abs=1e-6)


def test_taxi_with_a_discount():
    """As Gymnasium's own table gives it."""
    assert solved("taxi", "maximize discounted(0.9)").start_value == approx(-1.263323, abs=1e-6)


def test_frozen_lake():
    seventeenths = numbers("14 14 14 14   14 0 9 0   14 14 13 0   0 15 16 0")
    assert solved("frozen_lake").values * 17 == approx(seventeenths, abs=1e-4)
    assert solved("frozen_lake", "maximize horizon(100)").start_value == approx(0.7441902878)


def test_recycling_robot():
    solution = solved("recycling_robot", alpha=0.3, beta=0.6, found=1, brought=0.1)
    assert solution.values == approx([6.134969, 5.521472], abs=1e-5)
    assert policy(solution) == ["search", "recharge"]


def test_russell_norvig():
    expected = numbers("0.812 0.868 0.918 1   0.762 0.660 -1   0.705 0.655 0.611 0.388   0")
    assert solved("russell_norvig").values == approx(expected, abs=1e-3)


def test_forest():
    assert solved("forest").values == approx([26.244, 29.484, 33.484])
    assert solved("forest", gamma=0.96).values == approx([74.6496, 78.1056, 82.1056])
    assert solved("forest", "maximize horizon(3, discount=0.9)").values == approx(
        [2.6973, 5.9373, 9.9373]
    )
    assert solved("forest", "maximize average").values == approx([3.24] * 3)


def test_growth():
    solution = solved("growth")
    assert solution.values[[0, 1, 8, 15]] == approx(
        [19.01740222, 20.01740222, 21.98270358, 23.27761762]
    )
    assert solution.policy.tolist() == numbers("0 0 0 0 1 1 1 2 2 3 3 4 5 5 5 5")


def test_puterman_inventory():
    solution = solved("puterman_inventory")
    assert solution.mdp.rewards.tolist() == numbers("0 -1 -2 -5   5 0 -3   6 -1   5")
    assert solution.values == approx(numbers("67/16 129/16 194/16 227/16"))
    assert solution.stage(1).values == approx(numbers("2 25/4 10 21/2"))
    assert solution.policy.tolist() == [3, 0, 0, 0]


def test_blackjack():
    """Against a recursion over hands of cards."""
    deck = [*range(1, 11), 10, 10, 10]

    def score(hand):
        return sum(hand) + 10 * (1 in hand and sum(hand) <= 11)

    def after_a_card(hand, value):
        return sum(value(tuple(sorted((*hand, card)))) for card in deck) / len(deck)

    @cache
    def stick(mine, dealer):
        if score(dealer) < 17:
            return after_a_card(dealer, lambda more: stick(mine, more))
        return 1 if score(dealer) > 21 else np.sign(mine - score(dealer))

    @cache
    def play(hand):
        if sum(hand) > 21:
            return -1
        return max(stick(score(hand), (10,)), after_a_card(hand, play))

    solution = solved("blackjack")
    assert solution.value(points=7, ace=True, showing=10) == approx(play((1, 6)))
    assert solution.value(points=12, ace=False, showing=10) == approx(play((2, 10)))


def test_job_search_has_the_reservation_wage_of_its_fixed_point():
    from scipy.stats import binom

    wages, waiting = np.arange(10, 61), 0.0
    for _ in range(5000):
        waiting = 25 + 0.99 * binom.pmf(wages - 10, 50, 2 / 3) @ np.maximum(100 * wages, waiting)
    assert solved("job_search").values[:-1] == approx(np.maximum(100 * wages, waiting))


def test_a_machine_is_replaced_from_some_wear_on():
    replaces = solved("machine_replacement").policy.tolist()
    assert replaces == sorted(replaces)
    assert set(replaces) == {0, 1}


def test_queue_routing_with_one_useful_queue_is_a_birth_and_death_chain():
    mdp = mdpkit.load("queue_routing", params={"room": 4, "arrival": 0.3, "penalty": 0})
    first_only = [
        int(mdp.state(s)["jobs"][0] == 4) * (len(mdp.actions(s)) - 1) for s in range(mdp.n_states)
    ]
    shares = 0.5 ** np.arange(5)
    expected = np.arange(5) @ shares / shares.sum() / 1.3
    assert mdpkit.evaluate(mdp, first_only).start_value == approx(expected)


def test_a_ring_that_never_fails_earns_its_size_for_ever():
    assert solved("machine_ring", n=4, fails=0).start_value == approx(4 / 0.05)


def test_key_and_door_without_slipping():
    assert solved("key_and_door", slip=0).start_value == approx(3 + 10)
