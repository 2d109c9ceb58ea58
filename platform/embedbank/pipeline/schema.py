"""What a pipeline file may hold. The options of `train` and `fit` come from their own signatures."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    create_model,
    field_validator,
    model_validator,
)

from embedbank.aliases import Json, Time
from embedbank.arguments import Between, checked_value
from embedbank.errors import InputError
from embedbank.joins.training_sets.make_labels import make_labels
from embedbank.models import fit
from embedbank.pipeline.telecom import Size
from embedbank.tables.reading import ReadOptions
from embedbank.trainers.train import train

Names = str | list[str]
Path = Annotated[str, Field(min_length=1)]
Paths = Annotated[list[Path], Field(min_length=1)]

NOTES = ("owner", "description")
OUTPUTS = ("report", "out")
_ORIGINS = ("file", "first_of", "query", "source", "sklearn", "outcome")


class Strict(BaseModel):
    """A mapping that refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, protected_namespaces=())

    def given(self, *without: str) -> Json:
        """The fields that the file sets, so that the library's own defaults hold for the rest."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set.difference(without))}


class Spec(Strict):
    """An entry of a section. Its values must pass the checks that the same arguments would in Python."""

    def options(self) -> Json:
        """The given fields that decide what a step makes."""
        options = self.given(*OUTPUTS, *NOTES, "force", "refit_on_new_data")
        if options.get("space") != "new":
            options.pop("space", None)
        return options

    def notes(self) -> dict[str, str]:
        """The owner and description, where given."""
        return {part: value for part, value in self.given().items() if part in NOTES and value is not None}

    @field_validator("*", mode="wrap")
    @classmethod
    def _as_an_argument(cls, value: object, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> object:
        name = str(info.field_name)
        valid = validate(value)
        if value is not None and name in cls.model_fields:
            try:
                checked_value(name, value, cls.model_fields[name].rebuild_annotation())
            except InputError as error:  # Pydantic gives a ValueError its place in the file.
                raise ValueError(str(error).removesuffix(".")) from error
        return valid


_READING: Json = {name: (kind, None) for name, kind in get_type_hints(ReadOptions, include_extras=True).items()}
_Reading: Any = create_model("_Reading", __base__=Spec, **_READING)


class RowsSpec(_Reading):
    """Where rows come from. A `query` is DuckDB SQL over the `sources`, or with `url` the database's own SQL."""

    file: Path | Paths | None = None
    first_of: Paths | None = None
    url: str | None = None
    source: str | None = None
    sklearn: str | None = None
    timezone: str | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        origins = [name for name in _ORIGINS if name in type(self).model_fields]
        if sum(getattr(self, name) is not None for name in origins) != 1 or (self.url and not self.query):
            choices = ", ".join(origins[:-1]).replace("query", "query (with url for a database)")
            raise ValueError(f"give exactly one of {choices} or {origins[-1]}")
        return self

    @property
    def reading(self) -> Json:
        return {name: value for name, value in self.given().items() if name in ReadOptions.__annotations__}


class SourceSpec(RowsSpec):
    """Rows that queries name. `ids` keeps IDs from being read as numbers, and `times` insists on times."""

    ids: Names = Field(default_factory=list)
    times: Names = Field(default_factory=list)


class TableSpec(RowsSpec):
    """`key` makes a table of features, and `ids` one of events."""

    key: Names | None = None
    ids: Names | None = None
    time: str | None = None
    known_at: str | None = None
    delay: str | int | None = None
    ttl: str | int | None = None
    unique: Names | None = None
    join: str | list[str | Json] | None = None
    owner: str | None = None
    description: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.key is None) == (self.ids is None):
            raise ValueError("give either key, for snapshots of entities, or ids, for events")
        if self.ids is not None and self.ttl is not None:
            raise ValueError("events have no ttl; a window's `over` limits how far back it looks")
        return self


def _options_of(verb: Callable[..., object]) -> Json:
    """A verb's keyword options as optional fields."""
    parameters = inspect.signature(verb, eval_str=True).parameters.values()
    return {option.name: (option.annotation, None) for option in parameters if option.kind is option.KEYWORD_ONLY}


class _Labels(RowsSpec):
    """A label set: rows with outcomes and the roles of their columns, or an `outcome` for `make_labels`."""

    outcome: Json | list[Json] | None = None
    target: Names | None = None
    time: str | None = None
    known_at: str | None = None
    horizon: str | int | None = None
    ids: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _read_or_made(self) -> Self:
        given = self.model_fields_set
        if self.outcome is None:
            if stray := sorted(given.intersection(MAKING_LABELS) - {"timezone"}):
                raise ValueError(f"{stray[0]} is for labels that are made from an outcome")
        elif stray := sorted(given - {"outcome", "target", *MAKING_LABELS}):
            raise ValueError(f"labels that are made from an outcome take no {stray[0]}")
        elif "every" not in given:
            raise ValueError("an outcome needs every, such as `every: month`")
        return self


MAKING_LABELS = _options_of(make_labels)
LabelsSpec: Any = create_model("LabelsSpec", __base__=_Labels, **MAKING_LABELS)


class _Training(Spec):
    """Further fields are the method's own options, which `loading` checks."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = self.given()
        sources = [given[name] for name in ("labels", "events", "table") if given.get(name) is not None]
        if given.get("method") == "profile":
            if not given.get("events") or given.get("labels"):
                raise ValueError("a profile learns from events, so give those and no labels")
        elif given.get("method") == "ticket":
            if bool(given.get("events")) == bool(given.get("table")):
                raise ValueError("a ticket embedding reads one table, so give either events or table")
        elif len(sources) != 1 or not isinstance(sources[0], str):
            raise ValueError("give exactly one of labels, events or table; only `method: profile` reads several tables")
        return self


class _Fitting(Spec):
    labels: str
    report: Path | None = None
    refit_on_new_data: bool = True


_TRAINING: Json = _options_of(train) | dict.fromkeys(("method", "labels"), (str | None, None))
_TRAINING |= dict.fromkeys(("events", "table"), (Names | None, None))
EmbeddingSpec: Any = create_model("EmbeddingSpec", __base__=_Training, **_TRAINING)
ModelSpec: Any = create_model("ModelSpec", __base__=_Fitting, **_options_of(fit))


class TrainingSetSpec(Spec):
    """A training set to save, and with `out` to write as a file."""

    labels: str
    features: list[str | Json]
    keys: dict[str, str] | None = None
    full_names: bool = False
    allow_leakage: bool = False
    at: Time | None = None
    engine: Literal["local", "ray"] = "local"
    out: Path | None = None


class ScoresSpec(Spec):
    """Predictions for all current entities, which are recorded. The entry's name is the model's."""

    active: str | Json | None = None
    allow_stale: bool = False
    engine: Literal["local", "ray"] = "local"
    out: Path | None = None


class MonitorSpec(Spec):
    """A look at how a model and its tables have fared. The entry's name is the model's."""

    labels: str | None = None
    every: str = "month"
    start: Time | None = None
    timezone: str | None = None
    report: Path | None = None


class SimulationSpec(Spec):
    """The simulated telecom, whose files then stand in for `--data`."""

    size: Size = "small"
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0


class Pipeline(Strict):
    """A whole file."""

    name: str | None = None
    description: str | None = None
    at: Time | None = None
    simulate: SimulationSpec | None = None
    sources: dict[str, SourceSpec] = Field(default_factory=dict)
    tables: dict[str, TableSpec] = Field(default_factory=dict)
    labels: dict[str, LabelsSpec] = Field(default_factory=dict)
    embeddings: dict[str, EmbeddingSpec] = Field(default_factory=dict)
    models: dict[str, ModelSpec] = Field(default_factory=dict)
    training_sets: dict[str, TrainingSetSpec] = Field(default_factory=dict)
    scores: dict[str, ScoresSpec] = Field(default_factory=dict)
    monitors: dict[str, MonitorSpec] = Field(default_factory=dict)


SECTIONS: dict[str, type[Spec]] = {
    "simulate": SimulationSpec,
    "sources": SourceSpec,
    "tables": TableSpec,
    "labels": LabelsSpec,
    "embeddings": EmbeddingSpec,
    "models": ModelSpec,
    "training_sets": TrainingSetSpec,
    "scores": ScoresSpec,
    "monitors": MonitorSpec,
}
