"""Plots as data: an estimator describes its panels, and `present.plots` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass

from indexspan.numerics.arrays import Floats


@dataclass(frozen=True)
class Line:
    """`beyond` is a dotted continuation. Points that are not `joined` have their band drawn as bars."""

    x: Floats
    y: Floats
    label: str = ""
    band: tuple[Floats, Floats] | None = None
    markers: bool = False
    joined: bool = True
    beyond: tuple[Floats, Floats] | None = None


@dataclass(frozen=True)
class Chart:
    """Lines and a cloud of points on common axes. With `x_ticks`, positions 0, 1, … carry those names."""

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line] = ()
    points: tuple[Floats, Floats] | None = None
    x_ticks: Sequence[str] | None = None
    x_reference: float | None = None
    y_reference: float | None = None
    log_y: bool = False
    y_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Intervals:
    """One named row for each estimate, beside a line at zero: a dot on its interval, or a bar where there is none."""

    title: str
    x_label: str
    names: Sequence[str]
    estimate: Floats
    interval: tuple[Floats, Floats] | None = None


Panel = Chart | Intervals
