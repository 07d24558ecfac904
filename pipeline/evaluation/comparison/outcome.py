"""Defines what `pipeline compare` returns, and lays it out as text, JSON and a DataFrame."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from pydantic import JsonValue

from pipeline.core.wording import counted, printable
from pipeline.evaluation.comparison.common_ground import describe_left_out
from pipeline.evaluation.events.resampling import Estimate
from pipeline.evaluation.events.tables import Table, aligned
from pipeline.storage.files import FORMAT_VERSION

if TYPE_CHECKING:
    import pandas as pd

_ABSENT = "-"


@dataclass(frozen=True)
class Comparison:
    """Runs side by side on the same videos. Its text is what `pipeline compare` prints.

    Attributes:
        runs: The runs' names. The others are measured against the first.
        settings: Each setting that differs, by its name and then by run. None is no such setting.
        scores: In percent, by the score's name and then by run. None would divide by zero.
        differences: Each later run's score less the first's, by the score's name and then by run.
            `low` and `high` bound its paired 95% interval, and are None if there is none.
        truth: The file of labels that all were scored against.
        protocol: The evaluator that was followed.
        videos: The videos that were scored.
        groups: How many groups those form. A video without a group is one.
        left_out: The truth's other labelled videos, by the reason.
        notes: What a reader of the scores has to know.
    """

    runs: list[str]
    settings: dict[str, dict[str, JsonValue]]
    scores: dict[str, dict[str, float | None]]
    differences: dict[str, dict[str, Estimate | None]]
    truth: str
    protocol: str
    videos: list[str]
    groups: int
    left_out: dict[str, list[str]]
    notes: list[str]

    def as_json(self) -> dict[str, object]:
        """Return every attribute, as `--json` prints them."""
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row for each score and run: score, run, value, difference, low and high."""
        import pandas as pd

        rows = []
        for score, value_by_run in self.scores.items():
            for run, value in value_by_run.items():
                difference = self.differences[score].get(run)
                numbers = vars(difference).values() if difference else (None,) * 3
                rows.append((score, run, value, *numbers))
        numeric = dict.fromkeys(("value", "difference", "low", "high"), float)
        return pd.DataFrame(rows, columns=["score", "run", *numeric]).astype(numeric)

    def __str__(self) -> str:
        left_out = [f"Left out, as {text}" for text in describe_left_out(self.left_out)]
        parts = (self._settings_lines(), self._scores_lines(), [*left_out, *self.notes])
        return "\n\n".join("\n".join(map(printable, lines)) for lines in parts)

    def _settings_lines(self) -> list[str]:
        if not self.settings:
            return ["No setting differs"]
        rows = [
            [name, *(_ABSENT if value is None else str(value) for value in by_run.values())]
            for name, by_run in self.settings.items()
        ]
        return aligned(Table("Settings that differ", [["", *self.runs], *rows]))

    def _scores_lines(self) -> list[str]:
        first, *others = self.runs
        rows = [["", first, *(title for run in others for title in (run, "difference"))]]
        for name, value_by_run in self.scores.items():
            cells = [name, _score_cell(value_by_run[first])]
            for run, difference in self.differences[name].items():
                cells += [_score_cell(value_by_run[run]), _difference_cell(difference)]
            rows.append(cells)
        title = (
            f"Scores (%) on {counted(len(self.videos), 'video')} in "
            f"{counted(self.groups, 'group')}, against {self.truth}, protocol {self.protocol}"
        )
        return aligned(Table(title, rows))


def _score_cell(value: float | None) -> str:
    return _ABSENT if value is None else f"{value:.2f}"


def _difference_cell(difference: Estimate | None) -> str:
    if difference is None:
        return _ABSENT
    if difference.low is None or difference.high is None:
        return f"{difference.value:+.2f}"
    return f"{difference.value:+.2f} ({difference.low:+.2f}, {difference.high:+.2f})"
