"""Panels drawn with matplotlib. Importing this module is slow, so others import it where they draw."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from rich.cells import cell_len

from indexspan.errors import InputError, require_count
from indexspan.numerics.arrays import Floats
from indexspan.present.lettering import caption, shorten, text_style
from indexspan.present.panels import Chart, Intervals, Line, Panel

# Okabe and Ito's colours suit colour-blind readers; dashes and markers tell the lines apart in black and white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#222222", "#e69f00", "#56b4e9")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv"
_GREY = "#66717d"

# In inches.
_PANEL_WIDTH, _PANEL_HEIGHT, _ROW_HEIGHT, _LETTER_WIDTH = 4.4, 3.3, 0.19, 0.07
# In letters.
_CAPTION_WIDTH, _SIDE_WIDTH, _NAME_WIDTH, _TICK_ROOM, _MARGIN_ROOM = 46, 36, 33, 48, 7

_MOST_NAMED_ROWS, _MOST_NAMED_TICKS = 60, 16
_MOST_DOTS, _CLOUD_BINS = 20_000, (160, 120)


def draw(panels: Sequence[Panel], ax: Axes | None = None, *, columns: int | None = None) -> Figure:
    """Draw one panel on `ax`, or a grid of panels on a new pyplot figure.

    Parameters
    ----------
    panels : sequence of Chart or Intervals
    ax : matplotlib.axes.Axes, optional
        Where to draw. It holds exactly one panel.
    columns : int, optional
        The number of panels in each row of the grid.
    """
    if ax is not None:
        if len(panels) != 1:
            raise InputError(f"ax holds one plot, but there are {len(panels)}; choose one of them or leave ax out")
        _add_legend(ax, _draw_panel(ax, panels[0]))
        return cast(Figure, ax.get_figure(root=True))

    from matplotlib import pyplot

    shape = _grid_shape(len(panels), columns)
    return _fill(pyplot.figure(layout="constrained"), panels, shape)


def detached_figure(panels: Sequence[Panel], *, columns: int | None = None) -> Figure:
    """The same grid as `draw` gives, for saving: pyplot neither shows it nor keeps it alive."""
    return _fill(Figure(layout="constrained"), panels, _grid_shape(len(panels), columns))


def _grid_shape(n_panels: int, columns: int | None) -> tuple[int, int]:
    if n_panels == 0:
        raise InputError("there is nothing to plot")
    if columns is None:
        columns = 2 if n_panels == 4 else 3
    require_count("columns", columns)
    return math.ceil(n_panels / columns), min(columns, n_panels)


def _fill(figure: Figure, panels: Sequence[Panel], shape: tuple[int, int]) -> Figure:
    rows, columns = shape
    sizes = np.zeros((rows * columns, 3))
    sizes[: len(panels)] = [_size(panel) for panel in panels]
    heights, left_margins, low_margins = sizes.T.reshape(3, rows, columns)
    width = _PANEL_WIDTH * columns + left_margins.max(axis=0).sum()
    figure.set_size_inches(width, heights.max(axis=1).sum() + low_margins.max(axis=1).sum())
    grid = figure.add_gridspec(rows, columns, height_ratios=heights.max(axis=1), wspace=0.05, hspace=0.05)
    axes = [figure.add_subplot(grid[place]) for place in range(len(panels))]
    keys = [_draw_panel(ax, panel) for ax, panel in zip(axes, panels, strict=True)]
    if len(panels) > 1 and len({tuple(line.get_label() for line in key) for key in keys}) == 1:
        _add_legend(figure, keys[0], loc="outside lower center", ncols=3 * columns)
    else:
        for ax, key in zip(axes, keys, strict=True):
            _add_legend(ax, key)
    return figure


def _size(panel: Panel) -> tuple[float, float, float]:
    """The panel's height, and the room that long names need to its left and below it."""
    names = panel.names if isinstance(panel, Intervals) else () if panel.x_ticks is None else panel.x_ticks
    margin = _LETTER_WIDTH * max(0, _widest(names) - _MARGIN_ROOM)
    if isinstance(panel, Intervals):
        return max(_PANEL_HEIGHT, 0.9 + _ROW_HEIGHT * min(len(names), _MOST_NAMED_ROWS)), margin, 0
    return _PANEL_HEIGHT, margin / 2, margin * math.sqrt(0.5)


def _widest(names: Sequence[str]) -> int:
    return min(_NAME_WIDTH, max(map(cell_len, names), default=0))


def _draw_panel(ax: Axes, panel: Panel) -> list[Line2D]:
    """Draw the panel, and return the lines that belong in a legend."""
    ax.set_title(caption(panel.title, _CAPTION_WIDTH), loc="left", fontsize=10.5, **text_style())
    ax.set_xlabel(caption(panel.x_label, _CAPTION_WIDTH), **text_style())
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    ax.locator_params(nbins=6)
    if isinstance(panel, Chart):
        return _draw_chart(ax, panel)
    _draw_intervals(ax, panel)
    return []


def _draw_chart(ax: Axes, chart: Chart) -> list[Line2D]:
    ax.set_ylabel(caption(chart.y_label, _SIDE_WIDTH), **text_style())
    ax.ticklabel_format(scilimits=(-3, 5), useMathText=True)
    if chart.log_y:
        ax.set_yscale("log")
    if chart.points is not None:
        _draw_cloud(ax, *chart.points)
    for draw_rule, position in ((ax.axvline, chart.x_reference), (ax.axhline, chart.y_reference)):
        if position is not None:
            draw_rule(position, color=_GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1.5)
    drawn = [_draw_line(ax, line, place, len(chart.lines)) for place, line in enumerate(chart.lines)]
    if chart.y_range is not None:
        ax.set_ylim(chart.y_range)
    if chart.x_ticks is not None:
        _name_x_ticks(ax, chart.x_ticks)
    elif chart.lines and all(np.all(np.mod(line.x, 1) == 0) for line in chart.lines):
        ax.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True))
    return [artist for artist, line in zip(drawn, chart.lines, strict=True) if line.label]


def _draw_line(ax: Axes, line: Line, place: int, n_lines: int) -> Line2D:
    colour = _COLOURS[place % len(_COLOURS)]
    # Unjoined points at the same position stand side by side.
    x = line.x if line.joined else line.x + (place - (n_lines - 1) / 2) * min(0.12, 0.6 / n_lines)
    if line.band is not None and line.joined:
        ax.fill_between(x, *line.band, color=colour, alpha=0.22, linewidth=0, zorder=1.8)
    elif line.band is not None:
        ax.vlines(x, *line.band, color=colour, linewidth=1.6)
        ax.margins(x=0.2)
    marker = _MARKERS[place % len(_MARKERS)] if line.markers else ""
    dashes = _DASHES[place % len(_DASHES)] if line.joined else ""
    label = shorten(line.label, _NAME_WIDTH)
    drawn = ax.plot(x, line.y, color=colour, linestyle=dashes, linewidth=1.6, marker=marker, ms=4, label=label)[0]
    if line.beyond is not None:
        ax.plot(*line.beyond, color=colour, linestyle=":", linewidth=1.2)
    return drawn


def _draw_cloud(ax: Axes, x: Floats, y: Floats) -> None:
    """Dots that fade as they multiply, then counts on a grid, in which a lone outlier still shows."""
    shown = np.isfinite(x) & np.isfinite(y)
    x, y = x[shown], y[shown]
    if len(x) <= _MOST_DOTS:
        crowd = max(1.0, len(x) / 150)
        size, alpha = 4 / crowd**0.17, 0.6 / crowd**0.35
        ax.plot(x, y, "o", ms=size, mew=0, color=_GREY, alpha=alpha, zorder=1, rasterized=len(x) > 2000)
        return
    counts, x_edges, y_edges = np.histogram2d(x, y, bins=_CLOUD_BINS)
    shades = colors.LinearSegmentedColormap.from_list("cloud", ["#d3d8dd", "#858f9a"])
    mesh = ax.pcolormesh(x_edges, y_edges, np.ma.masked_equal(counts.T, 0), cmap=shades, norm="log", rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()


def _draw_intervals(ax: Axes, panel: Intervals) -> None:
    rows = np.arange(len(panel.names))
    ax.axvline(0, color=_GREY, linewidth=0.8, linestyle=(0, (4, 3)))
    if panel.interval is None:
        ax.use_sticky_edges = False
        ax.barh(rows, panel.estimate, height=0.55, color=_COLOURS[0])
    else:
        ax.hlines(rows, *panel.interval, color=_COLOURS[0], linewidth=1.6)
        ax.plot(panel.estimate, rows, "o", color=_COLOURS[0], ms=5 if len(rows) <= _MOST_NAMED_ROWS else 2)
    ax.ticklabel_format(axis="x", scilimits=(-3, 5), useMathText=True)
    _name_ticks(ax.yaxis, panel.names, _MOST_NAMED_ROWS)
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="y", color="#eceef1")
    ax.set_axisbelow(True)


def _name_x_ticks(ax: Axes, names: Sequence[str]) -> None:
    crowded = min(len(names), _MOST_NAMED_TICKS) * (_widest(names) + 1) > _TICK_ROOM
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    _name_ticks(ax.xaxis, names, _MOST_NAMED_TICKS, **slant)


def _name_ticks(axis: Axis, names: Sequence[str], most: int, **style: Any) -> None:
    """Name positions 0, 1, …, or evenly spaced ones among them where there is no room for all."""
    places = range(0, len(names), max(1, math.ceil(len(names) / most)))
    axis.set_ticks(places, [shorten(names[place], _NAME_WIDTH) for place in places], **text_style(), **style)


def _add_legend(holder: Axes | Figure, lines: Sequence[Line2D], **placing: Any) -> None:
    if not lines:
        return
    # Labels that are passed, rather than collected, may start with an underscore.
    labels = [str(line.get_label()) for line in lines]
    placing.setdefault("ncols", math.ceil(len(lines) / 10))
    legend = holder.legend(lines, labels, edgecolor="none", fontsize=9, handlelength=2.8, **placing)
    # A long legend inside the axes must not squeeze them.
    legend.set_in_layout(isinstance(holder, Figure))
    for text in legend.get_texts():
        text.set(**text_style())
