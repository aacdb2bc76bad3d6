"""What all pictures share: colours, a figure that pyplot never sees, plain text, and saving."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray

from mdpkit.core.files import replacing
from mdpkit.errors import MdpError

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#56B4E9", "#CC79A7", "#F0E442", "#999999")
"""Okabe and Ito's palette, which people with any common colour blindness can tell apart."""

INK = "#222222"
SHADES = ListedColormap(colormaps["YlGnBu"](np.linspace(0.03, 0.8, 256)))
"""For amounts. It darkens steadily, but stops short of the colour of a wall."""

SUFFIXES = (".png", ".svg", ".pdf")
_DPI = 150


class Picture(Figure):
    """A figure that needs no display and no closing, and that a notebook shows."""

    def __init__(self, width: float = 6.0, height: float = 3.8) -> None:
        super().__init__((width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", bbox_inches="tight")
        return image.getvalue()


def axes(ax: Axes | None, width: float = 6.0, height: float = 3.8) -> Axes:
    """The caller's axes, or new ones in a `Picture` of this size in inches."""
    if ax is None:
        picture = Picture(width, height)
        ax = picture.add_subplot()
        vars(ax)["_repr_png_"] = picture._repr_png_
    elif not isinstance(ax, Axes):
        raise MdpError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    return ax


def save(picture: Axes | Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure, or the one that holds these axes, as PNG, SVG or PDF."""
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise MdpError(f"cannot write {path}: a picture's name ends in .png, .svg or .pdf")
    figure: Any = picture.figure.figure
    with replacing(path) as scratch:
        figure.savefig(scratch, format=suffix[1:], dpi=_DPI, bbox_inches="tight")


def plain(text: str) -> str:
    """A user's text, which matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


def style_chart(ax: Axes, x_title: str, y_title: str) -> None:
    ax.set(xlabel=plain(x_title), ylabel=plain(y_title), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8e8e8", linewidth=0.6)


def colour_bar(ax: Axes, colours: ScalarMappable, title: str, width: float = 0.04) -> Colorbar:
    """A key as tall as the axes, `width` as wide, that takes no room from their neighbours."""
    beside = ax.inset_axes((1 + width, 0, width, 1))
    bar = ax.figure.colorbar(colours, cax=beside, label=plain(title))
    bar.outline.set_visible(False)  # type: ignore[operator]
    return bar


def ink_on(colours: NDArray[Any]) -> NDArray[np.str_]:
    """For each of the RGBA `colours` (..., 4), one that can be read on it."""
    return np.where(colours[..., :3] @ (0.3, 0.59, 0.11) > 0.5, INK, "#ffffff")
