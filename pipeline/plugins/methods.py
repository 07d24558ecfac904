"""What a method of another package is written with. Its group is `untrimmed.methods`."""

from models.contract import Method, Settings, Supervision
from models.data import Batch, DatasetStats, Detection, Prediction, Rows, TrainingSet
from models.decoding import decode_probabilities
from models.windows import apply_in_chunks

__all__ = [
    "Batch",
    "DatasetStats",
    "Detection",
    "Method",
    "Prediction",
    "Rows",
    "Settings",
    "Supervision",
    "TrainingSet",
    "apply_in_chunks",
    "decode_probabilities",
]
