"""Sweeps against one solve at a time, and against changes of policy known in closed form."""

import json
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

import mdpkit
from mdpkit import LimitError, MdpError
from mdpkit.cli import main
from mdpkit.core import progress
from mdpkit.core.cluster import ClusterError
from mdpkit.sweeping import sweeper

# In state x, selling is best if price > x, keeping if price < x, and they tie at price == x.
MARKET = """
param price = 0.5 in 0.0..2.0
param size = 2 in 1..3
var x: 1..size = size
action keep { reward x; if x > 1 { x -= 1 } else { stop } }
action sell { reward price; if x > 1 { x -= 1 } else { stop } }
maximize total
"""


@pytest.fixture
def market(tmp_path):
    (tmp_path / "market.mdp").write_text(MARKET)
    return str(tmp_path / "market.mdp")


def test_each_point_is_what_solve_gives():
    result = mdpkit.sweep("inventory", {"capacity": range(3, 5), "rate": np.array([1.0, 2.5])})
    assert [tuple(p.params.values()) for p in result.points] == [(3, 1), (3, 2.5), (4, 1), (4, 2.5)]
    for point in result.points:
        solution = mdpkit.solve(mdpkit.load("inventory", params=point.params))
        assert (point.start_value, point.states) == (solution.start_value, solution.mdp.n_states)


def changes(market, **over):
    return [point.changed for point in mdpkit.sweep(market, over).points]


def test_a_change_names_its_first_state(market):
    points = mdpkit.sweep(market, {"price": [0.5, 0.7, 2.5]}).points
    assert [(point.changed, point.change, point.start_action) for point in points] == [
        (None, None, "keep"),
        (0, None, "keep"),
        (2, "(x=1): keep -> sell", "sell"),
    ]


def test_a_tie_is_no_change_and_hides_none(market):
    assert changes(market, price=[1.5, 1, 1.5]) == [None, 0, 0]
    assert changes(market, price=[0.5, 1, 1.5]) == [None, 0, 1]


def test_states_are_matched_by_their_variables(tmp_path):
    text = "param low = 0\nvar x: low..3\naction a(n: low..x) { reward n }\nmaximize average"
    (tmp_path / "m.mdp").write_text(text)
    assert changes(tmp_path / "m.mdp", low=[0, -2, 1]) == [None, 0, 0]


def test_a_row_of_the_grid_is_compared_with_the_start_of_the_row_before(market):
    assert changes(market, size=[2, 3], price=[0.5, 9]) == [None, 2, 0, 3]


def test_a_point_that_fails_is_reported_in_its_row(market):
    result = mdpkit.sweep(market, {"size": [1, 0, "big", 2]})
    assert [point.start_value for point in result.points] == [1, None, None, 3]
    assert "line 4" in result.points[1].error
    assert "takes an integer" in result.points[2].error
    assert result.points[3].changed == 0
    assert result.columns()["states"].tolist() == [2, None, None, 3]


@pytest.mark.parametrize(
    ("over", "options", "message"),
    [
        ({"prise": [1]}, {}, "did you mean `price`"),
        ({"price": 1}, {}, "needs a list"),
        ({}, {}, "say what to sweep"),
        ({"price": [1]}, {"params": {"price": 2}}, "both set and swept"),
        ({"price": [1]}, {"method": "magic"}, "no method"),
        ({"price": [1]}, {"objective": "maximize fun"}, "not an objective"),
        ({"price": [1]}, {"executor": 4}, "executor"),
    ],
)
def test_a_wrong_call_is_refused_as_a_whole(market, over, options, message):
    with pytest.raises(MdpError, match=message):
        mdpkit.sweep(market, over, **options)


def test_too_many_points_are_refused(market):
    with pytest.raises(LimitError, match="MDPKIT_MAX_POINTS"):
        mdpkit.sweep(market, {"price": range(10**4), "size": range(10**4)})


def test_threads_change_nothing(market):
    over = {"size": [0, 1, 3], "price": np.linspace(0, 4, 100)}
    with ThreadPoolExecutor(2) as executor:
        assert mdpkit.sweep(market, over, executor=executor) == mdpkit.sweep(market, over)


def test_ctrl_c_keeps_points_that_finished_out_of_turn(market):
    class Stalling(ThreadPoolExecutor):
        """Finishes all points at once, but for the third."""

        def submit(self, solver, point):
            futures.append(future := Future())
            if len(futures) != 3:
                future.set_result(solver(point))
            return future

    def press_ctrl_c(activity, fraction):
        if fraction == 2 / 5:
            raise KeyboardInterrupt

    futures = []
    with progress.listening(press_ctrl_c):
        result = mdpkit.sweep(market, {"price": range(5)}, executor=Stalling())
    assert result.interrupted
    assert [point.params["price"] for point in result.points] == [0, 1, 3, 4]
    assert futures[2].cancelled()


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["sweep", *arguments])
    return stop.value.code, *capsys.readouterr()


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("price=0..0.3:0.1", [0, 0.1, 0.2, 0.3]),
        ("price=1/4, 2", [0.25, 2]),
        ("price=0..1", [k / 10 for k in range(11)]),
        ("price", [k / 5 for k in range(11)]),
        ("size", [1, 2, 3]),
        ("size=1..2,5..9:4", [1, 2, 5, 9]),
    ],
)
def test_the_values_of_over(capsys, market, option, values):
    points = json.loads(command(capsys, market, "--over", option, "--json")[1])["points"]
    assert [value for point in points for value in point["params"].values()] == values


@pytest.mark.parametrize(
    "option", ["price=", "price=2..1", "price=0..1:0", "price=a..b", "cost=1", "size=0"]
)
def test_a_sweep_with_nothing_to_show_exits_with_2(capsys, market, option):
    status, _, error = command(capsys, market, "--over", option)
    assert (status, error[:6]) == (2, "error:")


def test_a_lost_cluster_keeps_the_finished_points_and_exits_with_2(
    capsys, market, tmp_path, monkeypatch
):
    class Dying(ThreadPoolExecutor):
        def submit(self, solver, point):
            if point.index[0] >= 2:
                raise ClusterError("the scheduler is gone")
            return super().submit(solver, point)

    monkeypatch.setattr("mdpkit.cli.options.executor", lambda address: Dying())
    table = tmp_path / "points.csv"
    status, _, error = command(capsys, market, "--over", "price=1,2,3", "--csv", str(table))
    assert status == 2
    assert "lost 1 of the 3 points" in error
    assert ["is gone" in row for row in table.read_text().splitlines()[1:]] == [False, False, True]


def test_the_table_file_and_picture(capsys, market, tmp_path):
    files = "--csv", str(tmp_path / "s.csv"), "--plot", str(tmp_path / "s.png")
    status, table, _ = command(capsys, market, "--over", "price=0.5,3", "--set", "size=2", *files)
    assert status == 0
    assert table.splitlines()[2].endswith("(x=1): keep -> sell, and 1 more")
    assert (tmp_path / "s.csv").read_text().splitlines()[2].startswith("3.0,6.0,")
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_a_real_ctrl_c_leaves_the_finished_points_in_the_file(market, tmp_path):
    script = (
        "import signal, sys; from mdpkit import cli; from mdpkit.core import progress\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "progress.report = lambda what, share=0: what == 'sweeping' and print(file=sys.stderr)\n"
        "cli.main()"
    )
    arguments = "sweep", market, "--over", "price=0..99999:1", "--csv", tmp_path / "s.csv"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, *arguments], **pipes) as child:
        child.stderr.readline()
        time.sleep(0.05)
        child.send_signal(signal.SIGINT)
        output, _ = child.communicate(timeout=60)
    rows = len((tmp_path / "s.csv").read_text().splitlines()) - 1
    assert child.returncode == 130
    assert f"interrupted after {rows:,} points" in output


SHOP = """
param level = 1 in 0..3
param price = 3.0
var stock: 0..2 = 0
action order(n: 0..2 - stock) {
    cost n; stock += n
    measure states: stock
    chance { 0.5: if stock > 0 { stock -= 1; reward sales: price }; else: pass }
}
policy up_to = order(max(level - stock, 0))
maximize average
"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.mdp").write_text(SHOP)
    return str(tmp_path / "shop.mdp")


def test_a_policy_follows_the_parameters_and_amounts_are_columns(shop):
    result = mdpkit.sweep(shop, {"level": range(4)}, policy="up_to")
    *points, failed = result.points
    assert [point.start_value for point in points] == pytest.approx([0, 1, 1], abs=1e-6)
    assert [point.start_action for point in points] == ["order(0)", "order(1)", "order(2)"]
    assert [point.changed for point in points] == [None, 1, 2]
    assert "the policy `up_to` takes `order(3)`" in failed.error
    columns = result.columns()
    assert list(columns)[:4] == ["level", "amount.states", "sales", "start_value"]
    assert columns["sales"][:3].tolist() == pytest.approx([0, 1.5, 1.5], abs=1e-6)
    assert columns["amount.states"][:3].tolist() == pytest.approx([0, 1, 2], abs=1e-6)


def test_a_start_that_randomizes_has_no_action(shop):
    objective = "maximize discounted(0.5) subject to sales <= 1"
    (point,) = mdpkit.sweep(shop, {"price": [3.0]}, objective=objective).points
    assert point.amounts["sales"] == pytest.approx(1, abs=1e-5)
    assert (point.start_action, point.is_randomized) == (None, True)


@pytest.mark.parametrize("is_pickled", [False, True])
def test_a_change_of_rewards_keeps_the_transitions(shop, monkeypatch, is_pickled):
    class Remote(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            return super().submit(pickle.loads(pickle.dumps(function)), *arguments)

    seen = []
    monkeypatch.setattr(sweeper, "solve", lambda mdp, **_: seen.append(mdp) or mdpkit.solve(mdp))
    with Remote(1) as executor:
        result = mdpkit.sweep(shop, {"price": [3, 4, 5]}, executor=executor if is_pickled else None)
    assert [point.start_value for point in result.points] == pytest.approx([1, 1.5, 2], abs=1e-6)
    assert seen[1].operator is seen[2].operator


@pytest.fixture
def budget(tmp_path):
    (tmp_path / "budget.mdp").write_text("""param budget = 0.0
    action idle { pass }; action buy { reward 3; measure spend: 1 }
    maximize average; subject to spend <= budget""")
    return str(tmp_path / "budget.mdp")


def test_a_mixture_changes_with_its_probabilities(budget):
    points = mdpkit.sweep(budget, {"budget": [0, 0.4, 0.4, 0.9, 1, 2]}).points
    assert [point.changed for point in points] == [None, 1, 0, 1, 1, 0]
    assert points[1].change == "(): idle -> idle 0.6 or buy 0.4"
    assert not any(point.breaks for point in points)


def test_a_policy_that_breaks_a_constraint_is_marked(budget, capsys):
    result = mdpkit.sweep(budget, {"budget": [0.25, 0.5]}, policy="uniform")
    assert [point.breaks for point in result.points] == [("spend <= 0.25",), ()]
    assert result.columns()["breaks"].tolist() == ["spend <= 0.25", ""]
    with pytest.raises(SystemExit):
        main(["sweep", budget, "--policy", "uniform", "--over", "budget=0.25,0.5"])
    assert ["breaks" in row for row in capsys.readouterr().out.splitlines()] == [False, True, False]


def test_a_loaded_model_is_told_why_a_file_is_needed(market):
    mdp = mdpkit.load(market)
    for call in lambda: mdpkit.sweep(mdp, {"price": [1]}), lambda: mdpkit.verify(mdp):
        with pytest.raises(MdpError, match="lost its parameters and properties"):
            call()


def test_bools_and_lists_are_swept(tmp_path, capsys):
    text = "param on = false\nparam xs = [1, 2]\naction a { reward on + sum(xs); stop }"
    (path := tmp_path / "m.mdp").write_text(text + "\nmaximize total")
    with pytest.raises(SystemExit):
        main(["sweep", str(path), "--over", "on", "--over", "xs=[1,2],[3,4]", "--json"])
    points = json.loads(capsys.readouterr().out)["points"]
    assert [point["start_value"] for point in points] == [3, 7, 4, 8]


def test_states_are_matched_by_name_where_a_domain_changes(tmp_path):
    (path := tmp_path / "m.mdp").write_text("""param n = 2
        var x: linspace(0, 1, n)
        action low { reward 1; stop }
        action high { reward n * x / 2.5; stop }
        maximize total""")
    assert mdpkit.sweep(path, {"n": [2, 3]}).points[1].change == "(x=1.0): low -> high"
