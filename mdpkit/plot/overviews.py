"""The picture that suits a result, still or moving."""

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
from mdpkit.core.grid import panels_of
from mdpkit.core.mdp import MDP
from mdpkit.core.names import describe_value
from mdpkit.plot.canvas import Picture, plain
from mdpkit.plot.charts import policy, values
from mdpkit.plot.diagrams import count_arrows, diagram
from mdpkit.plot.frames import Result, Where, frame_of, history, live_states, states_where
from mdpkit.plot.maps import grid
from mdpkit.plot.mosaic import MOST_PANELS
from mdpkit.plot.scales import finite_range

_CLEAR_STATES, _CLEAR_ARROWS = 8, 24
_MOST_SLICES = 4
_LAST_FRAME_SECONDS = 2


def overview(result: Result, *, where: Where = None) -> Figure:
    """What `--plot` draws: a map, a diagram of a few named states, or else values and policy."""
    frame = frame_of(result)
    mdp = frame.mdp
    is_named = any(variable.symbols for variable in mdp.names.variables)
    is_clear = is_named and mdp.n_states <= _CLEAR_STATES and count_arrows(mdp) <= _CLEAR_ARROWS
    if mdp.grid is None and not where and (is_clear or frame.values is None):
        return _figure(diagram(result))
    return _still(result, mdp, where)


def animate(
    result: Result,
    path: str | os.PathLike[str],
    *,
    where: Where = None,
    frames: int = 50,
    fps: float = 4,
) -> None:
    """Write a solution's iterates, or a run's snapshots, as a GIF of at most `frames` frames."""
    moments, mdp = history(result), frame_of(result).mdp
    milliseconds = 1000 / real_number("fps", fps, 0.1, 50)
    check_name(path, ".gif")
    steps = _spread(len(moments), whole_number("frames", frames, 2))
    limits = finite_range(np.concatenate([moments[step].values for step in steps]))
    with replacing(path) as scratch:
        images: list[Image.Image] = []
        for step in steps:
            progress.report("drawing", len(images) / len(steps))
            images.append(_pixels(_still(result, mdp, where, step=step, limits=limits)))
        durations = [milliseconds] * (len(steps) - 1) + [1000 * _LAST_FRAME_SECONDS]
        images[0].save(scratch, save_all=True, append_images=images[1:], duration=durations, loop=0)


def _pixels(figure: Figure) -> Image.Image:
    """The whole figure, uncropped, so that all frames have one size."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=90, facecolor="white", bbox_inches=figure.bbox_inches)
    return Image.open(png).convert("RGB")


def _spread(count: int, most: int) -> list[int]:
    """At most `most` of `count` steps, closer together at first, where most happens."""
    if count <= most:
        return list(range(count))
    shares = np.linspace(0, 1, most)
    return list((np.arange(most) + np.round(shares**2 * (count - most))).astype(int).tolist())


def _still(result: Result, mdp: MDP, where: Where, **moment: Any) -> Figure:
    if mdp.grid and len(panels_of(mdp.names, states_where(mdp, where))[1]) <= MOST_PANELS:
        return _figure(grid(result, where=where, **moment))
    slices, has_policy = _slices(mdp, where), frame_of(result).best is not None
    picture = Picture(5.5 * (1 + has_policy), 0.8 + 3.4 * len(slices))
    rows = picture.subplots(len(slices), 1 + has_policy, squeeze=False)
    for (title, chosen), (left, *right) in zip(slices.items(), rows, strict=True):
        values(result, ax=left, where=chosen, **moment)
        for ax in right:
            policy(result, ax=ax, where=chosen, step=moment.get("step")).set_title("", loc="left")
        for ax in left, *right:
            ax.set_title(plain(title), fontsize=10)
    return picture


def _slices(mdp: MDP, where: Where) -> dict[str, Where]:
    """By title: of three variables, one with few values gets a row of charts for each of them."""
    states = live_states(mdp, where)
    levels = {v: np.unique(v.codes[states], return_index=True)[1] for v in mdp.names.variables}
    varying = [variable for variable, firsts in levels.items() if len(firsts) > 1]
    if len(varying) == 3 and all(variable.codes.ndim == 1 for variable in varying):
        least = min(varying, key=lambda variable: len(levels[variable]))
        if len(levels[least]) <= _MOST_SLICES:
            return {
                f"{least.name} = {describe_value(value)}": {**(where or {}), least.name: value}
                for value in least.values(states[levels[least]]).tolist()
            }
    return {"": where}


def _figure(ax: Any) -> Figure:
    figure: Figure = ax.figure
    return figure
