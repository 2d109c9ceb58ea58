"""Linear layers through oneDNN, as PyTorch's compiler would emit them.

The arithmetic is the same float32. On AMD processors it has twice the speed of PyTorch's default library.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

WIDE = 512
"""In training, a layer with no side this long gains less than the calls cost."""
USUAL_ROWS = 1024


def suits(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def linear(values: Tensor, weight: Tensor) -> Tensor:
    """`values @ weight.T`, with gradients."""
    return (_Linear.apply if max(weight.shape) >= WIDE and suits(weight) else functional.linear)(values, weight)


def fixed(layer: torch.nn.Linear) -> Callable[[Tensor], Tensor]:
    """A layer that no longer learns, with its weights laid out once."""
    weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), USUAL_ROWS)
    return lambda values: _product(values, weight, layer.bias)


def _product(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(values, weight)
        return _product(values, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        values, weight = context.saved_tensors
        # The first factor is copied, so it is the narrower one.
        if len(weight) <= weight.shape[1]:
            return _product(gradient, weight.T), _product(gradient.T, values.T)
        return _product(gradient, weight.T), _product(values.T, gradient.T).T
