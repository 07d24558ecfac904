"""Where a video is damaged or incomplete, in the seconds of its own clock."""

from dataclasses import dataclass, field

_NAMED_GAPS = 3
_JOINED_SECONDS = 0.5


@dataclass
class Damage:
    gaps: list[tuple[float, float]] = field(default_factory=list)
    spreading: bool = False  # a fault passes from frame to frame, until a key frame

    def follow(self, start: float, end: float, faulty: bool, key: bool) -> None:
        """Take in the next frame shown."""
        if faulty or (self.spreading and not key):
            if self.gaps and start <= self.gaps[-1][1] + _JOINED_SECONDS:
                start = self.gaps.pop()[0]
            self.gaps.append((start, end))
        self.spreading = faulty or (self.spreading and not key)

    def __str__(self) -> str:
        """Empty if there is none."""
        shown = ((start, max(end, start + 0.1)) for start, end in self.gaps[:_NAMED_GAPS])
        named = ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in shown)
        more = len(self.gaps) - _NAMED_GAPS
        return named and f"damaged from about {named}" + (f" and {more} more" if more > 0 else "")
