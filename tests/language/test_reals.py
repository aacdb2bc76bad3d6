"""Real grids, continuous draws and columns of data."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import mdpkit
from mdpkit.formats import export
from mdpkit.language import Model, parse_constant
from tests.language import forms
from tests.language.tabulate import compiled, states, steps


def drawn(distribution, domain):
    """The probability of each value that is drawn into a variable."""
    return next(
        iter(steps(compiled(f"var x: {domain}\naction go {{ x ~ {distribution} }}")).values())
    )[1]


@pytest.mark.parametrize(
    ("low", "high", "n"), [("0", "1", 11), ("-0.69", "0.69", 7), ("5", "0.01", 150)]
)
def test_linspace_gives_the_nearest_doubles(low, high, n):
    exact = [Fraction(low) + (Fraction(high) - Fraction(low)) * k / (n - 1) for k in range(n)]
    assert parse_constant(f"linspace({low}, {high}, {n})", "x") == list(map(float, exact))


def test_linspace_keeps_its_ends():
    points = parse_constant("linspace(1e-10, sqrt(2), 200)", "x")
    assert (points[0], points[-1]) == (1e-10, 2**0.5)
    assert points == approx(np.linspace(1e-10, 2**0.5, 200), rel=1e-15)
    assert parse_constant("linspace(2, 3, 1)", "x") == [2.0]


def test_the_points_of_an_argument_may_depend_on_the_state():
    mdp = compiled("var w: 1..2\naction eat(c: linspace(0, w, w + 1)) { reward c }")
    assert [mdp.actions(s) for s in range(2)] == [
        ["eat(0.0)", "eat(1.0)"],
        ["eat(0.0)", "eat(1.0)", "eat(2.0)"],
    ]


KEEP = """action keep(k: [1 / 3, 0.5, 0.7000004, 1, 2.0000001, 2.0000002]) { reward k; stop }
    policy named = keep(ARGUMENT)"""


def test_a_label_has_six_digits_unless_two_would_agree():
    mdp = compiled(KEEP.replace("ARGUMENT", "1"))
    shown = ["0.333333", "0.5", "0.700000", "1.0", "2.0000001", "2.0000002"]
    assert mdp.actions(0) == [f"keep({each})" for each in shown]
    assert mdp.names.action_arguments["k"][0] == 1 / 3


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((text, 1 / 3) for text in ("0.333333", "0.33333333", "0.3333333333333333")),
        *(("0.49999999999999994", 0.5), ("1", 1), ("2.0000002", 2.0000002)),
        *((text, None) for text in ("0.33", "0.5000001", "2", "2.0000003")),
    ],
)
def test_a_policy_names_a_real_but_for_rounding(written, meant):
    mdp, label = compiled(KEEP.replace("ARGUMENT", written)), f"keep({written})"
    for policy in "named", label, lambda _: label, lambda _: {label: 1.0}:
        if meant:
            assert mdpkit.evaluate(mdp, policy).start_value == approx(meant, rel=1e-12)
        else:
            with pytest.raises(mdpkit.MdpError, match="action"):
                mdpkit.evaluate(mdp, policy)


def test_reals_that_differ_by_rounding_are_told_apart_by_their_states():
    mdp = compiled("""var x: 0..1
        action eat(c: [0.3 if x else 0.1 + 0.2, 1]) { reward c; stop }
        policy little = eat(0.3)""")
    for policy in "little", "eat(0.3)":
        assert mdpkit.evaluate(mdp, policy).values == approx([0.3, 0.3, 0])


@pytest.mark.parametrize("form", [forms.flat, forms.factored])
def test_a_variable_holds_its_reals_but_for_rounding(form):
    text = """var x: [0.3, 0, 0.1, 0.2, 0.3] = 0
        var pair[2]: {0.5, 1} = 1
        action go { chance { 0.5: x += 0.1; else: pass }; reward x == 0.3; pair[0] = 0.5 }
        terminal when x == 0.3"""
    with form():
        mdp = compiled(text)
    assert states(mdp) == [(0, (0.5, 1)), (0, (1, 1)), *((x, (0.5, 1)) for x in (0.1, 0.2, 0.3))]
    assert mdpkit.solve(mdp).start_value == approx(1)
    assert mdp.index(x=0.1 + 0.2, pair=[0.5, 1]) == 4
    assert mdp.names.variable("x").values(slice(None)).dtype == float
    with pytest.raises(mdpkit.MdpError, match=r"never 0.26[^$]*nearest of its values is 0.3"):
        mdp.index(x=0.26, pair=[0.5, 1])


def test_tiny_points_beside_large_ones_stay_apart():
    with pytest.raises(mdpkit.ModelError, match=r"would become 0\.0, outside"):
        compiled("var x: [1e-15, 1e-14, 1000]\naction go { x = 0 }")


@pytest.mark.filterwarnings("ignore::mdpkit.errors.ModelWarning")
def test_an_export_keeps_the_reals(tmp_path):
    mdp = compiled("var x: linspace(-1, 1, 4)\naction go { x ~ normal(x, 1) }")
    export(mdp, tmp_path / "m.umb")
    back = mdpkit.load(tmp_path / "m.umb", objective="maximize horizon(1, reward=3 * x)")
    assert states(back) == states(mdp)
    assert mdpkit.solve(back).values == approx([-3, -1, 1, 3])


@pytest.mark.parametrize(
    ("written", "law"),
    [
        ("normal(1, 0.5)", stats.norm(1, 0.5)),
        ("lognormal(0.2, 0.3)", stats.lognorm(0.3, scale=np.exp(0.2))),
        ("gamma(2.5, 0.4)", stats.gamma(2.5, scale=0.4)),
        ("exponential(3)", stats.expon(scale=1 / 3)),
    ],
)
def test_a_continuous_draw_lands_on_the_nearest_item(written, law):
    points = np.array([-7, -2, -1, 0.5, 1, 1.25, 3, 8, 12])
    edges = np.concatenate([[-np.inf], (points[1:] + points[:-1]) / 2, [np.inf]])
    masses = np.where(points < 1, np.diff(law.cdf(edges)), -np.diff(law.sf(edges)))
    expected = {point: mass for point, mass in zip(points, masses, strict=True) if mass}
    assert drawn(written, points[::-1].tolist()) == approx(expected, rel=1e-11, abs=0)


@pytest.mark.parametrize("form", [forms.flat, forms.factored])
@pytest.mark.parametrize("body", ["x ~ gamma(1e308, 0.1)", "measure m: 1e308; measure m: 1e308"])
def test_what_overflows_is_refused(form, body):
    with form(), pytest.raises(mdpkit.ModelError, match="too large"):
        compiled(f"var x: [0, 0.5, 1]\naction go {{ {body} }}")


def test_a_far_item_stays_possible():
    assert drawn("normal(0, 1)", "{0, 1000}")[1000] > 0


def test_the_items_to_land_on_may_depend_on_the_state():
    found = steps(compiled("var x: 0..2\naction go { x ~ exponential(2, on=0..x) }"))
    assert found[0, "go"][1] == {0: 1}
    assert found[2, "go"][1] == approx(
        {0: 1 - np.exp(-1), 1: np.exp(-1) - np.exp(-3), 2: np.exp(-3)}
    )


@pytest.mark.parametrize(("n", "p", "most"), [(2.5, 0.3, 12), (400, 0.5, 600), (3, 0.5, 0)])
def test_negative_binomial(n, p, most):
    law = stats.nbinom(n, p)
    expected = dict(enumerate([*law.pmf(range(most)), law.sf(most - 1)]))
    found = drawn(f"negative_binomial({n}, {p}, max={most})", f"0..{most} = 0")
    assert found == approx(expected, rel=1e-10, abs=0)


DATA = """let demand = column("sales.csv", "units")
    action sell { sold ~ uniform(demand); reward sold; stop }
    maximize total"""


def test_a_column_travels_with_its_model(tmp_path):
    (tmp_path / "m.mdp").write_text(DATA)
    (tmp_path / "sales.csv").write_text("day;Units\nMon;1,5\nTue;4\nWed;0,5\n")
    sent = pickle.dumps(Model.read(tmp_path / "m.mdp"))
    (tmp_path / "sales.csv").unlink()
    assert mdpkit.solve(pickle.loads(sent).compile()).start_value == approx(2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("day,units\nMon,1\nTue,few\n", r"sales.csv:3"),
        ("day,units\nMon,1\nTue,2\nWed,\n", r"no `units`[^$]*sales.csv:4"),
        ('units\n1\n""\n2\n', r"no `units`[^$]*sales.csv:3"),
        ("units\n\n1\n2\n", r"no `units`[^$]*sales.csv:2"),
        ("day,units\nMon,1\nTue,NA\n", r"no `units`[^$]*fill it in"),
        (",\n", "no column `units`"),
        ("day,unit\nMon,1\n", r"sales.csv:1[^$]*did you mean `unit`"),
    ],
)
def test_bad_data_names_its_file_and_row(tmp_path, data, message):
    (tmp_path / "m.mdp").write_text(DATA)
    (tmp_path / "sales.csv").write_text(data)
    with pytest.raises(mdpkit.ModelError, match=message):
        mdpkit.load(tmp_path / "m.mdp")


def test_a_column_of_whole_numbers_has_integers(tmp_path):
    (tmp_path / "m.mdp").write_text(DATA.replace("reward sold", "reward [0, 10, 20][sold]"))
    (tmp_path / "sales.csv").write_text("units\n2.0\n1.0\n")
    assert mdpkit.solve(mdpkit.load(tmp_path / "m.mdp")).start_value == approx(15)


@pytest.mark.parametrize(
    ("points", "items"), [(3, "-1..1"), (21, "[-1, 0, 1]"), (21, "[i for i in -1..1]")]
)
def test_integers_may_be_drawn_into_reals_where_that_is_plainly_meant(points, items):
    text = f"var z: linspace(-1, 1, {points}) = 0; action go {{ z ~ uniform({items}) }}"
    assert mdpkit.loads(f"{text}; maximize average").n_states == 3


def test_a_text_for_a_number_is_called_a_text():
    with pytest.raises(mdpkit.ModelError, match='takes a number, not the text "3"'):
        mdpkit.loads("param p = 1; action go { reward p }; maximize average", params={"p": "3"})


@pytest.mark.parametrize("suffix", ["umb", "csv"])
def test_an_export_keeps_every_digit_of_an_argument(tmp_path, suffix):
    mdp = compiled(KEEP.replace("ARGUMENT", "1"))
    export(mdp, path := tmp_path / f"m.{suffix}")
    back = mdpkit.load(path, objective="maximize total")
    arguments = [float(label[5:-1]) for label in back.actions(0)]
    assert arguments == [1 / 3, 0.5, 0.7000004, 1, 2.0000001, 2.0000002]
    assert mdpkit.evaluate(back, mdp.actions(0)[0]).start_value == approx(1 / 3)


def test_in_many_rows_only_the_sums_that_are_mere_rounding_become_zero():
    mdp = mdpkit.loads("""var x: 0..9999
        action go { reward 1 if 0.1 * (x % 10) + 0.2 - 0.3 + (1e-15 if x > 5000 else 0) > 0 else 0 }
        maximize average""")
    assert mdp.rewards.tolist() == [x % 10 > 1 or (x % 10 == 1 and x > 5000) for x in range(10_000)]
