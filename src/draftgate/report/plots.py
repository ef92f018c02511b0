"""One look for every plot, as SVG whose bytes depend on the data alone."""

import io
import math
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path

from draftgate.report.blocks import Drawing
from draftgate.report.text import clipped, one_line

INK, MUTED, FAINT = "#1f2933", "#66727f", "#e3e7eb"
BLUE, AMBER, GREEN, PURPLE, GREY = "#2563a8", "#c9770e", "#2b8a66", "#8059ad", "#a7b0ba"
MOST_STRATA = 24  # A plot draws no more; the tables have them all.

_WIDE_IN, _NARROW_IN = 9.6, 3.9
_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a user's category is a dollar sign.
    "svg.fonttype": "none",
    "svg.hashsalt": "draftgate",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": GREY,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[BLUE, AMBER, GREEN, PURPLE, MUTED, "#c2527a", "#2aa1b3"]),
    "figure.constrained_layout.wspace": 0.05,
    "figure.constrained_layout.hspace": 0.05,
    "grid.color": FAINT,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "lines.markersize": 4,
}


def svg(height_in: float, draw: Callable[[Figure], None]) -> Drawing:
    return Drawing(*(_svg(width_in, height_in, draw) for width_in in (_WIDE_IN, _NARROW_IN)))


def _svg(width_in: float, height_in: float, draw: Callable[[Figure], None]) -> bytes:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # Not the user's matplotlibrc.
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw the text.
        figure, file = Figure((width_in, height_in), layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    # Text was laid out in DejaVu Sans, which is wider than any of these.
    return file.getvalue().replace(b"'DejaVu Sans', sans-serif", b"Helvetica, Arial, sans-serif")


def is_narrow(figure: Figure) -> bool:
    return figure.get_figwidth() < _WIDE_IN


def panels(figure: Figure, count: int, across: int = 0, *, sharey: bool = False) -> list[Any]:
    """The figure's height is for rows of `across`. On a phone, each panel has a row of its own."""
    across = across or count
    if is_narrow(figure):
        figure.set_figheight(
            0.85 * figure.get_figheight() * count / math.ceil(count / across) + 0.4
        )
        across = 1
    grid = figure.subplots(
        math.ceil(count / across), across, sharey=sharey, squeeze=False
    ).flatten()
    for spare in grid[count:]:
        spare.remove()
    return list(grid[:count])


def label(text: str, width_in: float = 2.9) -> str:
    """A user's name for something, on one line that fits."""
    line, font = one_line(text).strip(), FontProperties(size=9)
    for length in range(min(len(line), 80), 8, -2):
        shown = clipped(line, length)
        if text_to_path.get_text_width_height_descent(shown, font, False)[0] <= 72 * width_in:
            return shown
    return clipped(line, 8)


def name_rows(axes: Any, names: list[str]) -> None:
    """For a plot with one row for each name, the first on top."""
    width_in = 1.3 if is_narrow(axes.figure) else 2.9
    axes.set_yticks(range(len(names)), [label(name, width_in) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def legend(figure: Figure) -> None:
    """One for the whole figure, under it, in as many columns as fit."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
    for across in range(len(entries), 0, -1):
        key = figure.legend(entries.values(), [*entries], loc="outside lower center", ncols=across)
        if across == 1 or key.get_window_extent().width <= figure.bbox.width:
            break
        key.remove()
    figure.set_figheight(figure.get_figheight() + 0.2 * (math.ceil(len(entries) / across) - 1))


def left_out(strata: int) -> str:
    """For a caption."""
    return f" The first {MOST_STRATA} of {strata} are drawn." if strata > MOST_STRATA else ""
