"""What a run comes to: its scores, those of several seeds, and the files that hold them."""

import json
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.console import counted, printable
from pipeline.scoring.results import (
    Found,
    predictions_csv,
    proposals_json,
    results_json,
    videos_csv,
)
from pipeline.scoring.scores import DetectionScores, Scores
from pipeline.storage.files import FORMAT_VERSION, write_text
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Problem


@dataclass(frozen=True)
class Choice:
    """How the checkpoint was come by."""

    iteration: int  # 0 for weights trained elsewhere
    chosen_by: str
    on_scored_videos: bool


@dataclass(frozen=True)
class Run:
    path: Path
    seed: int
    scores: Scores
    checkpoint: Choice
    thresholds: dict[str, float]
    problems: dict[str, Problem]
    repeats: Sequence["Run"] = ()  # with the following seeds

    @property
    def detection(self) -> DetectionScores | None:
        """None without true spans on videos not trained on."""
        return self.scores.detection

    def spread(self) -> dict[str, dict[str, object]]:
        """Each score over the seeds, with the sample's standard deviation."""
        figures = [run.scores.figures() for run in (self, *self.repeats)]
        by_name = {name: [own[name] for own in figures if name in own] for name in figures[0]}
        return {
            name: {"mean": statistics.mean(own), "std": statistics.stdev(own), "values": own}
            for name, own in by_name.items()
            if len(own) > 1
        }

    def __str__(self) -> str:
        lines = str(self.scores).splitlines()
        if lines and self.checkpoint.on_scored_videos:
            lines.append("These videos also chose the checkpoint, so their scores flatter it")
        if spread := self.spread():
            seeds = counted(1 + len(self.repeats), "seed")
            lines = [
                f"Seed {self.seed}:",
                *lines,
                f"Over {seeds}, on the same videos and protocol:",
            ]
            lines += [f"  {k:<19}{v['mean']:6.2f} \u00b1 {v['std']:.2f}" for k, v in spread.items()]
        files = RunFolder(self.path)
        lines += [f"Segments: {files.predictions}", f"Report: {files.report}"]
        return "\n".join(map(printable, lines))

    def save(self, found: Mapping[str, Found]) -> None:
        files, results = RunFolder(self.path), results_json(found)
        metrics = {
            "format_version": FORMAT_VERSION,
            **self.scores.as_json(),
            "checkpoint": vars(self.checkpoint),
            "thresholds": self.thresholds,
        }
        if metrics["protocol"] is None:  # scores of these very results stand without a new --truth
            with suppress(FileNotFoundError, ValueError):
                earlier = dict(json.loads(files.metrics.read_bytes()))
                if earlier.get("protocol") and files.results.read_bytes() == results.encode():
                    metrics = earlier | {"tags": metrics["tags"]}
        write_text(files.results, results)
        write_text(files.predictions, predictions_csv(found))
        if any(own.proposals for own in found.values()):
            write_text(files.proposals, proposals_json(found))
        write_text(files.videos, videos_csv(found))
        write_text(files.metrics, json.dumps(metrics, indent=1) + "\n")

    def save_spread(self) -> None:
        if not self.repeats:  # an earlier one would be of other scores
            RunFolder(self.path).seeds.unlink(missing_ok=True)
            return
        runs = (self, *self.repeats)
        scored = {key: self.scores.as_json()[key] for key in ("protocol", "videos")}
        head = {"format_version": FORMAT_VERSION, "runs": {r.path.name: r.seed for r in runs}}
        text = json.dumps(head | scored | self.spread(), indent=1) + "\n"
        write_text(RunFolder(self.path).seeds, text)
