"""The `device` option of the trainers that use PyTorch. Importing this module imports PyTorch, which is slow."""

import torch

from embedbank.errors import InputError


def choose_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU where there is one, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name not in ("cpu", "cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))):
        raise InputError(f"device must be auto, cpu, cuda or a GPU of this machine such as cuda:0; got {name!r}.")
    if name != "cpu" and not torch.cuda.is_available():
        raise InputError(f"device is {name!r}, but PyTorch finds no GPU here. Use device='auto'.")
    return torch.device(name)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether this is a CPU with instructions for bfloat16 products. Others emulate them, which is very slow."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
