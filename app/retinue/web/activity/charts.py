"""The geometry of a chart. Positions are percentages, so that it stretches with the page and its text does not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

MAX_LABELS = 5
_FEW = 8  # With no more columns than this, each has its label.
_WIDEST_BAR = 12.0


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    values: Sequence[float | None]


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    tone: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    headline: str
    note: str
    labels: Sequence[str]
    series: Sequence[Series]
    worded: Callable[[float], str]  # In full, for a column's tooltip.
    short: Callable[[float], str]  # For the axis.
    stacked: bool = True  # Otherwise each series stands in front of the one before it.
    whole: bool = True  # Its values are counts, so the axis has no halves.
    ceiling: float | None = None

    @cached_property
    def top(self) -> float:
        """The least round number that holds everything, and has a round half."""
        columns = ([value or 0 for value in column] for column in self._columns)
        highest = max([self.ceiling or 0, *map(sum if self.stacked else max, columns)]) or 1
        power = 10.0 ** math.floor(math.log10(highest))
        tops = (round(step * power, 9) for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10))
        return next(top for top in tops if top >= highest and not (self.whole and top % 2))

    @property
    def is_empty(self) -> bool:
        return not any(map(any, self._columns))

    @property
    def has_legend(self) -> bool:
        """Unless the title says what the one series is."""
        return not self.is_empty and not all(series.name in self.title for series in self.series)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.y(value), self.short(value)) for value in (0, self.top / 2, self.top)]

    @property
    def marks(self) -> list[tuple[float, str]]:
        """Some of the labels, evenly spaced."""
        count = len(self.labels)
        step = 1 if count <= _FEW and max(map(len, self.labels), default=0) < 6 else math.ceil(count / MAX_LABELS)
        return [(self._middle(index), self.labels[index]) for index in range(step // 2, count, step)]

    def y(self, value: float) -> float:
        return round(100 - 100 * value / self.top, 2)

    def columns(self) -> list[tuple[Box, str, list[Box]]]:
        """For each: the area that shows its tooltip, the tooltip, and its bars."""
        found = []
        for index, column in enumerate(self._columns):
            slot = 100 / len(self.labels)
            middle = self._middle(index)
            width = round(min(slot * 0.72, _WIDEST_BAR), 2)
            base = 0.0
            bars = []
            lines = [self.labels[index]]
            for series, value in zip(self.series, column, strict=True):
                if value is not None and (value or len(column) == 1):
                    lines.append(f"{series.name}: {self.worded(value)}")
                if value:
                    height = round(max(100 * value / self.top, 0.8), 2)
                    bars.append(
                        Box(round(middle - width / 2, 2), round(100 - base - height, 2), width, height, series.tone)
                    )
                    base += height if self.stacked else 0
            found.append((Box(round(index * slot, 2), 0, round(slot, 2), 100), "\n".join(lines), bars))
        return found

    @cached_property
    def _columns(self) -> list[tuple[float | None, ...]]:
        return list(zip(*(series.values for series in self.series), strict=True))

    def _middle(self, index: int) -> float:
        return round(100 * (index + 0.5) / len(self.labels), 2)


def compact(number: float) -> str:
    """Such as 1.2M."""
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{letter}"
    return f"{number:.3g}" if number >= 0.001 else f"{number:f}".rstrip("0").rstrip(".")
