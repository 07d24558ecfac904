import pytest
import torch

from extractors.device import batching
from extractors.device.batching import Batcher


def fitting(most, tried):
    def work(part):
        tried.append(part.stop - part.start)
        if tried[-1] > most:
            raise torch.OutOfMemoryError
        return torch.arange(part.start, part.stop)

    return work


def test_batches_follow_the_free_memory(monkeypatch):
    monkeypatch.setattr(batching, "free_bytes", lambda device: 3000)
    for item_bytes, sizes in {1: [8, 2], 250: [4, 4, 2], 5000: [1] * 10}.items():
        tried = []
        Batcher("cuda", 8).map(fitting(8, tried), 10, item_bytes)
        assert tried == sizes


def test_running_out_halves_the_batch_for_good_and_loses_nothing():
    batcher, tried = Batcher("cpu", 16), []
    assert batcher.map(fitting(5, tried), 18, 100).tolist() == list(range(18))
    batcher.map(fitting(5, tried), 5, 100)
    assert tried == [16, 8, 4, 4, 4, 4, 2, 4, 1]
    with pytest.raises(torch.OutOfMemoryError):
        batcher.map(fitting(0, tried), 5, 100)


@pytest.mark.gpu
def test_a_real_shortage_is_survived():
    third = batching.free_bytes("cuda") // 3

    def work(part):
        torch.empty((part.stop - part.start) * third, dtype=torch.uint8, device="cuda")
        return torch.arange(part.start, part.stop)

    assert Batcher("cuda", 8).map(work, 8, item_bytes=1).tolist() == list(range(8))
    torch.cuda.empty_cache()
