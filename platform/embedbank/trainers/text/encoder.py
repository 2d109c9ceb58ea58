"""Running a pretrained sentence-transformers model on each distinct text, in batches that need little padding."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank import progress
from embedbank.aliases import Float32s, Int64s
from embedbank.errors import InputError, require

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

TEXTS_AT_ONCE = 2048
"""How many texts are tokenised together to be sorted by length."""


def encode(texts: pa.Array, model: str, device: str, batch_size: int) -> Float32s:
    """Return a vector of length 1 for each text, and NaNs for a null."""
    encoder = _encoder(model, device)
    coded = texts.dictionary_encode()
    order = np.argsort(pc.binary_length(coded.dictionary).to_numpy(), kind="stable")
    vectors = np.full((len(order) + 1, encoder.get_embedding_dimension()), np.nan, np.float32)
    with progress.task("Encoding text", total=len(order)) as advance:
        for first in range(0, len(order), TEXTS_AT_ONCE):
            part = order[first : first + TEXTS_AT_ONCE]
            part = part[_by_tokens(encoder, coded.dictionary.take(part).to_pylist())]
            for batch in np.split(part, range(batch_size, len(part), batch_size)):
                vectors[batch] = encoder.encode(
                    coded.dictionary.take(batch).to_pylist(),
                    batch_size=batch_size,
                    normalize_embeddings=True,
                    show_progress_bar=False,
                )
                advance(len(batch))
    return vectors[coded.indices.fill_null(-1).to_numpy()]


def _by_tokens(encoder: "SentenceTransformer", texts: list[str]) -> Int64s:
    """The order that needs the least padding. The library goes by characters, which only roughly tell the tokens."""
    mask = encoder.preprocess(texts).get("attention_mask")
    return np.arange(len(texts)) if mask is None else np.argsort(mask.sum(dim=1).numpy(), kind="stable")


@functools.lru_cache(maxsize=2)
def _encoder(model: str, device: str) -> "SentenceTransformer":
    library = require("sentence_transformers", "text")
    from embedbank.trainers.devices import choose_device

    try:
        encoder: SentenceTransformer = library.SentenceTransformer(model, device=str(choose_device(device)))
    except (OSError, ValueError) as error:
        raise InputError(
            f"The text model {model!r} cannot be loaded. Give a sentence-transformers name or a folder. {error}"
        ) from error
    return encoder
