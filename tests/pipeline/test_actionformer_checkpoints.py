"""`--checkpoint` with files in the layout that ActionFormer's authors save."""

from pathlib import Path

import pytest
import torch

import pipeline
from tests.models.known_answers.formulas import published
from tests.published_actionformer import published_tensors
from tests.runs import import_collection

RUN = "run actionformer --labels spans.csv --preset thumos14 --set width=16 --checkpoint e.pth.tar"


def save_checkpoint(running_mean, **others):
    wrapped = {f"module.{name}": tensor for name, tensor in running_mean.items()}
    last = {name: 2 * tensor for name, tensor in wrapped.items()}
    optimizer = {"state": {0: {"step": 3400, "exp_avg": torch.zeros(2)}}, "param_groups": []}
    training = {"epoch": 34, "scheduler": {"base_lrs": [1e-4]}, "optimizer": optimizer}
    torch.save(training | {"state_dict": last, "state_dict_ema": wrapped} | others, "e.pth.tar")


def test_the_running_mean_takes_the_place_of_training(command):
    import_collection()
    save_checkpoint(tensors := published_tensors(8, 2, 16))
    assert command(RUN)[0] == 0
    method = published("actionformer", "thumos14", (8,), 2, width=16).float()
    method.load_published(tensors)
    best = method.predict(torch.from_numpy(pipeline.Workspace().features("v5").values)).detections[
        0
    ]
    found = max(pipeline.predict("actionformer").ranked["v5"], key=lambda segment: segment.score)
    assert found[2:5] == pytest.approx((best.start_row / 4, best.end_row / 4, best.score), abs=1e-5)


@pytest.mark.parametrize("tensors", [published_tensors(8, 3, 16), {"fc.weight": torch.zeros(2, 8)}])
def test_the_weights_of_another_network_are_refused(command, tensors):
    import_collection()
    save_checkpoint(tensors)
    assert "is not the authors' actionformer for 2 classes" in command(RUN)[2]


def test_a_checkpoint_with_objects_in_it_is_refused(command):
    import_collection()
    save_checkpoint(published_tensors(8, 2, 16), folder=Path("logs"))
    assert "is not a file of plain tensors" in command(RUN)[2]
