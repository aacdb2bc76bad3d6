"""This module chooses the picture that suits a result, and animates it."""

from __future__ import annotations

import io
import os
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from mdpkit.core import progress
from mdpkit.core.arguments import real_number, whole_number
from mdpkit.core.files import check_name, replacing
from mdpkit.core.mdp import MDP
from mdpkit.plot.canvas import Picture, escape, figure_of
from mdpkit.plot.charts import policy, values
from mdpkit.plot.diagrams import count_arrows, diagram
from mdpkit.plot.dimensions import level_text
from mdpkit.plot.maps import grid
from mdpkit.plot.scales import finite_range
from mdpkit.plot.scenes import Drawable, Where, history, nonterminal_states, scene_of

_DIAGRAM_STATES, _DIAGRAM_ARROWS = 8, 24
_MAX_SLICES = 4
_LAST_FRAME_SECONDS = 2


def overview(result: Drawable, *, where: Where = None) -> Figure:
    """Draw what `--plot` does: a map, a diagram of a few named states, or else values and policy.

    Args:
        result: A model, a solution, a policy's evaluation or a learner's run.
        where: Fixed values of some variables, by name.

    Returns:
        A new figure.

    Raises:
        MdpError: No state fits `where`, or a bare model is too large for a diagram.
    """
    scene = scene_of(result)
    mdp = scene.mdp
    is_named = any(variable.symbols and not variable.is_real for variable in mdp.names.variables)
    is_clear = is_named and mdp.n_states <= _DIAGRAM_STATES and count_arrows(mdp) <= _DIAGRAM_ARROWS
    if mdp.grid is None and not where and (is_clear or scene.values is None):
        return figure_of(diagram(result))
    return _frame(result, mdp, where)


def animate(
    result: Drawable,
    path: str | os.PathLike[str],
    *,
    where: Where = None,
    frames: int = 50,
    fps: float = 4,
) -> None:
    """Write a solution's iterates, or a run's snapshots, as a GIF.

    Args:
        result: A solution that has kept its iterates, or a run.
        path: The file to write.
        where: Fixed values of some variables, by name.
        frames: The most frames. Where there are more iterates, early ones are preferred.
        fps: The frames per second.

    Raises:
        MdpError: The result has no iterates, or the file cannot be written.
    """
    iterates, mdp = history(result), scene_of(result).mdp
    milliseconds = 1000 / real_number("fps", fps, 0.1, 50)
    check_name(path, ".gif")
    steps = _frame_steps(len(iterates), whole_number("frames", frames, 2))
    shown: list[Any] = [scene_of(result, step).values for step in steps]
    limits = finite_range(np.concatenate(shown))
    with replacing(path) as scratch:
        images: list[Image.Image] = []
        for step in steps:
            progress.report("drawing", len(images) / len(steps))
            images.append(_pixels(_frame(result, mdp, where, step=step, limits=limits)))
        durations = [milliseconds] * (len(steps) - 1) + [1000 * _LAST_FRAME_SECONDS]
        images[0].save(scratch, save_all=True, append_images=images[1:], duration=durations, loop=0)


def _pixels(figure: Figure) -> Image.Image:
    """Return the whole figure, uncropped, so that all frames have one size."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=90, bbox_inches=figure.bbox_inches)
    return Image.open(png).convert("RGB")


def _frame_steps(count: int, most: int) -> list[int]:
    """Return at most `most` of `count` steps, closer together at first, where most happens."""
    if count <= most:
        return list(range(count))
    shares = np.linspace(0, 1, most)
    return list((np.arange(most) + np.round(shares**2 * (count - most))).astype(int).tolist())


def _frame(result: Drawable, mdp: MDP, where: Where, **options: Any) -> Figure:
    """Return a map, or else charts of the values and the policy with a row for each slice."""
    if mdp.grid:
        return figure_of(grid(result, where=where, **options))
    scene, slices = scene_of(result, options.get("step")), _slices(mdp, where)
    has_policy = scene.best is not None
    picture = Picture(5.5 * (1 + has_policy), 0.8 + 3.4 * len(slices))
    # The usual layout misjudges the room beside square heat maps.
    picture.set_layout_engine("compressed")
    rows = picture.subplots(len(slices), 1 + has_policy, squeeze=False)
    for (title, chosen), (left, *right) in zip(slices.items(), rows, strict=True):
        values(result, ax=left, where=chosen, **options)
        for ax in right:
            policy(result, ax=ax, where=chosen, step=options.get("step"))
        for ax in left, *right:
            ax.set_title("", loc="left")
            ax.set_title(title, fontsize=10)
    if scene.caption:
        picture.suptitle(escape(scene.caption), fontsize=10)
    return picture


def _slices(mdp: MDP, where: Where) -> dict[str, Where]:
    """Return the rows of charts by title: one for each value of a third variable that has few."""
    states = nonterminal_states(mdp, where)
    levels = {v: np.unique(v.codes[states], return_index=True)[1] for v in mdp.names.variables}
    varying = [variable for variable, firsts in levels.items() if len(firsts) > 1]
    if len(varying) == 3 and all(variable.codes.ndim == 1 for variable in varying):
        least = min(varying, key=lambda variable: len(levels[variable]))
        if len(levels[least]) <= _MAX_SLICES:
            return {
                f"{least.name} = {level_text(value)}": {**(where or {}), least.name: value}
                for value in least.values(states[levels[least]]).tolist()
            }
    return {"": where}
