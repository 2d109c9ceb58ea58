"""A pretrained sentence-transformers model: opened by name or folder, pinned by its content, and run on any text."""

import functools
import importlib.util
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from embedbank import progress
from embedbank.aliases import Float32s
from embedbank.errors import ConflictError, EmbedbankError, InputError
from embedbank.tables.buffers import to_numbers
from embedbank.tables.keys import TEXT, contiguous
from embedbank.text.model_files import content_digest, find_folder
from embedbank.text.runners import Piece, Runner, open_runner

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_LIBRARIES = ("onnx", "onnxruntime", "sentence_transformers")
_TEXTS_AT_ONCE = 4096
"""How many texts are tokenised together, and so share batches."""

_opening = threading.Lock()


def is_installed() -> bool:
    """Whether the `text` extra is installed. This imports none of it."""
    return all(importlib.util.find_spec(library) for library in _LIBRARIES)


class TextModel:
    """An open model, which any number of threads may use.

    Attributes:
        name: Its name on the Hugging Face hub, or its folder's absolute path.
        digest: A hash of its weights, settings and vocabulary. Save it with `name`, and give both to `open_model`.
        dim: The length of its vectors.
    """

    def __init__(self, name: str, digest: str, runner: Runner) -> None:
        self.name = name
        self.digest = digest
        self.dim = runner.dim
        self._runner = runner

    def encode(self, texts: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> Float32s:
        """Return a vector of length 1 for each text, and NaNs for a null or blank one.

        Text that is too long for the model is cut into pieces, whose vectors are averaged by their lengths.
        """
        column = contiguous(texts) if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts, TEXT)
        coded = column.cast(TEXT).dictionary_encode(null_encoding="encode")
        distinct = coded.dictionary.to_pylist()
        written = [number for number, text in enumerate(distinct) if text and not text.isspace()]
        vectors = np.full((len(distinct), self.dim), np.nan, np.float32)
        with progress.task("Encoding text", total=len(written)) as advance:
            for first in range(0, len(written), _TEXTS_AT_ONCE):
                numbers = written[first : first + _TEXTS_AT_ONCE]
                vectors[numbers] = self._encode_written([distinct[number] for number in numbers])
                advance(len(numbers))
        return vectors[to_numbers(coded.indices, np.int32)]

    def _encode_written(self, texts: list[str]) -> Float32s:
        owners = []
        pieces = []
        for number, whole in enumerate(self._runner.tokenizer.encode_batch(texts)):
            for tokens in (whole, *whole.overflowing):
                owners.append(number)
                pieces.append(Piece(texts[number], tokens))
        lengths = np.array([len(piece.tokens) for piece in pieces], np.float32)
        totals = np.zeros((len(texts), self.dim), np.float32)
        np.add.at(totals, owners, unit_length(self._runner.run(pieces)) * lengths[:, None])
        return unit_length(totals)


def unit_length(vectors: Float32s) -> Float32s:
    """Scale each row to length 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.maximum(lengths, np.finfo(np.float32).tiny)


def open_model(
    model: str = DEFAULT_MODEL, digest: str | None = None, device: str = "cpu", batch_size: int = 32
) -> TextModel:
    """Open a model by its sentence-transformers name or its folder. The last few stay open, so this is cheap to repeat.

    With the `digest` of an earlier opening, raise `ConflictError` unless the content is still the same. A model that
    cannot be found or read raises `InputError`. `batch_size` matters only where PyTorch runs the model.
    """
    with _opening:
        if digest is not None:
            return _open_pinned(model, digest, device, batch_size)
        if Path(model).expanduser().is_dir():
            model = str(Path(model).expanduser().resolve())
        with _loading(model):
            digest = content_digest(find_folder(model))
        return _open_pinned(model, digest, device, batch_size)


@functools.lru_cache(maxsize=4)
def _open_pinned(model: str, digest: str, device: str, batch_size: int) -> TextModel:
    with _loading(model):
        folder = find_folder(model)
        if content_digest(folder) == digest:
            return TextModel(model, digest, open_runner(folder, device, batch_size))
    raise ConflictError(
        f"The text model {model!r} has changed since it was used here, so its vectors would not be comparable. "
        "Put the earlier files back, or train again with the new ones."
    )


@contextmanager
def _loading(model: str) -> Iterator[None]:
    """Turn a failure to fetch or read a model into an error that names it."""
    if not is_installed():
        raise EmbedbankError(f"The text model {model!r} needs embedbank's 'text' extra, which is not installed.")
    try:
        yield
    except EmbedbankError:
        raise
    except Exception as error:  # The hub's client, safetensors and tokenizers share no narrower base class.
        raise InputError(
            f"The text model {model!r} cannot be loaded. Give a sentence-transformers name or a folder. {error}"
        ) from error
