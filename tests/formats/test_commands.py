"""`mdpkit export`, and the files that `mdpkit solve` reads and writes."""

import json
from pathlib import Path

import pytest

from mdpkit.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("file", ["m.umb", "M.CSV", "it's here.csv"])
def test_an_export_solves_like_its_source(run, file):
    how = "--objective", "maximize discounted(0.8)", "--json"
    _, report, _ = run("export", "inventory", file, "--set", "capacity=5", "--json")
    assert json.loads(report) == {"file": file, "states": 6, "pairs": 21}
    source = json.loads(run("solve", "inventory", "--set", "capacity=5", *how)[1])
    copy = json.loads(run("solve", file, *how)[1])
    assert copy["values"] == pytest.approx(source["values"])
    assert copy["policy"] == source["policy"]


def test_solve_writes_numbers_and_a_picture(run):
    assert run("solve", "barrier_grid", "--csv", "v.csv", "--plot", "v.svg")[0] == 0
    assert Path("v.csv").read_text().startswith("row,col,value,action\n0,0,0.0,-\n0,1,-1.0,left\n")
    assert "<svg" in Path("v.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "absent.mdp", "--plot", "v.jpg"], "must end in .png, .svg or .pdf"),
        (["solve", "absent.mdp", "--csv", "no/v.csv"], "there is no folder no"),
        (["solve", "absent.mdp", "--csv", "."], "it is a folder"),
        (["solve", "absent.mdp", "--csv", "m.mdp"], "a model's file"),
        (["export", "absent.mdp", "m.json"], "must end in .umb or .csv"),
    ],
)
def test_a_bad_output_is_refused_before_the_model_is_read(run, arguments, message):
    status, _, error = run(*arguments)
    assert status == 2
    assert message in error


def test_results_never_replace_their_model(run):
    run("export", "gambler", "m.csv")
    before = Path("m.csv").read_text()
    for command in ["solve", "m.csv", "--csv", "./m.csv"], ["export", "m.csv", "m.csv"]:
        assert "it is the model" in run(*command, "--objective", "maximize total")[2]
    assert Path("m.csv").read_text() == before
