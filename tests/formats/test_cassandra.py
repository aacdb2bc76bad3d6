"""Files in Cassandra's format, against dense arrays that are filled in entry by entry."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mdpkit
from mdpkit import LimitError, MdpError

HEAD = "discount: 0.9\nvalues: reward\nstates: sound worn\nactions: run mend\n"
BODY = """
T: run : sound 0.75 0.25  # a row
T: run:worn:worn 1
T: mend
1 0
1.0 0
R: run : sound : * 4
R: 0 : 1 : * : * 1
R: mend  -1 -1
         -2 -2
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def load(text, **options):
        (path := tmp_path_factory.getbasetemp() / "cassandra.mdp").write_bytes(text.encode())
        return mdpkit.load(path, **options)

    return load


@pytest.mark.parametrize("opening", ["", "\ufeff# A machine\r\n\r\n  "])
def test_a_machine(load, opening):
    solution = mdpkit.solve(load(opening + HEAD + BODY))
    assert solution.values == pytest.approx([1420 / 49, 1180 / 49])
    assert solution.action(state="worn") == "mend"


def test_costs_are_minimized_and_another_objective_may_be_given(load):
    costs = load(HEAD.replace("reward", "cost") + BODY)
    assert mdpkit.solve(costs).values == pytest.approx([-10, -11])
    assert mdpkit.solve(load(HEAD + BODY, objective="maximize average")).start_value == (
        pytest.approx(0.8 * 4 - 0.2 * 2)
    )


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [0.5, 0.5]),
        ("start: uniform", [0.5, 0.5]),
        ("start: 1", [0, 1]),
        ("start: worn", [0, 1]),
        ("start: 1 0", [1, 0]),
        ("start: 0.25\n0.75", [0.25, 0.75]),
        ("start include: 0 worn", [0.5, 0.5]),
        ("start exclude: sound", [0, 1]),
    ],
)
def test_starts_and_reset(load, line, start):
    mdp = load(f"{HEAD}{line}\nT: * identity\nT: mend : * reset")
    assert mdp.start.tolist() == start
    assert mdp.transitions.toarray().tolist() == [[1, 0], start, [0, 1], start]


def test_thirds_may_be_rounded_as_the_format_allows(load):
    mdp = load("states: 3 actions: 1 discount: 1 values: cost T: 0 : * .333333 .333333 .333333")
    assert mdp.transitions.data == pytest.approx(1 / 3, abs=1e-15)


INDEX = st.sampled_from(["*", "0", "1", "2"])


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(INDEX, min_size=1, max_size=3), max_size=6), st.randoms())
def test_a_later_entry_replaces_an_earlier_one(load, positions, random):
    P, R, lines = np.full((3, 3, 3), 1 / 3), np.zeros((3, 3, 3)), ["T: * uniform"]
    for position in positions:
        index = tuple(slice(None) if each == "*" else int(each) for each in position)
        shape = (3,) * (3 - len(position))
        R[index] = rewards = np.reshape(random.choices([0, 1, -2], k=3 ** len(shape)), shape)
        lines.append(f"R: {' : '.join(position)} {' '.join(map(str, rewards.flat))}")
        if shape:
            P[index] = rows = np.eye(3)[random.choices(range(3), k=3 ** (len(shape) - 1))]
            lines.append(f"T: {' : '.join(position)} {' '.join(map(str, rows.flat))}")
    mdp = load("states: 3 actions: 3 discount: 0.5 values: reward\n" + "\n".join(lines))
    assert mdp.transitions.toarray() == pytest.approx(P.transpose(1, 0, 2).reshape(9, 3))
    assert mdp.rewards == pytest.approx((P * R).sum(axis=2).T.ravel())


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        (f"{HEAD}observations: 2{BODY}", "has observations", 5),
        (f"{HEAD}O: * uniform", "no observations", 5),
        (f"{HEAD}T: run : wron : worn 1", "did you mean `worn`", 5),
        (f"{HEAD}T: 2 identity", "no action `2`", 5),
        (f"{HEAD}T: run : worn 1", "needs 2 numbers, not 1", 5),
        (f"{HEAD}R: run identity", "needs 4 numbers, not `identity`", 5),
        (f"{HEAD}T: run : worn : worn 0,5", "cannot go on", 5),
        (f"{HEAD}T: run identity", "`T: mend : sound` sum to 0", None),
        (f"{HEAD}start: 0.5 0.4{BODY}", "sum to 1", 5),
        (f"{HEAD}states: 2", "given twice", 5),
        (HEAD.replace("0.9", "high") + BODY, "from 0 to 1", 1),
        (HEAD.replace("values: reward", "") + BODY, "needs a line `values", 1),
        (HEAD.replace("worn", "sound"), "different names", 3),
    ],
)
def test_a_faulty_file_is_told_its_cause(load, text, cause, line):
    with pytest.raises(MdpError, match=cause) as caught:
        load(text)
    assert caught.value.line == line


def test_wildcards_cost_only_what_they_fill(load):
    head = "states: 100000 actions: 1 discount: 0.5 values: reward R: * : * : * 2 "
    assert load(f"{head} T: * : * : * 0 T: * : * : 7 1").rewards.sum() == 200_000
    with pytest.raises(LimitError, match="transitions"):
        load(f"{head} T: * uniform")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD.replace("reward", "gain") + BODY, "`values` is reward or cost"),
        (HEAD + "start exclude: sound worn" + BODY, "no state to start in"),
        (HEAD + BODY + "T: run : sound : worn : worn 1", "at most an action, a state"),
    ],
)
def test_a_wrong_setting_or_position_is_refused(load, text, message):
    with pytest.raises(MdpError, match=message):
        load(text)
