"""Taking erased keys out of a saved model: its per-ID parameters, the labels that it keeps, and its features' names.

What it learned from all rows together stays, so it predicts for an erased key as for one that it never saw.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import orjson
import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.errors import ConflictError, EmbedbankError
from embedbank.joins.erasing import column_pairs, embedding_keys, without_filter_values
from embedbank.models.ensemble.stacking import Ensemble
from embedbank.models.features.encodings import LabelStatistics
from embedbank.models.features.formulas import Tree
from embedbank.models.learners.erasing import LearnerEraser
from embedbank.storage.files import Files
from embedbank.storage.packing import pack, pack_table, unpack, unpack_table
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags
from embedbank.tables.erased import ErasedKeys, erased_keys


@dataclass(frozen=True)
class ErasedModel:
    """A model's new `info`, those of its `parts` that changed, and the `count` of rows and parameters removed."""

    info: Json
    parts: dict[str, bytes]
    count: int


def model_without(files: Files, info: Json, erased: ErasedKeys) -> ErasedModel:
    """Take erased keys out of the model that has this `info`."""
    recipe = _Recipe(info["recipe"], erased)
    classes = erased[info["target"]].masked(info["classes"])
    lost_classes = [code for code, value in enumerate(info["classes"]) if value != classes[code]]
    erasers: dict[str, Callable[[bytes], tuple[bytes, int]]] = {
        "ensemble": lambda data: _ensemble(data, erased, recipe.renamed),
        "statistics": lambda data: _statistics(data, erased),
        "sample": lambda data: _sample(data, erased, lost_classes),
        "report": lambda data: _report(data, recipe.renamed),
        "text": lambda data: (data, 0),  # Weights of hashed terms, learned from all texts together.
    }
    parts = {}
    total = len(recipe.renamed) + recipe.filters + len(lost_classes)
    for part, file in info["parts"].items():
        if part not in erasers:
            raise EmbedbankError(f"Keys cannot be erased from a model's part {part!r}. Nothing was erased.")
        data, count = erasers[part](files.checked(file).read_bytes())
        if count:
            parts[part] = data
            total += count
    return ErasedModel(info | {"recipe": recipe.saved, "classes": classes}, parts, total)


def check_no_erased_key(store: Repository, db: sa.Connection, name: str, info: Json) -> None:
    """Refuse to save a model that holds an erased key, and remove those of its stored parts that do."""
    erased = erased_keys(store)
    if not erased:
        return
    erased = erased.also_named(column_pairs(info["recipe"]["plan"], embedding_keys(db)))
    model = model_without(store.files, info, erased)
    for part in model.parts:
        store.files.path(info["parts"][part]).unlink()
    if model.count:
        raise ConflictError(
            f"The model {name!r} was not saved, since it holds an erased key. If keys were erased during the fit, run "
            "it again. If the labels hold them under another column name, erase them under that name too."
        )


class _Recipe:
    """A saved recipe in which no flag or filter tests for an erased key, and no column is named after one.

    Attributes:
        saved: The new recipe.
        renamed: The new text for each name or label that changed.
        filters: How many of the plan's features had such a filter.
    """

    def __init__(self, recipe: Json, erased: ErasedKeys) -> None:
        self.renamed: dict[str, str] = {}
        self._erased = erased
        self._filtered: dict[str, list[object]] = {}  # The keys that each feature's filter listed, by its name.
        self._outputs: dict[str, str] = {}
        features = [self._feature(place, join) for place, join in enumerate(recipe["plan"]["features"])]
        self.filters = len(self._filtered)
        columns = []
        formulas = []
        for place, (column, tree) in enumerate(zip(recipe["columns"], recipe["formulas"], strict=True)):
            stand_in = f"(erased {place})"
            columns.append(self._column(column, list(self._keys(tree)), stand_in))
            formulas.append(self._tree(tree, stand_in))
        plan = recipe["plan"] | {"features": features}
        self.saved = recipe | {"columns": columns, "formulas": formulas, "plan": plan}

    def _feature(self, place: int, saved: Json) -> Json:
        join, keys = without_filter_values(saved, self._erased)
        if not keys:
            return saved
        name = join["name"]
        self._filtered[name] = keys
        if name.startswith("_eb_"):  # A window that the fit planned is named after its options.
            self._outputs[name] = f"_eb_erased {place}"
        return join | {"name": self._outputs.get(name, name)}

    def _keys(self, tree: Tree) -> Iterator[object]:
        """The erased keys that a formula tests for."""
        match tree:
            case ["is", str(name), value]:
                yield from [value] if value in self._erased[name] else []
            case [_, *arguments]:
                for argument in arguments:
                    yield from self._keys(argument)
            case str():
                yield from self._filtered.get(tree, ())

    def _tree(self, tree: Tree, stand_in: str) -> Tree:
        match tree:
            case ["is", str(name), value]:
                return ["is", name, stand_in if value in self._erased[name] else value]
            case [operation, *arguments]:
                return [operation, *(self._tree(argument, stand_in) for argument in arguments)]
        return self._outputs.get(tree, tree) if isinstance(tree, str) else tree

    def _column(self, column: Json, keys: list[object], stand_in: str) -> Json:
        """The fit spells a test for a value as "column = value", at the end of a name or before a comma."""
        for text in (column["name"], column["label"]) if keys else ():
            spelt = "|".join(re.escape(str(key)) for key in keys)
            new = re.sub(rf"(?<= = )({spelt})(?=,|$)", stand_in, text)
            if new != text:
                self.renamed[text] = new
        return column | {field: self.renamed.get(column[field], column[field]) for field in ("name", "label")}


def _ensemble(data: bytes, erased: ErasedKeys, renamed: Mapping[str, str]) -> tuple[bytes, int]:
    ensemble = Ensemble.from_bytes(data)
    eraser = LearnerEraser(erased, renamed)
    members = {name: eraser.erase(member).to_bytes() for name, member in ensemble.members.items()}
    return pack(unpack(data)[0], members), eraser.count + len(ensemble.names & renamed.keys())


def _statistics(data: bytes, erased: ErasedKeys) -> tuple[bytes, int]:
    statistics = LabelStatistics.from_bytes(data)
    kept = ~erased.screen(statistics.ids)[1]
    if kept.all():
        return data, 0
    ids = statistics.ids.filter(flags(kept))
    left = replace(statistics, ids=ids, known=statistics.known[kept], residuals=statistics.residuals[kept])
    return left.to_bytes(), int((~kept).sum())


def _sample(data: bytes, erased: ErasedKeys, lost_classes: list[int]) -> tuple[bytes, int]:
    document, arrays = unpack(data)
    given = unpack_table(arrays.pop("rows"))
    rows, dropped = erased.screen(given)
    of_lost_class = np.isin(arrays["y"], lost_classes)
    count = int((erased.holding(given) | of_lost_class).sum())
    if not count:
        return data, 0
    kept = ~(dropped | of_lost_class)
    arrays = {name: values[kept] for name, values in arrays.items()}
    return pack(document, {"rows": pack_table(rows.filter(flags(kept))), **arrays}), count


def _report(data: bytes, renamed: Mapping[str, str]) -> tuple[bytes, int]:
    """A report's notes may name features."""
    report: Any = orjson.loads(data)
    notes = report["notes"]
    for old, new in renamed.items():
        notes = [note.replace(old, new) for note in notes]
    return orjson.dumps(report | {"notes": notes}), int(notes != report["notes"])
