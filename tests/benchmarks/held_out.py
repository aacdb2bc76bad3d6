"""An inventory, a savings and a maintenance model, laid out as those of `operations.py`.

They were written after all tuning, as a check on it. Tune on other models.
"""

import numpy as np
import scipy.sparse as sp
from scipy import stats

from tests.benchmarks.by_hand import choosing, iterate
from tests.benchmarks.economics import tauchen
from tests.benchmarks.operations import along, arrivals

# Two products are assembled to order, each from a part of its own and from one that they share.
ASSEMBLY = """param shelf = 59
    param batch = 16
    var parts[3]: 0..shelf
    def sell(own, rate, price) {
        sold ~ poisson(rate, max=min(parts[own], parts[1]))
        parts[own] -= sold
        parts[1] -= sold
        reward price * sold
    }
    action make(i: 0..2) {
        cost 20
        good ~ binomial(batch, 0.85)
        parts[i] = min(parts[i] + good, shelf)
    }
    action idle { }
    each step {
        sell(0, 2.5, 12)
        sell(2, 3.0, 9)
        cost 0.1 * sum(parts)
    }
    maximize discounted(0.98)"""


def assembly(shelf=59, batch=16):
    size, k = shelf + 1, np.arange(shelf + 1)
    own, shared, sold = np.nonzero(np.minimum.outer(k, k)[..., None] >= k)
    rows, is_last = own * size + shared, sold == np.minimum(own, shared)

    def sales(rate, price):  # symmetric in its two axes
        below, tail = stats.poisson.pmf(k, rate)[sold], stats.poisson.sf(k - 1, rate)[sold]
        masses = np.where(is_last, tail, below)
        kernel = sp.csr_array((masses, (rows, rows - sold * (size + 1))))
        return kernel, price * np.bincount(rows, masses * sold)[:, None]

    (first, income), (second, more) = sales(2.5, 12), sales(3.0, 9)
    made, holding = np.zeros((size, size)), 0.1 * sum(np.ix_(k, k, k))
    for good, p in enumerate(stats.binom.pmf(range(batch + 1), batch, 0.85)):
        made[k, np.minimum(k + good, shelf)] += p

    def backup(v):
        v = second @ (0.98 * v - holding).reshape(size, -1).T + more
        v = (first @ v.T.reshape(-1, size) + income).reshape(holding.shape)
        best = np.maximum(along(made, v, 0), along(made, v, 1))
        return np.maximum(np.maximum(best, along(made, v, 2)) - 20, v)

    return iterate(backup, holding.shape, 0.98)


# A household with cash and with a fund that pays more, at risk, and costs a fee to change.
TWO_ASSETS = """param liquid = 50
    param illiquid = 30
    param levels = 9
    var cash: 0..liquid - 1
    var fund: 0..illiquid - 1
    var wage: linspace(-0.8, 0.8, levels)
    let means = 0.1 * cash + 0.02 * fund + exp(wage)
    let after_trade(c, f) = means + 0.5 * (fund - f) - 0.1 * c - 0.1
    action keep(c: 0..liquid - 1) when means - 0.1 * c > 0.01 {
        reward -1 / (means - 0.1 * c)
        cash = c
    }
    action trade(c: 0..liquid - 1, f: 0..illiquid - 1) when after_trade(c, f) > 0.01 {
        reward -1 / after_trade(c, f)
        cash = c
        fund = f
    }
    each step {
        fund ~ lognormal(log(fund + 0.01), 0.08)
        wage ~ normal(0.9 * wage, 0.2)
    }
    maximize discounted(0.96)"""


def two_assets(liquid=50, illiquid=30, levels=9):
    """Keeping the fund counts as one more choice of it."""
    x, k = np.linspace(-0.8, 0.8, levels), np.arange(illiquid)
    follows = 0.96 * tauchen(x, 0.9 * x, 0.2)
    below = stats.norm.cdf(np.log(k[1:] - 0.5), np.log(k + 0.01)[:, None], 0.08)
    returns = np.diff(below, prepend=0, append=1)
    cash, fund, wage, c, f = np.ix_(range(liquid), k, range(levels), range(liquid), np.r_[k, -1])
    chosen = np.where(f < 0, fund, f)
    eaten = 0.1 * cash + 0.02 * fund + np.exp(x)[wage]
    eaten = eaten + (0.5 * (fund - chosen) - 0.1 * c - 0.1 * (f >= 0))
    shape = liquid, illiquid, levels
    rewards = np.where(eaten > 0.01, -1 / np.maximum(eaten, 0.01), -np.inf).reshape(*shape, -1)
    afterstates = ((c * illiquid + chosen) * levels + wage).reshape(1, *shape[1:], -1)
    return choosing(rewards, afterstates, lambda v: returns @ v @ follows.T, shape, 0.96, 30)


# Road sections decay together in a hard winter, and are patched or rebuilt from a budget.
ROADS = """param sections = 4
    param worst = 13
    param purse = 10
    var decay[sections]: 0..worst
    var budget: 0..purse
    action patch(i: 0..sections - 1) when budget >= 2 {
        budget -= 2
        decay[i] = max(decay[i] - 3, 0)
    }
    action rebuild(i: 0..sections - 1) when budget >= 6 { budget -= 6; decay[i] = 0 }
    action save { }
    each step {
        winter ~ categorical([0.5, 0.35, 0.15])
        for i in 0..sections - 1 {
            more ~ poisson((0.15 + 0.03 * i) * (1 + 2 * winter), max=worst - decay[i])
            decay[i] += more
            cost (1 + i / 4) * decay[i] ** 2 / 10
        }
        grant ~ binomial(3, 0.6)
        budget = min(budget + grant, purse)
    }
    minimize average"""


def roads(sections=4, worst=13, purse=10):
    k, funds = np.arange(worst + 1), np.arange(purse + 1)
    grants = np.zeros((purse + 1, purse + 1))
    for grant, p in enumerate(stats.binom.pmf(range(4), 3, 0.6)):
        grants[funds, np.minimum(funds + grant, purse)] += p
    rates = np.outer([1, 3, 5], 0.15 + 0.03 * np.arange(sections))
    winters = [[arrivals(rate, worst) for rate in each] for each in rates]
    losses = sum(np.ix_(*((1 + i / 4) * k**2 / 10 for i in range(sections))))

    def backup(v):  # the budget is the first axis
        v, after = along(grants, v, 0) + losses, 0
        for p, kernels in zip((0.5, 0.35, 0.15), winters, strict=True):
            w = v
            for i, kernel in enumerate(kernels):
                w = along(kernel if i else p * kernel, w, 1 + i)
            after += w
        best = after.copy()
        for axis in range(1, sections + 1):
            np.minimum(best[2:], after[:-2].take(np.maximum(k - 3, 0), axis), out=best[2:])
            np.minimum(best[6:], after[:-6].take([0], axis), out=best[6:])
        return best

    return iterate(backup, (purse + 1, *losses.shape), 1)


MODELS = {
    "assembly": (ASSEMBLY, {}, assembly, 0),
    "two_assets": (TWO_ASSETS, {}, two_assets, 0),
    "roads": (ROADS, {}, roads, 0),
}

SMALL = {
    "assembly": {"shelf": 7, "batch": 4},
    "two_assets": {"liquid": 6, "illiquid": 5, "levels": 3},
    "roads": {"sections": 2, "worst": 5, "purse": 7},
}
