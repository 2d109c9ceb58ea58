"""Wide layers give what PyTorch's own do."""

import pytest
import torch

from embedbank.trainers.supervised import onednn


@pytest.mark.parametrize("shape", [(512, 7), (5, 600)])
def test_products_and_gradients_equal_pytorchs(shape):
    random = torch.Generator().manual_seed(0)
    inputs = [torch.randn(size, generator=random, requires_grad=True) for size in ((33, shape[1]), shape)]
    results = []
    for linear in (onednn.linear, torch.nn.functional.linear):
        output = linear(*inputs)
        results.append([output, *torch.autograd.grad(output.sin().sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
