from functools import partial

import pytest

from extractors.flow.settings import TVL1Settings
from extractors.flow.solvers import choose_solver
from pipeline.extraction.scheduling import worker


@pytest.fixture
def rough_flow(monkeypatch):
    """Stops TV-L1 early in an extraction, for tests of which fields are solved, kept and reused.

    A field still depends on both of its frames, and on nothing else. Gives the settings.
    """
    settings = TVL1Settings(levels=2, scale_step=0.5, warps=1, max_iterations=4)
    monkeypatch.setattr(worker, "choose_solver", partial(choose_solver, settings=settings))
    return settings
