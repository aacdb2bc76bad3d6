"""The cell magic and the HTML forms, in a real notebook."""

from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import mdpkit
from tests.formats.samples import AWKWARD, TEXTS, model


def cells(result):
    """The text of each cell of each row. This also proves the HTML well formed."""
    page = ElementTree.fromstring(result._repr_html_())
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def test_a_notebook_runs():
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    sources = [
        "%load_ext mdpkit\nimport mdpkit",
        f"%%mdp robot\n{TEXTS['robot']}",
        "solution = mdpkit.solve(robot)\nsolution",
        "solution.to_pandas()",
        "mdpkit.plot.diagram(solution)",
        "mdpkit.plot.overview(solution)",
        "%%mdp\nvar x: 0..1\naction a { y = 1 }\nmaximize total",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.NotebookClient(notebook, timeout=120, allow_errors=True).execute()
    _, mdp, solution, frame, axes, figure, mistake = (cell.outputs for cell in notebook.cells)
    assert "<td>search, wait</td>" in mdp[0].data["text/html"]
    assert "<td>16.94915</td>" in solution[0].data["text/html"]
    assert "recharge" in frame[0].data["text/html"]
    assert all(len(shown) == 1 and "image/png" in shown[0].data for shown in (axes, figure))
    assert "<cell>:3:12" in str(mistake)
    assert "Traceback" not in str(mistake)


def test_names_stay_text():
    solution = mdpkit.solve(mdpkit.loads(AWKWARD))
    assert ["=1+1", "10", "<b>"] in cells(solution)
    assert ["=1+1", "1", "<b>"] in cells(solution.mdp)
    assert "mathjax_ignore" in solution._repr_html_()


def test_a_small_grid_is_a_map():
    mdp = mdpkit.load("barrier_grid")
    assert cells(mdp)[0] == ["G", "", "", ""]
    assert cells(mdpkit.solve(mdp))[1] == ["-1\n↑", "-2\n↑←", "", "-4\n↑"]


def test_a_long_table_keeps_its_ends():
    rows = cells(mdpkit.solve(mdpkit.load("gambler")))
    assert [row[0] for row in rows[10:13]] == ["9", "⋮", "91"]
    assert cells(mdpkit.solve(model("door")))[-1] == ["end", "", "", "0", "-"]


def test_a_sweep_is_a_table():
    header, failed, solved = cells(mdpkit.sweep("inventory", {"capacity": [-1, 0]}))
    assert (header[:2], failed[:2], solved[:2]) == (
        ["capacity", "start_value"],
        ["-1", ""],
        ["0", "0"],
    )


def test_the_magic_warns_as_load_does():
    magics = []
    shell = SimpleNamespace(user_ns={}, register_magic_function=lambda f, _: magics.append(f))
    mdpkit.load_ipython_extension(shell)
    with pytest.warns(mdpkit.ModelWarning, match="no state meets this test"):
        magics[0]("", "var x: 0..1 = 0\naction a { stop }\nterminal when x == 1\nmaximize total")
