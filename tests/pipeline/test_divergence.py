"""A training that diverges ends in one line, even where no later loss shows it."""

import pytest

import pipeline
from tests.runs import import_collection, quick_run


@pytest.mark.parametrize("method", ["wtalc", "delu"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_a_model_that_overflows_in_its_last_step_is_refused(method, split):
    import_collection(["train"] * 4 + [split] * 2)
    with pytest.raises(pipeline.InputError, match="lower learning_rate"):
        quick_run(method, changes={"learning_rate": 1e30, "iterations": 1})
