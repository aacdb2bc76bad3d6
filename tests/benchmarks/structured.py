"""Factored models, from text to a proven policy, beside hand-written NumPy, QuantEcon and mdpax.

Arguments name the models to run. `--peers` adds QuantEcon, and mdpax if the environment variable
`MDPAX_PYTHON` names an interpreter that has it. Each model runs in a process of its own.

The compiler was tuned on all of them, so a new model is likely to do worse.
"""

import os
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import mdpkit
from mdpkit.loading import read
from tests.benchmarks import by_hand, economics, operations, texts
from tests.benchmarks.timing import geometric_mean, header, median_time, row

# By name: the text, its parameters, the baseline, and the state whose value that returns.
MODELS = {
    "savings": (read("savings").text, {"points": 150, "levels": 100}, by_hand.savings, 0),
    "rental": (texts.RENTAL, {}, by_hand.rental, 0),
    "inventory": (read("inventory").text, {"capacity": 2000, "rate": 200.0}, by_hand.inventory, 0),
    "perishable": (read("perishable").text, {"life": 5, "lead": 2}, by_hand.perishable, 0),
    "two_products": (texts.TWO_PRODUCTS, {}, by_hand.two_products, 0),
    "machine_ring": (read("machine_ring").text, {"n": 16}, by_hand.machine_ring, -1),
    "rental, reworded": (texts.RENTAL_REWORDED, {}, by_hand.rental, 0),
    "two_products, reworded": (texts.TWO_PRODUCTS_REWORDED, {}, by_hand.two_products, 0),
    "machine_ring, reworded": (texts.RING_REWORDED, {}, by_hand.machine_ring, -1),
    "queues": (texts.QUEUES, {}, by_hand.queues, 0),
    "reservoirs": (texts.RESERVOIRS, {}, by_hand.reservoirs, 0),
    "components": (texts.COMPONENTS, {}, by_hand.components, 0),
    "wards": (texts.WARDS, {}, by_hand.wards, 0),
    "wind_farm": (texts.WIND_FARM, {}, by_hand.wind_farm, 0),
    "fishery": (texts.FISHERY, {}, by_hand.fishery, -1),
    "dual_sourcing": (texts.DUAL_SOURCING, {}, by_hand.dual_sourcing, 0),
    "firm": (texts.FIRM, {}, by_hand.firm, 0),
    "option": (texts.OPTION, {}, by_hand.option, 0),
    "spares": (texts.SPARES, {}, by_hand.spares, 0),
    "airline": (texts.AIRLINE, {}, by_hand.airline, -1),
    "portfolio": (texts.PORTFOLIO, {}, by_hand.portfolio, 0),
    "clinic": (texts.CLINIC, {}, by_hand.clinic, 0),
    "forest": (texts.FOREST, {}, by_hand.forest, 0),
    "epidemic": (texts.EPIDEMIC, {}, by_hand.epidemic, -1),
    "clinic, reworded": (texts.CLINIC_REWORDED, {}, by_hand.clinic, 0),
    "forest, reworded": (texts.FOREST_REWORDED, {}, by_hand.forest, 0),
    "epidemic, reworded": (texts.EPIDEMIC_REWORDED, {}, by_hand.epidemic, -1),
    **operations.MODELS,
    **economics.MODELS,
    "rental, capacity 400": (texts.RENTAL, {"capacity": 400, "max_move": 40}, None, 0),
    "machine_ring, 20 machines": (read("machine_ring").text, {"n": 20}, None, -1),
}


def timed(task):
    return median_time(lambda: (task, lambda result: result), budget=1.5)


def load_kernels():
    """That happens once in a process."""
    import numba  # noqa: F401

    mdpkit.solve(mdpkit.load("machine_ring", params={"n": 12}))


def run_ours(name):
    """Return the seconds, the value, the sizes, and the peak memory in MB."""
    text, params, _, state = MODELS[name]

    def solve():
        solution = mdpkit.solve(mdpkit.loads(text, params=params))
        assert solution.error_bound <= 1e-6
        operator = solution.mdp.operator
        sizes = solution.mdp.n_states, operator.flat_size, operator.stored_size
        return solution.values[state], sizes

    load_kernels()
    seconds, (value, sizes) = timed(solve)
    return seconds, value, sizes, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def beside_numpy(names):
    header("model", "states", "flat", "stored", "by hand, s", "mdpkit, s", "ratio", "peak, MB")
    ratios = []
    for name in names:
        try:
            seconds, value, (states, flat, stored), peak = apart(run_ours, name)
        except mdpkit.LimitError:
            row(name, "", "", "", apart(timed, MODELS[name][2])[0], "refused", "", "")
            continue
        beside = ["", seconds, ""]
        if baseline := MODELS[name][2]:
            theirs, expected = apart(timed, baseline)
            assert abs(value - expected) < 3e-6, (name, value, expected)
            ratios.append(theirs / seconds)
            beside = [theirs, seconds, ratios[-1]]
        row(name, f"{states:,}", f"{flat:.1e}", f"{stored:,}", *beside, f"{peak:,}")
    if ratios:
        print(f"\nGeometric mean of the ratios: {geometric_mean(ratios):.2f}")


def quantecon_seconds(text, params):
    """The best of its methods, with the arrays given for nothing."""
    from quantecon.markov import DiscreteDP

    mdp = mdpkit.loads(text, params=params)
    states = np.repeat(np.arange(mdp.n_states), np.diff(mdp.offsets))
    actions = np.arange(mdp.n_pairs) - mdp.offsets[states]
    arrays = mdp.rewards.copy(), mdp.transitions, mdp.objective.discount, states, actions

    def solve(method):
        return DiscreteDP(*arrays).solve(method, epsilon=1e-6, max_iter=10_000).v[0]

    methods = "policy_iteration", "modified_policy_iteration"
    return min(timed(partial(solve, method)) for method in methods)


def beside_peers():
    header("model", "peer", "peer, s", "mdpkit, s", "ratio")
    inventory = read("inventory").text, {"capacity": 700, "rate": 70.0}
    cases = {
        "savings": MODELS["savings"][:2],
        "inventory, capacity 700": inventory,
        "rental, capacity 40": (texts.RENTAL, {"capacity": 40}),
    }
    for name, (text, params) in cases.items():
        compare(name, "QuantEcon", *apart(quantecon_seconds, text, params), text, params)
    if python := os.environ.get("MDPAX_PYTHON"):
        script = Path(__file__).with_name("mdpax_perishable.py")
        output = subprocess.check_output([python, script, "4", "1"], text=True)
        seconds, value = map(float, output.split()[-2:])
        perishable = read("perishable").text, {"life": 4, "lead": 1}
        compare("perishable, life 4, lead 1", "mdpax", seconds, value, *perishable)


def compare(name, peer, theirs, expected, text, params):
    load_kernels()
    seconds, solution = timed(lambda: mdpkit.solve(mdpkit.loads(text, params=params)))
    assert abs(solution.values[0] - expected) < 1e-3, (name, solution.values[0], expected)
    row(name, peer, theirs, seconds, theirs / seconds)


if __name__ == "__main__":
    beside_peers() if sys.argv[1:] == ["--peers"] else beside_numpy(sys.argv[1:] or MODELS)
