"""Results and models as CSV files and data frames."""

import csv
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdpkit
from mdpkit import MDP, LimitError, MdpError
from mdpkit.core.names import Names, Variable
from mdpkit.core.source import Source
from mdpkit.formats import export, to_table, write_csv
from mdpkit.formats.tables.reading import read_sheet
from tests.formats.samples import AWKWARD, model


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.csv"


def test_numbers_keep_every_digit(path):
    numbers = np.random.default_rng(0).standard_normal(70_000) * 1e-7
    write_csv(path, {"i": np.arange(len(numbers)), "x": numbers})
    assert [(int(i), float(x)) for i, x in read(path)[1:]] == list(enumerate(numbers))


def test_gaps_infinities_and_bools(path):
    masked = np.ma.MaskedArray([1, 2, 3], [False, True, False])
    reals, texts = np.array([np.inf, np.nan, -0.5]), np.array([None, "-", -3], object)
    write_csv(path, {"a": masked, "b": reals, "c": texts, "d": masked > 1})
    assert path.read_text() == "a,b,c,d\n1,inf,,false\n,,-,\n3,-0.5,-3,true\n"


def test_text_stays_text(path):
    texts = ["=1+1", "+a", "-a", "@a", "\ta", "'=a", 'say "a"', "a,b", "a\nb", "a;=b", "库存"]
    write_csv(path, {"=title": np.array(texts, object)})
    guarded = [f"'{text}" for text in ["=title", *texts[:6]]]
    assert [cell for (cell,) in read(path)] == guarded + texts[6:]
    assert '"a;=b"' in path.read_text("utf-8")


def test_a_solution_has_a_row_for_each_state(path):
    solution = mdpkit.solve(model("door"))
    write_csv(path, solution.columns())
    header, *rows = read(path)
    assert header == ["row", "col", "has_key", "value", "action"]
    assert rows[0] == ["0", "0", "false", repr(solution.value(0)), solution.action(0)]
    assert rows[-1] == ["", "", "", "0.0", "-"]
    assert len(rows) == solution.mdp.n_states


def test_no_variable_is_lost_under_a_title_of_ours():
    text = "var value: 3..4\nvar q[2]: bool = false\naction a { reward value }\nmaximize average"
    columns = mdpkit.solve(mdpkit.loads(text)).columns()
    assert list(columns) == ["state.value", "q[0]", "q[1]", "value", "bias", "action"]
    assert columns["state.value"].tolist() == [3, 4]


def test_data_frames_keep_types_and_own_their_data():
    pytest.importorskip("pandas")
    solution = mdpkit.solve(mdp := model("door"))
    frame = solution.to_pandas()
    assert [str(kind) for kind in frame.dtypes[:4]] == ["Int32", "Int32", "boolean", "float64"]
    assert frame.iloc[-1].isna().tolist() == [True, True, True, False, False]
    assert frame["value"].tolist() == solution.values.tolist()
    frame.loc[0, "value"] = 99.0
    episodes = mdpkit.simulate(mdp, solution, episodes=5)
    assert episodes.to_pandas()["return"].tolist() == episodes.returns.tolist()
    assert list(mdpkit.evaluate(mdp, "uniform").to_pandas()) == ["row", "col", "has_key", "value"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(MdpError, match="pip install pandas"):
        mdpkit.solve(model("robot")).to_pandas()


def test_a_table_is_as_the_textbook_prints_it(path):
    export(model("robot"), path)
    assert path.read_text().splitlines() == [
        "state,action,next,prob,reward,start",
        "high,search,high,0.8,2.0,1.0",
        "high,search,low,0.2,2.0,",
        "high,wait,high,1.0,1.0,",
        "low,search,high,0.4,-3.0,",
        "low,search,low,0.6,2.0,",
        "low,recharge,high,1.0,0.0,",
    ]


@pytest.mark.parametrize("mean_rewards", [False, True])
@pytest.mark.parametrize("name", ["door", "robot", "queues", "machine", "awkward"])
def test_an_exported_table_loads_with_the_same_values(path, name, mean_rewards):
    mdp = mdpkit.loads(AWKWARD) if name == "awkward" else model(name)
    mdp = mdp.with_objective(mdpkit.Discounted(0.9, minimize=mdp.objective.minimize))
    export(mdp, path, mean_rewards=mean_rewards)
    again = mdpkit.load(path, objective=str(mdp.objective))
    names = dict.fromkeys(to_table(mdp)["state"].tolist())
    states = [again.index(state=name) for name in names]
    assert mdpkit.solve(again).values[states] == pytest.approx(mdpkit.solve(mdp).values)
    assert again.start[states] == pytest.approx(mdp.start)
    assert again.terminal[states].tolist() == mdp.terminal.tolist()
    assert [again.actions(s) for s in states] == [mdp.actions(s) for s in range(mdp.n_states)]
    assert mean_rewards or set(again.outcomes.rewards) == set(mdp.outcomes.rewards)


NAMES = st.one_of(
    st.sampled_from(["-", "", "b", "b ", '"b "', '"-"', "'-", "end", "007", "1.0", "e\u0301", "é"]),
    st.text(" \t\r\n\0\xa0\ufeff\udc80\"'\\,;-=+@#b", max_size=4),
)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(NAMES, min_size=1, max_size=4, unique=True), st.data())
def test_any_names_come_back_from_a_table(tmp_path_factory, states, data):
    n, path = len(states), tmp_path_factory.getbasetemp() / "names.csv"
    actions = [data.draw(st.lists(NAMES, min_size=1, max_size=2, unique=True)) for _ in states]
    owners = [state for state in range(n) for _ in actions[state]]
    mdp = MDP.from_pairs(
        np.eye(n)[[data.draw(st.sampled_from([state, 0, n - 1])) for state in owners]],
        [data.draw(st.sampled_from([0, 1.234])) for _ in owners],
        owners,
        objective=mdpkit.Discounted(0.5),
        terminal=np.array([data.draw(st.booleans()) for _ in states]),
        start=np.full(n, 1 / n),
    )
    labels = [a for s in range(n) for a in (["-"] if mdp.terminal[s] else actions[s])]
    variable = Variable("state", np.arange(n), tuple(states))
    mdp = replace(mdp, names=Names((variable,), np.arange(len(labels)), tuple(labels)))
    export(mdp, path)
    assert by_name(mdpkit.load(path, objective=str(mdp.objective))) == by_name(mdp)


def by_name(mdp):
    names, following = [each["state"] for each in mdp.names.states()], mdp.transitions.indices
    steps = [(names[to], reward) for to, reward in zip(following, mdp.rewards, strict=True)]
    by_state = [steps[first:last] for first, last in pairwise(mdp.offsets)]
    return {
        name: (mdp.terminal[s], round(mdp.start[s], 9), mdp.actions(s), by_state[s])
        for s, name in enumerate(names)
    }


def test_states_of_several_variables_stay_apart(path):
    text = 'var x: {a, "a y=b"}; var y: {c, "c ", "b y=c"}; action go { }; maximize average'
    export(mdpkit.loads(text), path)
    assert mdpkit.load(path, objective="maximize average").n_states == 6


def test_actions_with_one_label_stay_apart(path):
    P, R, objective = np.ones((2, 1)), [1, 2], mdpkit.Discounted(0.5)
    mdp = MDP.from_pairs(P, R, [0, 0], objective=objective)
    export(replace(mdp, names=replace(mdp.names, action_labels=("go", "go"))), path)
    assert mdpkit.solve(mdpkit.load(path, objective=str(objective))).action(0) == "go#1"


def test_refusals_leave_the_old_file(path, monkeypatch):
    export(model("robot"), path)
    with pytest.raises(MdpError, match="has no objective"):
        mdpkit.load(path)
    with pytest.raises(MdpError, match="has no parameters"):
        mdpkit.load(path, params={"a": 1})
    with pytest.raises(MdpError, match=r"\.umb or \.csv"):
        export(model("robot"), path.with_suffix(".npz"))
    monkeypatch.setenv("MDPKIT_MAX_ROWS", "10")
    with pytest.raises(LimitError, match="--mean-rewards"):
        export(model("queues"), path)
    assert len(read(path)) == 7


def test_a_table_is_exported_only_if_it_opens_again(path, monkeypatch):
    mdp = model("robot")
    export(mdp, path)
    length = len(path.read_text("utf-8"))
    monkeypatch.setenv("MDPKIT_MAX_CHARACTERS", str(length))
    export(mdp, path)
    assert mdpkit.load(path, objective="maximize average").n_states == mdp.n_states

    path.write_text("old")
    monkeypatch.setenv("MDPKIT_MAX_CHARACTERS", str(length - 1))
    with pytest.raises(LimitError, match=rf"(?s)more than {length - 1} characters.*\.umb"):
        export(mdp, path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("text", "cell"), [("a-b", "a-b"), ("=1", "'=1"), ("'@a", "''@a"), ("a,b", '"a,b"')]
)
@pytest.mark.parametrize("place", [0, 1])
def test_one_odd_text_among_plain_ones_stays_text(text, cell, place, tmp_path):
    column, expected = ["plain"], ["name", "plain"]
    column.insert(place, text)
    expected.insert(place + 1, cell)
    mdpkit.formats.write_csv(tmp_path / "t.csv", {"name": np.array(column)})
    assert (tmp_path / "t.csv").read_text("utf-8").splitlines() == expected


def test_an_exported_table_has_a_column_for_each_named_amount(path):
    mdp = model("robot")
    amounts = {"energy": np.arange(4.0), "p": np.full(4, 0.5), "reward": mdp.rewards}
    export(replace(mdp, amounts=amounts), path)
    assert read(path)[0][4:] == ["reward", "start", "energy", "measure:p"]
    measures = read_sheet(Source.read(path)).measures
    assert {name: each.tolist() for name, each in measures.items()} == {
        "energy": [0, 0, 1, 2, 2, 3],
        "p": [0.5] * 6,
    }


@pytest.mark.parametrize("domain", ["0..1", "{end, other}"])
def test_the_state_after_a_stop_stays_apart_from_the_values_of_a_lone_variable(path, domain):
    mdp = mdpkit.loads(f"var x: {domain}\naction a {{ reward 2; stop }}\nmaximize total")
    export(mdp, path)
    back = mdpkit.solve(mdpkit.load(path, objective="maximize total"))
    assert sorted(back.values) == [0, 2, 2]
