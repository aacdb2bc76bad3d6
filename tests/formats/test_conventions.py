"""Tables in the conventions of public data sets, R and pandas, and columns of data."""

import warnings

import pytest

import mdpkit
from mdpkit import ModelError
from mdpkit.core.source import Source
from mdpkit.errors import ModelWarning
from mdpkit.formats.tables.reading import read_column

pytestmark = pytest.mark.filterwarnings("error::mdpkit.errors.ModelWarning")

ROWS = "0,0,0,0.75,4\n0,0,1,0.25,4\n0,1,0,1,-1\n1,0,1,1,1\n1,1,0,1,-2\n"
TWO_STATES = [1420 / 49, 1180 / 49]
HEADER = "state,action,next,prob,reward"


@pytest.fixture
def load(tmp_path):
    def load(text, objective="maximize discounted(0.9)", name="t.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return mdpkit.load(tmp_path / name, objective=objective)

    return load


def values(mdp):
    return pytest.approx(mdpkit.solve(mdp).values.tolist(), abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        f"idstatefrom,idaction,idstateto,probability,reward\n{ROWS}",
        f"s,a,s',p,r\n{ROWS}",
        f"S,A,S_,Pr,Payoff\n{ROWS}",
        f"From, to the left\nFrom state,Decision,To state,Transition probability,Rewards\n{ROWS}",
        f"{HEADER}\n{ROWS}".replace(",", " "),
        f"{HEADER}\n{ROWS}{HEADER}\n",
        "state,action,0,1,reward\n0,0,0.75,1/4,4\n0,1,1,0,-1\n1,0,,100%,1\n1,1,1,0.0,-2",
        "s,a,r,p,payoff\nr,x,0.75,0.25,4\nr,y,1,0,-1\np,x,0,1,1\np,y,1,0,-2",
        f"{HEADER}\n0,0,0.0,0.75,4\n0,0,1.0,0.25,4\n0,1,0.0,1,-1\n1,0,1.0,1,1\n1,1,0.0,1,-2",
        f'"",{HEADER},start\n' + "".join(f'"{k}" ,{r},NA\n' for k, r in enumerate(ROWS.split(), 1)),
    ],
)
def test_ways_to_lay_out_one_table(load, text):
    assert values(load(text)) == TWO_STATES


def test_a_tsv_file(load):
    assert values(load(f"{HEADER}\n{ROWS}".replace(",", "\t"), name="t.TSV")) == TWO_STATES


@pytest.mark.parametrize(
    "text",
    [
        "state,next,prob,reward\nwell,well,0.8,1\nwell,gone,0.2,1\ngone,gone,1,0",
        "State,Well,Gone,Reward\nwell,0.8,0.2,1\ngone,0,1,0",
        "state,action,well,gone,reward\nwell,wait,0.8,0.2,1\ngone,-",
    ],
)
def test_a_chain(load, text):
    assert values(load(text)) == [1 / 0.28, 0]


@pytest.mark.parametrize("title", ["done", "Terminated", "terminal"])
@pytest.mark.parametrize(("no", "yes"), [("False", "True"), ("0", "1"), ("", "TRUE")])
def test_a_step_that_is_done_ends_the_episode(load, title, no, yes):
    mdp = load(f"{HEADER},{title}\nhall,walk,desk,1,-1,{no}\ndesk,sign,hall,1,10,{yes}")
    assert values(mdp) == [8, 10, 0]


def test_a_state_with_nothing_more_to_give_can_be_reached(load):
    rows = "a,go,goal,0.25,1,1\na,go,hole,0.75,0,1\ngoal,go,goal,1,0,1"
    mdp = load(f"{HEADER},done\n{rows}", "maximize reach(state == goal)")
    assert (mdp.terminal.tolist(), values(mdp)) == ([False, True, True], [0.25, 1, 0])


def test_a_target_that_only_finished_steps_name_is_not_called_unreachable(load):
    rows = "a,go,goal,1,-1,True\ngoal,go,a,1,-1,False"
    with pytest.raises(ModelError, match="delete the rows of the target"):
        load(f"{HEADER},done\n{rows}", "maximize reach(state == goal)")


@pytest.mark.parametrize(
    ("title", "cell", "words"),
    [
        ("strategy", "basic", "`strategy` is not counted"),
        ("strategy", "2", "not counted by the objective: `strategy`"),
        ("cost in dollars", "2", "`cost_in_dollars`"),
        ("c", "2", "`c`"),
        ("people", '"1,234"', "(?s)`people` is not counted.*could be 1.234 or 1234"),
        ("", "x", "`column 6` is not counted"),
    ],
)
def test_a_further_column_is_named_and_not_counted(load, title, cell, words):
    with pytest.warns(ModelWarning, match=words):
        mdp = load(f"{HEADER},{title}\n" + ROWS.replace("\n", f",{cell}\n"))
    assert values(mdp) == TWO_STATES


def test_a_row_may_leave_out_its_reward_but_is_pointed_out(load):
    with pytest.warns(ModelWarning, match="ends before the column `reward`"):
        assert load(f"{HEADER}\na,x,a,1,1\na,y,a,1").rewards.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        (f'{HEADER},note\na,x,a,1,1,"5 inch\na,y,a,1,2,ok', "quote is never closed", 2),
        (f'{HEADER},note\na,x,a,1,1,"5 inch\na,y,a,1,2,"ok"', "quote is never closed", 2),
        (f'{HEADER}\na,"x"y,a,1,1', "not CSV", 2),
        (f"{HEADER}\na,x,a,1,1\na,y,a", "ends before the column `prob`", 3),
        ("state,action,a,b,reward\na,x,1,0,1\nb,x,1", "ends before the column `b`", 3),
        (ROWS, "no line names the columns", 1),
        ("from,source,action,to\na,a,x,a", "`from` and `source`", 1),
        (f"{HEADER},done\na,x,a,1,1,maybe", "`maybe` does not say", 2),
        (f"{HEADER}\npath,go,gate,1,-1\ngate,leave,gate,0.0,10", "column `done`", 3),
        ("state,action,a,b,reward\na,x,1,0,1\nA,y,0,1,1\nb,x,1,0,1", "`A` has no column", 3),
        ("state,action,a,reward\na,x,0,1", "every probability", 2),
        (f"{HEADER},idoutcome\n0,0,0,1,2,0\n0,0,0,1,2,1", "each value of `idoutcome`", 2),
        ("state,verb,next,reward\na,x,a,1\na,y,a,2", "call the column `action`", 2),
        ("state,action,reward,next\na,go,1,a\na,go,0,a", "from_samples", 2),
        ("state,action,next,prob\na,x,a,1", "(?s)nothing in .* earns.*column `reward`", None),
    ],
)
def test_a_table_that_cannot_be_read_is_told_why(load, text, cause, line):
    with warnings.catch_warnings(action="ignore"), pytest.raises(ModelError, match=cause) as caught:
        load(text)
    assert caught.value.line == line


def test_a_fault_in_the_rows_of_a_terminal_state_is_none(load):
    mdp = load(f"{HEADER}\npath,go,gate,1,-1\ngate,leave,gate,0,10\ngate,-,gate")
    assert values(mdp) == [-1, 0]


def test_a_probability_needs_no_reward(load):
    assert values(load("state,action,next\na,x,b\nb,-,b", "maximize reach(state == b)")) == [1, 1]


@pytest.mark.parametrize(
    ("name", "text", "way"),
    [
        ("t.xlsx", "PK\3\4", "CSV UTF-8"),
        ("t.txt", f"{HEADER}\n{ROWS}", 'table file "t.txt"'),
        ("t.lay", "%%%%\n%P.%\n%%%%\n", 'grid file "t.lay"'),
        ("t.map", "type octile\nheight 1\nwidth 1\nmap\n.\n", 'grid file "t.map"'),
    ],
)
def test_another_kind_of_file_is_told_the_way_in(load, name, text, way):
    with pytest.raises(ModelError, match=way):
        load(text, name=name)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("income\n\n3\n\n-4\n\n", [3, -4]),
        ("Survey of income\nname;Income\na;1,5\nb;25%", [1.5, 0.25]),
        ('"","Income","income"\n"1",NA,2.0', [2]),
    ],
)
def test_a_column_of_data(text, numbers):
    found = read_column(Source("s.csv", text), "income")
    assert (found, type(found[0])) == (numbers, type(numbers[0]))


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ("name,incme\na,1", "did you mean `incme`", 1),
        ("", "no column `income`", 1),
        ("name,income\na,1\nTotal,1", "looks like a total", 3),
        ("income,income\n1,2", "two columns", 1),
        ("name,income\na,1\nb,", "no `income`", 3),
        ("name,income\na,1\nb,NA", "no `income`", 3),
        ("name,income\na,1\nb,1+x", "not a number", 3),
        ('name,income\na,"1,234"', "could be 1.234 or 1234", 2),
    ],
)
def test_bad_data_is_told_its_file_and_row(text, cause, line):
    with pytest.raises(ModelError, match=rf"(?s)(?=.*{cause}).*s\.csv:{line}"):
        read_column(Source("s.csv", text), "income")


@pytest.mark.parametrize("name", [None, "copy.csv", "copy.umb"])
@pytest.mark.parametrize("sense", ["maximize", "minimize"])
def test_amounts_are_tallied_and_an_export_keeps_them(load, tmp_path, name, sense):
    rows = "well,treat,well,0.5,3,8,1\nwell,treat,dead,0.5,1,8,0\ndead,-,dead"
    with warnings.catch_warnings(action="ignore"):
        mdp = load(f"{HEADER},cost,qaly\n{rows}", f"{sense} total")
        if name:
            mdpkit.formats.export(mdp, tmp_path / name)
            mdp = mdpkit.load(tmp_path / name, objective=f"{sense} total")
    amounts = {name: each.tolist() for name, each in mdp.amounts.items()}
    assert amounts == {"reward": [2, 0], "cost": [8, 0], "qaly": [0.5, 0]}
    assert mdp.objective.sign * mdp.rewards[0] == -6


@pytest.mark.parametrize(
    ("starts", "message"),
    [(("-1", ""), "must be a probability"), (("1", "0.5"), "another `start`")],
)
def test_a_state_has_one_probability_as_the_start(tmp_path, starts, message):
    (path := tmp_path / "t.csv").write_text(
        "s,a,next,r,start\nu,x,u,1,{}\nu,y,u,1,{}".format(*starts)
    )
    with pytest.raises(ModelError, match=message):
        mdpkit.load(path, objective="maximize average")
