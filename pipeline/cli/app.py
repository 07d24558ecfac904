"""The commands' options. Nothing heavy is imported until a command runs."""

import json
from collections.abc import Sized
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import pipeline
from pipeline.console import printable
from pipeline.devices import Device
from pipeline.errors import InputError

app = typer.Typer(
    help="From a folder of long raw videos to timed events.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_WORKSPACE = Path("workspace")

Workspace = Annotated[Path, Option(metavar="DIR", help="Where caches and runs are kept.")]
OnDevice = Annotated[Device, Option(help="Where flow and the networks run.")]
Videos = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="A folder of videos, or a text file of paths.",
        show_default="the workspace's",
    ),
]
Features = Annotated[
    str | None,
    Option(
        metavar="SET",
        help="i3d, resnet50, bninception, i3d-r50, timm/MODEL, an imported set, or one stream.",
        show_default="the workspace's; at first i3d on a GPU, else resnet50",
    ),
]
Weights = Annotated[
    list[str] | None,
    Option(metavar="STREAM=FILE", help="A weights file in place of the download. Repeatable."),
]
ProtocolName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="An evaluator: activitynet, actionformer, delu, co2net, wtalc, thumos14 or gebd.",
        show_default="listed",
    ),
]
Tolerances = Annotated[
    str | None,
    Option(metavar="S,S,...", help="For boundaries, in seconds.", show_default="0.5"),
]
LabelFps = Annotated[
    str | None, Option("--fps", metavar="N", help="The frame rate, where labels count frames.")
]
ClassesFrom = Annotated[
    str | None,
    Option(metavar="RUN|FILE", help="Label bsnpp's proposals by video-level class scores."),
]
Ious = Annotated[
    str | None,
    Option(
        metavar="T,T,...",
        help="IoU thresholds, or activitynet for 0.5 to 0.95.",
        show_default="0.1 to 0.7",
    ),
]


def _ious(text: str | None) -> list[float] | Literal["activitynet"] | None:
    return "activitynet" if text == "activitynet" else _numbers(text, "--iou")


def _numbers(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"write {option} like 0.3,0.5, not {text!r}") from error


def _pairs(texts: list[str] | None, form: str) -> dict[str, str]:
    pairs = {}
    for text in texts or []:
        key, _, value = text.partition("=")
        if not key or not value:
            raise InputError(f"write {form}, not {text!r}")
        pairs[key] = value
    return pairs


def _weights(texts: list[str] | None) -> dict[str, str]:
    return _pairs(texts, "--weights STREAM=FILE")


def _exit(problems: Sized) -> typer.Exit:
    return typer.Exit(1 if len(problems) else 0)


@app.command()
def extract(
    videos: Videos = None,
    features: Features = None,
    fps: Annotated[
        str | None,
        Option(metavar="N", help="Frames a second.", show_default="as last time; at first 25"),
    ] = None,
    stride: Annotated[
        int | None,
        Option(metavar="N", help="Frames a row.", show_default="as last time; at first 16"),
    ] = None,
    weights: Weights = None,
    device: OnDevice = "auto",
    flow_cache: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="The most flow to keep, such as 0, 50GB or auto.",
            show_default="as last time; at first auto, a quarter of the free disk",
        ),
    ] = None,
    decoder: Annotated[Literal["pyav", "decord"], Option(help="What decodes.")] = "pyav",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only print the time and disk it would take.")
    ] = False,
    limit: Annotated[
        int | None, Option(metavar="N", help="A pilot: only the first N videos.")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Only this share, from 0/N.")] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes.", show_default="one a GPU, or for 8 cores")
    ] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    workspace: Workspace = _WORKSPACE,
) -> None:
    """Decode videos, and cache their flow and features. Stop and resume at will."""
    extraction = pipeline.extract(
        videos,
        features=features,
        fps=fps,
        stride=stride,
        weights=_weights(weights),
        device=device,
        flow_cache=flow_cache,
        decoder=decoder,
        dry_run=dry_run,
        limit=limit,
        shard=shard,
        workers=workers,
        ray=ray,
        workspace=workspace,
    )
    if dry_run:
        print(extraction.estimate)
    raise _exit(extraction.problems)


@app.command("import")
def import_(
    source: Annotated[
        Path,
        Option("--from", metavar="DIR", help="Per-video .npy, .npz or .pt, or JOINTFeatures."),
    ],
    features: Annotated[str, Option(metavar="NAME", help="What to call the set.")],
    rows_per_second: Annotated[
        str | None, Option(metavar="R", help="The rows' rate, such as 25/16. Required.")
    ] = None,
    streams: Annotated[
        int | None,
        Option(metavar="1|2", help="2 halves a row into RGB and flow.", show_default="as stored"),
    ] = None,
    transpose: Annotated[
        bool | None, Option(help="Whether the arrays are (width, rows).", show_default="checked")
    ] = None,
    workspace: Workspace = _WORKSPACE,
) -> None:
    """Bring in features that were made elsewhere."""
    imported = pipeline.import_(
        source, features, rows_per_second, streams=streams, transpose=transpose, workspace=workspace
    )
    raise _exit(imported.problems)


@app.command()
def run(
    method: Annotated[str, Argument(help="delu, wtalc, timestamp, bsnpp, uboco or sboco.")],
    videos: Videos = None,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="What to learn from.", show_default="labels.csv by the videos"),
    ] = None,
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="Times to score against; never trained on.")
    ] = None,
    features: Features = None,
    name: Annotated[
        str | None, Option(metavar="RUN", help="The run's name.", show_default="its method")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the training.")] = 0,
    seeds: Annotated[
        int, Option(metavar="N", help="Train so many times, and give the mean and spread.")
    ] = 1,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="A paper's settings, such as thumos14.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change one setting. Repeatable."),
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="The authors' weights, in place of training.")
    ] = None,
    hold_out: Annotated[
        float | None,
        Option(metavar="SHARE", help="Of labels without a split, to score.", show_default="0.2"),
    ] = None,
    protocol: ProtocolName = None,
    iou: Ious = None,
    tolerance: Tolerances = None,
    fps: LabelFps = None,
    classes_from: ClassesFrom = None,
    weights: Weights = None,
    device: OnDevice = "auto",
    workspace: Workspace = _WORKSPACE,
) -> None:
    """Learn from labels, then find and score segments in the videos not trained on."""
    outcome = pipeline.run(
        method,
        videos=videos,
        labels=labels,
        truth=truth,
        features=features,
        name=name,
        seed=seed,
        seeds=seeds,
        checkpoint=checkpoint,
        hold_out=hold_out,
        protocol=protocol or "listed",
        iou=_ious(iou),
        tolerance=_numbers(tolerance, "--tolerance"),
        fps=fps,
        classes_from=classes_from,
        preset=preset,
        settings=_pairs(settings, "--set KEY=VALUE"),
        weights=_weights(weights),
        device=device,
        workspace=workspace,
    )
    print(outcome)
    raise _exit(outcome.problems)


@app.command()
def predict(
    run: Annotated[str, Argument(help="A run's name, or its folder.")],
    videos: Videos = None,
    features: Annotated[
        str | None,
        Option(metavar="SET", help="For a run on imported features.", show_default="the run's"),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A .csv for the short list, or a .json for every ranked segment.",
            show_default="the short list on standard output",
        ),
    ] = None,
    classes_from: ClassesFrom = None,
    weights: Weights = None,
    device: OnDevice = "auto",
    workspace: Workspace = _WORKSPACE,
) -> None:
    """Find timed segments in videos. Needs no labels."""
    predictions = pipeline.predict(
        run,
        videos,
        features=features,
        out=out,
        classes_from=classes_from,
        weights=_weights(weights),
        device=device,
        workspace=workspace,
    )
    if out is None:
        print(predictions)
    raise _exit(predictions.problems)


@app.command()
def evaluate(
    truth: Annotated[
        Path, Option(metavar="FILE", help="CSV, ActivityNet JSON, or a THUMOS14 folder.")
    ],
    results: Annotated[Path, Option(metavar="FILE", help="A results.json or predictions.csv.")],
    split: Annotated[
        str | None,
        Option(
            metavar="NAME", help="train, val, test or all.", show_default="test, if there is one"
        ),
    ] = None,
    metric: Annotated[
        Literal["detection", "proposals", "boundaries"] | None,
        Option(help="What to score.", show_default="detection, or what the truth holds"),
    ] = None,
    protocol: ProtocolName = None,
    iou: Ious = None,
    tolerance: Tolerances = None,
    fps: LabelFps = None,
    rows_per_second: Annotated[
        str | None,
        Option(metavar="R", help="For protocols that round to rows.", show_default="25/16"),
    ] = None,
    ambiguous: Annotated[
        Path | None, Option(metavar="FILE", help="Ambiguous_test.txt, if the truth lacks it.")
    ] = None,
    exclude: Annotated[
        Path | None, Option(metavar="FILE", help="Videos to leave out, one a line.")
    ] = None,
    per_class: Annotated[bool, Option("--per-class", help="Print each class's AP.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score results against the truth."""
    scores = pipeline.evaluate(
        truth,
        results,
        split=split,
        metric=metric,
        tolerance=_numbers(tolerance, "--tolerance"),
        fps=fps,
        protocol=protocol,
        iou=_ious(iou),
        rows_per_second=rows_per_second,
        ambiguous=ambiguous,
        exclude=exclude,
    )
    print(json.dumps(scores.as_json()) if as_json else scores.table(per_class))


@app.command()
def flow(
    video: Annotated[Path, Argument(help="A video, or a folder of them.")],
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            metavar="PATH",
            help="A .mp4 to look at, a .h5, or a folder for denseflow's JPEGs.",
            show_default="NAME.flow.mp4",
        ),
    ] = None,
    kind: Annotated[
        Literal["video", "hdf5", "jpeg"] | None,
        Option("--format", help="What to write.", show_default="by --out"),
    ] = None,
    bound: Annotated[
        float | None,
        Option(
            "--bound",
            "-b",
            metavar="PX",
            help="The motion at which 8 bits, or the colours, saturate.",
            show_default="20; for HDF5 none, and so float32",
        ),
    ] = None,
    new_short: Annotated[
        int, Option("--new-short", "--ns", metavar="PX", help="Shrink to this short side.")
    ] = 0,
    new_width: Annotated[
        int, Option("--new-width", "--nw", metavar="PX", help="Resize to this width.")
    ] = 0,
    new_height: Annotated[
        int, Option("--new-height", "--nh", metavar="PX", help="Resize to this height.")
    ] = 0,
    fps: Annotated[
        str | None, Option(metavar="N", help="Frames a second.", show_default="every frame")
    ] = None,
    frames: Annotated[bool, Option("--frames", help="Write img_ JPEGs beside the flow.")] = False,
    first_number: Annotated[
        int, Option(metavar="0|1", help="Of the JPEGs: denseflow starts at 0, TSN's tool at 1.")
    ] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier output.")] = False,
    device: OnDevice = "auto",
) -> None:
    """Compute TV-L1 flow alone: as a colour-wheel video, HDF5, or denseflow's JPEGs."""
    files = pipeline.flow(
        video,
        out,
        format=kind,
        bound=bound,
        new_short=new_short,
        new_width=new_width,
        new_height=new_height,
        fps=fps,
        frames=frames,
        first_number=first_number,
        overwrite=overwrite,
        device=device,
    )
    for path in files.written.values():
        print(printable(str(path)))
    raise _exit(files.problems)


@app.command()
def status(workspace: Workspace = _WORKSPACE) -> None:
    """Show what is done, failed and pending, and the disk used."""
    print(pipeline.status(workspace=workspace))


@app.command()
def clean(
    kinds: Annotated[
        list[str] | None, Argument(help="Any of flow, stale and temporary.", show_default="all")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Remove it.")] = False,
    workspace: Workspace = _WORKSPACE,
) -> None:
    """Show what flow, stale features and temporary files take; with --yes, remove them."""
    print(pipeline.clean(kinds, yes=yes, workspace=workspace))


@app.command()
def demo(
    folder: Annotated[Path, Option(metavar="DIR", help="Where it goes.")] = Path("untrimmed-demo"),
    weights: Weights = None,
    device: OnDevice = "auto",
) -> None:
    """Generate a small collection, and take it through extract, run and predict."""
    print(pipeline.demo(folder, weights=_weights(weights), device=device))
