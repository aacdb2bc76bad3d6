"""Factored models, from text to a proven policy, beside hand-written NumPy, QuantEcon and mdpax.

Arguments name the models to run. `--peers` adds QuantEcon, and mdpax if the environment variable
`MDPAX_PYTHON` names an interpreter that has it. Each model runs in a process of its own.

The compiler was tuned on all the models but `spares`, `airline` and `portfolio`.
"""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import mdpkit
from mdpkit.loading import read
from tests.benchmarks import by_hand
from tests.benchmarks.timing import geometric_mean, header, median_time, row

RENTAL = """param capacity = 200
    param max_move = 20
    var first: 0..capacity
    var second: 0..capacity
    action move(n: -min(max_move, second)..min(max_move, first)) {
        cost 2 * abs(n)
        first = min(first - n, capacity)
        second = min(second + n, capacity)
        rented ~ poisson(0.15 * capacity, max=first)
        first -= rented
        reward 10 * rented
        returned ~ poisson(0.15 * capacity, max=capacity - first)
        first += returned
        rented ~ poisson(0.2 * capacity, max=second)
        second -= rented
        reward 10 * rented
        returned ~ poisson(0.1 * capacity, max=capacity - second)
        second += returned
    }
    maximize discounted(0.9)"""

RENTAL_REWORDED = """param capacity = 200
    param max_move = 20
    var cars[2]: 0..capacity
    def returns(site, rate) { k ~ poisson(rate, max=capacity - cars[site]); cars[site] += k }
    action move(n: -min(max_move, cars[1])..min(max_move, cars[0])) {
        cars = [min(cars[0] - n, capacity), min(cars[1] + n, capacity)]
        cost 2 * abs(n)
    }
    each step {
        b ~ poisson(0.2 * capacity, max=cars[1])
        a ~ poisson(0.15 * capacity, max=cars[0])
        cars = [cars[0] - a, cars[1] - b]
        for site in 0..1 { returns(site, [0.15, 0.1][site] * capacity) }
        reward 10 * (a + b)
    }
    maximize discounted(0.9)"""

# Hendrix, Ortega, Haijema, Buisman and Garcia, 2019: half of those who miss b take a instead.
TWO_PRODUCTS = """param most = 13
    param rate = 7.0
    var a[2]: 0..most = 0
    var b[2]: 0..most = 0
    action order(new_a: 0..most, new_b: 0..most) {
        want_b ~ poisson(rate, max=sum(b) + 30)
        let sold_b = min(want_b, sum(b))
        switch ~ binomial(want_b - sold_b, 0.5)
        want_a ~ poisson(rate, max=sum(a))
        let sold_a = min(want_a + switch, sum(a))
        reward sold_a + sold_b - 0.5 * (new_a + new_b)
        a = [new_a, min(a[0], sum(a) - sold_a)]
        b = [new_b, min(b[0], sum(b) - sold_b)]
    }
    maximize average"""

TWO_PRODUCTS_REWORDED = """param most = 13
    param rate = 7.0
    var a[2]: 0..most = 0
    var b[2]: 0..most = 0
    def sell() {
        want_a ~ poisson(rate, max=sum(a))
        want_b ~ poisson(rate, max=sum(b) + 30)
        switch ~ binomial(max(want_b - sum(b), 0), 0.5)
        let sold = [min(want_a + switch, sum(a)), min(want_b, sum(b))]
        reward sum(sold)
        b[1] = min(b[0], sum(b) - sold[1])
        a[1] = min(a[0], sum(a) - sold[0])
    }
    action order(new_a: 0..most, new_b: 0..most) {
        sell()
        a[0] = new_a
        b[0] = new_b
        cost (new_a + new_b) / 2
    }
    maximize average"""

RING_REWORDED = """param n = 16
    var working[n]: bool = true
    action restart(chosen: 0..n - 1) {
        let before = working
        for k in 1..n {
            let i = n - k
            chance {
                0.05 if before[(i - 1) % n] else 0.3: working[i] = i == chosen
                else: working[i] = before[i] or i == chosen
            }
        }
        reward sum(before)
    }
    maximize discounted(0.95)"""

QUEUES = """param n = 4
    param room = 19
    var q[n]: 0..room = 0
    action serve(j: 0..n - 1) {
        cost sum((1 + i / 2) * q[i] for i in 0..n - 1)
        done ~ binomial(min(q[j], 4), 0.7)
        q[j] -= done
    }
    each step {
        for i in 0..n - 1 { k ~ poisson(0.3 + 0.15 * i, max=room - q[i]); q[i] += k }
    }
    minimize discounted(0.95)"""

RESERVOIRS = """param size = 60
    param most = 12
    let follows = [[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.3, 0.6]]
    var weather: 0..2
    var upper: 0..size
    var lower: 0..size
    action release(a: 0..min(upper, most), b: 0..min(lower, most)) {
        reward sqrt(a * (1 + upper / size)) + sqrt(b * (1 + lower / size))
        upper -= a
        lower = min(lower - b + a, size)
        rain ~ poisson(3 * (weather + 1), max=size - upper)
        brook ~ poisson(weather + 1, max=size - lower)
        upper += rain
        lower += brook
        weather ~ categorical(follows[weather])
    }
    maximize horizon(52)"""

COMPONENTS = """param n = 6
    param worn = 5
    var wear[n]: 0..worn = 0
    action replace(chosen: 0..2 ** n - 1) {
        cost 20 * sum(w == worn for w in wear) + (8 if chosen > 0 else 0)
        for i in 0..n - 1 {
            if chosen // 2 ** i % 2 == 1 { cost 3; wear[i] = 0 }
            k ~ poisson(0.3 + 0.1 * i, max=worn - wear[i])
            wear[i] += k
        }
    }
    minimize average"""

WARDS = """param beds = 40
    param most = 8
    var patients[3]: 0..beds = 0
    def transfer(ward, chance_to_move) {
        moved ~ binomial(patients[ward], chance_to_move)
        patients[ward] -= moved
        patients[ward + 1] = min(patients[ward + 1] + moved, beds)
    }
    action admit(n: 0..min(most, beds - patients[0])) {
        reward 10 * n - sum(p * p for p in patients) / 25
        patients[0] += n
        cured ~ binomial(patients[2], 0.2)
        patients[2] -= cured
        transfer(1, 0.25)
        transfer(0, 0.3)
    }
    maximize discounted(0.97)"""

WIND_FARM = """var charge: 0..100
    var wind: 0..29
    var price: 0..39
    action sell(n: 0..min(charge, 15)) {
        reward n * price - n * n / 4
        wind ~ binomial(29, (wind + 5) / 39)
        charge = min(charge - n + wind // 3, 100)
        price ~ binomial(39, (price + 20 - wind / 3) / 70)
    }
    maximize discounted(0.99)"""

FISHERY = """param most = 150
    var adults: 0..most
    var young: 0..most
    action catch(n: 0..min(adults, 40)) {
        reward n - n * n / (2 * adults + 1)
        let left = adults - n
        survive ~ binomial(left, 0.8)
        mature ~ binomial(young, 0.5)
        young ~ poisson(1.5 * left / (1 + left / 100), max=most)
        adults = min(survive + mature, most)
    }
    maximize discounted(0.95)"""

DUAL_SOURCING = """param most = 15
    var net: -40..80 = 0
    var due[2]: 0..most = 0
    action order(fast: 0..most, slow: 0..most) {
        cost 4 * fast + slow
        demand ~ poisson(9, max=40)
        net = max(min(net + due[0] + fast, 80) - demand, -40)
        cost max(net, 0) + 9 * max(-net, 0)
        due = [due[1], slow]
    }
    minimize discounted(0.95)"""

FIRM = """var staff: 0..39
    var customers: 0..79
    var quality: 0..19
    action hire { cost 5; k ~ binomial(6, 0.5); staff = min(staff + k, 39) }
    action advertise { cost 8; k ~ poisson(2 + quality / 2, max=79 - customers); customers += k }
    action improve { cost 6; chance { staff / 50: quality = min(quality + 1, 19); else: pass } }
    action wait { }
    each step {
        reward min(customers, 2 * staff) - staff
        staff ~ binomial(staff, 0.96)
        customers ~ binomial(customers, 0.88 + quality / 200)
        chance { 0.1: quality = max(quality - 1, 0); else: pass }
    }
    maximize discounted(0.95)"""

OPTION = """var regime: {calm, wild}
    var x[3]: linspace(-1, 1, 41)
    action exercise { reward max(exp(each) for each in x) - 1; stop }
    action hold {
        cost 0.005
        for i in 0..2 { x[i] ~ normal(0.95 * x[i], 0.06 if regime == calm else 0.15) }
        chance { 0.1: regime = wild if regime == calm else calm; else: pass }
    }
    maximize horizon(100)"""

SPARES = """var wear[4]: 0..9 = 0
    var spares: 0..4 = 0
    var due: 0..2 = 0
    action service(k: 0..4, n: 0..2 - due) when k == 4 or spares > 0 {
        cost 30 * sum(w == 9 for w in wear) + spares / 2 + 4 * n
        if k < 4 { cost 2; wear[k] = 0; spares -= 1 }
        due += n
        came ~ binomial(due, 0.4)
        due -= came
        spares = min(spares + came, 4)
        for i in 0..3 { more ~ poisson(0.4 + 0.2 * i, max=9 - wear[i]); wear[i] += more }
    }
    minimize average"""

AIRLINE = """let fare = [100, 150, 220]
    let demand = [2.0, 1.2, 0.5]
    var seats[3]: 0..40
    action price(a: 0..2, b: 0..2, c: 0..2) {
        let chosen = [a, b, c]
        for leg in 0..2 {
            sold ~ poisson(demand[chosen[leg]] * (1 + leg / 4), max=seats[leg])
            seats[leg] -= sold
            reward sold * fare[chosen[leg]]
        }
        through ~ poisson(0.4, max=min(seats[0], seats[1]))
        seats[0] -= through
        seats[1] -= through
        reward 260 * through
    }
    maximize horizon(30)"""

PORTFOLIO = """var wealth: linspace(0, 100, 1001)
    var job: 0..6
    action invest(saved: linspace(0, 80, 201), risky: 0..4) when saved < wealth + 1 + job {
        reward log(wealth + 1 + job - saved)
        wealth ~ lognormal(log((saved + 0.1) * (1.01 + 0.01 * risky)), 0.02 + 0.04 * risky)
        job ~ binomial(6, (job + 2) / 10)
    }
    maximize discounted(0.96)"""

# By name: the text, its parameters, the baseline, and the state whose value that returns.
MODELS = {
    "savings": (read("savings").text, {"points": 150, "levels": 100}, by_hand.savings, 0),
    "rental": (RENTAL, {}, by_hand.rental, 0),
    "inventory": (read("inventory").text, {"capacity": 2000, "rate": 200.0}, by_hand.inventory, 0),
    "perishable": (read("perishable").text, {"life": 5, "lead": 2}, by_hand.perishable, 0),
    "two_products": (TWO_PRODUCTS, {}, by_hand.two_products, 0),
    "machine_ring": (read("machine_ring").text, {"n": 16}, by_hand.machine_ring, -1),
    "rental, reworded": (RENTAL_REWORDED, {}, by_hand.rental, 0),
    "two_products, reworded": (TWO_PRODUCTS_REWORDED, {}, by_hand.two_products, 0),
    "machine_ring, reworded": (RING_REWORDED, {}, by_hand.machine_ring, -1),
    "queues": (QUEUES, {}, by_hand.queues, 0),
    "reservoirs": (RESERVOIRS, {}, by_hand.reservoirs, 0),
    "components": (COMPONENTS, {}, by_hand.components, 0),
    "wards": (WARDS, {}, by_hand.wards, 0),
    "wind_farm": (WIND_FARM, {}, by_hand.wind_farm, 0),
    "fishery": (FISHERY, {}, by_hand.fishery, -1),
    "dual_sourcing": (DUAL_SOURCING, {}, by_hand.dual_sourcing, 0),
    "firm": (FIRM, {}, by_hand.firm, 0),
    "option": (OPTION, {}, by_hand.option, 0),
    "spares": (SPARES, {}, by_hand.spares, 0),
    "airline": (AIRLINE, {}, by_hand.airline, -1),
    "portfolio": (PORTFOLIO, {}, by_hand.portfolio, 0),
    "rental, capacity 400": (RENTAL, {"capacity": 400, "max_move": 40}, None, 0),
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
        seconds, value, (states, flat, stored), peak = apart(run_ours, name)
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
    times = []
    for method in "policy_iteration", "modified_policy_iteration":
        start = time.perf_counter()
        result = DiscreteDP(*arrays).solve(method, epsilon=1e-6, max_iter=10_000)
        times.append(time.perf_counter() - start)
    return min(times), result.v[0]


def beside_peers():
    header("model", "peer", "peer, s", "mdpkit, s", "ratio")
    inventory = read("inventory").text, {"capacity": 700, "rate": 70.0}
    cases = {
        "savings": MODELS["savings"][:2],
        "inventory, capacity 700": inventory,
        "rental, capacity 40": (RENTAL, {"capacity": 40}),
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
