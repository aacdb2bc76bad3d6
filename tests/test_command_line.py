"""`mdpkit solve`, and what every command shares."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mdpkit.cli import COMMANDS, main
from mdpkit.core.files import replacing
from mdpkit.resources import VERSION


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, model=None):
        if model is not None:
            (tmp_path / "m.mdp").write_text(model, encoding="utf-8")
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        return stop.value.code, *capsys.readouterr()

    return run


def test_a_grid_prints_as_values_and_arrows(command):
    _, out, _ = command("solve", "barrier_grid")
    rows = [" ".join(line.split()) for line in out.splitlines()[:4]]
    assert rows == [
        "0 -1 -2 -3 G ← ← ←",
        "-1 -2 # -4 ↑ ↑ # ↑",
        "-2 # -6 -5 ↑ # ↓ ↑",
        "-3 -4 -5 -6 ↑ ← ← ↑",
    ]


def test_a_grid_has_a_panel_for_each_value_of_another_variable(command):
    _, out, _ = command("solve", "key_and_door")
    assert out.index("(has_key=false)") < out.index("(has_key=true)")


def test_a_long_table_is_shortened_unless_all_is_asked_for(command):
    assert "61 more states" in command("solve", "gambler")[1]
    assert command("solve", "gambler", "--all")[1].count("stake(") == 99


def test_json_is_one_object_with_infinities_as_text(command):
    rows = "a go -> b reward 1; b sit -> b cost 1; c go -> z reward 2; terminal z"
    model = f"table {{ {rows} }}; maximize total"
    status, out, err = command("solve", "m.mdp", "--json", model=model)
    fields = json.loads(out)
    assert (status, err, fields["states"], fields["start_value"]) == (0, "", 4, "-inf")
    assert (fields["values"], fields["policy"]) == (
        ["-inf", "-inf", 2, 0],
        ["go", "sit", "go", "-"],
    )


def test_names_stay_text(command):
    model = 'table { "[red]" "<b>" -> "\x1b[2J"; terminal "\x1b[2J" }\nmaximize total'
    _, out, err = command("solve", "m.mdp", model=model)
    assert "[red]" in out + err
    assert "\x1b" not in out + err


@pytest.mark.parametrize(
    ("arguments", "model", "words"),
    [
        (["m.mdp"], "var x 0..3", "m.mdp:1:7"),
        (["m.mdp"], "var x: 0..3\naction go { y += 1 }\nmaximize total", "m.mdp:2:13"),
        (["m.mdp"], 'grid """\n..\n...\n"""\nmoves up\nmaximize total', "m.mdp:3:"),
        (["missing.mdp"], None, "missing.mdp"),
        (["forest", "--set", "fire"], None, "NAME=VALUE"),
        (["forest", "--set", "fir=0.2"], None, "did you mean `fire`"),
        (["forest", "--method", "newton"], None, "no method `newton`"),
        (["forest", "--tol", "many"], None, "--tol"),
        (
            ["forest", "--method", "value-iteration", "--max-iterations", "1"],
            None,
            "max_iterations",
        ),
    ],
)
def test_a_mistake_names_its_cause_and_exits_with_2(command, arguments, model, words):
    status, out, err = command("solve", *arguments, model=model)
    assert (status, out) == (2, "")
    assert words in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["solv"], "did you mean `solve`"),
        (["solve"], "error: missing argument 'MODEL'"),
        (["--jsn"], "error: no such option"),
        (["solve", "forest", "--csv", "--json"], "--csv needs a value"),
        (["reproduce", "--output", "--json"], "--output needs a value"),
        (["solve", "forest", "--jsn"], "--json"),
        (["sweep", "forest"], "--over"),
        ([], "Commands:"),
    ],
)
def test_a_wrong_call_says_what_to_write(command, arguments, words):
    status, out, err = command(*arguments)
    assert (status, out) == (2, "")
    assert words in err


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_listed_with_its_own_help(command, name):
    status, out, _ = command(name, "--help")
    summary, listing = out.split("\n")[2][:30], command("--help")[1]
    assert status == 0
    assert [line.split()[0] for line in listing.splitlines() if summary in line] == [name]


@pytest.mark.parametrize("call", ["solve m.csv --csv", "learn m.csv --csv", "export m.csv"])
def test_no_command_writes_over_its_model(command, tmp_path, call):
    command("export", "forest", "m.csv")
    table = (tmp_path / "m.csv").read_bytes()
    status, _, err = command(*call.split(), "./m.csv", "--objective", "maximize discounted(0.9)")
    assert (status, (tmp_path / "m.csv").read_bytes()) == (2, table)
    assert "it is the model" in err


@pytest.mark.parametrize("call", ["solve forest", "solve --help", "--help"])
def test_a_closed_pipe_is_no_failed_property(call):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = [sys.executable, "-m", "mdpkit", *call.split()]
    done = subprocess.run(arguments, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_version(command):
    assert command("--version") == (0, f"mdpkit {VERSION}\n", "")


def test_a_repeated_list_adds_up(command):
    learn = "learn", "cliff", "--episodes", "2", "--runs", "1", "--json"
    repeated = command(*learn, "--agent=sarsa", "--agent=q-learning", "--alpha=0.1", "--alpha=0.5")
    assert repeated == command(*learn, "--agent", "sarsa,q-learning", "--alpha", "0.1,0.5")
    assert len(json.loads(repeated[1])["agents"]) == 4


def test_ctrl_c_exits_with_130(command, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("mdpkit.solve", interrupt)
    assert command("solve", "forest") == (130, "", "")


def test_running_out_of_memory_is_a_plain_refusal(command, monkeypatch):
    def exhaust(*_, **__):
        raise MemoryError

    monkeypatch.setattr("mdpkit.solve", exhaust)
    status, _, err = command("solve", "forest")
    assert status == 2
    assert "memory" in err


def test_textbook_models_import_no_heavy_library():
    code = (
        "from mdpkit.cli import main\n"
        "for model in 'barrier_grid', 'car_rental', 'taxi', 'queue_routing':\n"
        "    try: main(['solve', model])\n"
        "    except SystemExit as done: assert not done.code"
    )
    arguments = [sys.executable, "-X", "importtime", "-c", code]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(arguments, capture_output=True, text=True, check=True, env=environment)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "lark" in imported
    assert not imported & {"numba", "matplotlib", "networkx", "hypothesis", "scipy.stats"}


def test_walls_look_like_walls_and_no_digit_like_a_value(command):
    tiles = 'tile "1" wall; tile "2" wall when true; tile "G" terminal'
    model = f'grid """\n1SG2\n"""\nmoves right {{ cost 5 }}; {tiles}; minimize total'
    assert command("solve", "m.mdp", model=model)[1].split()[:8] == list("#50.#→G2")


def test_thin_walls_are_drawn(command):
    model = 'grid thin """\n+-+-+\n|S G|\n+-+ +\n| | |\n+-+-+\n"""\n'
    model += 'moves up, right { reward 1 }; tile "G" terminal; maximize horizon(3)'
    assert [line[:9] for line in command("solve", "m.mdp", model=model)[1].splitlines()[:5]] == [
        "+---+---+",
        "| 3   0 |",
        "+---+   +",
        "| 3 | 3 |",
        "+---+---+",
    ]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ('grid """..G"""; moves right; tile "G" terminal', "2 start states, on all free cells"),
        ('grid """S.S"""; moves right', "the mean over 2 start states\n"),
        ("var x: 0..3; action a { }; terminal when x == 0", "3 start states: all that are not"),
    ],
)
def test_a_mean_over_starts_is_called_one(command, model, words):
    assert words in command("solve", "m.mdp", model=f"{model}; maximize total")[1]


def in_process(call, **options):
    arguments = [sys.executable, "-m", "mdpkit", *call.split()]
    return subprocess.run(arguments, stderr=subprocess.PIPE, check=False, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's devices.")
def test_csv_on_standard_output_goes_where_that_stands(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as file:
        assert in_process("solve forest --csv /dev/stdout", stdout=file).returncode == 0
    piped = in_process("solve forest --csv /dev/stdout", stdout=subprocess.PIPE)
    assert piped.stdout.startswith(b"age,value,action\n0,")
    assert log.read_bytes() == b"earlier\n" + piped.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's devices.")
@pytest.mark.parametrize("call", ["examples", "--help"])
def test_a_full_disk_is_one_line_and_no_failed_property(call):
    with Path("/dev/full").open("w") as full:
        done = in_process(call, stdout=full)
    assert done.returncode == 2
    assert done.stderr == b"error: cannot write the output: No space left on device\n"


def test_redirected_text_is_utf8_under_any_code_page():
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    done = in_process("solve barrier_grid", stdout=subprocess.PIPE, env=environment)
    assert "←" in done.stdout.decode("utf-8")


def test_an_output_is_made_beside_its_target_and_keeps_its_mode(tmp_path):
    (target := tmp_path / "v.csv").write_text("old")
    target.chmod(0o640)
    mode = target.stat().st_mode
    with replacing(target) as scratch:
        assert (scratch.parent, scratch.suffix) == (tmp_path, ".csv")
        scratch.write_text("new")
    assert (target.read_text(), target.stat().st_mode) == ("new", mode)
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("name", ["solve", "check"])
@pytest.mark.parametrize("goal", [".", "G"])
def test_a_terminal_test_that_no_state_meets_is_pointed_out(command, name, goal):
    model = f'grid """S.{goal}"""; moves right; tile "G" terminal\n'
    model += "terminal when row == 2\nmaximize discounted(0.9)"
    status, out, err = command(name, "m.mdp", model=model)
    assert (status, (out + err).count("no state meets this test")) == (0, 1)
    assert "m.mdp:2:" in out + err


BUDGET = """
action work(hours: 0..2) { cost 10 - 4 * hours; measure toil: hours; measure gap: 1 }
policy idle = work(0)
policy busy = work(2)
minimize average
"""


def test_evaluate_shows_each_policy_beside_the_optimum(command, tmp_path):
    _, out, _ = command("evaluate", "m.mdp", "--csv", "t.csv", model=BUDGET)
    assert [" ".join(line.split()) for line in out.splitlines()[1:4]] == [
        "optimal 2 0 2 1",
        "idle 10 8 (400.00%) 0 1",
        "busy 2 0 2 1",
    ]
    titles = (tmp_path / "t.csv").read_text().splitlines()[0]
    assert titles == "policy,start_value,error_bound,gap,toil,amount.gap"


def test_evaluate_marks_a_policy_that_breaks_a_constraint(command):
    _, out, _ = command("evaluate", "m.mdp", "--json", model=BUDGET + "subject to toil <= 0.5")
    rows = json.loads(out)["policies"]
    assert [row["gap"] for row in rows] == pytest.approx([0, 2, -6], abs=1e-5)
    assert [row["breaks"] for row in rows] == [[], [], ["toil <= 0.5"]]


@pytest.mark.parametrize(
    ("arguments", "words"), [((), "has no policy"), (("--policy", "cutt"), "did you mean `cut`")]
)
def test_evaluate_needs_a_policy(command, arguments, words):
    status, _, error = command("evaluate", "forest", *arguments)
    assert status == 2
    assert words in error


READERS = {
    "column": ('let d = column("in.txt", "d"); action go { reward d[0] + p }', "d\n1\n"),
    "table": ('table file "in.txt"', "state,action,next_state,reward\na,go,a,1\n"),
    "map": ('grid file "in.txt"; moves left, right { reward p }', "S.\n"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "call",
    [
        "solve m.mdp --csv",
        "solve m.mdp --checkpoint",
        "evaluate m.mdp --policy uniform --csv",
        "sweep m.mdp --over p=1,2 --csv",
        "learn m.mdp --steps 2 --csv",
    ],
)
def test_no_command_writes_over_a_file_that_its_model_reads(command, tmp_path, reader, call):
    statements, data = READERS[reader]
    (tmp_path / "in.txt").write_text(data)
    model = f"param p = 1; {statements}; maximize discounted(0.5)"
    status, _, err = command(*call.split(), str(tmp_path / "in.txt"), model=model)
    assert (status, (tmp_path / "in.txt").read_text()) == (2, data)
    assert "it is a file that the model reads" in err
    assert command(*call.split(), "other.txt")[0] == 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("solve forest --checkpoint kept --csv ./kept", "also the file of --checkpoint"),
        ("solve forest --csv new --checkpoint ./new", "also the file of --csv"),
        ("learn forest --agent kept:Mine --csv kept", "the file of an agent"),
        ("learn forest --csv helper.py", "a Python file"),
    ],
)
def test_an_output_has_no_second_role(command, tmp_path, call, words):
    (tmp_path / "kept").write_text("kept")
    status, _, err = command(*call.split())
    assert (status, [path.read_text() for path in tmp_path.iterdir()]) == (2, ["kept"])
    assert words in err


def test_every_action_of_a_mixture_is_shown(command, tmp_path):
    model = """action idle { pass }; action buy { reward 3; measure spend: 1 }
    maximize average; subject to spend <= 0.25"""
    out = command("solve", "m.mdp", "--csv", "out.csv", model=model)[1]
    assert out.splitlines()[1].split()[-4:] == ["idle", "0.75", "buy", "0.25"]
    assert (tmp_path / "out.csv").read_text("utf-8").splitlines()[1].endswith(",buy 0.25")


def test_a_mixture_is_listed_below_a_map(command):
    model = '''grid """
    S.
    """
    moves left, right { if col == 1 { reward 1; measure far: 1 } }
    maximize average; subject to far <= 0.25'''
    out = command("solve", "m.mdp", model=model)[1]
    assert "probability  otherwise" in out


def test_a_table_keeps_its_start_state_and_is_cut_only_if_that_saves_much(command):
    def rows(last, start):
        model = (
            f"var x: 0..{last} = {start}; action go {{ x ~ uniform(0..{last}) }}; maximize total"
        )
        table = command("solve", "m.mdp", model=model)[1].split("\n\n")[0]
        return [line.split()[1 if "..." in line else 0] for line in table.splitlines()[1:]]

    assert rows(41, 21) == list(map(str, range(42)))
    assert rows(99, 50)[19:24] == ["19", "30", "50", "29", "80"]


@pytest.mark.parametrize(
    ("call", "hint"),
    [("solve m.mdp p=3", "--set p=3"), ("sweep m.mdp --over p=5:10:1", "--over p=5..10:1")],
)
def test_a_setting_in_another_tool_s_spelling_gets_a_hint(command, call, hint):
    assert (
        hint in command(*call.split(), model="param p = 1; action go { pass }; maximize total")[2]
    )


def test_arrows_join_only_a_real_cycle(command):
    rows = "a go -> b prob 0.5 reward 1; a go -> c prob 0.5; b back -> a; c back -> a"
    star = f"table {{ {rows} }}; maximize total"
    listed = "the states of the cycle: (state=a) go; (state=b) back; (state=c) back\n"
    assert listed in command("solve", "m.mdp", model=star)[1]


def test_constraints_on_endless_totals_get_a_hint(command):
    model = "action go { cost 1; measure m: 0 }; minimize total; subject to m <= 1"
    assert "use `average` or `discounted(g)`" in command("solve", "m.mdp", model=model)[2]


def test_check_judges_the_objective_that_is_given(command):
    model = "var x: 0..2 = 0\naction a { x = 1; cost 1 }\nterminal when x == 1\nminimize total"
    assert "warning" not in command("check", "m.mdp", model=model)[1]
    _, out, _ = command("check", "m.mdp", "--objective", "minimize total(until=x == 2)")
    assert out.count("no state meets this test") == 1


def test_check_takes_a_table(command, tmp_path):
    (tmp_path / "t.csv").write_text("state,action,next,reward\na,x,b,1\nb,x,b,0")
    _, out, _ = command("check", "t.csv", "--objective", "maximize total", "--json")
    fields = json.loads(out)
    assert (fields["states"], len(fields["warnings"])) == (2, 2)
    assert "dead end" in fields["warnings"][0]["message"]


def test_simulate_reports_its_episodes(command):
    assert "mean return   -13\n" in command("simulate", "cliff", "--episodes", "3")[1]
    _, out, _ = command("simulate", "cliff", "--episodes", "2", "--max-steps", "5", "--json")
    assert (json.loads(out)["returns"], json.loads(out)["truncated"]) == ([-5, -5], [True, True])
