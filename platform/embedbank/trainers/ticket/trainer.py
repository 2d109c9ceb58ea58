"""The fit of a ticket embedding at one cut-off."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools, Float32s, Json
from embedbank.embeddings.versions import ENCODER, SNAPSHOT_AT, Version
from embedbank.joins.encoders.reading import entities
from embedbank.joins.encoders.ticket import Linear, TicketEncoder, combined_width
from embedbank.joins.encoders.ticket_cache import TextVectors
from embedbank.learning.columns import decoded, is_missing
from embedbank.learning.leakage import label_sets
from embedbank.learning.vocabulary import same_type
from embedbank.tables.matching import match
from embedbank.tables.times import format_instant
from embedbank.trainers.decomposition import reduce
from embedbank.trainers.protocol import Learned, TooLittleData, TrainingData
from embedbank.trainers.sources import known_labels
from embedbank.trainers.ticket.adapting import adapt_to_duplicates, adapt_to_labels
from embedbank.trainers.ticket.parts import Inputs, choose_roles, default_weights, fit_parts, part_name

SAMPLED_TICKETS = 50_000
"""Parameters are fitted on at most this many tickets, and on this many of the latest labels or duplicates."""
FEWEST_DUPLICATES = 10


@dataclass(frozen=True)
class TicketTrainer:
    """`data` holds the labels or the pairs of `duplicates`, if any. The tickets come from the table.

    `copies_history` says that an embedding of the tickets' IDs learned from timed rows.
    """

    inputs: Inputs
    dim_limit: int | None
    duplicates: str | None
    copies_history: bool
    rotate = False

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        """Fit an encoder, on the axes of `start` if there is one. The vectors are a snapshot at the cut-off."""
        inputs = self.inputs
        table = inputs.table
        random = data.random()
        keys = entities([table], inputs.key, data.as_of - 1)
        keys, tickets = self._rows_of(keys, data.as_of)
        if not len(keys):
            raise TooLittleData(f"Table {table.name!r} had no row before {format_instant(data.as_of)}.")
        sampled = random.permutation(len(keys))[:SAMPLED_TICKETS]
        sample = tickets.take(sampled)

        roles = choose_roles(inputs, sample) if start is None else start.info["columns"]
        copied = self._visible_embeddings(data.as_of)
        parts = fit_parts(inputs, roles, sample, copied, data.as_of)
        if not parts:
            raise TooLittleData(
                f"No column of {table.name!r} has text, numbers or recurring values. Name text in text."
            )
        encoder = TicketEncoder(table.name, inputs.key, parts, default_weights(parts), [], combined_width(parts))
        if encoder.meaning is not None:
            TextVectors(table, encoder.meaning, inputs.model).fill()
        if data.labels is not None:
            encoder = self._adapted_to_labels(encoder, data, random)
        elif self.duplicates is not None:
            encoder = self._adapted_to_duplicates(encoder, data, keys.take(sampled), sample)
        if self.dim_limit is not None:
            earlier = start and TicketEncoder.from_bytes(start.attachment(ENCODER)).steps[-1]
            projection = earlier or _fit_projection(encoder.vectors(table, sample), self.dim_limit, random)
            encoder = replace(encoder, steps=[*encoder.steps, projection], dim=self.dim_limit)

        vectors = encoder.vectors(table, tickets)
        found = vectors.any(axis=1)
        if not found.all():
            keys = keys.filter(found)
            vectors = vectors[found]
        entries, attachments = label_sets.learned_from(None, inputs.key, copied)
        info = self._info(encoder, data) | {"columns": roles} | ({"label_set": entries} if entries else {})
        return Learned(keys, vectors, np.zeros(encoder.dim), info, attachments | {ENCODER: encoder.to_bytes()})

    def _rows_of(self, keys: pa.Array, as_of: int) -> tuple[pa.Array, pa.Table]:
        """Return those of the keys that had a row just before `as_of`, and their rows."""
        rows, found = self._match(keys, as_of)
        return keys.filter(found), rows.filter(found)

    def _match(self, keys: pa.Array, as_of: int) -> tuple[pa.Table, Bools]:
        inputs = self.inputs
        matched = match(inputs.table, (inputs.key,), [keys], np.full(len(keys), as_of - 1))
        return pa.table(matched.picked.columns(inputs.columns), inputs.columns), matched.found

    def _visible_embeddings(self, as_of: int) -> list[Version]:
        versions = []
        for join in self.inputs.embeddings:
            version = join.embedding.at(as_of)
            if version is None:
                first = format_instant(join.embedding.versions[0].as_of_ns)
                raise TooLittleData(
                    f"The feature {join.embedding.name!r} is as of {first}, after the cut-off {format_instant(as_of)}. "
                    "Give a later as_of, or train that embedding as of an earlier time."
                )
            versions.append(version)
        return versions

    def _adapted_to_labels(
        self, encoder: TicketEncoder, data: TrainingData, random: np.random.Generator
    ) -> TicketEncoder:
        has_row = ~np.all([is_missing(data.rows[column]) for column in encoder.reads], axis=0)
        if not has_row.any():
            raise TooLittleData(
                f"No label has a row in {encoder.table!r} at its time. Check that their {encoder.key} agree, and that "
                "a label's time is not before its ticket is known."
            )
        order = np.flatnonzero(has_row)
        if data.known is None:
            order = random.permutation(order)
        labels = known_labels(data.take(order[-SAMPLED_TICKETS:]), "a ticket embedding")
        return adapt_to_labels(encoder, self.inputs.table, labels.rows, labels.targets, random)

    def _adapted_to_duplicates(
        self, encoder: TicketEncoder, data: TrainingData, keys: pa.Array, sample: pa.Table
    ) -> TicketEncoder:
        ids = same_type(*(decoded(data.rows[column][-SAMPLED_TICKETS:]) for column in data.ids))
        (firsts, has_first), (seconds, has_second) = (self._match(column, data.as_of) for column in ids)
        usable = has_first & has_second & ~np.asarray(pc.equal(*ids).fill_null(True))
        if usable.sum() < FEWEST_DUPLICATES:
            raise TooLittleData(
                f"Only {usable.sum()} pairs of stored tickets were known as duplicates in time, and at least "
                f"{FEWEST_DUPLICATES} are needed. Give a later as_of, or leave out duplicates."
            )
        others = sample.filter(pc.invert(pc.is_in(*same_type(keys, pa.concat_arrays(ids)))))
        return adapt_to_duplicates(encoder, self.inputs.table, firsts.filter(usable), seconds.filter(usable), others)

    def _info(self, encoder: TicketEncoder, data: TrainingData) -> Json:
        table = self.inputs.table
        used = (encoder.key, *encoder.reads, *table.definition.given_times)
        info: Json = {
            ENCODER: {"kind": "ticket", "reads": {table.name: [encoder.key, *encoder.reads]}},
            "model": encoder.meaning and encoder.meaning.model,
            "weights": {part_name(part): weight for part, weight in zip(encoder.parts, encoder.weights, strict=True)},
            "left_out": [column for column in table.schema.names if column not in used and self.inputs.is_whole_row],
        }
        if self.copies_history:
            info["timed"] = True
        learned_nothing = not (self.inputs.is_whole_row or encoder.steps)
        return info | ({SNAPSHOT_AT: data.as_of} if learned_nothing and data.known is not None else {})


def _fit_projection(vectors: Float32s, dim: int, random: np.random.Generator) -> Linear:
    """Fit a PCA to the rows that have a vector."""
    vectors = vectors[vectors.any(axis=1)]
    if dim > min(len(vectors) - 1, vectors.shape[1]):
        raise TooLittleData(
            f"dim={dim} is too many for {len(vectors):,} texts or rows known in time, of {vectors.shape[1]} dimensions "
            "each. Lower dim, leave it out, or give a later as_of."
        )
    centre = vectors.mean(axis=0)
    return Linear(centre, reduce(vectors, dim, random, centre=True).directions(vectors - centre))
