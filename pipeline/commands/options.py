"""The options that several commands share, and the way in which any option is declared.

A command's signature is the one declaration of its options: their names, types, defaults and help.
The command line and the keys of `pipeline.toml` are made from it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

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
        in_project: Where `pipeline.toml` may set it: in the command's table; also at the top,
            for all commands; at the top only until the workspace remembers it; or never.
        goes_with: The parameter for whose value alone a table's value holds, as settings hold for
            one `method`. That value may be fixed, as in `format=summary`.
        table_of: The command whose table it is given. It is then not on the command line.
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
    in_project: Literal["table", "shared", "shared at first", "never"] = "table"
    goes_with: str | None = None
    table_of: str | None = None


def option_of(parameter: inspect.Parameter) -> Option:
    """Return the description in a parameter's `Annotated` type."""
    option: Option = get_args(parameter.annotation)[1]
    return option


def option_like(annotation: Any, **changes: Any) -> Option:
    """Return the description of a shared option, with some of its attributes changed."""
    option: Option = get_args(annotation)[1]
    return replace(option, **changes)


def options_that_apply(
    parameters: Mapping[str, inspect.Parameter], stored: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Leave out the stored options that are for another method or format than the given one."""

    def applies(name: str) -> bool:
        owner, _, value = (option_of(parameters[name]).goes_with or "").partition("=")
        meant_for = value or stored.get(owner)
        return meant_for is None or given.get(owner, stored.get(owner)) == meant_for

    return {name: value for name, value in stored.items() if applies(name)}


WorkspaceOption = Annotated[
    PathLike, Option("Where caches and runs are kept.", "DIR", in_project="shared")
]
DeviceOption = Annotated[Device, Option("Where flow and the networks run.", in_project="shared")]
VideosOption = Annotated[
    Videos | None,
    Option(
        "A folder of videos, one video, or a text file of paths.",
        "DIR",
        "the workspace's",
        in_project="shared",
    ),
]
FeaturesOption = Annotated[
    str | None,
    Option(
        "i3d, resnet50, bninception, i3d-r50, xclip, siglip, timm/MODEL, the Hugging Face name or "
        "folder of an X-CLIP, SigLIP or CLIP, an installed backbone, an imported set, or one "
        "stream.",
        "SET",
        "the workspace's; at first i3d on a GPU, else resnet50",
        in_project="shared",
    ),
]
CropOption = Annotated[
    str | Sequence[int] | None,
    Option(
        "What the networks see: everything, the papers' central square, or a region in pixels.",
        "whole|centre|X,Y,W,H",
        "as last time; at first whole",
        in_project="shared",
    ),
]
SourceFpsOption = Annotated[
    Rate | None,
    Option(
        "The rate of frame folders and of raw streams that state none.", "N", in_project="shared"
    ),
]
WeightsOption = Annotated[
    Mapping[str, PathLike] | None,
    Option(
        "A weights file in place of the download.",
        "STREAM=FILE",
        is_repeatable=True,
        in_project="shared",
    ),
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
        in_project="shared",
    ),
]
EncodingOption = Annotated[
    str | None,
    Option(
        "The labels' code page, such as cp1250.",
        "NAME",
        "UTF-8, UTF-16 or cp1252",
        in_project="shared",
    ),
]

# How results are scored.
ProtocolOption = Annotated[
    str | None,
    Option(
        "An evaluator: activitynet, actionformer, delu, co2net, wtalc, thumos14 or gebd.",
        "NAME",
        "listed",
        in_project="shared",
    ),
]
IouOption = Annotated[
    Sequence[float] | Literal["activitynet"] | None,
    Option(
        "IoU thresholds, or activitynet for 0.5 to 0.95.",
        "T,T,...",
        "0.1 to 0.7",
        in_project="shared",
    ),
]
ToleranceOption = Annotated[
    Sequence[float] | None,
    Option(
        "How many seconds a boundary may lie from a true one.",
        "S,S,...",
        "0.5",
        in_project="shared",
    ),
]


def source_rate(source_fps: Rate | None) -> Fraction | None:
    """Read `--source-fps`, and raise InputError if it is no rate."""
    from pipeline.core.grid import rate_option  # It loads NumPy.

    return None if source_fps is None else rate_option("--source-fps", source_fps)
