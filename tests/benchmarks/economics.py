"""Models from economics, ecology, games and planning, laid out as those of `operations.py`."""

# ruff: noqa: E731, E741, E501
import itertools
import math

import numpy as np
from scipy import stats

from tests.benchmarks.by_hand import along, arrivals, choosing, iterate, tauchen

# After Bloom, The impact of uncertainty shocks, 2009: capital and labour on logarithmic grids, with
# fixed, quadratic and resale costs of adjustment, under demand with stochastic volatility.
INVESTMENT = """param capitals = 50
    param labours = 40
    param levels = 25
    var k: 0..capitals - 1
    var l: 0..labours - 1
    var demand: linspace(-1, 1, levels)
    var uncertain: bool
    let capital(i) = 0.3 * exp(0.06 * i)
    let labour(j) = 0.3 * exp(0.06 * j)
    action adjust(dk: -3..6, dl: -4..4) when k + dk in 0..capitals - 1 and l + dl in 0..labours - 1 {
        let sales = exp(0.5 * demand) * capital(k) ** 0.25 * labour(l) ** 0.5
        let invested = capital(k + dk) - capital(k)
        let hired = labour(l + dl) - labour(l)
        reward sales - 0.5 * labour(l)
        cost (invested if invested > 0 else 0.66 * invested) + 0.5 * invested ** 2 / capital(k)
        cost 0.02 * abs(hired)
        if dk != 0 { cost 0.015 * sales }
        if dl != 0 { cost 0.02 * sales }
        k = max(k + dk - 1, 0)
        l = max(l + dl - 1, 0)
    }
    each step {
        demand ~ normal(0.9 * demand, 0.24 if uncertain else 0.12)
        uncertain ~ bernoulli(0.7 if uncertain else 0.05)
    }
    maximize discounted(0.96)"""


def investment(capitals=50, labours=40, levels=25):
    """Capital and labour are chosen one after the other, which spares listing their pairs."""
    x = np.linspace(-1, 1, levels)
    switch = [[0.95, 0.05], [0.3, 0.7]]
    follows = np.array([tauchen(x, 0.9 * x, sd) for sd in (0.12, 0.24)])
    follows = 0.96 * np.einsum("uxy,uw->ywxu", follows, switch).reshape(2 * levels, -1)
    k, l = np.arange(capitals), np.arange(labours)
    size = lambda i: 0.3 * np.exp(0.06 * i)
    sales = (size(k)[:, None] ** 0.25 * size(l) ** 0.5)[..., None] * np.exp(0.5 * x).repeat(2)
    profit = sales - 0.5 * size(l)[:, None]
    dk, dl = np.arange(-3, 7)[:, None], np.arange(-4, 5)[:, None]
    invested, hired = size(k + dk) - size(k), size(l + dl) - size(l)
    paid = np.where(invested > 0, invested, 0.66 * invested) + 0.5 * invested**2 / size(k)
    paid = np.where((k + dk >= 0) & (k + dk < capitals), paid, np.inf)
    wages = np.where((l + dl >= 0) & (l + dl < labours), 0.02 * abs(hired), np.inf)
    next_k, next_l = np.clip(k + dk - 1, 0, capitals - 1), np.clip(l + dl - 1, 0, labours - 1)
    chosen, cell = {}, np.indices(sales.shape)
    expect = lambda v: (v.reshape(-1, 2 * levels) @ follows).reshape(sales.shape)

    def backup(v):  # the fixed costs depend on both k and l, so acting and not acting stay apart
        by_l = expect(v)[:, next_l].transpose(1, 0, 2, 3) - wages[:, None, :, None]
        best_l = by_l.argmax(0)
        inner = np.stack([by_l[4], by_l.max(0)])
        q = inner[:, next_k] - paid[:, :, None, None]
        q[1] -= 0.02 * sales
        q[:, :3] -= 0.015 * sales
        q[:, 4:] -= 0.015 * sales
        acts, i = np.divmod(q.reshape(20, *sales.shape).argmax(0), 10)
        to_k = next_k[i, cell[0]]
        j = np.where(acts, best_l[to_k, cell[1], cell[2]], 4)
        chosen["after"] = (to_k * labours + next_l[j, cell[1]]) * 2 * levels + cell[2]
        new = profit + q[acts, i, *cell]
        chosen["reward"] = new - expect(v).take(chosen["after"])
        return new

    sweep = lambda v: chosen["reward"] + expect(v).take(chosen["after"])
    return iterate(backup, sales.shape, 0.96, sweep, 20)


# After Livshits, MacGee and Tertilt, Consumer bankruptcy: a fresh start, 2007, at given loan prices.
BANKRUPTCY = """param points = 161
    param levels = 21
    let amounts = linspace(-2, 6, points)
    let bills = [0, 0.27, 0.83]
    var assets: amounts
    var wage: linspace(-0.9, 0.9, levels)
    var luck: {0.7, 1.0, 1.3}
    var expense: 0..2
    var flagged: bool = false
    let income = exp(wage) * luck
    let price(b) = 1 / 1.03 if b >= 0 else 1 / (1.05 + 0.05 * b * b / exp(wage))
    let left(b) = income + assets - bills[expense] - price(b) * b
    action repay(b: amounts) when left(b) > 0 and (b >= 0 or not flagged) {
        reward -1 / left(b)
        assets = b
        if flagged { flagged ~ bernoulli(0.85) }
    }
    action file {
        reward -1 / (0.65 * income) - 0.5
        assets = 0
        flagged = true
    }
    each step {
        wage ~ normal(0.95 * wage, 0.12)
        luck ~ uniform({0.7, 1.0, 1.3})
        expense ~ categorical([0.92, 0.07, 0.01])
    }
    maximize discounted(0.95)"""


def bankruptcy(points=161, levels=21):
    """Filing is the last action. Flagged states are stored only without debt."""
    b, x = np.linspace(-2, 6, points), np.linspace(-0.9, 0.9, levels)
    zero, follows = (points - 1) // 4, 0.95 * tauchen(x, 0.95 * x, 0.12)
    shocks = np.outer([1 / 3] * 3, [0.92, 0.07, 0.01]).ravel()
    income = np.exp(x)[:, None] * np.repeat([0.7, 1.0, 1.3], 3)
    price = np.where(b >= 0, 1 / 1.03, 1 / (1.05 + 0.05 * b * b / np.exp(x)[:, None]))
    cash = np.r_[b, b[zero:]][:, None, None] + income - np.tile([0, 0.27, 0.83], 3)
    rewards = np.empty((*cash.shape, points + 1))
    left = cash[..., None] - (price * b)[:, None]
    rewards[..., :-1] = np.where(left > 0, -1 / np.maximum(left, 1e-300), -np.inf)
    rewards[points:, ..., :zero] = -np.inf
    rewards[..., -1] = -1 / (0.65 * income) - 0.5
    rows = np.empty((len(cash), points + 1), int)
    rows[:points], rows[points:] = np.arange(points + 1), np.arange(points + 1) + points - zero
    rows[:, -1] = len(cash)
    afterstates = (rows[:, None] * levels + np.arange(levels)[:, None])[:, :, None]

    def expect(v):
        w = v @ shocks @ follows.T
        return np.r_[w[:points], 0.85 * w[points:] + 0.15 * w[zero:points], w[points : points + 1]]

    return choosing(rewards, afterstates, expect, cash.shape, 0.95, 30)


# Keane and Wolpin, The solution and estimation of discrete choice dynamic programming models, 1994:
# their first data set, in thousands of dollars, with three points for each shock, over 50 years.
CAREERS = """param years = 50
    var school: 10..20 = 10
    var blue: 0..years = 0
    var white: 0..years = 0
    var enrolled: bool = true
    var shock[4]: linspace(-1.5, 1.5, 3)
    action blue_collar {
        reward exp(9.21 + 0.038 * school + 0.033 * blue - 0.0005 * blue ** 2 + 0.2 * shock[0]) / 1000
        blue = min(blue + 1, years)
        enrolled = false
    }
    action white_collar {
        let skill = 0.07 * school + 0.067 * white - 0.001 * white ** 2 + 0.022 * blue - 0.0005 * blue ** 2
        reward exp(8.48 + skill + 0.25 * shock[1]) / 1000
        white = min(white + 1, years)
        enrolled = false
    }
    action study when school < 20 {
        reward 1.5 * shock[2] - (0 if enrolled else 4)
        school += 1
        enrolled = true
    }
    action home { reward 17.75 + 1.5 * shock[3]; enrolled = false }
    each step { for i in 0..3 { shock[i] ~ normal(0, 1) } }
    maximize horizon(years, discount=0.95)"""


def careers(years=50):
    """Values of all states in every year. The first state has left school after ten years."""
    e = np.linspace(-1.5, 1.5, 3)
    p = tauchen(e, 0.0, 1)
    masses = 0.95 * np.einsum("i,j,k,l->ijkl", p, p, p, p).ravel()
    e, school, blue, white, enrolled = np.ix_(e, range(10, 21), *[range(years + 1)] * 2, range(2))
    first = np.exp(9.21 + 0.038 * school + 0.033 * blue - 0.0005 * blue**2 + 0.2 * e) / 1000
    skill = 0.07 * school + 0.067 * white - 0.001 * white**2 + 0.022 * blue - 0.0005 * blue**2
    second = np.exp(8.48 + skill + 0.25 * e) / 1000
    third = np.where(school < 20, 1.5 * e - 4 * (1 - enrolled), -np.inf)
    more, later = np.minimum(np.arange(years + 1) + 1, years), np.minimum(np.arange(11) + 1, 10)
    shape = (11, years + 1, years + 1, 2)
    v = np.zeros((3, 3, 3, 3, *shape))
    for _ in range(years):
        w = (masses @ v.reshape(81, -1)).reshape(shape)
        out = w[..., :1]
        work = np.maximum((first + out[:, more])[:, None], second + out[:, :, more]).repeat(2, -1)
        rest = np.maximum((third + w[later, ..., 1:])[:, None], 17.75 + 1.5 * e + out)
        np.maximum(work[:, :, None, None], rest, out=v)
    return v.flat[0]


# Solitaire Yahtzee without bonuses and jokers (Verhoeff, 1999; Glenn, 2006), with the last `boxes`
# of the thirteen boxes. `dice[f]` counts the dice that show f + 1.
YAHTZEE = """param boxes = 13
    var used[boxes]: bool = false
    var dice[6]: 0..5 = 0
    var rerolls: 0..2 = 2
    let pips = sum((f + 1) * dice[f] for f in 0..5)
    let straight(n) = any(all(dice[low + i] > 0 for i in 0..n - 1) for low in 0..6 - n)
    let scores = [(f + 1) * dice[f] for f in 0..5] + [
        pips if max(dice) >= 3 else 0,
        pips if max(dice) >= 4 else 0,
        25 if 3 in dice and 2 in dice else 0,
        30 if straight(4) else 0,
        40 if straight(5) else 0,
        50 if max(dice) == 5 else 0,
        pips]
    def roll(n) { for i in 1..n { face ~ uniform(0..5); dice[face] += 1 } }
    start { roll(5) }
    action keep(a: 0..dice[0], b: 0..dice[1], c: 0..dice[2], d: 0..dice[3], e: 0..dice[4], f: 0..dice[5]) when rerolls > 0 {
        dice = [a, b, c, d, e, f]
        roll(5 - (a + b + c + d + e + f))
        rerolls -= 1
    }
    action score(box: 0..boxes - 1) when not used[box] {
        reward scores[13 - boxes + box]
        used[box] = true
        dice = [0] * 6
        roll(5)
        rerolls = 2
    }
    terminal when all(used)
    maximize total"""


def yahtzee(boxes=13):
    """Backward over the number of used boxes. The first state has five sixes and no reroll."""
    keeps = [c for c in itertools.product(range(6), repeat=6) if sum(c) <= 5]
    index, keeps = {c: i for i, c in enumerate(keeps)}, np.array(keeps)
    hands = keeps[keeps.sum(1) == 5]
    new, factorial = hands - keeps[:, None], np.array([math.factorial(i) for i in range(6)])
    thrown = 5 - keeps.sum(1)[:, None]
    rolls = (new >= 0).all(-1) * factorial[thrown] / factorial[abs(new)].prod(-1) / 6.0**thrown
    subsets = [[index[c] for c in itertools.product(*map(range, h + 1))] for h in hands]
    pips, most, has = hands @ np.arange(1, 7), hands.max(1), hands > 0
    straight = lambda n: np.any([has[:, i : i + n].all(1) for i in range(7 - n)], axis=0)
    house = (hands == 3).any(1) & (hands == 2).any(1)
    scores = [*(hands * np.arange(1, 7)).T, pips * (most >= 3), pips * (most >= 4), 25 * house]
    scores = [*scores, 30 * straight(4), 40 * straight(5), 50 * (most == 5), pips][13 - boxes :]
    cards, fresh = np.arange(2**boxes), np.zeros(2**boxes)
    filled = (cards[:, None] >> np.arange(boxes) & 1).sum(1)
    for count in range(boxes - 1, -1, -1):
        layer = cards[filled == count]
        scored = np.full((len(hands), len(layer)), -np.inf)
        for box, score in enumerate(scores):
            rest = np.where(layer >> box & 1, -np.inf, fresh[layer | 1 << box])
            np.maximum(scored, score[:, None] + rest, out=scored)
        v = scored
        for _ in range(2):
            kept = rolls @ v
            v = np.maximum(scored, [kept[s].max(0) for s in subsets])
        fresh[layer] = rolls[0] @ v
    return scored[0, 0]


# Costello and Polasky, Dynamic reserve site selection, 2004, with a budget that carries over.
RESERVES = """param sites = 12
    param years = 12
    param species = 20
    var site[sites]: {available, reserved, developed} = available
    var budget: 0..3 = 0
    let price(i) = 1 + i % 3
    let threat(i) = 0.04 + 0.015 * i
    let lives(s, i) = (s * s + 3 * s * i + 5 * i) % 13 < 3
    let protected = sum(any(lives(s, i) and site[i] == reserved for i in 0..sites - 1) for s in 0..species - 1)
    action buy(i: 0..sites - 1) when site[i] == available and price(i) <= budget {
        budget -= price(i)
        site[i] = reserved
    }
    action wait { }
    each step {
        for i in 0..sites - 1 {
            if site[i] == available { chance { threat(i): site[i] = developed; else: pass } }
        }
        grant ~ poisson(1, max=3 - budget)
        budget += grant
    }
    maximize horizon(years, final=protected)"""


def reserves(sites=12, years=12, species=20):
    grants = arrivals(1, 3)
    covered = np.zeros(1, np.int64)  # a bit for each species
    for i in range(sites):
        hosted = sum(1 << s for s in range(species) if (s * s + 3 * s * i + 5 * i) % 13 < 3)
        covered = (covered[:, None] | np.array([0, hosted, 0])).ravel()
    v = np.tile(sum(covered >> s & 1 for s in range(species)).astype(float), (4, 1))
    threats = np.tile(np.eye(3), (sites, 1, 1))
    for i in range(sites):
        threats[i, 0] = 0.96 - 0.015 * i, 0, 0.04 + 0.015 * i
    kernels = [np.kron(*threats[i : i + 2]) for i in range(0, sites - 1, 2)]
    kernels = [grants, *kernels, *threats[sites - sites % 2 :]]
    for _ in range(years):
        for kernel in kernels:
            v = v.reshape(len(kernel), -1).T @ kernel.T
        after, v = v, v.copy()
        for i in range(sites):
            price, shape = 1 + i % 3, (4, 3**i, 3, -1)
            here = v.reshape(shape)[price:, :, 0]
            np.maximum(here, after.reshape(shape)[: 4 - price, :, 1], out=here)
    return v.flat[0]


# Managing a stochastic patch occupancy model: Hanski, 1994; Day and Possingham, 1995. Local
# extinction, and then colonization from all survivors and from a mainland.
METAPOPULATION = """param n = 15
    var occupied[n]: bool = false
    let area(i) = 1 + (7 * i % 5) / 2
    let distance(i, j) = sqrt((i % 4 - j % 4) ** 2 + (i // 4 - j // 4) ** 2)
    def year(guarded) {
        reward sum(area(i) for i in 0..n - 1 if occupied[i])
        for i in 0..n - 1 {
            if occupied[i] { occupied[i] ~ bernoulli(1 - (0.1 if i == guarded else 0.4) / area(i)) }
        }
        let survivors = occupied
        for i in 0..n - 1 {
            if not survivors[i] {
                let migrants = sum(area(j) * exp(-distance(i, j)) for j in 0..n - 1 if survivors[j])
                occupied[i] ~ bernoulli(1 - exp(-0.01 - 0.08 * migrants))
            }
        }
    }
    action wait { year(-1) }
    action guard(i: 0..n - 1) when occupied[i] { cost 1; year(i) }
    action reintroduce(i: 0..n - 1) when not occupied[i] { cost 9; occupied[i] = true; year(-1) }
    maximize average"""


def metapopulation(n=15):
    """Colonization is a product over two halves of the patches, and only ever adds patches."""
    i, states, low = np.arange(n), np.arange(2**n), n // 2
    area, bits = 1 + (7 * i % 5) / 2, states[:, None] >> i & 1
    near = np.exp(-np.hypot(i % 4 - i[:, None] % 4, i // 4 - i[:, None] // 4))
    present = np.where(bits, 1, -np.expm1(-0.01 - 0.08 * (bits * area) @ near))

    def product(p):
        masses = np.ones((len(p), 1))
        for column in p.T[..., None]:
            masses = np.hstack([masses * (1 - column), masses * column])
        return masses

    halves, blocks = np.arange(2 ** (n - low)), []
    for high, p in enumerate(present.reshape(-1, 2**low, n)):
        free = bits[high, : n - low] == 0
        supersets = halves[halves & high == high]
        blocks.append((supersets, product(p[:, low:][:, free]), product(p[:, :low])))
    income, flipped = bits @ area, states ^ 1 << i[:, None]
    is_occupied = bits.T == 1

    def backup(v):
        v = v.reshape(-1, 2**low)
        w = np.concatenate([np.einsum("sh,sh->s", a, b @ v[to].T) for to, a, b in blocks])
        for patch in range(n - 1, -1, -1):
            w = w.reshape(2, -1).T @ [[1, 0.4 / area[patch]], [0, 1 - 0.4 / area[patch]]]
        w = w.ravel()
        other = w[flipped]  # guarding swaps one factor of the kernel, which is linear in it
        guarded = income + w + (0.3 / (area - 0.4))[:, None] * (w - other) - 1
        q = np.where(is_occupied, guarded, income + other + area[:, None] - 9)
        return np.maximum(income + w, q.max(0))

    return iterate(backup, 2**n, 1)


# Elevators, of the 2011 International Probabilistic Planning Competition (Sanner), with one car.
# People come to the inner floors, and go to the top or to the bottom.
ELEVATOR = """param floors = 7
    var at: 0..floors - 1 = 0
    var going_up: bool = true
    var door_open: bool = false
    var rider_up: bool = false
    var rider_down: bool = false
    var wait_up[floors - 2]: bool = false
    var wait_down[floors - 2]: bool = false
    action travel when not door_open { at = clamp(at + (1 if going_up else -1), 0, floors - 1) }
    action open_up { door_open = true; going_up = true }
    action open_down { door_open = true; going_up = false }
    action shut { door_open = false }
    each step {
        if at == floors - 1 { rider_up = false }
        if at == 0 { rider_down = false }
        if door_open and 0 < at < floors - 1 {
            if going_up and wait_up[at - 1] { wait_up[at - 1] = false; rider_up = true }
            if not going_up and wait_down[at - 1] { wait_down[at - 1] = false; rider_down = true }
        }
        cost sum(wait_up) + sum(wait_down)
        if rider_up { cost 0.75 if going_up else 3 }
        if rider_down { cost 3 if going_up else 0.75 }
        for f in 0..floors - 3 {
            chance { 0.02: wait_up[f] = true; else: pass }
            chance { 0.02 + 0.005 * f: wait_down[f] = true; else: pass }
        }
    }
    minimize average"""


def elevator(floors=7):
    inner = floors - 2
    shape = (floors, 2, 2, 2, 2, 2**inner, 2**inner)
    at, up, is_open, rider_up, rider_down, ups, downs, a = np.ix_(*map(range, (*shape, 4)))
    blocked = (a == 0) & (is_open == 1)
    at = np.clip(at + (a == 0) * (2 * up - 1), 0, floors - 1)
    up, is_open = np.where(a == 1, 1, np.where(a == 2, 0, up)), 1 * ((a == 1) | (a == 2))
    door = np.r_[0, 1 << np.arange(inner), 0][at] * is_open
    board_up, board_down = ups & door * up, downs & door * (1 - up)
    rider_up = rider_up * (at < floors - 1) | (board_up > 0)
    rider_down = rider_down * (at > 0) | (board_down > 0)
    ups, downs = ups - board_up, downs - board_down
    count = (np.arange(2**inner)[:, None] >> np.arange(inner) & 1).sum(1)
    costs = count[ups] + rider_up * (3 - 2.25 * up) + np.where(blocked, np.inf, 0)
    costs = costs + (count[downs] + rider_down * (0.75 + 2.25 * up))
    after = np.ravel_multi_index((at, up, is_open, rider_up, rider_down, ups, downs), shape)
    come_up = come_down = np.ones((1, 1))
    for f in range(inner):
        come_up = np.kron([[0.98, 0.02], [0, 1]], come_up)
        come_down = np.kron([[0.98 - 0.005 * f, 0.02 + 0.005 * f], [0, 1]], come_down)
    expect = lambda v: come_up @ (v.reshape(-1, 2**inner) @ come_down.T).reshape(shape)
    return -choosing(-costs, after, expect, shape, 1, 20)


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


MODELS = {
    "two_assets": (TWO_ASSETS, {}, two_assets, 0),
    "life_cycle": (LIFE_CYCLE, {}, life_cycle, 0),
    "investment": (INVESTMENT, {}, investment, 0),
    "bankruptcy": (BANKRUPTCY, {}, bankruptcy, 0),
    "careers": (CAREERS, {}, careers, 0),
    "yahtzee": (YAHTZEE, {}, yahtzee, 0),
    "reserves": (RESERVES, {}, reserves, 0),
    "metapopulation": (METAPOPULATION, {}, metapopulation, 0),
    "elevator": (ELEVATOR, {}, elevator, 0),
}

SMALL = {
    "two_assets": {"liquid": 6, "illiquid": 5, "levels": 3},
    "life_cycle": {"points": 8, "levels": 3, "years": 5},
    "investment": {"capitals": 12, "labours": 9, "levels": 7},
    "bankruptcy": {"points": 17, "levels": 7},
    "careers": {"years": 4},
    "yahtzee": {"boxes": 7},
    "reserves": {"sites": 5, "years": 6},
    "metapopulation": {"n": 6},
    "elevator": {"floors": 5},
}
