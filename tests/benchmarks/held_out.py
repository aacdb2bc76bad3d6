"""An inventory, a savings and a maintenance model, laid out as those of `operations.py`.

They were written after all tuning, as a check on it. Tune on other models.
"""

import numpy as np
import scipy.sparse as sp
from scipy import stats

from tests.benchmarks.by_hand import choosing, iterate
from tests.benchmarks.economics import tauchen
from tests.benchmarks.operations import along, arrivals, thinning

# What is sold comes back after use, and some of that can be repaired and sold again.
CLOSED_LOOP = """param shelf = 60
    param market = 90
    param yard = 40
    param most = 12
    var stock: 0..shelf
    var in_use: 0..market
    var cores: 0..yard
    action make(n: 0..min(most, shelf - stock)) {
        cost 4 * n + (10 if n > 0 else 0) + 0.1 * stock + 0.05 * cores
        stock += n
        repaired ~ binomial(min(cores, 8), 0.6)
        cores = max(cores - 8, 0)
        stock = min(stock + repaired, shelf)
        returned ~ binomial(in_use, 0.1)
        in_use -= returned
        cores = min(cores + returned, yard)
        sold ~ poisson(7, max=stock)
        stock -= sold
        in_use = min(in_use + sold, market)
        reward 9 * sold
    }
    maximize average"""


def closed_loop(shelf=60, market=90, yard=40, most=12):
    """Each flow is a sparse kernel on two axes, which take turns in front."""
    s, u, c = (np.arange(size + 1) for size in (shelf, market, yard))

    def flow(masses, left, room):
        """From a source and a sink to the sink and the source. `masses` is by source and amount."""
        source, amount = np.nonzero(masses)
        sink, width = np.arange(room + 1)[:, None], len(masses)
        rows = source * (room + 1) + sink
        columns = np.minimum(sink + amount, room) * width + left(source, amount)
        data = np.broadcast_to(masses[source, amount], rows.shape)
        return sp.csr_array((data.ravel(), (rows.ravel(), columns.ravel())), [rows.max() + 1] * 2)

    after_sales = arrivals(7, shelf)[::-1, ::-1]
    sales = np.tril(after_sales[s[:, None], s[:, None] - s])
    sell = flow(sales, np.subtract, market)
    come_back = flow(thinning(0.1, market), np.subtract, yard)
    yields = stats.binom.pmf(np.arange(9), np.minimum(c, 8)[:, None], 0.6)
    repair = flow(yields, lambda cores, _: np.maximum(cores - 8, 0), shelf)
    income = np.repeat(9 * sales @ s, market + 1)[:, None]
    in_use, stock, cores, n = np.ix_(u, s, c, range(most + 1))
    rewards = -(4 * n + 10 * (n > 0) + 0.1 * stock + 0.05 * cores)
    rewards = np.where(stock + n <= shelf, rewards, -np.inf)
    afterstates = (cores * len(s) + np.minimum(stock + n, shelf)) * len(u) + in_use

    def expect(v):  # from in use, stock and cores to cores, stock and in use
        v = (sell @ v.reshape(-1, len(c)) + income).reshape(len(s), len(u), len(c))
        v = come_back @ v.transpose(2, 1, 0).reshape(-1, len(s))
        return repair @ v.reshape(len(u), len(c), len(s)).transpose(2, 1, 0).reshape(-1, len(u))

    return choosing(rewards, afterstates, expect, (len(u), len(s), len(c)), 1, 10)


# A life cycle with a house that is costly to change, and medical bills that depend on health.
LIFE_CYCLE = """param points = 120
    param levels = 11
    param years = 40
    let ages = [[0.9, 0.08, 0.02], [0.2, 0.7, 0.1], [0.05, 0.15, 0.8]]
    var assets: 0..points - 1
    var house: 0..3
    var wage: linspace(-0.8, 0.8, levels)
    var health: 0..2
    let cash = 0.103 * assets + exp(wage) * (1 - 0.2 * health) + house
    let eaten(saved, size) = cash - 0.1 * saved - 1.04 * size - (0 if size == house else 0.15)
    action plan(saved: 0..points - 1, size: 0..3) when eaten(saved, size) > 0.01 {
        reward log(eaten(saved, size)) + 0.15 * log(size + 1)
        house = size
        health ~ categorical(ages[health])
        bills ~ poisson(0.3 + 1.5 * health, max=saved)
        assets = saved - bills
        wage ~ normal(0.9 * wage, 0.15)
    }
    maximize horizon(years, discount=0.96)"""


def life_cycle(points=120, levels=11, years=40):
    x, k, h = np.linspace(-0.8, 0.8, levels), np.arange(points), np.arange(4)
    ages = np.array([[0.9, 0.08, 0.02], [0.2, 0.7, 0.1], [0.05, 0.15, 0.8]])
    follows = 0.96 * tauchen(x, 0.9 * x, 0.15)
    bills = np.array([arrivals(0.3 + 1.5 * each, points - 1)[::-1, ::-1] for each in range(3)])
    health, wage, assets, house, saved, size = np.ix_(range(3), x, k, h, k, h)
    cash = 0.103 * assets + np.exp(wage) * (1 - 0.2 * health) + house
    eaten = cash - 0.1 * saved - (1.04 * size + 0.15 * (size != house))
    rewards = np.log(np.maximum(eaten, 0.01)) + 0.15 * np.log(size + 1)
    rewards = np.where(eaten > 0.01, rewards, -np.inf).reshape(3 * levels, 4 * points, -1)
    v = np.zeros((3, levels, points, 4))
    for _ in range(years):
        means = along(ages, bills[:, None] @ along(follows, v, 1), 0).reshape(3 * levels, -1)
        v = np.reshape([(r + m).max(1) for r, m in zip(rewards, means, strict=True)], v.shape)
    return v.flat[0]


# A crew drives between three sites. Wear grows with the weather, and a repair may fail.
TRAVELLING_CREW = """param worn = 39
    let weathers = [[0.8, 0.15, 0.05], [0.3, 0.5, 0.2], [0.1, 0.4, 0.5]]
    var weather: 0..2
    var crew: 0..2
    var wear[3]: 0..worn
    action drive(to: 0..2) { cost 2 * abs(to - crew); crew = to }
    action repair when weather < 2 {
        cost 6
        wear[crew] ~ binomial(wear[crew], 0.15)
    }
    each step {
        for i in 0..2 {
            more ~ poisson((1 + weather) * (0.4 + 0.1 * i), max=worn - wear[i])
            wear[i] += more
            cost 30 * (wear[i] / worn) ** 2
        }
        weather ~ categorical(weathers[weather])
    }
    minimize discounted(0.98)"""


def travelling_crew(worn=39):
    weathers = 0.98 * np.array([[0.8, 0.15, 0.05], [0.3, 0.5, 0.2], [0.1, 0.4, 0.5]])
    ages = [[arrivals((1 + w) * (0.4 + 0.1 * i), worn) for i in range(3)] for w in range(3)]
    losses = sum(np.ix_(*[30 * (np.arange(worn + 1) / worn) ** 2] * 3))
    mend = thinning(0.15, worn)

    def backup(v):
        v = along(weathers, v, 0) + losses
        for weather, after in enumerate(v):
            for site in range(3):
                after = along(ages[weather][site], after, 1 + site)
            for crew, best in enumerate(v[weather]):
                best[:] = after[crew]
                for to in {0, 1, 2} - {crew}:
                    np.minimum(best, after[to] + 2 * abs(to - crew), out=best)
                if weather < 2:
                    np.minimum(best, along(mend, after[crew], crew) + 6, out=best)
        return v

    return iterate(backup, (3, 3, *losses.shape), 0.98)


MODELS = {
    "closed_loop": (CLOSED_LOOP, {}, closed_loop, 0),
    "life_cycle": (LIFE_CYCLE, {}, life_cycle, 0),
    "travelling_crew": (TRAVELLING_CREW, {}, travelling_crew, 0),
}

SMALL = {
    "closed_loop": {"shelf": 9, "market": 7, "yard": 10, "most": 4},
    "life_cycle": {"points": 8, "levels": 3, "years": 5},
    "travelling_crew": {"worn": 3},
}
