"""From a folder of long raw videos to timed events.

Each name loads its module on first use, so that `pipeline --help` and reading a workspace never
wait for PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from extractors.flow.tvl1 import tvl1 as tvl1
    from pipeline.commands.caches import clean as clean
    from pipeline.commands.caches import extract as extract
    from pipeline.commands.caches import flow as flow
    from pipeline.commands.caches import status as status
    from pipeline.commands.comparing import compare as compare
    from pipeline.commands.demo import demo as demo
    from pipeline.commands.importing import import_ as import_
    from pipeline.commands.learning import labels as labels
    from pipeline.commands.learning import run as run
    from pipeline.commands.library import extract_video as extract_video
    from pipeline.commands.library import load as load
    from pipeline.commands.predicting import predict as predict
    from pipeline.commands.results import evaluate as evaluate
    from pipeline.commands.results import export as export
    from pipeline.commands.results import report as report
    from pipeline.commands.reviewing import review as review
    from pipeline.commands.searching import find as find
    from pipeline.core.errors import InputError as InputError
    from pipeline.core.progress import ProgressUpdate as ProgressUpdate
    from pipeline.core.progress import on_progress as on_progress
    from pipeline.core.segments import Segment as Segment
    from pipeline.evaluation.segment_list import SegmentList as SegmentList
    from pipeline.storage.features import Features as Features
    from pipeline.storage.workspace import Workspace as Workspace
    from pipeline.training.dataset import FeatureDataset as FeatureDataset
    from pipeline.training.loaded_detector import LoadedDetector as LoadedDetector

_MODULES = {
    "FeatureDataset": "pipeline.training.dataset",
    "Features": "pipeline.storage.features",
    "InputError": "pipeline.core.errors",
    "LoadedDetector": "pipeline.training.loaded_detector",
    "ProgressUpdate": "pipeline.core.progress",
    "Segment": "pipeline.core.segments",
    "SegmentList": "pipeline.evaluation.segment_list",
    "Workspace": "pipeline.storage.workspace",
    "clean": "pipeline.commands.caches",
    "compare": "pipeline.commands.comparing",
    "demo": "pipeline.commands.demo",
    "evaluate": "pipeline.commands.results",
    "export": "pipeline.commands.results",
    "extract": "pipeline.commands.caches",
    "extract_video": "pipeline.commands.library",
    "find": "pipeline.commands.searching",
    "flow": "pipeline.commands.caches",
    "import_": "pipeline.commands.importing",
    "labels": "pipeline.commands.learning",
    "load": "pipeline.commands.library",
    "on_progress": "pipeline.core.progress",
    "predict": "pipeline.commands.predicting",
    "report": "pipeline.commands.results",
    "review": "pipeline.commands.reviewing",
    "run": "pipeline.commands.learning",
    "status": "pipeline.commands.caches",
    "tvl1": "pipeline.commands.flow_of_frames",
}


def __dir__() -> list[str]:
    return list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
