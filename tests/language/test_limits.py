"""Past a limit, a model is refused by name; each limit is documented, and can be raised."""

from pathlib import Path

import pytest

import mdpkit
from mdpkit import limits
from mdpkit.language import model
from mdpkit.language.exploration import factoring, staging
from tests.benchmarks import texts
from tests.language.tabulate import compiled, steps

ALL = {name: each for name, each in vars(limits).items() if isinstance(each, limits.Limit)}

# Each model is past a limit of 50, and within the real one.
SMALL = {
    "STATES": "var x: 0..99 = 0; action go { x = (x + 1) % 100 }",
    "PAIRS": "var x: 0..9; action go(n: 0..9) { }",
    "TRANSITIONS": "var x: 0..19; action go { x ~ uniform(0..x) }",
    "ACTIONS": "action go(n: 0..9, m: 0..9) { }",
    "OUTCOMES": "action go { k ~ uniform(0..59); reward k }",
    "OPERATIONS": "action go { for i in 0..99 { reward i } }",
    "WHILE_ROUNDS": "action go { let n = 0; while n < 51 { n += 1 } }",
    "ROUNDS": "action go { for i in 0..9 { for j in 0..9 { reward j } } }",
    "VARIABLES": "var q[51]: bool = false; action go { }",
    "ITEMS": "action go { reward sum(0..99) }",
    "CELLS": 'grid """S.""" scale 6; moves up',
    "TERMS": "let f(a) = a + a + a + a + a; action go { cost f(f(f(f(f(f(f(f(f(1))))))))) }",
    "NESTING": f"action go {{ reward {'(' * 51}1{')' * 51} }}",
}


@pytest.mark.parametrize("name", SMALL)
def test_a_limit_refuses_and_says_how_to_raise_it(name, monkeypatch):
    compiled(SMALL[name])
    monkeypatch.setenv(ALL[name].variable, "50")
    with pytest.raises(mdpkit.LimitError, match=f"more than 50 (.*\n)+.*{ALL[name].variable}$"):
        compiled(SMALL[name])


EPIDEMIC = """param n = 400
    var s: 0..n = n - 10; var i: 0..n = 10
    action lock(l: 0..3) {
        cost i + 5 * l * l
        caught ~ binomial(s, 1 - exp((l / 4 - 1) * i / n / 2))
        cured ~ binomial(i, 0.2)
        s -= caught
        i += caught - cured
    }
    terminal when i == 0
    minimize total"""


@pytest.mark.parametrize(
    ("text", "limit"), [(EPIDEMIC, 2e7), (texts.EPIDEMIC, 2e8), (texts.EPIDEMIC_REWORDED, 2e8)]
)
def test_stages_that_cannot_fit_are_refused_before_they_are_built(text, limit, monkeypatch):
    """Under the higher limit the first stage would fit, but not the draw that reads it."""
    built, run = [], staging._Stager._run

    def counting(*arguments):
        built.append(len((part := run(*arguments)).draws.targets))
        return part

    monkeypatch.setattr(staging._Stager, "_run", counting)
    monkeypatch.setenv("MDPKIT_MAX_TRANSITIONS", str(limit))
    with pytest.raises(mdpkit.LimitError, match=f"more than {limit:,.0f} transitions"):
        mdpkit.loads(text)
    assert sum(built) < max(limit / 5, 10_000_000)


def test_a_model_that_fits_in_neither_form_is_refused_from_the_states_found(monkeypatch):
    monkeypatch.setenv("MDPKIT_MAX_TRANSITIONS", "1e6")
    expected = r"by an estimate .*\n.*\n.*kept factored, .*1,000,000 transitions"
    with pytest.raises(mdpkit.LimitError, match=expected):
        mdpkit.loads(texts.EPIDEMIC, params={"people": 150})


def test_samples_of_a_frontier_leave_the_model_as_it_is(monkeypatch):
    plain = mdpkit.loads(EPIDEMIC, params={"n": 50})
    monkeypatch.setattr(factoring, "_LARGE_ROUND", 100)
    monkeypatch.setattr(factoring, "_ROUND", 0)
    monkeypatch.setattr(factoring, "_NEAR", 0)
    scouted = mdpkit.loads(EPIDEMIC, params={"n": 50})
    assert scouted.has_same_pairs(plain)
    assert abs(scouted.transitions - plain.transitions).max() < 1e-14


def test_a_file_may_be_too_long(tmp_path, monkeypatch):
    (tmp_path / "m.mdp").write_text("#" * 51)
    monkeypatch.setenv("MDPKIT_MAX_CHARACTERS", "50")
    with pytest.raises(mdpkit.LimitError, match="more than 50 characters"):
        mdpkit.load(tmp_path / "m.mdp")


@pytest.mark.parametrize(
    "text",
    [
        "var c[40]: bool; action go { }",
        "var x: 0..99999; action go(n: 1..10**7) { }",
        "var x: 0..99999; action go { while true { x = (x + 1) % 5 } }",
        "action go { let c = true; while c { c ~ bernoulli(0.5) } }",
        "action go { k ~ poisson(3, max=10**12); reward k }",
        f"action go {{ reward {'(' * 20_000}1{')' * 20_000} }}",
        f"action go {{ reward {'not ' * 2000}1 }}",
        "action go { reward len([0] * 10**12) }",
        "var x: 0..1; action go { let a = [x]; for i in 0..99 { a = [a, a] } }",
        "var x: 0..1; let a0 = x\n" + "".join(f"let a{k + 1} = a{k} + a{k}\n" for k in range(99)),
        "let a0 = 1\n"
        + "".join(f"let a{k + 1} = a{k} + 1\n" for k in range(999))
        + "action go { cost a999 }",
    ],
    ids=lambda text: text[:50],
)
def test_a_huge_job_is_refused(text):
    with pytest.raises(mdpkit.LimitError):
        compiled(text)


def test_batches_are_checked_as_they_come(monkeypatch):
    """Ten billion pairs, of which no single state has too many."""
    monkeypatch.setenv("MDPKIT_MAX_PAIRS", "500000")
    with pytest.raises(mdpkit.LimitError, match="pairs"):
        compiled("var x: 1..10**5; action go(n: 1..10**5) { }")


def test_a_state_past_a_limit_does_not_count_unless_it_is_reached():
    assert compiled("var x: 0..9 = 0; action go(n: 0..x * 10**9) { }").n_states == 1


def test_running_out_of_memory_is_a_limit(monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr(model, "compile_worlds", exhausted)
    with pytest.raises(mdpkit.LimitError, match="more memory"):
        compiled("action go { }")


@pytest.mark.parametrize("limit", ALL.values(), ids=ALL)
def test_the_manual_states_each_limit(limit):
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
    assert f"| {limit.default:,} | `{limit.variable}` |" in page


def test_each_outcome_of_a_long_chance_counts_once(monkeypatch):
    monkeypatch.setenv("MDPKIT_MAX_OPERATIONS", "2000")
    arms = "; ".join(f"1/200: x = {k}" for k in range(200))
    assert compiled(f"var x: 0..199 = 0; action go {{ chance {{ {arms} }} }}").n_states == 200


@pytest.mark.parametrize("start", ["", "= 0"])
def test_a_model_near_a_limit_comes_out_the_same(start, monkeypatch):
    text = f"""var x: 0..4999 {start}; var idle: 0..9 = 0; param p = 0.5
        action go(n: 1..2) {{ reward x; chance {{ p: x = (3 * x + n) % 5000; else: stop }} }}
        after 10 steps set p = 0.25"""
    roomy = compiled(text)
    monkeypatch.setenv("MDPKIT_MAX_STATES", "5001")
    tight = compiled(text)
    assert steps(tight) == steps(roomy)
    assert steps(tight.changes[0].world) == steps(roomy.changes[0].world)


def test_too_many_pairs_are_refused_from_a_sample():
    text = "var k: 0..17819; var z: 0..4; action save(n: 0..17819) { k = n; z ~ uniform(0..z) }"
    with pytest.raises(mdpkit.LimitError, match=r"1\.6e\+09\n.*89,100 states .* 17,820 actions"):
        compiled(text)


WANDERING = """var q[{count}]: 0..{most} = 0
    action go(i: 0..{count} - 1) {{
        chance {{ 0.5: q[i] = min(q[i] + 1, {most}); else: q[i] = max(q[i] - 1, 0) }}
    }}
    terminal when sum(q) == {total}"""


@pytest.mark.parametrize(("count", "most", "total"), [(3, 999, 82), (9, 9, 10)])
def test_too_many_states_are_refused_from_an_estimate(count, most, total, monkeypatch):
    monkeypatch.setenv("MDPKIT_MAX_STATES", "1e5")
    assert compiled(WANDERING.format(count=count, most=most, total=total)).n_states > 90_000
    monkeypatch.setenv("MDPKIT_MAX_STATES", "1e6")
    with pytest.raises(mdpkit.LimitError, match=r"by an estimate .*\n.*`q` \(1,000,000,000\)"):
        compiled(WANDERING.format(count=count, most=most, total=count * most))


def test_the_stages_of_all_actions_count_together(monkeypatch):
    def text(n_actions):
        step = "action a{0} {{ x ~ binomial(199, (x + {0} + 1) / 300); y ~ uniform(0..19) }}\n"
        return "var x: 0..199; var y: 0..19\n" + "".join(map(step.format, range(n_actions)))

    monkeypatch.setenv("MDPKIT_MAX_TRANSITIONS", "1e5")
    assert 30_000 < compiled(text(1)).operator.stored_size < 50_000
    with pytest.raises(mdpkit.LimitError, match=r"kept factored, .*100,000 transitions"):
        compiled(text(4))
