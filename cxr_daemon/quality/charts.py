"""Line charts as inline SVG. Their colours come from the page's style sheet, by class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 22, 10, 42
_SHARES = [(step / 5, f"{step / 5:.0%}") for step in range(6)]

Ticks = Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float | None = None
    high: float | None = None
    note: str = ""
    """Shown when the pointer rests on the point."""


@dataclass(frozen=True)
class Series:
    points: Sequence[Point]
    style: str = "first"
    """The class of its marks: `first`, `second` or `guide`."""
    line: bool = True
    dots: bool = True


@dataclass(frozen=True)
class Axis:
    """An axis runs from its first tick to its last."""

    title: str
    ticks: Ticks = tuple(_SHARES)

    def share(self, value: float) -> float:
        first, last = self.ticks[0][0], self.ticks[-1][0]
        if first == last:
            return 0.5
        return (value - first) / (last - first)


def ticks_up_to(highest: float) -> Ticks:
    """Return four to six round numbers that start at 0 and reach the highest value."""
    unit = 10 ** math.floor(math.log10(max(highest, 0.5) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= highest)
    return [(step * index, f"{step * index:,.10g}") for index in range(max(math.ceil(highest / step), 1) + 1)]


def chart(title: str, across: Axis, up: Axis, series: Sequence[Series], size: tuple[int, int] = (400, 340)) -> Markup:
    width, height = size
    right, bottom = width - _RIGHT, height - _BOTTOM

    def x(value: float) -> str:
        return f"{_LEFT + across.share(value) * (right - _LEFT):.1f}"

    def y(value: float) -> str:
        return f"{bottom - up.share(value) * (bottom - _TOP):.1f}"

    parts = []
    for value, text in up.ticks:
        parts.append(_tag("line", x1=_LEFT, x2=right, y1=y(value), y2=y(value), class_="grid"))
        parts.append(_tag("text", text, x=_LEFT - 6, y=y(value), dy=4, text_anchor="end"))
    parts += [_tag("text", text, x=x(value), y=bottom + 17, text_anchor="middle") for value, text in across.ticks]
    parts.append(_tag("text", across.title, x=(_LEFT + right) / 2, y=height - 5, text_anchor="middle"))
    turned = f"translate(11 {(_TOP + bottom) / 2}) rotate(-90)"
    parts.append(_tag("text", up.title, transform=turned, text_anchor="middle"))
    for each in series:
        marks = []
        if each.line:
            marks.append(_tag("polyline", points=" ".join(f"{x(at.x)},{y(at.y)}" for at in each.points), fill="none"))
        for at in each.points:
            if at.low is not None and at.high is not None:
                marks.append(_tag("line", x1=x(at.x), x2=x(at.x), y1=y(at.low), y2=y(at.high), class_="interval"))
            if each.dots:
                marks.append(_tag("circle", _tag("title", at.note), cx=x(at.x), cy=y(at.y), r=3.5))
        parts.append(_tag("g", Markup().join(marks), class_=each.style))
    box = f"0 0 {width} {height}"
    return _tag("svg", Markup().join(parts), viewBox=box, class_="chart", role="img", aria_label=title)


def _tag(name: str, content: str = "", **attributes: object) -> Markup:
    """Write an element, with its content and attributes escaped."""
    pairs = (Markup(' {}="{}"').format(key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items())
    return Markup("<{0}{1}>{2}</{0}>").format(name, Markup().join(pairs), content)
