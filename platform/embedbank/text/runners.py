"""What runs a pretrained model: ONNX Runtime for the usual BERT models on a CPU, and otherwise its own library."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from embedbank.aliases import Float32s
from embedbank.kernels import ahead
from embedbank.text.model_files import read_settings

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

_BATCH_TOKENS = 256
"""Larger batches were no faster: their activations no longer fit a core's cache."""


@dataclass(frozen=True)
class Piece:
    """As many of the `tokens` of the text `whole` as the model reads at once."""

    whole: str
    tokens: "Encoding"

    @property
    def text(self) -> str:
        offsets = zip(self.tokens.offsets, self.tokens.special_tokens_mask, strict=True)
        spans = [span for span, is_special in offsets if not is_special]
        return self.whole[spans[0][0] : spans[-1][1]] if spans else ""


class Runner(Protocol):
    """`tokenizer` does not pad, and puts what is too long for the model into `overflowing` pieces."""

    dim: int
    tokenizer: "Tokenizer"

    def run(self, pieces: list[Piece]) -> Float32s:
        """Return a vector for each piece."""
        ...


def open_runner(folder: Path, device: str, batch_size: int) -> Runner:
    pooling = _bert_pooling(folder)
    if pooling is not None and device == "cpu":
        return _OnnxRunner(folder, pooling)
    return _TorchRunner(folder, device, batch_size)


class _OnnxRunner:
    def __init__(self, folder: Path, pooling: str) -> None:
        from safetensors.numpy import load_file

        from embedbank.text.bert import Bert

        config = read_settings(folder, "config.json")
        longest = read_settings(folder, "sentence_bert_config.json").get("max_seq_length")
        longest = longest or read_settings(folder, "tokenizer_config.json").get("model_max_length", np.inf)
        definition = (folder / "tokenizer.json").read_text(encoding="utf-8")
        self.tokenizer = _cutting_tokenizer(definition, min(longest, config["max_position_embeddings"]))
        self.dim = config["hidden_size"]
        self._bert = Bert(config, load_file(folder / "model.safetensors"))
        self._pooling = pooling

    def run(self, pieces: list[Piece]) -> Float32s:
        def pooled(batch: list[int]) -> Float32s:
            states = self._bert.run(np.array([pieces[number].tokens.ids for number in batch]))
            return states[:, 0] if self._pooling == "cls" else states.mean(axis=1)

        batches = _equally_long(pieces)
        vectors = np.empty((len(pieces), self.dim), np.float32)
        # These threads are this call's own, so that a long job never queues ahead of lookups in the shared pool.
        results = ahead(pooled, batches) if len(batches) > 1 else map(pooled, batches)
        for batch, result in zip(batches, results, strict=True):
            vectors[batch] = result
        return vectors


class _TorchRunner:
    def __init__(self, folder: Path, device: str, batch_size: int) -> None:
        from sentence_transformers import SentenceTransformer

        self._model = SentenceTransformer(str(folder), device=device)
        self._batch_size = batch_size
        self._running = threading.Lock()
        self.dim = self._model.get_embedding_dimension()
        self.tokenizer = _cutting_tokenizer(
            self._model.tokenizer.backend_tokenizer.to_str(), self._model.max_seq_length
        )

    def run(self, pieces: list[Piece]) -> Float32s:
        texts = [piece.text for piece in pieces]
        with self._running:
            return np.asarray(self._model.encode(texts, batch_size=self._batch_size, show_progress_bar=False))


def _cutting_tokenizer(definition: str, longest: int) -> "Tokenizer":
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)
    return tokenizer


def _equally_long(pieces: list[Piece]) -> list[list[int]]:
    """Group the pieces' positions into batches that need no padding."""
    by_length = defaultdict(list)
    for number, piece in enumerate(pieces):
        by_length[len(piece.tokens)].append(number)
    batches = []
    for length, numbers in by_length.items():
        size = max(1, _BATCH_TOKENS // length)
        batches += [numbers[first : first + size] for first in range(0, len(numbers), size)]
    return batches


def _bert_pooling(folder: Path) -> str | None:
    """Return "mean" or "cls" if the model is a plain BERT followed by that pooling, and otherwise None."""
    from embedbank.text.bert import BLOCK

    config = read_settings(folder, "config.json")
    modules = [module["type"].rpartition(".")[2] for module in read_settings(folder, "modules.json")]
    is_plain = (
        modules in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
        and config.get("architectures") == ["BertModel"]
        and config["hidden_act"] == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and config.get("dtype", config.get("torch_dtype")) != "bfloat16"
        and config["hidden_size"] % BLOCK == config["intermediate_size"] % BLOCK == 0
        and (folder / "model.safetensors").exists()
        and (folder / "tokenizer.json").exists()
        and not read_settings(folder, "sentence_bert_config.json").get("do_lower_case")
        and not read_settings(folder, "config_sentence_transformers.json").get("default_prompt_name")
    )
    pooling = read_settings(folder, "1_Pooling/config.json")
    modes = [value if name == "pooling_mode" else name for name, value in pooling.items() if value and "mode" in name]
    if is_plain and modes in (["mean"], ["pooling_mode_mean_tokens"]):
        return "mean"
    return "cls" if is_plain and modes in (["cls"], ["pooling_mode_cls_token"]) else None
