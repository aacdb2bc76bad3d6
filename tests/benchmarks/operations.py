"""Models from operations research, each with the solver that a NumPy expert would write.

`MODELS` is as in `structured.py`. A baseline takes the text's parameters as keywords, and `SMALL`
has sizes for the tests. The models only follow their sources in outline; the numbers are made up.
"""

# ruff: noqa: E731, E501
import numpy as np
import scipy.sparse as sp
from scipy import stats

from tests.benchmarks.by_hand import along, arrivals, choosing, iterate, tauchen, thinning

# Joint replenishment (Ignall, 1969): three items come in pallets, and share the cost of a delivery.
REPLENISHMENT = """param shelf = 60
    param pallet = 6
    param most = 4
    let rate = [4.0, 6.0, 9.0]
    let holding = [0.3, 0.2, 0.1]
    let margin = [6, 5, 4]
    var stock[3]: 0..shelf
    let fits(i) = min(most, (shelf - stock[i]) // pallet)
    action order(a: 0..fits(0), b: 0..fits(1), c: 0..fits(2)) {
        let pallets = [a, b, c]
        if sum(pallets) > 0 { cost 25 }
        for i in 0..2 {
            if pallets[i] > 0 { cost 4 + pallets[i] }
            stock[i] += pallet * pallets[i]
            sold ~ poisson(rate[i], max=stock[i])
            stock[i] -= sold
            reward margin[i] * sold
            cost holding[i] * stock[i]
        }
    }
    maximize discounted(0.98)"""


def replenishment(shelf=60, pallet=6, most=4):
    """The three orders are chosen one after the other, which spares listing their triples."""
    k = np.arange(shelf + 1)
    days = [np.ascontiguousarray(arrivals(rate, shelf)[::-1, ::-1]) for rate in (4.0, 6.0, 9.0)]
    terms = [
        m * k - (m + h) * day @ k
        for day, m, h in zip(days, (6, 5, 4), (0.3, 0.2, 0.1), strict=False)
    ]
    income = sum(np.ix_(*terms))

    def backup(v):
        for axis, day in enumerate(days):
            v = along(day, v, axis)
        best = idle = income + 0.98 * v
        for _ in range(3):  # each item comes to the front in turn
            before, best = best, best.copy()
            for n in range(1, min(most, shelf // pallet) + 1):
                head = best[: -n * pallet]
                np.maximum(head, before[n * pallet :] - (4 + n), out=head)
            best = np.ascontiguousarray(best.transpose(1, 2, 0))
        return np.maximum(idle, best - 25)

    return iterate(backup, income.shape, 0.98)


# A transfer line of three machines that wear, with two buffers and one repair crew (after Van der
# Duyn Schouten and Vanneste, 1995). Machine 3 means that the crew rests.
LINE = """param room = 15
    param worn = 7
    param batch = 4
    var wear[3]: 0..worn = 0
    var buffer[2]: 0..room = 0
    def work(m) {
        let supply = batch if m == 0 else buffer[m - 1]
        let space = batch if m == 2 else room - buffer[m]
        let load = min(batch, supply, space)
        made ~ binomial(load, 0.95 * (1 - (wear[m] / worn) ** 2))
        if m > 0 { buffer[m - 1] -= made }
        if m < 2 { buffer[m] += made } else { reward 10 * made }
        chance { 0.3 * load / batch: wear[m] = min(wear[m] + 1, worn); else: pass }
    }
    action maintain(machine: 0..3) {
        cost 0.2 * buffer[0] + 0.3 * buffer[1]
        for m in [2, 1, 0] {
            if m == machine {
                cost 15 if wear[m] == worn else 5
                chance { 0.7: wear[m] = 0; else: pass }
            } else {
                work(m)
            }
        }
    }
    maximize average"""


def line(room=15, worn=7, batch=4):
    """The axes are in the order of the line, so each machine acts on neighbouring axes."""
    b, w = room + 1, worn + 1
    shape, kernels = (w, b, w, b, w), []
    for m in range(3):
        dims = (b if m > 0 else 1, w, b if m < 2 else 1)
        up, wear, down, made, aged = np.indices((*dims, batch + 1, 2)).reshape(5, -1)
        load = np.minimum(
            np.minimum(up if m > 0 else batch, room - down if m < 2 else batch), batch
        )
        p = stats.binom.pmf(made, load, 0.95 * (1 - (wear / worn) ** 2))
        p *= np.where(aged, 0.3 * load / batch, 1 - 0.3 * load / batch)
        after = up - made * (m > 0), np.minimum(wear + aged, worn), down + made * (m < 2)
        rows, cols = (
            np.ravel_multi_index(x, dims, "clip")[p > 0] for x in ((up, wear, down), after)
        )
        kernels.append(sp.csr_array((p[p > 0], (rows, cols)), shape=(np.prod(dims),) * 2))
    sales = 10 * np.bincount(rows, (p * made)[p > 0], b * w)
    first, last = kernels[0], kernels[2].toarray().T
    middle = sp.kron(sp.eye_array(w), kernels[1], format="csr")
    holding = 0.2 * np.arange(b)[:, None, None, None] + 0.3 * np.arange(b)[:, None]
    price = np.where(np.arange(w) == worn, 15.0, 5.0)
    work = (
        lambda v: (first @ v.reshape(w * b, -1)).reshape(shape),
        lambda v: (middle @ v.reshape(-1, w)).reshape(shape),
        lambda v: (v.reshape(-1, b * w) @ last + sales).reshape(shape),
    )
    repair = lambda v, m: (
        0.3 * v + (0.7 * v.take([0], 2 * m) - price.reshape(-1, *[1] * (4 - 2 * m)))
    )

    def backup(v):
        a = work[0](v)
        ab = work[1](a)
        best = np.maximum(work[2](ab), repair(ab, 2))
        np.maximum(best, work[2](repair(a, 1)), out=best)
        np.maximum(best, work[2](work[1](repair(v, 0))), out=best)
        return best - holding

    return iterate(backup, shape, 1)


# One flight with overbooking, cancellations and no-shows (Subramanian, Stidham and Lautenbacher,
# 1999). The dearest classes are opened first, and the cheapest book first.
OVERBOOKING = """param seats = 100
    param limit = 110
    param periods = 20
    param demand = 8.0
    let fare = [300, 180, 100]
    let refund = [300, 90, 0]
    let share = [0.2, 0.3, 0.5]
    let cancels = [0.03, 0.015, 0.005]
    var booked[3]: 0..limit = 0
    let bumped(n) = sum((k - seats) * comb(n, k) * 0.94 ** k * 0.06 ** (n - k) for k in seats + 1..n)
    action open(classes: 0..3) {
        for c in [2, 1, 0] {
            if c < classes {
                sold ~ poisson(demand * share[c], max=limit - sum(booked))
                booked[c] += sold
                reward fare[c] * sold
            }
        }
        for c in 0..2 {
            cancelled ~ binomial(booked[c], cancels[c])
            booked[c] -= cancelled
            cost refund[c] * cancelled
        }
    }
    maximize horizon(periods, final=-500 * bumped(sum(booked)))"""


def overbooking(seats=100, limit=110, periods=20, demand=8.0):
    """On the whole box. Past the limit a value repeats, so that one kernel serves for all sums."""
    k, cancels = np.arange(limit + 1), (0.03, 0.015, 0.005)
    booked = np.ix_(k, k, k)
    total = sum(booked)
    stay = [thinning(1 - p, limit) for p in cancels]
    come = [arrivals(demand * share, limit) for share in (0.2, 0.3, 0.5)]
    refunds = sum(r * p * x for r, p, x in zip((300, 90, 0), cancels, booked, strict=False))
    cells, over = np.arange(total.size).reshape(total.shape), np.maximum(total - limit, 0)
    clipped = [cells - np.minimum(over, booked[c]) * (limit + 1) ** (2 - c) for c in range(3)]
    v = (-500 * thinning(0.94, limit) @ np.maximum(k - seats, 0))[np.minimum(total, limit)]
    for _ in range(periods):
        for c in range(3):
            v = along(stay[c], v, c)
        v -= refunds
        q = v
        for c, fare in enumerate((300.0, 180.0, 100.0)):
            q = along(come[c], (q + fare * booked[c]).take(clipped[c]), c)
            q -= fare * booked[c]
            np.maximum(v, q, out=v)
    return v.flat[0]


# Staffing a call centre with abandonment and retrials (after Aguir, Karaesmen, Aksin and Chauvet,
# 2004), under Markov-modulated arrivals.
CALL_CENTRE = """param lines = 60
    param pool = 40
    param most = 20
    param rate = 8.0
    let busy = [0.5, 1.0, 1.5]
    let follows = [[0.9, 0.1, 0.0], [0.1, 0.8, 0.1], [0.0, 0.2, 0.8]]
    var load: 0..2 = 0
    var agents: 1..most = 1
    var calls: 0..lines = 0
    var orbit: 0..pool = 0
    action staff(n: max(agents - 3, 1)..min(agents + 3, most)) {
        cost n + 0.5 * abs(n - agents)
        agents = n
        retried ~ binomial(orbit, 0.2)
        orbit -= retried
        fresh ~ poisson(rate * busy[load], max=lines)
        calls = min(calls + retried + fresh, lines)
        let waiting = max(calls - agents, 0)
        served ~ binomial(min(calls, agents), 0.6)
        gave_up ~ binomial(waiting, 0.25)
        cost 1.5 * waiting + 3 * gave_up
        calls -= served + gave_up
        orbit = min(orbit + gave_up, pool)
        load ~ categorical(follows[load])
    }
    minimize average"""


def call_centre(lines=60, pool=40, most=20, rate=8.0):
    """Over agents, calls, orbit and load. Moves between calls and orbit are sparse on the pair."""
    c, o, staff = np.arange(lines + 1), np.arange(pool + 1), np.arange(1, most + 1)
    follows = np.array([[0.9, 0.1, 0.0], [0.1, 0.8, 0.1], [0.0, 0.2, 0.8]])
    shape, size = (most, lines + 1, pool + 1, 3), (lines + 1) * (pool + 1)
    joint = lambda p, i, j, x, y: sp.csr_array(
        (p, (i * (pool + 1) + j, np.minimum(x, lines) * (pool + 1) + np.minimum(y, pool))),
        shape=(size, size),
    )
    i, j, k = np.nonzero(np.broadcast_to(o[:, None] >= o, (lines + 1, pool + 1, pool + 1)))
    retry = joint(thinning(0.2, pool)[j, k], i, j, i + k, j - k)
    waiting, gives_up, quits = np.maximum(c - staff[:, None], 0), thinning(0.25, lines), []
    for w in waiting:
        i, j, k = np.nonzero(
            np.broadcast_to(w[:, None, None] >= c, (lines + 1, pool + 1, lines + 1))
        )
        quits.append(joint(gives_up[w[i], k], i, j, i - k, j + k))
    quits = sp.block_diag(quits, format="csr")
    serve = stats.binom.pmf(c[:, None] - c, np.minimum(c, staff[:, None])[..., None], 0.6)
    come = np.array([arrivals(rate * busy, lines) for busy in (0.5, 1.0, 1.5)])
    costs = (2.25 * waiting + staff[:, None])[..., None, None]
    moves = np.arange(-3, 4)
    n = np.arange(most)[:, None, None] + moves
    rewards = np.where((n >= 0) & (n < most), -0.5 * abs(moves), -np.inf)[..., None, :]
    cell, load = np.arange(size)[:, None, None], np.arange(3)[:, None]
    afterstates = (cell * 3 + load) * most + np.clip(n, 0, most - 1)[..., None, :]

    def expect(v):  # the result has agents as its last axis
        v = serve @ (v.reshape(-1, 3) @ follows.T).reshape(most, lines + 1, -1)
        v = (quits @ v.reshape(-1, 3)).reshape(shape) - costs
        v = come @ v.transpose(3, 1, 2, 0).reshape(3, lines + 1, -1)
        return retry @ v.reshape(3, size, most).transpose(1, 0, 2).reshape(size, -1)

    return -choosing(rewards, afterstates, expect, (most, size, 3), 1, 10)


# Unit commitment in an island microgrid: diesel sets are started before sun and load are known, and
# a battery takes up the difference. The day repeats.
MICROGRID = """param capacity = 400
    param units = 4
    param skies = 10
    param swing = 7
    let usual = [14, 12, 12, 12, 13, 16, 22, 28, 30, 28, 27, 27,
                 28, 27, 26, 27, 30, 36, 40, 38, 33, 27, 21, 16]
    let sun = [0, 0, 0, 0, 0, 0, 3, 9, 17, 25, 31, 35, 36, 35, 31, 25, 17, 9, 3, 0, 0, 0, 0, 0]
    var hour: 0..23
    var running: 0..units
    var clear: 0..skies - 1
    var extra: -swing..swing
    var charge: 0..capacity
    action commit(n: 0..units) {
        cost 3 * n + 4 * max(n - running, 0)
        running = n
        clear ~ binomial(skies - 1, 0.1 + 0.8 * clear / (skies - 1))
        extra ~ normal(0.8 * extra, 2)
        let balance = charge + 9 * n + sun[hour] * clear // (skies - 1) - usual[hour] - extra
        cost 5 * max(-balance, 0)
        charge = clamp(balance, 0, capacity)
        hour = (hour + 1) % 24
    }
    minimize discounted(0.995)"""


def microgrid(capacity=400, units=4, skies=10, swing=7):
    """One backup runs back through the 24 hours, so only the values at midnight are kept."""
    usual = [14, 12, 12, 12, 13, 16, 22, 28, 30, 28, 27, 27]
    usual += [28, 27, 26, 27, 30, 36, 40, 38, 33, 27, 21, 16]
    sun = [0, 0, 0, 0, 0, 0, 3, 9, 17, 25, 31, 35, 36, 35, 31, 25, 17, 9, 3, 0, 0, 0, 0, 0]
    s, x = np.arange(skies), np.arange(-swing, swing + 1)
    sky = stats.binom.pmf(s, skies - 1, 0.1 + 0.8 * s[:, None] / (skies - 1))
    drift = tauchen(x, 0.8 * x, 2)
    n, clear, extra, charge = np.ogrid[: units + 1, :skies, -swing : swing + 1, : capacity + 1]
    shape, hours = (units + 1, skies, len(x), capacity + 1), []
    base = np.arange(np.prod(shape)).reshape(shape) - charge
    for h in range(23, -1, -1):
        balance = charge + 9 * n + sun[h] * clear // (skies - 1) - usual[h] - extra
        hours.append((base + np.clip(balance, 0, capacity), 3.0 * n + 5 * np.maximum(-balance, 0)))
    starts = 4.0 * np.maximum(n[:, None] - n, 0)

    def backup(v):
        for after, costs in hours:
            q = along(sky, along(drift, costs + 0.995 * v.take(after), 2), 1)
            v = q[0] + starts[0]
            for k in range(1, units + 1):
                np.minimum(v, q[k] + starts[k], out=v)
        return v

    return iterate(backup, shape, 0.995**24)


# Lot sizing with random yields and rigid demand, on three machines in series (Grosfeld-Nir and
# Gerchak, 2004): lots are run until the order is filled.
RIGID_DEMAND = """param order = 80
    param room = 40
    param largest = 20
    var shipped: 0..order = 0
    var blanks: 0..room = 0
    var parts: 0..room = 0
    action cast(lot: 1..min(largest, room - blanks)) {
        cost 20 + 2 * lot
        good ~ binomial(lot, 0.8)
        blanks += good
    }
    action machine(lot: 1..min(largest, blanks, room - parts)) {
        cost 30 + 3 * lot
        good ~ binomial(lot, 0.7)
        blanks -= lot
        parts += good
    }
    action finish(lot: 1..min(largest, parts)) {
        cost 15 + lot
        good ~ binomial(lot, 0.85)
        parts -= lot
        shipped = min(shipped + good, order)
    }
    each step { cost 0.05 * (blanks + parts) }
    terminal when shipped == order
    minimize total"""


def rigid_demand(order=80, room=40, largest=20):
    """Value iteration from below. A step costs at least 16, which bounds the steps that are left."""
    k, top = np.arange(room + 1), min(largest, room)
    holding, v = 0.05 * (k[:, None] + k), np.zeros((order + 1, room + 1, room + 1))
    while True:
        w, new = v + holding, np.full_like(v, np.inf)
        cast = machine = finish = w
        for lot in range(1, top + 1):  # a lot is the last one and one more item
            cast = cast[:, :-1] + 0.8 * (cast[:, 1:] - cast[:, :-1])
            machine = machine[:, :-1, :-1] + 0.7 * (machine[:, :-1, 1:] - machine[:, :-1, :-1])
            finish = finish[..., :-1].copy()
            finish[:-1] += 0.85 * (finish[1:] - finish[:-1])
            for part, q in (
                (new[:, :-lot], cast + (20 + 2 * lot)),
                (new[:, lot:, :-lot], machine + (30 + 3 * lot)),
                (new[..., lot:], finish + (15 + lot)),
            ):
                np.minimum(part, q, out=part)
        new[order] = 0
        if (new - v).max() * new.max() / 16 < 1e-6:
            return new.flat[0]
        v = new


# A response-adaptive clinical trial in cohorts (Berry, 1978; Ahuja and Birge, 2016). Each arm has a
# uniform prior, so a cohort's successes come from a Polya urn.
TRIAL = """param cohort = 8
    param rounds = 20
    let patients = cohort * rounds
    var cured[2]: 0..patients = 0
    var failed[2]: 0..patients = 0
    def treat(arm) {
        chance {
            (cured[arm] + 1) / (cured[arm] + failed[arm] + 2): { cured[arm] += 1; reward 1 }
            else: failed[arm] += 1
        }
    }
    action assign(to_new: 0..cohort) {
        for patient in 1..cohort { treat(1 if patient <= to_new else 0) }
    }
    terminal when sum(cured) + sum(failed) == patients
    maximize horizon(rounds)"""


def trial(cohort=8, rounds=20):
    """The states after n patients are a prefix of one list, of three counts sorted by their sum."""
    patients = cohort * rounds
    k = np.arange(patients + 1)
    c, b, a = np.nonzero((k[:, None, None] >= k[:, None]) & (k[:, None] >= k))
    index = lambda a, b, c: c * (c + 1) * (c + 2) // 6 + b * (b + 1) // 2 + a
    count = lambda n: index(0, 0, n + 1)
    won, lost, other = index(a + 1, b + 1, c + 1), index(a, b + 1, c + 1), index(a, b, c + 1)
    belief, successes, base = (a + 1) / (b + 2), c - b + 1.0, 2.0 - b

    def first(v, n):
        m = count(n)
        low = v.take(lost[:m])
        return low + belief[:m] * (1 + v.take(won[:m]) - low)

    def second(v, n):
        m = count(n)
        return v[:m] + successes[:m] / (base[:m] + n) * (1 + v.take(other[:m]) - v[:m])

    v = np.zeros(count(patients))
    for n in range(patients - cohort, -1, -cohort):
        best = np.zeros(count(n))
        for left in range(cohort, -1, -1):
            q = v
            for j in range(left - 1, -1, -1):
                q = second(q, n + j)
            np.maximum(best, q, out=best)
            if left:
                v = first(v, n + left - 1)
        v = best
    return v[0]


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
    "roads": (ROADS, {}, roads, 0),
    "closed_loop": (CLOSED_LOOP, {}, closed_loop, 0),
    "travelling_crew": (TRAVELLING_CREW, {}, travelling_crew, 0),
    "replenishment": (REPLENISHMENT, {}, replenishment, 0),
    "line": (LINE, {}, line, 0),
    "overbooking": (OVERBOOKING, {}, overbooking, 0),
    "call_centre": (CALL_CENTRE, {}, call_centre, 0),
    "microgrid": (MICROGRID, {}, microgrid, 0),
    "rigid_demand": (RIGID_DEMAND, {}, rigid_demand, 0),
    "trial": (TRIAL, {}, trial, 0),
}

SMALL = {
    "assembly": {"shelf": 7, "batch": 4},
    "roads": {"sections": 2, "worst": 5, "purse": 7},
    "closed_loop": {"shelf": 9, "market": 7, "yard": 10, "most": 4},
    "travelling_crew": {"worn": 3},
    "replenishment": {"shelf": 9, "pallet": 4, "most": 2},
    "line": {"room": 3, "worn": 3, "batch": 2},
    "overbooking": {"seats": 8, "limit": 11, "periods": 5, "demand": 3.0},
    "call_centre": {"lines": 8, "pool": 4, "most": 5, "rate": 2.0},
    "microgrid": {"capacity": 8, "units": 2, "skies": 3, "swing": 1},
    "rigid_demand": {"order": 8, "room": 6, "largest": 4},
    "trial": {"cohort": 3, "rounds": 4},
}
