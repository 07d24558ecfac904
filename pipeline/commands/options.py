"""The options that several commands share, and the way in which any option is declared.

A command's signature is the one declaration of its options: their names, types, defaults and help.
The command line is made from it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

from pipeline.core.devices import Device
from pipeline.videos import Videos

DEFAULT_WORKSPACE = "workspace"

PathLike = Path | str
Rate = float | str | Fraction  # of frames or rows a second, such as 25, 29.97 or "25/16"


@dataclass(frozen=True)
class Option:
    """Describes a parameter of a command, as the metadata of its `Annotated` type.

    Attributes:
        help: What it is for.
        metavar: What stands for its value in the help, such as FILE.
        default_help: What happens without it, where the default value does not show that.
        flags: Its names on the command line, if they are not just the parameter's.
        is_positional: Whether the command line takes it without a name.
        is_repeatable: Whether it may be given several times.
        names_run: Whether it may be a run's name, which the shell then completes.
        choices: Gives the names that it takes, for the help and the shell.
    """

    help: str
    metavar: str | None = None
    default_help: str | None = None
    _: KW_ONLY
    flags: tuple[str, ...] = ()
    is_positional: bool = False
    is_repeatable: bool = False
    names_run: bool = False
    choices: Callable[[], Sequence[str]] | None = None


WorkspaceOption = Annotated[PathLike, Option("Where caches and runs are kept.", "DIR")]
DeviceOption = Annotated[Device, Option("Where flow and the networks run.")]
VideosOption = Annotated[
    Videos | None,
    Option("A folder of videos, one video, or a text file of paths.", "DIR", "the workspace's"),
]
FeaturesOption = Annotated[
    str | None,
    Option(
        "i3d, resnet50, bninception, i3d-r50, xclip, siglip, timm/MODEL, the Hugging Face name or "
        "folder of an X-CLIP, SigLIP or CLIP, an imported set, or one stream.",
        "SET",
        "the workspace's; at first i3d on a GPU, else resnet50",
    ),
]
CropOption = Annotated[
    str | Sequence[int] | None,
    Option(
        "What the networks see: everything, the papers' central square, or a region in pixels.",
        "whole|centre|X,Y,W,H",
        "as last time; at first whole",
    ),
]
SourceFpsOption = Annotated[
    Rate | None, Option("The rate of frame folders and of raw streams that state none.", "N")
]
WeightsOption = Annotated[
    Mapping[str, PathLike] | None,
    Option("A weights file in place of the download.", "STREAM=FILE", is_repeatable=True),
]
OverwriteOption = Annotated[bool, Option("Replace earlier output.")]
PredictionsOutOption = Annotated[
    PathLike | None,
    Option(
        "A .csv for the short list, or a .json for every ranked segment.",
        "FILE",
        "the short list on standard output",
    ),
]
ClassesFromOption = Annotated[
    PathLike | None,
    Option("Label proposals by a run's or a file's class scores.", "RUN|FILE", names_run=True),
]
NoDecisionsOption = Annotated[bool, Option("Leave out what was decided in `pipeline review`.")]

# How the work is divided.
ShardOption = Annotated[
    str | tuple[int, int] | None, Option("Take only this share of the videos, from 0/N.", "I/N")
]
WorkersOption = Annotated[
    int | None, Option("How many processes work.", "N", "one a GPU, or for 8 cores")
]
RayOption = Annotated[str | None, Option("Run on this Ray cluster.", "ADDRESS")]

# How labels are read.
LabelFpsOption = Annotated[Rate | None, Option("The frame rate, where labels count frames.", "N")]
ColumnsOption = Annotated[
    Mapping[str, str] | None,
    Option(
        "A column's title, as in video=File; with its unit, as in start=Begin:ms; or ignore=A,B.",
        "OURS=THEIRS",
        flags=("--column",),
        is_repeatable=True,
    ),
]
EncodingOption = Annotated[
    str | None, Option("The labels' code page, such as cp1250.", "NAME", "UTF-8, UTF-16 or cp1252")
]

# How results are scored.
ProtocolOption = Annotated[
    str | None,
    Option(
        "An evaluator: activitynet, actionformer, delu, co2net, wtalc, thumos14 or gebd.",
        "NAME",
        "listed",
    ),
]
IouOption = Annotated[
    Sequence[float] | Literal["activitynet"] | None,
    Option("IoU thresholds, or activitynet for 0.5 to 0.95.", "T,T,...", "0.1 to 0.7"),
]
ToleranceOption = Annotated[
    Sequence[float] | None,
    Option("How many seconds a boundary may lie from a true one.", "S,S,...", "0.5"),
]
