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
