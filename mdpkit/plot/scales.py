"""Amounts as colours, and the key beside a picture that explains them."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.transforms import IdentityTransform, ScaledTranslation, blended_transform_factory
from numpy.typing import NDArray

from mdpkit.core.arguments import float_array
from mdpkit.core.types import Floats
from mdpkit.errors import MdpError
from mdpkit.plot.canvas import plain

SHADES = ListedColormap(colormaps["YlGnBu"](np.linspace(0.05, 0.57, 256)))
"""For amounts. It darkens steadily, but `INK` can be read on all of it."""

_INFINITE = "#f0cfe0"


def shading(values: Floats, limits: tuple[float, float] | None = None) -> ScalarMappable:
    """A scale of `SHADES`: logarithmic if most values would else look like 0, as in a long maze."""
    finite = values[np.isfinite(values)]
    low, high = finite_range(finite) if limits is None else checked_limits(limits)
    positive = finite[finite > 0]
    is_steep = limits is None and low >= 0 and positive.size and np.median(positive) < high / 100
    norm = LogNorm(positive.min(), high) if is_steep else Normalize(low, high)
    return ScalarMappable(norm, SHADES.with_extremes(bad=_INFINITE))


def checked_limits(limits: Any) -> tuple[float, float]:
    ends = float_array("limits", limits)
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] > ends[1]:
        raise MdpError(f"limits are the low and the high end of the scale, not {limits!r}")
    return ends[0], ends[1]


def shades(scale: ScalarMappable, values: Floats) -> NDArray[np.uint8]:
    """(..., 4) RGBA bytes. An infinite value has a colour that is not on the scale."""
    inside = np.where(np.isfinite(values), values.clip(*scale.get_clim()), np.nan)
    return np.asarray(scale.cmap(scale.norm(inside), bytes=True))


def key_title(title: str, values: Floats) -> str:
    return f"{title} (pink: infinite)" if np.isinf(values).any() else title


def finite_range(values: Floats) -> tuple[float, float]:
    """The ends of a scale that holds each finite value. They differ by more than rounding."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    size = max(abs(low), abs(high))
    return (low, high) if high - low > 1e-6 * size else (low, low + (size or 1.0))


def colour_bar(ax: Axes, colours: ScalarMappable, title: str) -> Colorbar:
    """A key beside the axes, as tall as they are, whatever their shape."""
    inches = blended_transform_factory(ax.figure.dpi_scale_trans, ax.transAxes)
    across: Any = blended_transform_factory(ax.transAxes, IdentityTransform())
    edge = ScaledTranslation(1, 0, across)
    beside = ax.inset_axes((0.12, 0, 0.14, 1), transform=inches + edge)
    bar = ax.figure.colorbar(colours, cax=beside, label=plain(title))
    beside.spines["outline"].set_visible(False)
    beside.tick_params(labelsize=8)
    return bar
