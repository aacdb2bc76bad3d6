"""What the pictures hold: their colours, arrows, lines and texts."""

import subprocess
import sys

import matplotlib.style
import numpy as np
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from PIL import Image

import mdpkit
from mdpkit import MdpError, plot
from mdpkit.plot.canvas import short_numbers
from mdpkit.resources import bundled_models
from tests.formats.samples import AWKWARD, TEXTS, model


def solved(name, **options):
    return mdpkit.solve(mdpkit.load(name), **options)


def arrows(ax):
    """Each arrow as (row, col, down, right)."""
    (quiver,) = (each for each in ax.collections if isinstance(each, Quiver))
    ways = np.sign([quiver.V, quiver.U]).T
    return set(map(tuple, np.c_[quiver.Y.round(), quiver.X.round(), ways].astype(int).tolist()))


def texts(ax):
    return [text.get_text() for text in ax.texts]


def route(ax):
    """The cells of the line, in order."""
    points = ax.lines[0].get_xydata()[:, ::-1].round()
    return list(dict.fromkeys(map(tuple, points[~np.isnan(points[:, 0])].astype(int).tolist())))


def test_a_map_has_every_best_action_and_no_other():
    solution, ways = solved("barrier_grid"), {"up": (-1, 0), "down": (1, 0)}
    ways |= {"left": (0, -1), "right": (0, 1)}
    expected = {
        (*solution.mdp.state(state).values(), *ways[action])
        for state in np.flatnonzero(~solution.mdp.terminal)
        for action in solution.best_actions(state)
    }
    assert arrows(plot.grid(solution)) == expected
    assert len(expected) > 13


def test_a_map_darkens_with_the_value_and_names_its_tiles():
    ax = plot.grid(solved("barrier_grid"))
    light = ax.images[0].get_array()[..., :3].sum(axis=2)
    assert light[1, 2] < light[0, 1] < light[0, 2] < light[0, 3] < light[3, 3]
    assert {"G", "−6"} <= set(texts(ax))


def test_the_route_leads_from_the_start_to_the_goal():
    cells = route(plot.grid(solved("dyna_maze")))
    assert (cells[0], cells[-1], len(cells)) == ((2, 0), (0, 8), 15)
    assert route(plot.grid(solved("frozen_lake")))[-1] == (3, 3)


def test_panels_and_slices():
    solution = mdpkit.solve(model("door"))
    assert {"has_key = false", "has_key = true"} <= set(texts(plot.grid(solution)))
    ax = plot.grid(solution, where={"has_key": True})
    assert ax.images[0].get_array().shape[:2] == (2, 5)
    assert (1, 2, 0, 1) in arrows(ax)


def test_a_large_map_has_few_marks():
    ax = plot.grid(mdpkit.solve(mdpkit.load("dyna_maze", params={"scale": 30})))
    assert 100 < len(arrows(ax)) < 2000
    assert set(texts(ax)) == {"S", "G", ""}
    assert ax.child_axes[0].get_yscale() == "log"


def test_infinite_values_are_off_the_scale():
    text = 'grid """\nG..#.\n"""\nmoves left, right { cost 1 }\ntile "G" terminal\nminimize total'
    ax = plot.grid(mdpkit.solve(mdpkit.loads(text)))
    assert "∞" in texts(ax)
    assert ax.child_axes[0].get_ylim() == (1, 2)
    assert {arrow[1] for arrow in arrows(ax)} == {1, 2}


def colours(ax):
    return np.asarray(ax.images[0].get_array())[..., :3].astype(int)


def test_ones_own_values_policy_and_paths():
    mdp = mdpkit.load("dyna_maze")
    way = [mdp.index(row=row, col=0) for row in (2, 1, 0)]
    ax = plot.grid(mdp, values=np.arange(mdp.n_states), policy="left", paths=way)
    assert {"0", "46"} <= set(texts(ax))
    assert {arrow[2:] for arrow in arrows(ax)} == {(0, -1)}
    assert route(ax) == [(2, 0), (1, 0), (0, 0)]
    assert len({line.get_color() for line in plot.grid(mdp, paths=[way, way[1:]]).lines}) == 2


def test_each_action_value_lies_in_its_direction():
    mdp = mdpkit.loads('grid """\n.\n"""\nmoves up, right, down, left\nminimize discounted(0.5)')
    ax = plot.grid(mdp, q=[1, 2, 3, 4])
    labels = {text.get_text(): text for text in ax.texts}
    sides = [np.sign(labels[number].get_position()).tolist() for number in "1234"]
    assert sides == [[0, -1], [1, 0], [0, 1], [-1, 0]]
    assert [labels[number].get_weight() for number in "12"] == ["bold", "normal"]
    triangles = ax.collections[0]
    lightest_first = np.argsort(-triangles.get_facecolors().sum(axis=1))
    middles = [path.vertices.mean(axis=0) for path in triangles.get_paths()]
    assert np.sign(middles)[lightest_first].tolist() == sides
    assert "0.92" in texts(plot.grid(solved("russell_norvig"), q=True))


def test_the_racetrack_is_one_map_with_a_route_from_each_start():
    solution = solved("racetrack")
    ax = plot.overview(solution).axes[0]
    assert colours(ax).shape[:2] == solution.mdp.grid.cells.shape
    ends = [line.get_xydata()[[0, -2], [1, 0]].tolist() for line in ax.lines]
    assert ends == [[13, 19]] * 5
    assert ax.child_axes[0].get_ylabel() == "best expected cost over north, east"
    with pytest.raises(MdpError, match="a value for north, east"):
        plot.grid(solution, q=True)


def test_a_learners_unvisited_cells_are_off_the_scale():
    ax = plot.grid(mdpkit.learn(mdpkit.load("cliff"), mdpkit.Sarsa(alpha=0.5), episodes=100))
    assert (colours(ax)[3, 1:11] == 0xE8).all()
    assert ax.child_axes[0].get_ylim()[1] == pytest.approx(-1)


def test_a_number_has_its_cells_colour_behind_it_and_lies_above_the_route():
    ax = plot.grid(solved("dyna_maze"))
    (number,) = (text for text in ax.texts if text.get_text() == "0.95")
    assert np.multiply(number.get_bbox_patch().get_facecolor()[:3], 255) == pytest.approx(
        colours(ax)[2, 8]
    )
    assert number.get_zorder() > ax.lines[0].get_zorder()


def test_values_of_both_signs_diverge_from_zero():
    mdp = mdpkit.loads('grid """\n...\n"""\nmoves left\nmaximize total')
    (loss, zero, gain) = colours(plot.grid(mdp, values=[-1, 0, 3]))[0]
    assert zero.sum() > max(loss.sum(), gain.sum())
    assert loss[0] > loss[2]
    assert gain[2] > gain[0]


def test_thin_walls_are_drawn():
    ax = plot.grid(solved("taxi"), where={"passenger": "aboard", "destination": "blue"})
    thick = [each for each in ax.collections if each.get_zorder() == 2.5]
    middles = {tuple(line.mean(axis=0)) for each in thick for line in each.get_segments()}
    assert middles == {(1.5, 0), (1.5, 1), (0.5, 3), (0.5, 4), (2.5, 3), (2.5, 4)}


def test_the_first_episodes_do_not_squash_the_cliffs_curve():
    run = mdpkit.learn(mdpkit.load("cliff"), mdpkit.QLearning(alpha=0.5), episodes=500, runs=30)
    ax = plot.learning_curves(run)
    assert -130 < ax.get_ylim()[0] < -60 < -13 < ax.get_ylim()[1] < 0
    assert "the first episodes go to −5" in ax.get_ylabel()


@pytest.mark.parametrize("name", ["recycling_robot", "key_and_door"])
def test_labels_stand_out_in_the_dark_style(name):
    with matplotlib.style.context("dark_background"):
        ax = plot.overview(solved(name)).axes[0]
    boxed = [text for text in ax.texts if text.get_bbox_patch()]
    for text in boxed:
        ink, paper = to_rgb(text.get_color()), text.get_bbox_patch().get_facecolor()[:3]
        assert abs(np.mean(ink) - np.mean(paper)) > 0.3
    assert boxed


def test_the_gamblers_curve_and_ties():
    solution = solved("gambler")
    assert plot.values(solution).lines[0].get_ydata().tolist() == solution.values[1:-1].tolist()
    ax = plot.policy(solution)
    points = np.concatenate([line.get_xydata() for line in ax.lines])
    assert set(points[points[:, 0] == 64, 1]) - {0} == {11, 14, 36}
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("capital", "stake")


def test_two_variables_make_a_heat_map_with_the_first_upwards():
    solution = mdpkit.solve(mdpkit.load("car_rental", params={"capacity": 8}))
    ax = plot.policy(solution)
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert f"move({cells[0, 8]})" == solution.action(first=8, second=0) != "move(0)"
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("first", "second")
    assert len(plot.values(solution, where={"second": 2}).lines[0].get_xdata()) == 9


PLANE = """var x: {0, 2, 3, 4, 5}; var y: 0..5; var z: 0..1
action first when x < 3 { }
action SECOND when x >= 3 and z == 0 { }
action third when x >= 3 and z == 1 { }
maximize discounted(0.5)"""


def test_a_heat_map_keeps_the_scale_of_integers_and_the_colour_of_each_action():
    solution = mdpkit.solve(mdpkit.loads(PLANE))
    one, other = (plot.policy(solution, where={"z": z}).images[0].get_array() for z in (0, 1))
    assert one.shape[:2] == (6, 6)
    assert not one[1].any()
    assert (one[0] == other[0]).all()
    assert (one[5] != other[5]).any()


@pytest.mark.parametrize("length", [15, 30, 45])
def test_a_colour_bar_keeps_clear_of_the_next_chart(length):
    solution = mdpkit.solve(mdpkit.loads(PLANE.replace("SECOND", "a" * length)))
    figure = plot.overview(solution, where={"z": 0})
    figure.draw_without_rendering()
    left, right = (ax.get_tightbbox() for ax in figure.axes)
    assert left.x1 < right.x0


def test_a_diagram_has_each_transition():
    ax = plot.diagram(mdpkit.solve(model("robot")))
    assert len(ax.patches) == 6
    assert {"0.4, −3", "0.8, +2", "+1", "recharge", "high\n16.9"} <= set(texts(ax))


@pytest.mark.parametrize(
    ("name", "steps"), [("warehouse_{}", (1, -1)), ("s{}", (1, 0)), ("warehouse_{}", (5, -3))]
)
def test_no_label_of_a_diagram_covers_another(name, steps):
    rows = [
        f"{name.format(s)} {action} -> {name.format((s + sign * step) % 17)} prob {p} reward -1"
        for s in range(1, 16)
        for action, sign in (("right", 1), ("left", -1))
        for step, p in zip(steps, (0.8, 0.2), strict=True)
    ]
    text = f"table {{ {'; '.join(rows)}; terminal {name.format(0)}, {name.format(16)} }}"
    ax = plot.diagram(mdpkit.solve(mdpkit.loads(f"{text}\nmaximize discounted(0.9)")))
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.texts]
    assert len(boxes) == 17 + 30 + 60
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 0.5, 0.9971, 0.9994, 1], "0 0.500 0.997 0.999 1.000"),
        ([1000.1, 1000.3], "1000.1 1000.3"),
        ([250_100, 250_300], "2.501e+05 2.503e+05"),
        ([0.3, 0.3 + 1e-9, 0.7], "0.30 0.30 0.70"),
        ([0, np.inf], "0 ∞"),
    ],
)
def test_labels_have_the_digits_that_tell_values_apart(values, labels):
    assert short_numbers(np.array(values, float)) == labels.split()


def test_a_diagram_of_reach_tells_chances_apart_and_has_no_rewards():
    text = """table {
        a go -> b prob 0.9971 reward 7; a go -> lost prob 0.0029
        b go -> won prob 0.9999 reward 7; b go -> lost prob 0.0001
        terminal won, lost
    }
    maximize reach(state == won)"""
    shown = set(texts(plot.diagram(mdpkit.solve(mdpkit.loads(text)))))
    assert {"a\n0.9970", "b\n0.9999", "0.9999"} <= shown
    assert not any("+7" in text for text in shown)


def test_convergence_shrinks_by_the_discount():
    solution = mdpkit.solve(model("robot"), method="value-iteration", keep_iterates=True)
    errors = plot.convergence(solution).lines[0].get_ydata()
    assert errors[0] == abs(solution.iterates[0].values - solution.values).max()
    assert (errors[1:] <= 0.9 * errors[:-1] + 1e-6).all()


def test_a_sweep_rings_each_change():
    result = mdpkit.sweep("inventory", {"rate": [4.0, 4.001, 8.0]})
    curve, rings = plot.sweep(result).lines
    assert curve.get_ydata().tolist() == [point.start_value for point in result.points]
    assert rings.get_xdata().tolist() == [8]
    rows = mdpkit.sweep("inventory", {"capacity": [3, 4], "rate": [4.0, 4.001]})
    assert rows.points[2].changed
    assert not len(plot.sweep(rows).lines[-1].get_xdata())
    many = mdpkit.sweep("inventory", {"capacity": range(-1, 8), "rate": [1, 2]})
    assert plot.sweep(many).images[0].get_array().shape[:2] == (8, 2)


@pytest.mark.parametrize("name", sorted(bundled_models()) + sorted(TEXTS))
def test_every_model_has_an_overview(name):
    figure = plot.overview(mdpkit.solve(model(name) if name in TEXTS else mdpkit.load(name)))
    figure.draw_without_rendering()
    assert all(ax.has_data() for ax in figure.axes)


@pytest.mark.parametrize(
    "text",
    [
        "action a { reward 1 }\nmaximize total",
        "var x: 0..3\nterminal when true\nmaximize total",
        "var x: 0..2\nvar y: {a, b}\naction a { cost 1 }\nminimize total",
        "var x: 0..2\naction a { reward x - 1 }\nmaximize total",
        'grid """\n.\n"""\naction wait { reward 1 }\nmaximize average',
        'grid """\nS.\n"""\nvar n: 0..30\nmoves left, right\nmaximize total',
    ],
)
def test_degenerate_models_are_drawn(text, tmp_path):
    plot.save(plot.overview(mdpkit.solve(mdpkit.loads(text))), tmp_path / "p.png")
    assert np.asarray(Image.open(tmp_path / "p.png")).std() > 0


@pytest.mark.parametrize("draw", [plot.diagram, plot.values, plot.policy])
def test_names_stay_text(draw, tmp_path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.save(draw(mdpkit.solve(mdpkit.loads(AWKWARD))), tmp_path / "p.svg")
    assert ">$x$<" in (tmp_path / "p.svg").read_text("utf-8")


@pytest.mark.parametrize("draw", [plot.grid, plot.values, plot.policy, plot.diagram])
def test_a_function_keeps_to_the_axes_that_it_is_given(draw):
    settings, (ax, other) = dict(matplotlib.rcParams), Figure().subplots(1, 2)
    assert draw(solved("barrier_grid"), ax=ax) is ax
    assert ax.has_data()
    assert ax.figure.axes == [ax, other]
    assert dict(matplotlib.rcParams) == settings


def test_pyplot_is_never_imported(tmp_path):
    script = (
        "import mdpkit, sys; s = mdpkit.solve(mdpkit.load('frozen_lake'));"
        "[mdpkit.plot.save(mdpkit.plot.grid(s), f'p.{kind}') for kind in ('png', 'svg', 'PDF')];"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "p.PDF").read_bytes().startswith(b"%PDF")


def test_animations(tmp_path):
    solution = solved("gambler", method="value-iteration", keep_iterates=True)
    plot.animate(solution, tmp_path / "a.gif", frames=3)
    assert Image.open(tmp_path / "a.gif").n_frames == 3
    run = mdpkit.learn(mdpkit.load("dyna_maze"), mdpkit.DynaQ(), episodes=3, snapshot_every=1)
    plot.animate(run, tmp_path / "a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames == len(run.snapshots) == 4
    assert not any(isinstance(each, Quiver) for each in plot.grid(run, step=0).collections)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: plot.grid(s), "has no grid"),
        (lambda s: plot.values(s.mdp), "until it is solved"),
        (lambda s: plot.values(s.values), "expected a model"),
        (lambda s: plot.values(s, where={"stok": 1}), "did you mean `stock`"),
        (lambda s: plot.values(s, where={"stock": 99}), "no state has"),
        (lambda s: plot.values(s, ax=Figure()), "one matplotlib Axes"),
        (lambda s: plot.grid(mdpkit.load("cliff"), values=[1]), "each of the 48 states"),
        (lambda s: plot.grid(mdpkit.load("cliff"), q=True), "else give an array"),
        (lambda s: plot.grid(mdpkit.load("cliff"), paths=[[0, 48]]), "from 0 to 47"),
        (lambda s: plot.grid(mdpkit.load("cliff"), paths=3), "lists of state numbers"),
        (lambda s: plot.diagram(s), "holds up to"),
        (lambda s: plot.convergence(s), "keep_iterates"),
        (lambda s: plot.animate(s, "a.gif"), "keep_iterates"),
        (lambda s: plot.save(Figure(), "a.jpg"), "png"),
    ],
)
def test_a_wrong_call_is_explained(call, message):
    with pytest.raises(MdpError, match=message):
        call(solved("inventory"))


def test_a_randomized_policy_is_drawn_as_probabilities():
    solution = solved("bus_engine")
    ax = plot.policy(solution)
    assert [text.get_text() for text in ax.get_legend().texts] == ["keep", "replace"]
    assert ax.lines[1].get_ydata()[[30, 89]] == pytest.approx([0.004348155, 0.07270266], rel=1e-4)


def test_a_real_variable_is_a_numeric_axis():
    text = "var x: [0.5, 1, 4]\naction stay { reward x }\nmaximize discounted(0.5)"
    (line,) = plot.overview(mdpkit.solve(mdpkit.loads(text))).axes[0].lines
    assert line.get_xydata() == pytest.approx(np.array([[0.5, 1], [1, 2], [4, 8]]), abs=1e-5)


def test_a_diagram_shows_durations_and_the_policys_probabilities():
    text = "action a(k: 0..1) { reward k; takes 2 }\nmaximize average\nsubject to reward <= 0.125"
    assert "a(1)\nprobability 0.25\ntakes 2" in texts(
        plot.diagram(mdpkit.solve(mdpkit.loads(text)))
    )


def mixing(size):
    """A policy that takes `pick(x)` in state x, but in state 0 also `pick(19)`."""
    text = f"""var x: 0..{size - 1} = 0
    action pick(n: 0..19) {{
      if n == x {{ reward 1 }}
      if n == 19 and x == 0 {{ reward 2; measure dear: 1 }}
      x = (x + 1) % {size}
    }}
    maximize average; subject to dear <= 0.25 / {size}"""
    return plot.policy(mdpkit.solve(mdpkit.loads(text)))


def test_only_the_actions_in_use_count_towards_the_curves_of_a_mixture():
    ax = mixing(2)
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    curves = dict(
        zip(names, (line.get_ydata().round(5).tolist() for line in ax.lines), strict=True)
    )
    assert curves == {"pick(0)": [0.75, 0], "pick(19)": [0.25, 0], "pick(1)": [0, 1]}


def test_a_mixture_of_many_actions_marks_the_less_likely():
    _, others = mixing(12).lines
    assert (others.get_label(), others.get_xydata().tolist()) == ("mixed with it", [[0, 19]])


def test_a_run_shows_its_action_values_and_a_prediction_no_arrows():
    maze = mdpkit.load("dyna_maze")
    run = mdpkit.learn(maze, mdpkit.QLearning(), steps=3)
    (triangles,) = (c for c in plot.grid(run, q=True).collections if type(c) is PolyCollection)
    assert len(triangles.get_paths()) == 4 * np.count_nonzero(~maze.terminal)
    ax = plot.grid(mdpkit.learn(maze, mdpkit.TDPrediction(), steps=3))
    assert not any(isinstance(each, Quiver) for each in ax.collections)


def test_a_jump_is_dotted():
    maze = mdpkit.load("dyna_maze")
    way = [maze.index(row=0, col=col) for col in (0, 1, 5)]
    assert [line.get_linestyle() for line in plot.grid(maze, paths=way).lines] == ["-", ":"]


def test_very_many_best_actions_are_thinned_to_those_that_show():
    mdp = mdpkit.loads(
        "var x: 1..20000\naction a(k: 0..1) { reward k == (x > 9) }\nmaximize horizon(1)"
    )
    points = plot.policy(mdpkit.solve(mdp)).lines[0].get_xydata()
    assert len(points) < 1100
    assert (points[:, 1] == (points[:, 0] > 9)).all()
    assert set(points[:, 1]) == {0, 1}


def test_a_diagram_of_one_state_and_one_with_an_end():
    lone = mdpkit.loads("var x: 0..0\naction a { }\nterminal when true\nmaximize total")
    assert [text.strip() for text in texts(plot.diagram(lone))] == ["0"]
    stopping = mdpkit.loads("var x: 0..0\naction a { stop }\nmaximize total")
    assert "end" in map(str.strip, texts(plot.diagram(stopping)))
