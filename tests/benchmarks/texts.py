"""The models of `structured.py` that are not bundled."""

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

# A chain-binomial SIR outbreak, with a level of distancing for each week until it is over.
EPIDEMIC = """param people = 600
    let contacts = [1.0, 0.75, 0.5, 0.3]
    let burden = [0, 0.004, 0.012, 0.03]
    var susceptible: 0..people = people - 5
    var infected: 0..people = 5
    action distance(level: 0..3) {
        cost burden[level] * people + 2 * max(infected - people / 20, 0)
        cases ~ binomial(susceptible, 1 - exp(-contacts[level] * infected / people))
        recovered ~ binomial(infected, 0.4)
        susceptible -= cases
        infected += cases - recovered
        cost cases
    }
    terminal when infected == 0
    minimize total"""

EPIDEMIC_REWORDED = """param people = 600
    let contacts = [1.0, 0.75, 0.5, 0.3]
    let burden = [0, 0.004, 0.012, 0.03]
    var susceptible: 0..people = people - 5
    var infected: 0..people = 5
    def spread(risk) {
        cases ~ binomial(susceptible, risk)
        cost cases
        infected += cases
        susceptible -= cases
    }
    action distance(level: 0..3) {
        let risk = 1 - exp(-contacts[level] * infected / people)
        cost 2 * max(infected - people / 20, 0)
        infected ~ binomial(infected, 0.6)
        spread(risk)
        cost burden[level] * people
    }
    terminal when infected == 0
    minimize total"""

# A clinic offers a set of days, among which callers choose by logit. No-shows are booked again.
CLINIC = """param days = 5
    param slots = 11
    var booked[days]: 0..slots = 0
    let is_open(offered, d) = offered // 2 ** d % 2 == 1
    let appeal(d) = 1.5 * 0.8 ** d
    action offer(offered: 0..2 ** days - 1) {
        let choices = 1 + sum(appeal(d) for d in 0..days - 1 if is_open(offered, d))
        for d in 0..days - 1 {
            if is_open(offered, d) {
                calls ~ poisson(slots * appeal(d) / choices, max=slots - booked[d])
                booked[d] += calls
            }
        }
        came ~ binomial(booked[0], 0.85)
        reward came
        cost 2 * max(came - 0.6 * slots, 0)
        let missed = booked[0] - came
        for d in 1..days - 1 { booked[d - 1] ~ binomial(booked[d], 0.93) }
        booked[days - 1] = missed
    }
    maximize average"""

CLINIC_REWORDED = """param days = 5
    param slots = 11
    var booked[days]: 0..slots = 0
    let is_open(offered, d) = offered // 2 ** d % 2 == 1
    let appeal(d) = 1.5 * 0.8 ** d
    def book(d, rate) { calls ~ poisson(rate, max=slots - booked[d]); booked[d] += calls }
    action offer(offered: 0..2 ** days - 1) {
        let choices = 1 + sum(appeal(d) for d in 0..days - 1 if is_open(offered, d))
        for d in 0..days - 1 { if is_open(offered, d) { book(d, slots * appeal(d) / choices) } }
    }
    each step {
        for d in 1..days - 1 { cancelled ~ binomial(booked[d], 0.07); booked[d] -= cancelled }
        missed ~ binomial(booked[0], 0.15)
        let came = booked[0] - missed
        reward came - 2 * max(came - 0.6 * slots, 0)
        booked = [booked[d] for d in 1..days - 1] + [missed]
    }
    maximize average"""

# Plots in four age classes, felled oldest first, under storms and a random timber price.
FOREST = """param plots = 30
    param most = 12
    param prices = 25
    let volume = [0, 2, 6, 9]
    let risk = [0.02, 0.08, 0.18, 0.3]
    var stands[4]: 0..plots = 0
    var price: linspace(-0.6, 0.6, prices)
    action fell(n: 0..min(most, stands[2] + stands[3])) {
        let old = min(n, stands[3])
        reward exp(price) * (volume[3] * old + volume[2] * (n - old)) - 0.15 * n * n
        let bare = plots - sum(stands) + n
        cost bare
        stands = [bare, stands[0], stands[1], stands[2] + stands[3] - n]
        storm ~ bernoulli(0.3)
        if storm {
            for age in 0..3 {
                fallen ~ binomial(stands[age], risk[age])
                stands[age] -= fallen
                reward 0.2 * volume[age] * fallen
            }
        }
        reward 0.4 * stands[3]
        price ~ normal(0.7 * price, 0.15)
    }
    maximize discounted(0.85)"""

FOREST_REWORDED = """param plots = 30
    param most = 12
    param prices = 25
    let volume = [0, 2, 6, 9]
    let risk = [0.02, 0.08, 0.18, 0.3]
    var stands[4]: 0..plots = 0
    var price: linspace(-0.6, 0.6, prices)
    def windthrow(age) {
        fallen ~ binomial(stands[age], risk[age])
        reward 0.2 * volume[age] * fallen
        stands[age] -= fallen
    }
    action fell(n: 0..min(most, stands[2] + stands[3])) {
        let old = min(n, stands[3])
        stands[3] -= old
        stands[2] -= n - old
        reward exp(price) * (volume[3] * old + volume[2] * (n - old))
        cost 0.15 * n * n
    }
    each step {
        price ~ normal(0.7 * price, 0.15)
        stands = [plots - sum(stands), stands[0], stands[1], stands[2] + stands[3]]
        cost stands[0]
        chance { 0.3: { for k in 0..3 { windthrow(3 - k) } }; else: pass }
        reward 0.4 * stands[3]
    }
    maximize discounted(0.85)"""
