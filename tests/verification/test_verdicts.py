"""What the terms about policies mean, what exact arithmetic settles, and how a verdict reads."""

from fractions import Fraction
from itertools import accumulate

import pytest

import mdpkit
from mdpkit.cli import main
from mdpkit.resources import MODELS

MACHINE = """var wear: 0..10 = 0
action keep { cost wear; chance { 0.5: wear = min(wear + 1, 10); else: pass } }
action replace { cost 8; wear = 0 }
minimize discounted(0.9)
"""
# Poisson probabilities have no fractions.
RANDOM_MACHINE = MACHINE.replace(
    "chance { 0.5: wear = min(wear + 1, 10); else: pass }", "wear_on()"
)
RANDOM_MACHINE += "def wear_on() { more ~ poisson(0.5, max=10 - wear); wear += more }\n"
CORNERS = (
    'grid """\nT...\n....\n....\n...T\n"""\n'
    'moves up, down, left, right { reward -1 }\ntile "T" terminal\nmaximize total\n'
)
RIVER = (
    "var x: 0..1 = 0\naction left { x = 0 }\naction right { reward x; x = 1 }\nmaximize average\n"
)
POND = '''grid """
~#S.
##k~
"""
var has_key: bool = false
moves up, down, left, right slip 0.1 { cost 1 }
tile "k" { has_key = true }
tile "~"
minimize discounted(0.9)
'''


def statuses(verify, model, *texts):
    report = verify(model + "".join(f'\nproperty "p"{text}' for text in texts))
    return [tally.status for tally in report.properties]


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (MACHINE, ": value > value"),
        (MACHINE, ": value(wear = wear + 1) > value"),
        (MACHINE, ": all(value(wear = w) < 0 for w in 0..11)"),
        (MACHINE, ": value(wear = 99) > 0 and value < 0"),
        (MACHINE, ": value >= value + 1e-14"),
        (CORNERS, " when value >= -1: row + col != 1"),
        (RIVER, ": q(left) > q(right)"),
    ],
)
def test_a_false_claim_about_a_small_model_fails(verify, model, text):
    assert statuses(verify, model, text) == ["failed"]


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("k ~ binomial(3, 1 / 3); reward k * k", "5 / 3"),
        ("k ~ geometric(0.1, max=2); reward k", "1.71"),
        ("k ~ uniform([1, 2, 4]); reward k", "7 / 3"),
        ("k ~ categorical(weights=[1, 0, 6]); reward k", "12 / 7"),
        ("k ~ categorical([0.1, 0.2, 0.7]); cost k", "-1.6"),
        ("for i in 1..30 { k ~ bernoulli(0.1); n += k }; reward n", "3"),
        ("while n < 3 { chance { 0.3: stop; else: n += 1 } }; reward 1", "0.343"),
        ("a = true; a[1] = false; if all(a) { reward 9 } else { reward sum(a) / 3 }", "2 / 3"),
        ("reward 1 + 1e-30", "1 + 1e-30"),
        ("reward p ** 40 + p ** -1 + round(p, 0) + comb(4, 2)", "0.3 ** 40 + 10 / 3 + 6"),
    ],
)
def test_exact_values_are_those_of_the_model_as_written(verify, body, value):
    model = (
        "param p = 0.3\nvar a[3]: bool = false\n"
        f"action go {{ let n = 0; {body}; stop }}\nmaximize total"
    )
    between = f": {value} - 1e-13 < value + 0 < {value} + 1e-13 and value - 1e-25 < value"
    assert statuses(verify, model, between, f": value + 0 > {value} + 1e-40") == [
        "passed",
        "failed",
    ]


@pytest.mark.parametrize(
    "body",
    [
        "reward sqrt(2)",
        "reward 2 ** 0.5",
        "reward (1.000000001 ** 1000) ** 1000000",
        "reward 0.12345678901234567",
        "chance { 0.3333333333: reward 2; 0.6666666666: reward 1 }",
        "reward 2 + (0.1 * 3 > 0.3)",
    ],
)
def test_what_has_no_exact_value_stays_undecided(verify, body):
    model = f"action go {{ {body}; stop }}\nmaximize total"
    assert statuses(verify, model, ": value > value", ": value >= value") == ["undecided", "passed"]


def test_exact_values_settle_a_slippery_grid(verify):
    text = (MODELS / "frozen_lake.mdp").read_text() + '\nproperty "p": value + 1e-14 > value'
    assert verify(text, examples=0).ok


def test_the_bias_is_that_of_the_solution(verify, is_exact):
    model = "table { a go -> b reward 3; b go -> a prob 0.5; b go -> b prob 0.5 }\nminimize average"
    assert statuses(
        verify,
        model,
        ": value == -1 and bias == (-4 / 3 if state == a else 2 / 3)",
        ": bias(state = b) > bias(state = a)",
        ": bias >= 0",
        ": bias(state = b) > 2 / 3",
    ) == ["passed", "passed", "failed", "failed" if is_exact else "undecided"]


def test_the_margin_of_the_bias_covers_a_slow_walk(verify, bounds_only):
    """On a fair walk with a reward of n, the bias is a cubic whose steps are known."""
    size = 20_000
    steps = (Fraction(n * (size + 1 - n)) for n in range(size + 1))
    relative = list(accumulate(steps))
    top = relative[-1] - sum(relative) / (size + 1)
    model = (
        f"var n: 0..{size}\n"
        f"action walk {{ reward n; step ~ uniform([-1, 1]); n = clamp(n + step, 0, {size}) }}\n"
        "maximize average"
    )
    texts = [f" when n == {size}: bias == {float(top)} * {factor}" for factor in (1, 1.01)]
    assert statuses(verify, model, *texts) == ["passed", "failed"]


def test_the_risk_of_the_optimal_policy_is_not_the_least_risk(verify, is_exact):
    model = """table {
        home dash -> goal prob 0.75 reward 8
        home dash -> hole prob 0.25
        home walk -> goal reward 1
        terminal goal, hole
    }
    maximize total"""
    risk = "under(optimal, reach(state == hole))"
    texts = [f" when state == home: {risk} {test}" for test in ("== 0.25", "<= 0.2", "< 0.25")]
    assert statuses(verify, model, *texts) == [
        "passed",
        "failed",
        "failed" if is_exact else "undecided",
    ]


def test_a_policy_for_a_target_stops_there(verify):
    model = "var x: 0..3 = 0\naction go { x = min(x + 1, 3); reward 1 }\nmaximize reach(x == 3)"
    assert statuses(verify, model, ": under(optimal, total) == 3 - x") == ["passed"]


def test_a_plan_for_a_horizon_is_followed_step_by_step(verify):
    model = (MODELS / "puterman_inventory.mdp").read_text()
    assert statuses(verify, model, ": under(optimal) == value")[-1] == "passed"
    with pytest.raises(mdpkit.ModelError, match="is a plan for 3 steps") as error:
        statuses(verify, model, ": under(optimal, discounted(0.5)) >= 0")
    assert error.value.line


def test_reachable_follows_any_policy_from_the_start(verify):
    texts = (
        ': reachable == (col > 0 and (has_key or not at("k")))',
        " when reachable: col > 0",
        ": reachable",
    )
    assert statuses(verify, POND, *texts) == ["passed", "passed", "failed"]


def test_the_new_terms_remain_free_as_names(verify):
    model = (
        "param bias = 2\nlet under(a) = -a\nvar reachable: 0..1\naction a { stop }\nmaximize total"
    )
    assert statuses(verify, model, ": under(bias) < reachable") == ["passed"]


def test_a_counter_example_is_reached_if_any_is_and_shows_the_way(verify):
    (failure,) = verify(POND + 'property "dry": not at("~") or not has_key and col == 3').failures
    assert failure.state == {"row": 1, "col": 3, "has_key": True}
    assert failure.path == (
        "(row=0, col=2, has_key=false) down -> (row=1, has_key=true) right -> (col=3)"
    )
    assert f"reached by: {failure.path}\n" in str(failure)
    assert '`at("~")` is true\n' in str(failure)
    assert "126" not in str(failure)


def test_a_counter_example_that_is_not_reached_says_so(verify):
    (failure,) = verify(POND + 'property "east": col > 0').failures
    assert failure.path is None
    assert "the start does not lead there; `when reachable`" in str(failure)


def test_shrinking_keeps_a_counter_example_reachable(verify):
    model = (
        "param p = 0.5 in 0.0..1.0\n"
        "table { a go -> b prob p; a go -> a prob 1 - p; b go -> b; start a }\nmaximize total\n"
    )
    (failure,) = verify(model + 'property "p": state == a', examples=0).failures
    assert (failure.params, failure.path) == ({"p": 0.1}, "(state=a) go -> (state=b)")


def test_the_best_actions_are_those_of_the_state_in_question(verify):
    shown = str(verify(MACHINE + 'property "p" when wear == 0: optimal(keep, wear = 9)'))
    assert "best in (wear=9): replace" in shown


@pytest.mark.parametrize(
    ("text", "remark"),
    [(": value > value", "are equal"), (": value == value + 2.5e-14", "differ by 2.5e-14")],
)
def test_an_exact_refutation_gives_the_difference(verify, text, remark):
    assert f"in exact arithmetic, the sides {remark}\n" in str(
        verify(f'{MACHINE}property "p"{text}')
    )


@pytest.mark.parametrize(
    ("text", "why", "advice"),
    [
        (": value(wear = wear + 1) > value", "the error bounds cannot settle", "compare with `<=`"),
        (" when value >= q(replace): wear < 1", "leave the `when` of", "clear of ties"),
        (" when wear > 10: false", "its `when` holds in no case", "widen the `when`"),
        (": value(wear = 99) > 0", "11 cases skipped", "ask only about states"),
    ],
)
def test_an_undecided_claim_says_why_and_exits_with_3(verify, capsys, text, why, advice):
    report = verify(f'{RANDOM_MACHINE}property "p"{text}')
    (doubt,) = report.undecided
    assert (report.ok, report.failures, doubt.status) == (False, (), "undecided")
    assert why in str(doubt)
    assert advice in doubt.finding.help
    with pytest.raises(SystemExit) as ended:
        main(["verify", "model.mdp"])
    assert ended.value.code == 3
    assert str(doubt) in capsys.readouterr().out


def test_a_failure_under_a_later_setting_outranks_a_doubt(verify):
    text = f'param gap = 0 in 0..1\n{RANDOM_MACHINE}property "p": value > value + gap'
    report = verify(text)
    assert (report.failures[0].params, report.undecided) == ({"gap": 1}, ())


@pytest.mark.parametrize(
    ("name", "old", "new", "theorem"),
    [
        ("machine_replacement", "cost price;", "cost price + 99 * (wear % 2);", "control limit"),
        ("job_search", "reward offer /", "reward offer % 55 /", "reservation wage"),
        ("inventory", "2 * n +", "0.2 * n * n +", "(s, S) policy"),
    ],
)
def test_a_structure_theorem_fails_without_its_assumption(verify, name, old, new, theorem):
    text = (MODELS / f"{name}.mdp").read_text()
    params = {"machine_replacement": {"price": 3.0}}.get(name)
    assert mdpkit.verify(name, examples=0, params=params).ok
    failures = verify(text.replace(old, new), examples=0, params=params).failures
    assert any(theorem in failure.name for failure in failures)


@pytest.mark.parametrize(
    ("objective", "claim", "status"),
    [
        ("discounted(0.9)", "reachable and value > 1 - 1e-30", "passed"),
        ("discounted(0.9)", "value(xs = [0.1, 0.2]) > 1 - 1e-30", "passed"),
        ("discounted(0.9)", "[value, 2][0] > 1 and value(xs = [0.1, 0.2]) > 0", "failed"),
        ("discounted(0.9)", "value > 1 or value(xs = [0.2, 0.1]) < 2", "failed"),
        ("average", "optimal(earn) and not optimal(nearly)", "passed"),
    ],
)
def test_exact_values_settle_each_kind_of_term(verify, objective, claim, status):
    text = """param xs = [0.1, 0.2]
        action earn { reward xs[0] }
        action nearly { reward xs[0] - 1e-30 }"""
    report = verify(f'{text}\nmaximize {objective}\nproperty "p": {claim}')
    assert report.properties[0].status == status
