"""What an expert would write in NumPy for each model of `structured.py`: the baseline to beat.

Each function returns the value of the first state. It stops on span bounds at an error of 1e-6, and
proves nothing about rounding.
"""

# ruff: noqa: E731
import numpy as np
import scipy.sparse as sp
from scipy import linalg, special, stats


def iterate(backup, shape, discount, sweep=None, sweeps=0):
    """Modified policy iteration with MacQueen's bounds; at discount 1, relative value iteration."""
    v = np.zeros(shape)
    while True:
        new = backup(v)
        change = new - v
        low, high = change.min(), change.max()
        reach = discount / (1 - discount) if discount < 1 else 1
        if (high - low) * reach < 2e-6:
            return (new.flat[0] if discount < 1 else 0) + (low + high) / 2 * reach
        v = new
        for _ in range(sweeps):
            v = sweep(v)


def choosing(rewards, afterstates, expect, shape, discount, sweeps):
    """For a model in which each (state, action) leads to one afterstate, and then to chance."""
    chosen = {}

    def backup(v):
        q = rewards + expect(v).take(afterstates)
        best = q.argmax(-1)[..., None]
        pick = lambda x: np.take_along_axis(np.broadcast_to(x, q.shape), best, -1)[..., 0]
        chosen.update(reward=pick(rewards), afterstate=pick(afterstates))
        return pick(q)

    sweep = lambda v: chosen["reward"] + expect(v).take(chosen["afterstate"])
    return iterate(backup, shape, discount, sweep, sweeps)


def capped(masses, most):
    return np.r_[masses[:most], masses[most:].sum()]


def poisson(rate, most):
    return stats.poisson.pmf(np.arange(most + int(rate + 12 * rate**0.5) + 30), rate)


def along(kernel, v, axis):
    """Apply a dense kernel to one axis."""
    if axis == v.ndim - 1:
        return (v.reshape(-1, len(kernel)) @ kernel.T).reshape(v.shape)
    return (kernel @ v.reshape(-1, len(kernel), np.prod(v.shape[axis + 1 :]))).reshape(v.shape)


def arrivals(rate, most):
    """The kernel of a count that rises by a Poisson draw, up to `most`."""
    masses = poisson(rate, most)
    return np.array([np.r_[np.zeros(s), capped(masses, most - s)] for s in range(most + 1)])


def thinning(p, most):
    """The masses of binomial(n, p), by n and successes."""
    k = np.arange(most + 1)
    return stats.binom.pmf(k, k[:, None], p)


def tauchen(grid, means, sd):
    edges = np.r_[-np.inf, (grid[1:] + grid[:-1]) / 2, np.inf]
    return np.diff(stats.norm.cdf(edges, np.asarray(means)[..., None], sd), axis=-1)


def savings(points=150, levels=100):
    x = np.linspace(-1, 1, levels) * 0.3 / np.sqrt(1 - 0.9**2)
    follows = tauchen(x, 0.9 * x, 0.1)
    w = np.linspace(0.01, 5, points)
    eaten = 1.01 * w[:, None, None] + np.exp(x)[:, None] - w
    rewards = np.where(eaten > 0, -1 / np.maximum(eaten, 1e-300), -np.inf)
    afterstates = (np.arange(points) * levels + np.arange(levels)[:, None])[None]
    return choosing(
        rewards, afterstates, lambda v: 0.98 * v @ follows.T, (points, levels), 0.98, 40
    )


def site(capacity, rents, returns):
    """A day at one site: its kernel, and its income by cars in the morning."""
    out, back = np.zeros((2, capacity + 1, capacity + 1))
    income, asked, brought = (
        np.zeros(capacity + 1),
        poisson(rents, capacity),
        poisson(returns, capacity),
    )
    for s in range(capacity + 1):
        out[s, s::-1] = capped(asked, s)
        income[s] = 10 * capped(asked, s) @ np.arange(s + 1)
        back[s, s:] = capped(brought, capacity - s)
    return out @ back, income


def rental(capacity=200, max_move=20):
    a, income_a = site(capacity, 0.15 * capacity, 0.15 * capacity)
    b, income_b = site(capacity, 0.2 * capacity, 0.1 * capacity)
    i, j, n = np.ogrid[: capacity + 1, : capacity + 1, -max_move : max_move + 1]
    afterstates = np.clip(i - n, 0, capacity) * (capacity + 1) + np.clip(j + n, 0, capacity)
    rewards = np.where((n <= i) & (-n <= j), -2.0 * abs(n), -np.inf)
    expect = lambda v: income_a[:, None] + income_b + 0.9 * a @ v @ b.T
    return choosing(rewards, afterstates, expect, (capacity + 1,) * 2, 0.9, 10)


def inventory(capacity=2000, rate=200.0):
    """The bundled model `inventory`."""
    demand, stock = poisson(rate, capacity), np.arange(capacity + 1)
    day = np.zeros((capacity + 1, capacity + 1))
    for s in stock:
        day[s, s::-1] = capped(demand, s)
    income = 6 * stock - 6.1 * day @ stock
    ordered = stock - stock[:, None]
    rewards = np.where(ordered < 0, -np.inf, -2.0 * ordered - 5 * (ordered > 0))
    return choosing(rewards, stock[None], lambda v: income + 0.95 * day @ v, capacity + 1, 0.95, 10)


def perishable(life=5, lead=2, sizes=11):
    demand = np.diff(np.r_[stats.gamma(4).cdf(np.r_[0, np.arange(0.5, 100)]), 1])
    shelf = np.indices((sizes,) * life, dtype=np.int16).reshape(life, -1)
    newer, most, count = shelf.cumsum(0, dtype=np.int16) - shelf, life * (sizes - 1), shelf.shape[1]
    short = np.array([demand @ np.maximum(np.arange(101) - s, 0) for s in range(most + 1)])
    costs, aged = 5 * short[shelf.sum(0)], np.empty((count, most + 1), np.int32)
    for d, p in enumerate(capped(demand, most)):
        left = np.maximum(shelf - np.maximum(d - newer, 0), 0)
        costs += p * (7 * left[-1] + left[:-1].sum(0))
        aged[:, d] = np.ravel_multi_index(left[:-1], (sizes,) * (life - 1))
    rows = np.tile(capped(demand, most), count), aged.ravel(), np.arange(count + 1) * (most + 1)
    day = sp.csr_array(rows, shape=(count, count // sizes))
    day.sum_duplicates()

    def backup(v):  # the order and what is in transit ride along, as a dense axis
        q = (day @ np.ascontiguousarray(0.99 * v.reshape(sizes**lead, -1).T)).reshape(
            count, sizes, -1
        )
        q += 3.0 * np.arange(sizes)[:, None]
        return np.ascontiguousarray((q.min(1) + costs[:, None]).T)

    return iterate(backup, (sizes ** (lead - 1), count), 0.99)


def two_products(most=13, rate=7.0):
    n, want = most + 1, stats.poisson.pmf(np.arange(90), rate)
    k = np.arange(90)
    with_switchers = [
        np.convolve(want, stats.binom.pmf(k[:, None], k[: 90 - s], 0.5) @ want[s:])
        for s in range(2 * n)
    ]
    sold = {
        (x, y): np.c_[np.outer(capped(want, x), want[:y]), capped(with_switchers[y], x)]
        for x, y in np.ndindex(2 * n - 1, 2 * n - 1)
    }
    kept = {(u, v): np.eye(n)[np.minimum(u, np.arange(u + v, -1, -1))] for u, v in np.ndindex(n, n)}
    day, income = np.zeros((n,) * 4 + (n * n,)), np.zeros((n,) * 4)
    for s in np.ndindex(income.shape):
        both = sold[s[0] + s[1], s[2] + s[3]]
        day[s] = (kept[s[:2]].T @ both @ kept[s[2:]]).ravel()
        income[s] = both.sum(1) @ np.arange(len(both)) + both.sum(0) @ np.arange(both.shape[1])
    day, price = day.reshape(-1, n * n), 0.5 * np.add.outer(np.arange(n), np.arange(n)).ravel()

    def backup(v):
        q = day @ v.transpose(1, 3, 0, 2).reshape(n * n, -1) - price
        return income + q.max(1).reshape(income.shape)

    return iterate(backup, income.shape, 1)


def machine_ring(n=16):
    """The bundled model of that name, from its start: all machines working."""
    kernel = np.zeros((2, 2, 2))  # left neighbour, own state, own next state; 0 is working
    kernel[:, 1, 1], kernel[0, 0], kernel[1, 0] = 1, (0.95, 0.05), (0.7, 0.3)
    working = n - np.bitwise_count(np.arange(2**n)).reshape((2,) * n)

    def expect(v, restarted):  # the restarted machine needs no neighbour, so the ring starts there
        order = np.roll(np.arange(n), -restarted)
        t = np.stack([np.moveaxis(v, order, np.arange(n))[0]] * 2)
        for i in range(n - 1):
            t = kernel @ t.reshape(2**i, 2, 2, -1)
        return np.moveaxis(t.reshape(v.shape), np.arange(n), order)

    backup = lambda v: working + 0.95 * np.max([expect(v, i) for i in range(n)], axis=0)
    return iterate(backup, working.shape, 0.95)


def queues(n=4, room=19):
    size = room + 1
    arrive = [np.zeros((size, size)) for _ in range(n)]
    for i, q in np.ndindex(n, size):
        arrive[i][q, q:] = capped(poisson(0.3 + 0.15 * i, room), room - q)
    serve = np.zeros((size, size))
    for q in range(size):
        k = min(q, 4)
        serve[q, q - np.arange(k + 1)] = stats.binom.pmf(np.arange(k + 1), k, 0.7)
    holding = sum((1 + i / 2) * each for i, each in enumerate(np.indices((size,) * n)))

    def backup(v):
        for i in range(n):
            v = along(arrive[i], v, i)
        return holding + 0.95 * np.min([along(serve, v, i) for i in range(n)], axis=0)

    return iterate(backup, holding.shape, 0.95)


def reservoirs(size=60, most=12, weeks=52):
    weather = np.array([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.3, 0.6]])
    fills = np.zeros((2, 3, size + 1, size + 1))
    for dam, w, s in np.ndindex(2, 3, size + 1):
        fills[dam, w, s, s:] = capped(poisson((3, 1)[dam] * (w + 1), size), size - s)
    w, upper, lower, a, b = np.ogrid[:3, : size + 1, : size + 1, : most + 1, : most + 1]
    rewards = np.sqrt(a * (1 + upper / size)) + np.sqrt(b * (1 + lower / size))
    rewards = np.where((a <= upper) & (b <= lower), rewards, -np.inf).reshape(
        1, -1, (most + 1) ** 2
    )
    after = np.maximum(upper - a, 0) * (size + 1) + np.clip(lower - b + a, 0, size)
    after, v = after.reshape(-1, (most + 1) ** 2), np.zeros((3, size + 1, size + 1))
    for _ in range(weeks):
        means = fills[0] @ np.tensordot(weather, v, 1) @ fills[1].transpose(0, 2, 1)
        v = (means.reshape(3, -1).take(after, axis=1) + rewards).max(-1).reshape(v.shape)
    return v.flat[0]


def components(n=6, worn=5):
    size = worn + 1
    ages = [np.zeros((size, size)) for _ in range(n)]
    for i, s in np.ndindex(n, size):
        ages[i][s, s:] = capped(poisson(0.3 + 0.1 * i, worn), worn - s)
    wear = np.indices((size,) * n).reshape(n, -1)
    chosen = np.arange(2**n)[:, None] >> np.arange(n) & 1
    after = (wear.T * size ** np.arange(n)[::-1]) @ (1 - chosen).T
    costs = 20.0 * (wear == worn).sum(0)[:, None] + 3 * chosen.sum(1) + 8 * chosen.any(1)

    def expect(v):
        for kernel in ages:
            v = v.reshape(size, -1).T @ kernel.T
        return v.ravel()

    return -choosing(-costs, after, expect, size**n, 1, 10)


def wards(beds=40, most=8):
    size = beds + 1
    k = np.arange(size)
    here, there, moved = np.indices((size,) * 3)[:, k[:, None, None] >= k + 0 * k[:, None]]

    def transfer(p):  # on the joint axis of two neighbouring wards
        masses = thinning(p, beds)[here, moved]
        after = (here - moved) * size + np.minimum(there + moved, beds)
        return sp.csr_array((masses, (here * size + there, after)), shape=(size**2,) * 2)

    first, second, stay = transfer(0.3), transfer(0.25), thinning(0.8, beds)
    a, b, c, n = np.ogrid[:size, :size, :size, : most + 1]
    rewards = np.where(a + n <= beds, 10 * n - (a * a + b * b + c * c) / 25, -np.inf)
    afterstates = (b * size + c) * size + np.minimum(a + n, beds)

    def expect(v):  # the result has the first ward as its last axis
        v = (first @ v.reshape(size**2, size)).reshape(size, size**2)
        v = second @ np.ascontiguousarray(v.T)
        return 0.97 * stay @ v.reshape(size, size, size)

    return choosing(rewards, afterstates, expect, (size,) * 3, 0.97, 10)


def wind_farm():
    charge, wind, price, n = np.ogrid[:101, :30, :40, :16]
    rewards = np.where(n <= charge, n * price - n * n / 4, -np.inf)
    afterstates = (wind * 101 + np.maximum(charge - n, 0)) * 40 + price
    w, p = np.arange(30), np.arange(40)
    winds = 0.99 * stats.binom.pmf(w, 29, (w[:, None] + 5) / 39)
    prices = stats.binom.pmf(p[:, None], 39, (p + 20 - w[:, None, None] / 3) / 70)
    charged = np.minimum(np.arange(101) + w[:, None] // 3, 100)
    expect = lambda v: winds @ (v[charged, w[:, None]] @ prices).reshape(30, -1)
    return choosing(rewards, afterstates, expect, (101, 30, 40), 0.99, 10)


def fishery(most=150):
    """From the last state, since nothing grows in the first. The axes of the values run down."""
    k = np.arange(most + 1)
    survive, mature = (thinning(p, most) for p in (0.8, 0.5))
    born = np.array([capped(poisson(1.5 * left / (1 + left / 100), most), most) for left in k])
    adults, young, n = np.ogrid[most:-1:-1, most:-1:-1, :41]
    rewards = np.where(n <= adults, n - n * n / (2 * adults + 1), -np.inf)
    afterstates = np.maximum(adults - n, 0) * (most + 1) + young

    def expect(v):
        by_adults = np.pad(born @ v[::-1, ::-1].T, ((0, 0), (0, most)), "edge")
        windows = np.lib.stride_tricks.sliding_window_view(by_adults, most + 1, axis=1)
        return 0.95 * np.einsum("lms,ls->lm", windows, survive) @ mature.T

    return choosing(rewards, afterstates, expect, (most + 1,) * 2, 0.95, 10)


def dual_sourcing(most=15):
    """The two orders are chosen one after the other, which spares listing their pairs."""
    size, net, orders = 121, np.arange(-40, 81), np.arange(most + 1)
    day = np.zeros((size, size))
    for demand, p in enumerate(capped(poisson(9, 40), 40)):
        day[np.arange(size), np.maximum(np.arange(size) - demand, 0)] += p
    costs = day @ (np.maximum(net, 0) + 9 * np.maximum(-net, 0))
    ready = np.minimum(np.arange(size)[:, None] + orders, size - 1)

    def backup(v):
        slow = ((0.95 * day @ v.reshape(size, -1)).reshape(v.shape) + orders).min(2)
        fast = ((slow + costs[:, None])[ready] + 4 * orders[:, None]).min(1)
        return fast[ready]

    return iterate(backup, (size, most + 1, most + 1), 0.95)


def firm():
    quality, staff, customers = np.arange(20), np.arange(40), np.arange(80)
    stay = stats.binom.pmf(staff, staff[:, None], 0.96)
    loyal = stats.binom.pmf(customers[:, None], customers, 0.88 + quality[:, None, None] / 200)
    hired, won = np.zeros((40, 40)), np.zeros((20, 80, 80))
    for k, p in enumerate(stats.binom.pmf(range(7), 6, 0.5)):
        hired[staff, np.minimum(staff + k, 39)] += p
    for q in quality:
        masses = poisson(2 + q / 2, 80)
        for c in customers:
            won[q, c:, c] = capped(masses, 79 - c)
    income, skill = np.minimum(customers, 2 * staff[:, None]) - staff[:, None], staff[:, None] / 50
    lower, higher = np.maximum(quality - 1, 0), np.minimum(quality + 1, 19)

    def backup(v):  # over quality, staff and customers
        w = income + (0.95 * stay) @ (0.9 * v + 0.1 * v[lower]) @ loyal
        best = np.maximum(hired @ w - 5, w @ won - 8)
        return np.maximum(np.maximum(best, w), w + skill * (w[higher] - w) - 6)

    return iterate(backup, (20, 40, 80), 0.95)


def option(points=41, steps=100):
    x = np.linspace(-1, 1, points)
    moves = [tauchen(x, 0.95 * x, sd) for sd in (0.06, 0.15)]
    payoff = np.exp(np.maximum.outer(np.maximum.outer(x, x), x)).ravel() - 1
    v, switch = np.zeros((2, points**3)), np.array([[0.9, 0.1], [0.1, 0.9]])
    for _ in range(steps):
        for regime, w in enumerate(switch @ v):
            for _ in range(3):
                w = w.reshape(points, -1).T @ moves[regime].T
            np.maximum(payoff, w.ravel() - 0.005, out=v[regime])
    return v.flat[0]


def spares():
    ages, supply = np.zeros((4, 10, 10)), np.zeros((5, 3, 5, 3))
    for i, s in np.ndindex(4, 10):
        ages[i, s, s:] = capped(poisson(0.4 + 0.2 * i, 9), 9 - s)
    for held, due, came in np.ndindex(5, 3, 3):
        if came <= due:
            supply[held, due, min(held + came, 4), due - came] += stats.binom.pmf(came, due, 0.4)
    wear, held, due, k, n = np.ogrid[:10_000, :5, :3, :5, :3]
    digits = wear // 10 ** np.arange(3, -1, -1)[:, None, None, None, None, None] % 10
    renewed = wear - sum(digits[i] * 10 ** (3 - i) * (k == i) for i in range(4))
    after = renewed * 15 + (np.maximum(held - (k < 4), 0) * 3 + np.minimum(due + n, 2))
    is_allowed = ((k == 4) | (held > 0)) & (due + n <= 2)
    costs = 30 * (digits == 9).sum(0) + np.where(is_allowed, held / 2 + 4 * n + 2 * (k < 4), np.inf)

    def expect(v):
        for kernel in *ages, supply.reshape(15, 15):
            v = v.reshape(len(kernel), -1).T @ kernel.T
        return v.ravel()

    return -choosing(-costs.reshape(-1, 15), after.reshape(-1, 15), expect, 150_000, 1, 10)


def airline(size=41, days=30):
    """From the last state, in which all seats are free."""
    sales, seats = np.zeros((3, 3, size, size)), np.arange(size)
    for leg, fare in np.ndindex(3, 3):
        masses = poisson((2.0, 1.2, 0.5)[fare] * (1 + leg / 4), size)
        for s in seats:
            sales[leg, fare, s, s::-1] = capped(masses, s)
    income = (seats - sales @ seats) * np.array([100, 150, 220])[:, None]
    first, second, sold = np.nonzero(np.minimum.outer(seats, seats)[..., None] >= seats)
    is_last = sold == np.minimum(first, second)
    masses = np.where(is_last, stats.poisson.sf(sold - 1, 0.4), stats.poisson.pmf(sold, 0.4))
    rows = first * size + second
    through = sp.csr_array((masses, (rows, rows - sold * (size + 1))), shape=(size**2,) * 2)
    extra, v = 260 * np.bincount(rows, masses * sold)[:, None], np.zeros((size**2, size))
    for _ in range(days):
        q = through @ v + extra
        for leg in 2, 1, 0:  # each leg goes to the front, with an axis for its fare
            q = sales[leg].reshape(-1, size) @ q.reshape(-1, size).T + income[leg].reshape(-1, 1)
        v = q.reshape((3, size) * 3).max(0).max(1).max(2).reshape(v.shape)
    return v.flat[-1]


def portfolio():
    """The risky share is chosen for each amount saved, which spares listing their pairs."""
    wealth, saved, job = np.linspace(0, 100, 1001), np.linspace(0, 80, 201), np.arange(7)
    edges, risky = np.log((wealth[1:] + wealth[:-1]) / 2), np.arange(5)[:, None, None]
    means = np.log((saved[:, None] + 0.1) * (1.01 + 0.01 * risky))
    below = stats.norm.cdf(edges, means, 0.02 + 0.04 * risky)
    returns = np.diff(below, prepend=0, append=1).reshape(-1, len(wealth))
    jobs = 0.96 * stats.binom.pmf(job[:, None], 6, (job + 2) / 10)
    eaten = wealth[:, None, None] + 1 + job[:, None] - saved
    rewards = np.where(eaten > 1e-9, np.log(np.maximum(eaten, 1e-300)), -np.inf)
    afterstates = (np.arange(len(saved)) * 7 + job[:, None])[None]
    expect = lambda v: (returns @ (v @ jobs)).reshape(5, -1).max(0)
    return choosing(rewards, afterstates, expect, (len(wealth), 7), 0.96, 10)


def epidemic(people=600):
    """From the last state, the start. Susceptibles never rise, so each count is solved in turn."""
    k, v = np.arange(people + 1), np.zeros((people + 1, people + 1))  # v by s and s + infected
    stay, logs = thinning(0.6, people), special.gammaln(k + 1)
    force = np.array([1.0, 0.75, 0.5, 0.3])[:, None] * k[1:] / people
    risk, policy = -np.expm1(-force), np.zeros(people, int)
    odds = np.log(risk) + force
    costs = people * np.array([0, 0.004, 0.012, 0.03])[:, None]
    costs = costs + 2 * np.maximum(k[1:] - people / 20, 0)
    for s in range(people - 4):
        n = people - s
        after = stay[1 : n + 1, : n + 1] @ v[:s, s:].T  # by infected, and susceptibles left
        ways, known = logs[s] - logs[:s] - logs[s:0:-1], costs[:, :n] + s * risk[:, :n]
        for level in range(4):
            masses = odds[level, :n, None] * k[s:0:-1] + ways
            masses -= s * force[level, :n, None]
            np.exp(np.maximum(masses, -100, out=masses), out=masses)
            known[level] += np.einsum("ij,ij->i", masses, after)
        no_case, inner, policy = np.exp(-s * force[:, :n]), stay[1 : n + 1, 1 : n + 1], policy[:n]
        while True:  # policy iteration on the weeks without a case, which are triangular
            system = inner * -no_case[policy, k[:n], None]
            system.flat[:: n + 1] += 1
            w = linalg.solve_triangular(system.T, known[policy, k[:n]], "T", check_finite=False)
            q = known + no_case * (inner @ w)
            policy = q.argmin(0)
            if (w - q.min(0)).max() < 1e-10:
                break
        v[s, s + 1 :] = w
    return v[people - 5, people]


def clinic(days=5, slots=11):
    size, appeal = slots + 1, 1.5 * 0.8 ** np.arange(days)
    k = np.arange(size)
    keep, miss = (thinning(p, slots) for p in (0.93, 0.15))
    income = thinning(0.85, slots) @ (k - 2 * np.maximum(k - 0.6 * slots, 0))

    offers = [np.flatnonzero(offered >> np.arange(days) & 1) for offered in range(1, 2**days)]
    offers = [
        [(d, arrivals(slots * appeal[d] / (1 + appeal[o].sum()), slots)) for d in o] for o in offers
    ]

    def along(kernel, v, axis):
        if axis == days - 1:
            return (v.reshape(-1, size) @ kernel.T).ravel()
        return (kernel @ v.reshape(size**axis, size, -1)).ravel()

    def backup(v):
        v = (miss @ v.reshape(-1, size).T + income[:, None]).ravel()  # the last day comes first
        for d in range(1, days):
            v = along(keep, v, d)
        best = v.copy()
        for offer in offers:
            q = v
            for d, kernel in offer:
                q = along(kernel, q, d)
            np.maximum(best, q, out=best)
        return best

    return iterate(backup, size**days, 1)


def forest(plots=30, most=12, prices=25):
    """Only the simplex of age classes is stored, and the afterstates are one face of it."""
    (volume, risk), k = np.array([[0, 2, 6, 9], [0.02, 0.08, 0.18, 0.3]]), np.arange(plots + 1)
    stands = np.array(np.nonzero(sum(np.ix_(k, k, k, k)) <= plots))
    index, count = np.zeros((plots + 1,) * 4, np.int32), stands.shape[1]
    index[*stands], face, storms = np.arange(count), np.flatnonzero(stands.sum(0) == plots), []
    for age in range(4):
        rows, fallen = np.nonzero(stands[age, :, None] >= k)
        left = stands[:, rows]
        masses = thinning(risk[age], plots)[left[age], fallen]
        left[age] -= fallen
        storms.append(sp.csr_array((masses, (rows, index[*left])), shape=(count, count)))
    last, x = 0.3 * storms.pop()[face], np.linspace(-0.6, 0.6, prices)
    follows = 0.85 * tauchen(x, 0.7 * x, 0.15)
    income = (0.06 * volume * risk + [-1, 0, 0, 0.4 * (1 - 0.3 * risk[3])]) @ stands[:, face]
    a, b, c, d = stands
    n = np.minimum(np.arange(most + 1)[:, None], c + d)  # too large a felling repeats the largest
    aged = np.searchsorted(face, index[plots - a - b - c - d + n, a, b, c + d - n])
    felled, old = k[:, None, None], k[:, None]
    rewards = (np.exp(x) * (6 * felled + 3 * old) - 0.15 * felled**2).reshape(-1, prices)
    cut = n * (plots + 1) + np.minimum(n, d)

    def expect(v):
        hit = last @ (storms[2] @ (storms[1] @ (storms[0] @ v)))
        return income[:, None] + (hit + 0.7 * v[face]) @ follows.T

    def backup(v):  # in blocks that fit the cache
        after, new = expect(v), np.empty_like(v)
        for i in range(0, count, 256):
            q = rewards.take(cut[:, i : i + 256], 0)
            q += after.take(aged[:, i : i + 256], 0)
            q.max(0, out=new[i : i + 256])
        return new

    return iterate(backup, (count, prices), 0.85)
