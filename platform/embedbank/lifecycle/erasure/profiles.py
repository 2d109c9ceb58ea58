"""Erasing from a profile's parameters, which know an ID if it is one of those that its entities' rows are about."""

import re
from dataclasses import replace

import numpy as np

from embedbank.joins.encoders.columns import Axis
from embedbank.joins.encoders.event_summary import EventSummary
from embedbank.joins.encoders.profile import Profile, Summary
from embedbank.tables.erased import ErasedKeys
from embedbank.trainers.profile.topics import NAMED_LENGTH


def profile_without(profile: Profile, erased: ErasedKeys) -> tuple[Profile, int]:
    """Return the profile without the erased IDs, and how many it knew. The other IDs and the axes keep their places."""
    known = {
        f"{summary.table}: {category.name}": [value for value in category.values if value in erased[category.name]]
        for summary in profile.summaries
        for category in summary.categories
    }
    summaries = [_summary(summary, erased, known) for summary in profile.summaries]
    return replace(profile, summaries=summaries, axes=_axes(profile.axes, known)), sum(map(len, known.values()))


def _summary(summary: Summary, erased: ErasedKeys, known: dict[str, list[int | str]]) -> Summary:
    categories = [replace(one, values=erased[one.name].masked(one.values)) for one in summary.categories]
    if not isinstance(summary, EventSummary):
        return replace(summary, categories=categories)
    loadings = summary.loadings.copy()
    loadings[np.array([value in erased[one.name] for one in summary.categories for value in one.values], bool)] = 0
    return replace(summary, categories=categories, loadings=loadings, topics=_axes(summary.topics, known))


def _axes(axes: list[Axis], known: dict[str, list[int | str]]) -> list[Axis]:
    """An axis of a column's group is named "GROUP = a", or "GROUP like a, b, c" with each value cut short."""
    renamed = []
    for place, axis in enumerate(axes):
        tail = axis.name.removeprefix(axis.group)
        for value in map(str, known.get(axis.group, ())):
            spelt = f"{re.escape(value)}|{re.escape(value[:NAMED_LENGTH])}"
            tail = re.sub(rf"(^ = |^ like |, )({spelt})(?=,| \(|$)", rf"\1(erased {place})", tail)
        renamed.append(replace(axis, name=axis.group + tail) if axis.name.startswith(axis.group) else axis)
    return renamed
