"""The trade of class retention against diversity."""

from collections.abc import Mapping, Sequence

Point = tuple[float, float]
"""Retention and diversity."""


def point(values: Mapping[str, float], names: Mapping[str, str]) -> Point:
    return values[names["retention"]], values[names["diversity"]]


def front(points: Sequence[Point]) -> list[int]:
    """The places of the points that no other beats on both, from the highest retention down."""
    kept: list[int] = []
    for place in sorted(range(len(points)), key=points.__getitem__, reverse=True):
        if not kept or points[place][1] > points[kept[-1]][1]:
            kept.append(place)
    return kept


def recommend(points: Sequence[Point], retention: float) -> int:
    """The place of the most diverse point that reaches the retention or, if none does, of the nearest."""
    places = front(points)
    return max((place for place in places if points[place][0] >= retention), key=places.index, default=places[0])


def crosses(points: Sequence[Point], retention: float) -> bool:
    """Whether the front has points on both sides of the retention. Only then is `variety_at` a true reading."""
    places = front(points)
    return points[places[-1]][0] <= retention <= points[places[0]][0]


def variety_at(points: Sequence[Point], retention: float) -> float:
    """The diversity at which the front crosses the retention, or minus the shortfall where it never gets there.

    Reading between two points keeps the score from jumping when one of them slips across the line.
    """
    places = front(points)
    chosen = recommend(points, retention)
    kept, variety = points[chosen]
    if kept < retention:
        return kept - retention
    if chosen == places[-1]:
        return variety
    less_kept, more_variety = points[places[places.index(chosen) + 1]]
    return variety + (more_variety - variety) * (kept - retention) / (kept - less_kept)
