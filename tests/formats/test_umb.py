"""UMB files: our own, ones built here from the specification, and damaged ones."""

import gzip
import io
import json
import lzma
import re
import struct
import sys
import tarfile
from dataclasses import replace

import numpy as np
import pytest

import mdpkit
from mdpkit import LimitError, MdpError, ModelError
from mdpkit.errors import ModelWarning
from mdpkit.formats import export
from tests.formats.samples import AWKWARD, TEXTS, assert_same_model, model

DOUBLE, BOOL = {"type": "double", "size": 64}, {"type": "bool"}


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def doubles(*numbers):
    return struct.pack(f"<{len(numbers)}d", *numbers)


def entries():
    """State 0 is x=1, with `a` and `b`; state 1 is x=-2, with two unnamed choices; 2 and 3 rest."""
    variables = [
        {"name": "x", "type": {"type": "uint", "size": 2}, "offset": -2},
        {"name": "maybe", "type": {"type": "uint", "size": 4}, "is-optional": True},
        {"name": "y", "type": {"type": "int", "size": 5}},
        {"name": "on", "type": BOOL},
        {"padding": 3},
    ]
    packed = [x + 2 | (y % 32) << 7 | on << 12 for x, y, on in VALUATIONS]
    return {
        "index.json": {
            "format-version": 1,
            "format-revision": 0,
            "transition-system": {
                **{"time": "discrete", "#players": 1, "#states": 4, "#initial-states": 1},
                **{"#choices": 5, "#choice-actions": 3, "#branches": 8, "#branch-actions": 0},
                **{"#observations": 0, "branch-probability-type": DOUBLE},
            },
            "annotations": {
                "aps": {"g": {"alias": "the goal", "applies-to": ["states"], "type": BOOL}},
                "rewards": {
                    "time": {"applies-to": ["states", "choices"], "type": DOUBLE},
                    "fuel": {"applies-to": ["branches"], "type": DOUBLE},
                },
            },
            "valuations": {"states": {"unique": True, "classes": [{"variables": variables}]}},
        },
        "state-to-choices.bin": words(0, 2, 4, 5, 5),
        "state-is-initial.bin": words(1),
        "choice-to-branches.bin": words(0, 2, 5, 6, 7, 8),
        "branch-to-target.bin": words(2, 1, 3, 2, 3, 0, 3, 2),
        "branch-to-probability.bin": doubles(0.5, 0.5, 0.25, 0.25, 0.5, 1, 1, 1),
        "actions/choices/values.bin": struct.pack("<5I", 1, 2, 0, 0, 1),
        "actions/choices/string-mapping.bin": words(0, 0, 1, 2),
        "actions/choices/strings.bin": b"ab",
        "annotations/aps/g/states/values.bin": words(0b1000),
        "annotations/rewards/time/states/values.bin": doubles(1, 2, 0, 0),
        "annotations/rewards/time/choices/values.bin": doubles(0, 10, 0, 5, 0),
        "annotations/rewards/fuel/branches/values.bin": doubles(2, 4, 4, 0, 8, 0, 1, 0),
        "valuations/states/valuations.bin": struct.pack("<4H", *packed),
    }


VALUATIONS = [(1, -16, False), (-2, 15, True), (0, -1, False), (-1, 3, True)]


def write(path, files):
    with tarfile.open(path, "w") as tar:
        for name, data in files.items():
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return path


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "m.umb", entries())


def test_a_file_keeps_its_state_numbers_variables_and_actions(path):
    mdp = mdpkit.load(path, objective='maximize reach("the goal")')
    assert [tuple(mdp.state(s).values()) for s in range(4)] == VALUATIONS
    assert mdp.index(x=-2, y=15, on=True) == 1
    assert [mdp.actions(s) for s in range(4)] == [["a", "b"], ["#0", "#1"], ["a"], ["-"]]
    assert mdp.transitions[[1]].toarray().tolist() == [[0, 0, 0.25, 0.75]]
    assert mdp.start.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("objective", "values"),
    [
        ('maximize reach("the goal")', [0.75, 1, 0, 1]),
        ('minimize reach("the goal")', [0, 0, 0, 1]),
        ("maximize reach(x == -1 and on, until=y > 10)", [0.75, 0, 0, 1]),
        ("minimize total(reward=time)", [4, 6, 0, 0]),
        ("maximize total(reward=fuel, until=x == -2)", [5, 0, 0, 0]),
        ("minimize total(reward=time + 10 * fuel, until=on)", [31, 0, 0, 0]),
        ("maximize horizon(1, final=y, reward=1)", [8, 1, 0, 0]),
    ],
)
def test_an_objective_uses_labels_variables_and_reward_structures(path, objective, values):
    solution = mdpkit.solve(mdpkit.load(path, objective=objective))
    assert solution.values == pytest.approx(values, abs=1e-9)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (None, "has no objective[^$]*the goal[^$]*time, fuel"),
        ("maximize total", "2 reward structures"),
        ("maximize total(reward=tme)", "did you mean `time`"),
        ("maximize reach(goal)", "no name `goal`[^$]*the goal"),
        ("maximize total(reward=time, reward=fuel)", "twice"),
        ("maximize total(reward=time / 0)", "zero"),
        ("maximize total(reward=1 / time)", "`time` is an amount"),
    ],
)
def test_an_unclear_objective_is_explained(path, objective, message):
    with pytest.raises(ModelError, match=message):
        mdpkit.load(path, objective=objective)


def test_a_chain_may_leave_out_what_has_a_default(tmp_path):
    system = entries()["index.json"]["transition-system"]
    system |= {"#players": 0, "#states": 2, "#choices": 2, "#branches": 2, "#choice-actions": 0}
    system["branch-probability-type"] = {"type": "rational"}
    files = {
        "./index.json": {"format-version": 1, "transition-system": system},
        "./state-is-initial.bin": words(2),
        "./branch-to-probability.bin": words(3, 3, 1, 1),
    }
    mdp = mdpkit.load(write(tmp_path / "m.umb", files), objective="maximize reach(not init)")
    assert mdp.transitions.toarray().tolist() == [[1, 0], [1, 0]]
    assert mdpkit.solve(mdp).value(state=1) == 1


def test_long_signed_rationals_are_rounded_once(path):
    files = entries()
    rewards = files["index.json"]["annotations"]["rewards"]
    rewards["time"] = {"applies-to": ["states"], "type": {"type": "rational", "size": 256}}
    parts = -(10**30), 3 * 10**30, 2, 7, 0, 1, 0, 1
    data = b"".join(part.to_bytes(16, "little", signed=True) for part in parts)
    files["annotations/rewards/time/states/values.bin"] = data
    mdp = mdpkit.load(write(path, files), objective="maximize total(reward=time)")
    assert mdp.rewards[[0, 2]].tolist() == [-1 / 3, 2 / 7]


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
def test_an_export_loads_as_the_same_model(tmp_path, name, compress):
    mdp, path = model(name), tmp_path / "m.umb"
    export(mdp, path)
    path.write_bytes(compress(path.read_bytes()))
    again = mdpkit.load(path)
    assert_same_model(mdp, again)
    if mdp.grid:
        assert again.grid.cells.tolist() == mdp.grid.cells.tolist()
        assert again.grid.directions == mdp.grid.directions


@pytest.mark.parametrize(
    ("name", "objective"),
    [
        ("door", "maximize discounted(0.5)"),
        ("door", "maximize reach(row == 0 and col == 0 and has_key)"),
        ("door", "maximize reach(row == 0 and col == 0)"),
        ("robot", "minimize reach(state == low)"),
        ("queues", "minimize horizon(2, final=q[1] * (mode == fast))"),
    ],
)
def test_another_objective_means_what_it_does_in_the_source(tmp_path, name, objective):
    export(model(name), tmp_path / "m.umb")
    exported = mdpkit.load(tmp_path / "m.umb", objective=objective)
    source = mdpkit.loads(TEXTS[name], objective=objective)
    assert mdpkit.solve(exported).values == pytest.approx(mdpkit.solve(source).values)


@pytest.mark.parametrize(
    "text",
    [
        AWKWARD,
        "action a { reward 1; chance { 0.5: stop; else: pass } }\nmaximize total",
        "var target: 0..2\nvar terminal: bool\naction a { target = 2 }\nminimize reach(target > 1)",
        "var big: {-5, 2**40}\naction a { big = -5 }\nmaximize total",
    ],
)
def test_odd_models_survive(tmp_path, text):
    export(mdp := mdpkit.loads(text), tmp_path / "m.umb")
    assert_same_model(mdp, mdpkit.load(tmp_path / "m.umb"))


def refuses(path, message=""):
    with pytest.raises(MdpError, match=message):
        mdpkit.load(path, objective="minimize total(reward=time)")


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
def test_a_file_cut_anywhere_is_refused(path, compress):
    with tarfile.open(path) as tar:
        end = tar.getmembers()[-1].offset_data + 512
    whole = compress(path.read_bytes()[: end + 512])
    for size in {*range(0, len(whole), 128 if compress is bytes else 16), len(whole) - 1}:
        path.write_bytes(whole[:size])
        refuses(path, "truncated")


def test_a_damaged_header_does_not_hide_the_entries_behind_it(path):
    path.write_bytes(path.read_bytes().replace(b"rewards/time/choices", b"rewards/time/chOices"))
    refuses(path, "damaged")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("branch-to-target.bin", words(2, 1, 3, 2, 3, 0, 4, 2), "outside 0..3"),
        ("branch-to-target.bin", words(2, 1, 3, 2, 3, 0, 2**32, 2), "outside 0..3"),
        ("branch-to-target.bin", words(2, 1), "has 16 bytes"),
        ("choice-to-branches.bin", words(0, 5, 2, 6, 7, 8), "does not rise"),
        ("choice-to-branches.bin", words(0, 2, 5, 6, 7, 9), "does not rise"),
        ("choice-to-branches.bin", words(0, 2, 5, 5, 7, 8), "choice 0 of state 1 sum to 0"),
        ("state-to-choices.bin", words(1, 2, 4, 5, 5), "does not rise"),
        ("state-to-choices.bin", None, "is missing"),
        ("state-is-initial.bin", words(3), "#initial-states"),
        ("branch-to-probability.bin", doubles(0.5, 0.4, 0.25, 0.25, 0.5, 1, 1, 1), "sum to 0.9"),
        ("branch-to-probability.bin", doubles(1.5, -0.5, 0.25, 0.25, 0.5, 1, 1, 1), "-0.5"),
        ("branch-to-probability.bin", doubles(*[np.nan] * 8), "nan"),
        ("branch-to-probability.bin", None, "no probabilities"),
        ("annotations/rewards/time/states/values.bin", doubles(np.inf, 0, 0, 0), "inf"),
        ("actions/choices/values.bin", struct.pack("<5I", 1, 2, 0, 3, 1), "outside 0..2"),
        ("actions/choices/strings.bin", b"\xff\xfe", "UTF-8"),
        ("index.json", b"{", "no readable index.json"),
        ("index.json", None, "no readable index.json"),
    ],
)
def test_inconsistent_arrays_are_refused(path, name, data, message):
    files = {key: value for key, value in (entries() | {name: data}).items() if value is not None}
    refuses(write(path, files), message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": "stochastic"}, "continuous time"),
        ({"#players": 2}, "several players"),
        ({"#observations": 2}, "partial observations"),
        ({"branch-probability-type": {"type": "double-interval"}}, "double-interval"),
        ({"#states": 10**12}, "more than 20,000,000 states"),
    ],
)
def test_other_kinds_of_model_are_refused(path, change, message):
    files = entries()
    files["index.json"]["transition-system"] |= change
    refuses(write(path, files), message)


def test_a_file_that_unpacks_past_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setenv("MDPKIT_MAX_BYTES", "1000")
    with pytest.raises(LimitError, match="MDPKIT_MAX_BYTES"):
        mdpkit.load(path)


def slots(node):
    """Each (holder, key) of a JSON tree."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


@pytest.mark.parametrize("name", ["door", "queues", None])
def test_any_wrong_entry_of_the_index_gives_a_model_or_a_message(path, name):
    files = entries()
    if name:
        export(model(name), path)
        with tarfile.open(path) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}
        files["index.json"] = json.loads(files["index.json"])
    refusals = 0
    for holder, key in slots(files["index.json"]):
        right = holder[key]
        for holder[key] in (None, -1, 0, 2**70, "x", [], [[]], {}, True):
            try:
                mdp = mdpkit.load(
                    write(path, files), objective=None if name else "maximize reach(on)"
                )
                mdp.transitions.check_format()
                assert [mdp.state(s) for s in range(mdp.n_states)]
            except MdpError:
                refusals += 1
        holder[key] = right
    assert refusals > 100


def test_an_export_keeps_walls_and_start_marks(tmp_path):
    drawn = 'grid thin """\n+-+-+-+\n|P| |%|\n+ +-+ +\n|     |\n+-+-+-+\n"""'
    mdp = mdpkit.loads(f'{drawn}; moves up; tile "P" start; tile "%" wall; maximize total')
    export(mdp, tmp_path / "m.umb")
    grid = mdpkit.load(tmp_path / "m.umb").grid
    assert (grid.walls, grid.starts) == ("#%", "P")
    assert [side.tolist() for side in grid.thin_walls] == [[[1, 1], [0, 0]], [[0, 1, 0]]]


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("xz", lzma.compress)])
def test_a_compressed_file_may_say_so_in_its_name(path, suffix, compress):
    (packed := path.with_name(f"m.umb.{suffix}")).write_bytes(compress(path.read_bytes()))
    assert mdpkit.load(packed, objective="maximize reach(on)").n_states == 4


@pytest.mark.parametrize(
    ("kind", "form"), [({"type": "int"}, "q"), ({"type": "int", "size": 32}, "i")]
)
def test_rewards_may_be_integers(path, kind, form):
    files = entries()
    files["index.json"]["annotations"]["rewards"]["time"] = {"applies-to": ["states"], "type": kind}
    files["annotations/rewards/time/states/values.bin"] = struct.pack(f"<4{form}", -3, 7, 0, 0)
    mdp = mdpkit.load(write(path, files), objective="maximize total(reward=time)")
    assert mdp.rewards[[0, 2]].tolist() == [-3, 7]


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
def test_a_linked_entry_is_refused_and_not_read_as_zeros(path, kind):
    files, link = entries(), tarfile.TarInfo("annotations/rewards/time/states/values.bin")
    del files[link.name]
    link.type, link.linkname = kind, "branch-to-probability.bin"
    with tarfile.open(write(path, files), "a") as tar:
        tar.addfile(link)
    refuses(path, "is a link")


def test_a_quoted_name_is_the_label_and_a_bare_one_the_variable(path):
    files = entries()
    files["index.json"]["annotations"]["aps"]["g"]["alias"] = "on"
    for name, target in ('"on"', [3]), ("on", [1, 3]):
        mdp = mdpkit.load(write(path, files), objective=f"maximize reach({name})")
        assert np.flatnonzero(mdp.objective.target).tolist() == target


def test_an_export_keeps_each_reward_structure_as_an_amount(path):
    mdp = mdpkit.load(path, objective="minimize total(reward=time)")
    amounts = {**mdp.amounts, "Größe": mdp.amounts["fuel"], "cost": mdp.amounts["fuel"]}
    export(replace(mdp, amounts=amounts), path)
    again = mdpkit.load(path)
    assert again.rewards.tolist() == mdp.rewards.tolist() == [1, 11, 2, 7, 0, 0]
    assert again.amounts["Größe"].tolist() == again.amounts["cost"].tolist() == [3, 5, 0, 1, 0, 0]
    with tarfile.open(path) as tar:
        assert all(re.fullmatch(r"[a-z0-9_/-]+\.\w+", name) for name in tar.getnames())


@pytest.mark.parametrize(
    ("body", "way"),
    [
        ("action a { cost 1 }", "`minimize`"),
        ("action a { cost 1 }; action b { reward 1 }", "all_costs"),
    ],
)
def test_negative_rewards_come_with_a_warning_for_prism(path, body, way):
    with pytest.warns(ModelWarning, match=f"(?s)PRISM would drop.*{way}"):
        export(mdpkit.loads(f"{body}; maximize average"), path)


@pytest.mark.parametrize(
    ("name", "way"),
    [("m.prism", r"mdpkit\[storm\]"), ("m.tra", "export a .umb"), ("m.drn", ".umb")],
)
def test_other_files_of_storm_and_prism_are_told_the_way_in(tmp_path, monkeypatch, name, way):
    monkeypatch.setitem(sys.modules, "stormpy", None)
    (tmp_path / name).write_text("2 2\n")
    refuses(tmp_path / name, way)


def without_variables(path, text):
    """Export a model, and return the file's entries less its variables."""
    export(mdpkit.loads(text), path)
    with tarfile.open(path) as tar:
        found = {member.name: tar.extractfile(member).read() for member in tar}
    found["index.json"] = json.loads(found["index.json"])
    found["index.json"].pop("valuations", None)
    return found


def test_an_export_that_lost_its_variables_numbers_its_states(path):
    text = "var x: 5..7\naction go { stop }\nmaximize total"
    mdp = mdpkit.load(write(path, without_variables(path, text)))
    assert list(mdp.names.states()) == [{"state": 0}, {"state": 1}, {"state": 2}, {}]


@pytest.mark.parametrize("text", ["var x: 0..1\naction go { }", "terminal when true"])
def test_a_state_that_cannot_be_the_end_is_refused(path, text):
    found = without_variables(path, f"{text}\nmaximize average")
    found["index.json"]["file-data"]["parameters"]["mdpkit"]["has-end"] = True
    with pytest.raises(ModelError, match="last state is `end`"):
        mdpkit.load(write(path, found))


def test_an_action_with_a_real_argument_keeps_its_digits_and_its_direction(tmp_path):
    text = 'grid """\nS.\n"""\naction go(k: [1 / 3]) { cost k; move right }\nminimize average'
    export(mdpkit.loads(text), tmp_path / "m.umb")
    back = mdpkit.load(tmp_path / "m.umb")
    assert back.actions(0) == [f"go({1 / 3})"]
    assert back.grid.directions == {f"go({1 / 3})": "right"}
