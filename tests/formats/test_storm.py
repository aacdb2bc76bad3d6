"""Storm reads our files and we read Storm's, and both find the same values."""

import numpy as np
import pytest

import mdpkit
from mdpkit.formats import export
from tests.formats.samples import model

stormpy = pytest.importorskip("stormpy")

RETRIES = """
mdp
module sender
    tries : [-1..3] init 3;
    sent : bool;
    [fast] !sent & tries >= 0 -> 1/3 : (sent'=true) + 2/3 : (tries'=tries-1);
    [slow] !sent & tries >= 1 -> 0.8 : (sent'=true) + 0.2 : (tries'=tries-2);
    [] !sent & tries >= 0 -> (tries'=tries-1);
    [] !sent & tries >= 2 -> (tries'=0);
    [] sent | tries < 0 -> true;
endmodule
label "over" = sent | tries < 0;
rewards "time" [fast] true : 1; [slow] true : 4; !sent & tries >= 0 : 0.5; endrewards
rewards "energy" [fast] true : 3; endrewards
"""


def storm_values(storm_model, formula):
    environment = stormpy.Environment()
    environment.solver().min_max().precision = stormpy.Rational(1e-12)
    query = stormpy.parse_property(formula)
    result = stormpy.model_checking(storm_model, query, environment=environment)
    return np.array(result.get_finite_value_vector())


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("door", 'R{"cost"}min=? [ F "terminal" ]'),
        ("ruin", 'Pmax=? [ F "target" ]'),
        ("machine", 'R{"cost"}min=? [ LRA ]'),
        ("robot", 'R{"reward"}max=? [ Cdiscount=0.9 ]'),
    ],
)
def test_storm_agrees_on_our_exports(tmp_path, name, formula):
    export(mdp := model(name), tmp_path / "m.umb")
    theirs = stormpy.build_model_from_umb(tmp_path / "m.umb")
    assert list(theirs.initial_states) == np.flatnonzero(mdp.start).tolist()
    assert storm_values(theirs, formula) == pytest.approx(mdpkit.solve(mdp).values, rel=1e-5)


def test_storm_reads_arrays_and_names_as_variables(tmp_path):
    export(mdp := model("queues"), tmp_path / "m.umb")
    theirs = stormpy.build_model_from_umb(tmp_path / "m.umb")
    stormpy.io.export_to_umb(theirs, tmp_path / "back.umb")
    back = mdpkit.load(tmp_path / "back.umb", objective="maximize discounted(0.5)")
    assert (back.transitions != mdp.transitions).nnz == 0
    assert [back.state(s)["q"] for s in range(18)] == [mdp.state(s)["q"] for s in range(18)]


@pytest.mark.parametrize(
    ("formula", "objective"),
    [
        ('R{"time"}max=? [ F "over" ]', "maximize total(reward=time, until=over)"),
        ('R{"energy"}max=? [ F "over" ]', 'maximize total(reward="energy", until="over")'),
        ('Pmax=? [ F "sent" ]', "maximize reach(sent)"),
        ('Pmax=? [ !"low" U "sent" ]', "maximize reach(sent, until=tries < 2)"),
    ],
)
def test_we_agree_on_storms_exports(tmp_path, formula, objective):
    labels = 'label "low" = tries < 2;\nlabel "sent" = sent;'
    (tmp_path / "m.prism").write_text(RETRIES + labels)
    options = stormpy.BuilderOptions()
    options.set_build_all_labels()
    options.set_build_all_reward_models()
    options.set_build_state_valuations()
    options.set_build_choice_labels()
    program = stormpy.parse_prism_program(tmp_path / "m.prism")
    theirs = stormpy.build_model(program, options=options)
    stormpy.io.export_to_umb(theirs, tmp_path / "m.umb")
    solution = mdpkit.solve(mdpkit.load(tmp_path / "m.umb", objective=objective))
    assert solution.values == pytest.approx(storm_values(theirs, formula), abs=1e-9)
    assert solution.value(tries=3, sent=False) == solution.start_value


@pytest.fixture
def prism(tmp_path):
    def load(objective, text=RETRIES, **params):
        (tmp_path / "m.prism").write_text(text)
        return mdpkit.load(tmp_path / "m.prism", objective=objective, params=params)

    return load


@pytest.mark.parametrize(
    "formula",
    [
        "Pmax=? [ tries > 1 U sent ]",
        'Pmin=? [ F "over" & !sent ]',
        "Rmax=? [ C<=3 ]",
        'R{"energy"}max=? [ Cdiscount=0.5 ]',
        'R{"time"}min=? [ F "over" ]',
        'R{"energy"}max=? [ F "over" ]',
        'Tmax=? [ F "over" ]',
        "Pmax=? [ F<=2 sent ]",
        "Pmax=? [ tries > 1 U<3 sent ]",
        "LRAmax=? [ sent ]",
    ],
)
def test_a_property_has_the_value_that_storm_gives_it(prism, tmp_path, formula):
    value = mdpkit.solve(prism(formula)).start_value
    program = stormpy.parse_prism_program(tmp_path / "m.prism")
    asked = formula.replace("Rmax", 'R{"time"}max')
    query = stormpy.parse_property(asked, program)
    theirs = stormpy.build_model(program, query)
    exact = stormpy.model_checking(theirs, query, environment=stormpy.environments.sound())
    assert value == pytest.approx(
        exact.get_finite_value_vector()[theirs.initial_states[0]], rel=1e-5
    )


def test_a_target_that_may_be_missed_costs_infinitely_much(prism):
    assert mdpkit.solve(prism('R{"time"}max=? [ F sent ]')).start_value == np.inf


TWINS = """
mdp
const double p;
module m
    done : bool; ok : bool;
    [a] !done -> p : (done'=true) & (ok'=true) + 1 - p : (done'=true);
endmodule
label "done" = done & ok;
"""


@pytest.mark.parametrize(
    ("objective", "value"),
    [('Pmax=? [ F "done" ]', 0.25), ("Pmax=? [ F done ]", 1), ('maximize reach("done")', 0.25)],
)
def test_a_label_and_a_variable_may_share_a_name(prism, objective, value):
    assert mdpkit.solve(prism(objective, TWINS, p=0.25)).value(done=False, ok=False) == value


@pytest.mark.parametrize("path", ["F ok", "F<=9 ok"])
def test_a_jani_file_brings_its_property(tmp_path, path):
    (tmp_path / "m.prism").write_text(TWINS)
    program = stormpy.parse_prism_program(tmp_path / "m.prism")
    jani, queries = program.to_jani([stormpy.parse_property(f'"win": Pmax=? [ {path} ]', program)])
    stormpy.io.export_jani_to_file(tmp_path / "m.jani", jani, queries)
    assert mdpkit.solve(mdpkit.load(tmp_path / "m.jani", params={"p": 0.5})).start_value == 0.5
    with pytest.raises(mdpkit.ModelError, match="one of these as the objective: win"):
        mdpkit.load(tmp_path / "m.jani", objective="lose")


@pytest.mark.parametrize(
    ("objective", "text", "params", "cause"),
    [
        ("Pmax=? [ F ok ]", TWINS, {}, "--set p="),
        ("Pmax=? [ F ok ]", TWINS, {"q": 1}, "no constant `q`"),
        ("P=? [ F sent ]", RETRIES, {}, "write min=. or max="),
        ("Pmax=? [ F P>0.5 [ F sent ] ]", RETRIES, {}, "a property of its own"),
        ("Pmax=? [ F[2,3] sent ]", RETRIES, {}, "no objective for"),
        (None, RETRIES, {}, "(?s)has no objective.*over.*time"),
        (None, RETRIES.replace("[-1..3]", "[0..3]"), {}, "out of its range"),
        (None, RETRIES.replace("mdp", "ctmc"), {}, "CTMC"),
        (None, RETRIES.replace("endmodule", ""), {}, "Parsing error"),
    ],
    ids=lambda each: str(each)[:16],
)
def test_what_storm_cannot_build_is_explained_and_nothing_is_printed(
    prism, capfd, objective, text, params, cause
):
    with pytest.raises(mdpkit.ModelError, match=cause):
        prism(objective, text, **params)
    assert capfd.readouterr() == ("", "")
