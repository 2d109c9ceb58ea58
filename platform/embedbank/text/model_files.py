"""The files of a sentence-transformers model: where they are, their digest, and what their settings say."""

import json
from pathlib import Path
from typing import Any

import xxhash

_SETTINGS_AND_VOCABULARY = ("*.json", "*.txt", "*.model")
_WEIGHTS = ("*model*.safetensors", "*pytorch_model*.bin")
"""In order of preference. A model often has the same weights in both forms."""
_EXPORTS = ("onnx/*", "openvino/*")
_DECIDING = ("config.json", "modules.json", "sentence_bert_config.json", "tokenizer.json", "tokenizer_config.json")
"""Named one by one, since the clients of the hub each download different further files."""


def find_folder(model: str) -> Path:
    """Return a model's folder. A name is downloaded only if the Hugging Face cache lacks it."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    if folder.is_absolute() or model.startswith("."):
        raise FileNotFoundError("There is no such folder.")
    name = model if "/" in model else f"sentence-transformers/{model}"
    cached = try_to_load_from_cache(name, "config.json")
    if isinstance(cached, str) and _weights(Path(cached).parent):
        return Path(cached).parent
    snapshot_download(name, allow_patterns=list(_SETTINGS_AND_VOCABULARY), ignore_patterns=list(_EXPORTS))
    for pattern in _WEIGHTS:  # They come last, so a cached folder that has them is whole.
        folder = Path(snapshot_download(name, allow_patterns=pattern, ignore_patterns=list(_EXPORTS)))
        if _weights(folder):
            break
    return folder


def files_of(folder: Path) -> list[Path]:
    """List the files that decide a model's vectors: the weights, settings and vocabulary of each of its modules."""
    if not _weights(folder):
        raise FileNotFoundError(f"{folder} holds no weights.")
    modules = {folder / module["path"] for module in read_settings(folder, "modules.json")} | {folder}
    files = [file for module in modules for file in _weights(module)]
    for name in _DECIDING:
        files += [module / name for module in modules if (module / name).exists()]
    return sorted(files)


def content_digest(folder: Path) -> str:
    """Hash the contents of `files_of(folder)`. A copy of the folder has the same digest."""
    digest = xxhash.xxh3_128()
    for file in files_of(folder):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def read_settings(folder: Path, name: str) -> Any:
    """Read one of a model's JSON files, which is empty if the model does not have it."""
    path = folder / name
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def _weights(folder: Path) -> list[Path]:
    return next(filter(None, (list(folder.glob(pattern)) for pattern in _WEIGHTS)), [])
