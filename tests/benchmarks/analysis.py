"""Amounts, logit choice, constraints and an equilibrium loop, beside Storm and QuantEcon.

python -m tests.benchmarks.analysis [amounts] [logit] [constraints] [storm] [equilibrium]
"""

import multiprocessing
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import mdpkit
from mdpkit.loading import read
from tests.benchmarks.timing import header, median_time, row

STORM_SECONDS = 60

TANDEM = """
var q[3]: 0..46 = 0
def serve(i) { if q[i] > 0 and (i == 2 or q[i + 1] < 46) {
    q[i] -= 1
    if i < 2 { q[i + 1] += 1 }
} }
action hurry(k: 0..3) {
    cost waiting: sum(q)
    measure hurried: 1 if k < 3 else 0
    measure idle: 1 if q[2] == 0 else 0
    measure first: q[0]
    chance {
        0.2: q[0] = min(q[0] + 1, 46)
        0.22: serve(0); 0.22: serve(1); 0.22: serve(2)
        else: if k < 3 { serve(k) }
    }
}
"""

FIELD = """
var x: 0..316 = 0
var y: 0..316 = 0
action go(dx: -1..1, dy: -1..1) when abs(dx) + abs(dy) == 1 {
    cost steps: 1
    measure exposure: exp(-((x - 150) ** 2 + (y - 170) ** 2) / 20000)
    measure east: max(dx, 0)
    measure north: max(dy, 0)
    chance {
        0.8: { x = min(max(x + dx, 0), 316); y = min(max(y + dy, 0), 316) }
        0.1: { x = min(max(x + dy, 0), 316); y = min(max(y + dx, 0), 316) }
        else: { x = min(max(x - dy, 0), 316); y = min(max(y - dx, 0), 316) }
    }
}
terminal when x == 316 and y == 316
"""

SHELF = """
var held[5]: 0..10 = 0
action order(n: 0..10) {
    wanted ~ poisson(4, max=40)
    for i in 1..4 {
        let sold = min(held[i], wanted)
        held[i] -= sold
        wanted -= sold
    }
    cost bought: 3 * n
    cost short: 5 * wanted
    cost waste: 7 * held[4]
    cost holding: held[1] + held[2] + held[3]
    held = [n] + [held[i] for i in 0..3]
}
"""

MODELS = [
    ("three queues", TANDEM, "minimize discounted(0.99)", "hurried <= 20"),
    ("three queues", TANDEM, "minimize average", "hurried <= 0.4"),
    ("slippery field", FIELD, "minimize total", "exposure <= 200"),
    ("perishable stock", SHELF, "minimize discounted(0.99)", "short <= 500"),
    ("perishable stock", SHELF, "minimize average", "short <= 5"),
]


def timed(call, **options):
    return median_time(lambda: (call, lambda result: result), **options)


def amounts():
    """All of a model's amounts from a fresh solution, against one evaluation of its policy."""
    header("model", "objective", "states", "amounts", "evaluate (s)", "totals (s)", "ratio")
    for name, text, objective, _ in MODELS:
        mdp = mdpkit.loads(text + objective)
        solution, _ = mdpkit.solve(mdp), dict(mdp.amounts)
        one, _ = timed(lambda mdp=mdp, solution=solution: mdpkit.evaluate(mdp, solution), budget=1)
        every, totals = timed(lambda solution=solution: replace(solution).totals(), budget=1)
        row(name, objective, f"{mdp.n_states:,}", len(totals), one, every, every / one)


def logit():
    """Rust's bus engine, with another price each time."""
    model, prices = read("bus_engine"), (10 + k / 100 for k in count())
    header("from", "seconds")
    for name, compile_ in (
        ("the file", lambda params: mdpkit.load("bus_engine", params=params)),
        ("the parsed model", model.compile),
    ):
        row(name, timed(lambda f=compile_: mdpkit.solve(f({"price": next(prices)})))[0])


def constraints():
    header(
        "model", "objective", "states", "plain (s)", "constrained (s)", "solves", "value", "bound"
    )
    for name, text, objective, limit in MODELS:
        mdp = mdpkit.loads(f"{text}{objective}\nsubject to {limit}")
        plain, _ = timed(lambda mdp=mdp: mdpkit.solve(replace(mdp, constraints=())), budget=0)
        seconds, found = timed(lambda mdp=mdp: mdpkit.solve(mdp), budget=0)
        cells = plain, seconds, found.iterations, f"{found.start_value:.9g}", found.error_bound
        row(name, f"{objective}, {limit}", f"{mdp.n_states:,}", *cells)


def storm():
    """Storm's multi-objective mode, at its default precision of 1e-4, on the flat models."""
    header("model", "objective", "Storm (s)", "value")
    for name, text, objective, limit in MODELS[:3]:
        mdp, (amount, bound) = mdpkit.loads(text + objective), limit.split(" <= ")
        if (discount := mdp.objective.discount) < 1:
            ending = f"each step {{ chance {{ {discount}: pass; else: stop }} }}\n"
            mdp = mdpkit.loads(f"{text}{ending}minimize total")
        path = "LRA" if mdp.objective.is_average else "C"
        query = f'multi(R{{"cost"}}min=? [{path}], R{{"{amount}"}}<={bound} [{path}])'
        with TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as pool:
            mdpkit.formats.export(mdp, file := Path(folder, "model.umb"))
            try:
                # It runs twice, the first time as a warm-up.
                cells = pool.apply_async(_storm, (file, query)).get(2 * STORM_SECONDS)
            except multiprocessing.TimeoutError:
                cells = f"over {STORM_SECONDS}", ""
        row(name, f"{objective}, {limit}", *cells)


def _storm(file, query):
    import stormpy

    model, formula = stormpy.build_model_from_umb(str(file)), stormpy.parse_property(query)
    seconds, result = timed(
        lambda: stormpy.model_checking(model, formula, only_initial_states=True), budget=0
    )
    return seconds, f"{float(result.get_value(model.initial_states[0])):.9g}"


def _bisect(supply):
    """Return the rate at which households hold the capital that firms demand."""
    low, high = 0.005, 0.04
    for _ in range(20):
        rate = (low + high) / 2
        demand = (0.33 / (rate + 0.05)) ** (1 / 0.67)
        low, high = (low, rate) if supply(rate) > demand else (rate, high)
    return rate


def _our_supply(rate):
    return mdpkit.solve(mdpkit.load("aiyagari", params={"interest": rate})).rates()["capital"]


def _quantecon_supply(is_sparse):
    """The lecture's dense arrays, or the quicker form by pairs. Transitions are built only once."""
    import scipy.sparse as sp
    from quantecon.markov import DiscreteDP

    levels, labour, n = np.linspace(1e-10, 20, 200), np.array([0.1, 1.0]), 400
    stays = np.tile([[0.9, 0.1], [0.1, 0.9]], (200, 1))
    Q = np.einsum("ab,sz->sabz", np.eye(200), stays).reshape(n, 200, n)
    rows = sp.csr_matrix(Q.reshape(-1, n))

    def supply(rate):
        wage = 0.67 * (0.33 / (rate + 0.05)) ** (0.33 / 0.67)
        eaten = (wage * labour + (1 + rate) * levels[:, None]).reshape(n, 1) - levels
        R = np.log(eaten, out=np.full_like(eaten, -np.inf), where=eaten > 0)
        if is_sparse:
            states, actions = np.nonzero(eaten > 0)
            model = DiscreteDP(
                R[states, actions], rows[states * 200 + actions], 0.96, states, actions
            )
        else:
            model = DiscreteDP(R, Q, 0.96)
        return model.solve("policy_iteration").mc.stationary_distributions[0] @ levels.repeat(2)

    return supply


def equilibrium():
    header("Aiyagari, 20 bisections", "seconds", "interest")
    for name, supply in (
        ("mdpkit, from the file each time", _our_supply),
        ("QuantEcon, dense as in its lecture", _quantecon_supply(False)),
        ("QuantEcon, sparse pairs", _quantecon_supply(True)),
    ):
        supply(0.03)
        seconds, rate = timed(lambda supply=supply: _bisect(supply))
        row(name, seconds, f"{rate:.7f}")


if __name__ == "__main__":
    tables = {each.__name__: each for each in (amounts, logit, constraints, storm, equilibrium)}
    for table in sys.argv[1:] or tables:
        tables[table]()
