"""What a pipeline file may hold. The options of `train` and `fit` come from their own signatures."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from embedbank.models import fit
from embedbank.tables.reading import ReadOptions
from embedbank.trainers.training import train

Names = str | list[str]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, protected_namespaces=())

    def given(self, *without: str) -> dict[str, Any]:
        """The fields that the file sets, so that the library's own defaults hold for the rest."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set.difference(without))}


_Reading: Any = create_model(
    "_Reading", __base__=Strict, **{name: (kind, None) for name, kind in ReadOptions.__annotations__.items()}
)  # type: ignore[call-overload]


class Origin(_Reading):
    """Where rows come from. A `query` is DuckDB SQL over the `sources`, or with `url` the database's own SQL."""

    file: Names | None = None
    first_of: list[str] | None = None
    url: str | None = None
    source: str | None = None
    sklearn: str | None = None
    timezone: str | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        origins = (self.file, self.first_of, self.query, self.source, self.sklearn)
        if sum(origin is not None for origin in origins) != 1 or (self.url and not self.query):
            raise ValueError("give exactly one of file, first_of, query (with url for a database), source or sklearn")
        return self

    @property
    def reading(self) -> dict[str, Any]:
        return {name: value for name, value in self.given().items() if name in ReadOptions.__annotations__}


class Source(Origin):
    """Rows that queries name. `ids` keeps IDs from being read as numbers, and `times` insists on times."""

    ids: Names = Field(default_factory=list)
    times: Names = Field(default_factory=list)


class Table(Origin):
    """`key` makes a table of features, and `ids` one of events."""

    key: Names | None = None
    ids: Names | None = None
    time: str | None = None
    known_at: str | None = None
    delay: str | int | None = None
    ttl: str | int | None = None
    owner: str | None = None
    description: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.key is None) == (self.ids is None):
            raise ValueError("give either key, for snapshots of entities, or ids, for events")
        if self.ids is not None and self.ttl is not None:
            raise ValueError("events have no ttl; a window's `over` limits how far back it looks")
        return self


class Labels(Origin):
    target: Names | None = None
    time: str | None = None
    known_at: str | None = None
    horizon: str | int | None = None
    ids: Names = Field(default_factory=list)


def _options_of(verb: Callable[..., Any]) -> dict[str, Any]:
    """A verb's keyword options as optional fields."""
    parameters = inspect.signature(verb, eval_str=True).parameters.values()
    return {one.name: (one.annotation, None) for one in parameters if one.kind is one.KEYWORD_ONLY}


_TRAINING: dict[str, Any] = _options_of(train) | {"method": (str | None, None), "labels": (str | None, None)}
# Further fields are the method's own options, which `loading` checks by name.
Embedding: Any = create_model("Embedding", __base__=Strict, __cls_kwargs__={"extra": "allow"}, **_TRAINING)
Model: Any = create_model("Model", __base__=Strict, labels=(str, ...), report=(str | None, None), **_options_of(fit))


class TrainingSet(Strict):
    labels: str
    features: list[str | dict[str, Any]]
    keys: dict[str, str] | None = None
    full_names: bool = False
    allow_leakage: bool = False
    at: Any = None
    engine: Literal["local", "ray"] = "local"
    out: str | None = None


class Simulation(Strict):
    """The simulated telecom, whose files then stand in for `--data`."""

    size: Literal["small", "full"] = "small"
    seed: Annotated[int, Field(ge=0)] = 0


class Pipeline(Strict):
    description: str | None = None
    simulate: Simulation | None = None
    sources: dict[str, Source] = Field(default_factory=dict)
    tables: dict[str, Table] = Field(default_factory=dict)
    labels: dict[str, Labels] = Field(default_factory=dict)
    embeddings: dict[str, Embedding] = Field(default_factory=dict)
    models: dict[str, Model] = Field(default_factory=dict)
    training_sets: dict[str, TrainingSet] = Field(default_factory=dict)


SECTIONS: dict[str, Any] = {
    "simulate": Simulation,
    "sources": Source,
    "tables": Table,
    "labels": Labels,
    "embeddings": Embedding,
    "models": Model,
    "training_sets": TrainingSet,
}
