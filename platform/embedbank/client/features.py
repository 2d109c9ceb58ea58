"""Features as a request carries them: text, or the mappings that pipelines use."""

import json
from collections.abc import Mapping

from embedbank.client.connection import plain_value, unsendable
from embedbank.embeddings.releases import Release
from embedbank.errors import InputError, shown
from embedbank.joins.features import Feature, to_mapping
from embedbank.tables.revisions import Table
from embedbank.tables.times import duration, format_duration


def spell(feature: object) -> object:
    """Write a feature as text or a mapping. What is no feature goes as it is, for the server to refuse."""
    spelt = to_mapping(feature) if isinstance(feature, Feature) else feature
    for part in spelt.values() if isinstance(spelt, Mapping) else [spelt]:
        if isinstance(part, Table | Release):
            raise InputError(f"A client asks for tables and embeddings by name; got {shown(part)}.")
    if not isinstance(spelt, Mapping):
        return spelt
    lengths = [name for name in ("over", "half_life") if spelt.get(name) is not None]
    return {**spelt, **{name: format_duration(duration(spelt[name])) for name in lengths}}


def features_json(request: object) -> str:
    """Python's own writer keeps an infinite bound in `where`, which orjson would turn into null."""
    try:
        return json.dumps(request, default=plain_value)
    except (TypeError, ValueError) as error:
        raise unsendable(error) from error
