"""The training clicks and their plateaus, kept as buffers so that every checkpoint holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.data import ClickExtents, TrainingSet
from models.segments import span_lengths
from models.timestamp.plateau import Plateaus
from models.timestamp.settings import FPS, FRAMES_PER_CLICK, TimestampSettings

LEFT_OUT = -1  # stands for the frames of a click that the curriculum has dropped


class Clicks(nn.Module):
    """The N training clicks, in order of video and then of time."""

    videos: Tensor  # (N,): indices into the training set
    labels: Tensor  # (N,)
    # (planned updates + 1, N, 3): the plateaus at first and after each update. The updates that
    # are still to come hold the current plateaus.
    history: Tensor
    gains: Tensor  # (planned updates,): the mean ψ of the proposals that each update took
    updates: Tensor  # how many are done
    frames: Tensor  # (N, FRAMES_PER_CLICK): the frames being trained on, or `LEFT_OUT`

    def __init__(self) -> None:
        super().__init__()
        for name in ("videos", "labels", "updates", "frames"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.long))
        for name in ("history", "gains"):
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_resize_buffers)  # type: ignore[no-untyped-call]

    def initialize(
        self, data: TrainingSet, settings: TimestampSettings, rows_per_second: float
    ) -> None:
        """Centre a plateau on each click. With `supervision=spans`, it is as wide as the span."""
        span_rows = np.concatenate([timed.spans for timed in data.timed_labels])
        span_frames = span_rows * FPS / rows_per_second
        plateaus = np.empty((len(span_frames), 3))
        plateaus[:, 0] = span_frames.mean(axis=1)
        plateaus[:, 1] = settings.half_width_seconds * FPS
        plateaus[:, 2] = settings.steepness / FPS
        if settings.supervision == "spans":
            plateaus[:, 1] = span_lengths(span_frames) / 2
        clicks_per_video = [len(timed.labels) for timed in data.timed_labels]
        state = {
            "videos": np.repeat(np.arange(len(clicks_per_video)), clicks_per_video),
            "labels": np.concatenate([timed.labels for timed in data.timed_labels]),
            "history": np.tile(plateaus, (settings.updates + 1, 1, 1)),
            "gains": np.zeros(settings.updates),
            "updates": np.array(0),
            "frames": np.zeros((len(plateaus), FRAMES_PER_CLICK), np.int64),
        }
        self.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})

    def array(self, name: str) -> NDArray[Any]:
        """Give one of the buffers as a NumPy array."""
        return self.get_buffer(name).cpu().numpy()

    @property
    def plateaus(self) -> Plateaus:
        """Give the (N, 3) current plateaus."""
        return self.history[-1].cpu().numpy().astype(np.float64)

    def record_update(self, plateaus: Plateaus, mean_gain: float) -> None:
        """Make (N, 3) plateaus the current ones."""
        self.gains[self.updates] = mean_gain
        self.updates += 1
        self.history[int(self.updates) :] = torch.from_numpy(plateaus).float()

    def outside_plateaus(
        self, videos: NDArray[np.int64], frames: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """Tell which of (B, n) frames of (B,) videos lie further than w from every centre."""
        centres, half_widths, _ = self.plateaus.T
        # The videos are laid out on one line, too far apart for a plateau to reach the next.
        spacing = 2 * (max(frames.max(), centres.max()) + half_widths.max() + 1)
        centres = centres + spacing * self.array("videos")
        positions = frames + spacing * videos[:, None]
        begun = np.sort(centres - half_widths).searchsorted(positions, "right")
        ended = np.sort(centres + half_widths).searchsorted(positions)
        return np.asarray(begun == ended)

    def extents(self, rows_per_second: float) -> ClickExtents:
        """Give each plateau's span from c - w to c + w, in rows, through the updates so far."""
        updates = int(self.updates)
        history_rows = self.array("history")[: updates + 1] * rows_per_second / FPS
        centres, half_widths, _ = history_rows.T  # each (N, updates + 1)
        return ClickExtents(
            videos=self.array("videos"),
            labels=self.array("labels"),
            click_rows=centres[:, 0],
            history=np.stack([centres - half_widths, centres + half_widths], axis=2),
            gains=self.gains[:updates].tolist(),
        )


def _resize_buffers(clicks: Clicks, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
    """Resize the buffers to those being loaded, since only those know the number of clicks."""
    for name, buffer in list(clicks.named_buffers()):
        if prefix + name in state:
            setattr(clicks, name, buffer.new_zeros(state[prefix + name].shape))
