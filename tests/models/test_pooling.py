"""Tests top-k pooling against PyTorch's `topk`."""

import pytest
import torch

from models.weak.pooling import padded_top_k_mean, top_k_mean
from models.weak.sampling import TaggedBatch


def with_gradient(pool, cas):
    pooled = pool(cas)
    weights = torch.arange(pooled.numel()).view(pooled.shape) - 2.5
    return pooled, torch.autograd.grad((weights * pooled).sum(), cas)[0]


@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_are_those_of_topk(seed):
    torch.manual_seed(seed)
    lengths, divisor = torch.randint(1, 30, (4,)), seed + 1
    cas = torch.randn(4, lengths.max(), 3, requires_grad=True)
    batch = TaggedBatch(features=cas.detach(), lengths=lengths, tags=torch.ones(4, 3))

    def one_by_one(cas):
        videos = [video[:length] for video, length in zip(cas, lengths, strict=True)]
        return torch.stack([v.topk(-(-len(v) // divisor), dim=0).values.mean(0) for v in videos])

    torch.testing.assert_close(
        with_gradient(lambda cas: padded_top_k_mean(cas, batch, divisor), cas),
        with_gradient(one_by_one, cas),
    )
    k = int(lengths.min())
    torch.testing.assert_close(
        with_gradient(lambda cas: top_k_mean(cas, k), cas),
        with_gradient(lambda cas: cas.topk(k, dim=1).values.mean(1), cas),
    )


def test_tied_snippets_share_the_gradient():
    cas = torch.tensor([[1.0], [0], [1], [1], [1]], requires_grad=True)
    top_k_mean(cas, 2).sum().backward()
    assert cas.grad.flatten().tolist() == [0.25, 0, 0.25, 0.25, 0.25]


def test_a_snippet_above_a_tie_keeps_its_whole_gradient():
    cas = torch.tensor([[0.0], [5], [0], [0], [0]], requires_grad=True)
    top_k_mean(cas, 2).sum().backward()
    assert cas.grad.flatten().tolist() == [0.125, 0.5, 0.125, 0.125, 0.125]
