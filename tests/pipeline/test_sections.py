"""A video that is split into sections gives what one pass gives, whatever is killed when."""

import itertools
import random
import shutil
import threading
import time
from pathlib import Path

import h5py
import pytest

import pipeline
from pipeline.extraction import engine, sections
from pipeline.extraction.overlap import Prefetcher
from pipeline.extraction.scheduling import readers, worker
from pipeline.extraction.scheduling.protocol import Waiting
from pipeline.storage.claims import Claims
from pipeline.storage.sections import SectionFolders
from tests.videos import FAST_START, cut_in_half, panning, remux, with_sound, write_video

pytestmark = pytest.mark.usefixtures("tiny", "rough_flow", "short_chunks")

FRAMES = 200  # which make 13 chunks
GOP = {"g": "12", "bf": "2", "preset": "veryfast"}


def write(name, frames=FRAMES, shape=(32, 48), seed=0, **options):
    return write_video(Path(name), panning(frames, *shape, seed), **{"options": GOP} | options)


def joined(name, *pieces):
    Path(name).write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    return Path(name)


def with_restarting_clock():
    """The header's length, from the first time stamp to the last, is enough to split it."""
    return joined("a.ts", write("0.ts", 40), write("1.ts", FRAMES, seed=1))


def with_new_shape():
    later = remux(write("1.ts", 140, shape=(48, 32)), Path("2.ts"), shift_seconds=60 / 25)
    return joined("a.ts", write("0.ts", 60), later)


def spoilt(path, rng):
    content = bytearray(path.read_bytes())
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) // 4, len(content) * 9 // 10)
        content[start : start + 200] = bytes(200)
    path.write_bytes(content)
    return path


STEADY_VIDEOS = {
    "open GOP": lambda: write("a.mp4", options={"x264-params": "open-gop=1:keyint=12"}),
    "varying rate": lambda: write("a.mp4", ticks=[k + 40 * (k > 99) for k in range(FRAMES)]),
    "rounded clock": lambda: write("a.mkv", 240, fps="30000/1001"),
    "slow": lambda: write("a.mkv", 30, fps=3),
    "broadcast": lambda: write("a.ts"),
    "rare key frames": lambda: write("a.ts", 400, options=GOP | {"g": "70", "sc_threshold": "0"}),
    "AVI": lambda: write("a.avi", codec="mpeg4", options={"g": "12", "bf": "2"}),
    "sound first": lambda: with_sound(write("0.mp4"), Path("a.mkv"), 0.5, 8.5),
    "new shape": with_new_shape,
}
MISLEADING_VIDEOS = {
    "restarting clock": with_restarting_clock,
    "cut short": lambda: cut_in_half(write("a.mp4", 400, container_options=FAST_START)),
    "raw stream": lambda: write("a.m2v", codec="mpeg2video", options={"g": "12"}),
}


def extract(path, **options):
    if not Path("clips").exists():
        Path("clips").mkdir()
        shutil.copy(path, "clips")
    return pipeline.extract(**{"videos": "clips", "features": "tiny3d-rgb"} | options)


def stored(workspace):
    """Return every array and damage report that a workspace holds, and any file left over."""
    contents = {}
    for path in (
        path for kind in ("f*", "problems") for path in Path(workspace).glob(f"{kind}/**/*")
    ):
        name = str(path.relative_to(workspace))
        if path.suffix == ".h5":
            with h5py.File(path) as h5:
                contents[name] = {key: hash(h5[key][:].tobytes()) for key in h5}
        else:
            contents[name] = path.is_file() and path.read_bytes()
    return contents


@pytest.fixture
def in_one_pass(monkeypatch):
    """Gives a function that extracts a video with one reader, and returns what is stored."""
    monkeypatch.setattr(worker, "concurrent_videos", lambda *_: 1)

    def run(path, **options):
        with monkeypatch.context() as patch:
            patch.setattr(sections, "_LEAST_CHUNKS_TO_SPLIT", 10**6)
            extract(path, workspace="one pass", **options)
        return stored("one pass")

    return run


@pytest.fixture
def guesses_first(monkeypatch, in_one_pass):
    """Makes the lone reader split a video as often as it can before it reads the first section."""
    work = readers.Readers._work

    def split_and_work(self, prefetcher):
        source = self._job.identified(self._job.sources[0], lambda: None)
        while self._join_in(source, 1, prefetcher):
            pass
        work(self, prefetcher)

    monkeypatch.setattr(readers.Readers, "_work", split_and_work)
    monkeypatch.setattr(sections, "_LEAST_CHUNKS_TO_SPLIT", 3)
    monkeypatch.setattr(sections, "_LEAST_IDLE_CHUNKS", 0)


@pytest.fixture
def adopted(monkeypatch):
    """Collects the first rows of the sections that are confirmed."""
    first_rows, real = [], SectionFolders.adopt
    monkeypatch.setattr(
        SectionFolders, "adopt", lambda self, row: first_rows.append(row) or real(self, row)
    )
    return first_rows


def report_idle_share(monkeypatch, share):
    monkeypatch.setattr(readers, "_PAUSE_SECONDS", 0.005)
    monkeypatch.setattr(Prefetcher, "pause", lambda *_, **__: time.sleep(0.005) or share)


def interrupt(*_):
    raise KeyboardInterrupt


def slow_but_for(names, *quick):
    return [pytest.param(n, marks=() if n in quick else pytest.mark.slow) for n in names]


@pytest.mark.usefixtures("guesses_first")
@pytest.mark.parametrize("kind", slow_but_for(STEADY_VIDEOS, "rounded clock"))
def test_guesses_in_a_steady_video_are_confirmed(kind, in_one_pass, adopted):
    path = STEADY_VIDEOS[kind]()
    extract(path, crop="centre")
    assert len(adopted) >= 2
    assert stored("workspace") == in_one_pass(path, crop="centre")


@pytest.mark.usefixtures("guesses_first")
@pytest.mark.parametrize("kind", slow_but_for(MISLEADING_VIDEOS, "restarting clock"))
def test_a_video_that_misleads_the_guess_gives_the_same_and_counts_once(kind, in_one_pass):
    path, updates = MISLEADING_VIDEOS[kind](), []
    with pipeline.on_progress(updates.append):
        extract(path)
    assert stored("workspace") == in_one_pass(path)
    seconds = pipeline.Workspace().features(path.name).times[-1, 1]
    assert updates[-1].done == pytest.approx(seconds, abs=0.05)


@pytest.mark.usefixtures("guesses_first")
@pytest.mark.parametrize("seed", slow_but_for(range(5), 2))
def test_damage_anywhere_gives_the_same_rows_and_report(seed, in_one_pass):
    rng = random.Random(seed)
    name = rng.choice(["a.mp4", "a.mkv", "a.ts"])
    path = write(name, shape=(96, 128), container_options=FAST_START if "mp4" in name else None)
    options = {"stride": rng.choice([4, 16, 40]), "fps": rng.choice([25, 30])}
    extract(spoilt(path, rng), **options)
    assert stored("workspace") == in_one_pass(path, **options)


@pytest.mark.usefixtures("guesses_first")
@pytest.mark.parametrize("make", [lambda: write("a.mp4"), with_restarting_clock])
@pytest.mark.slow
def test_the_flow_cache_holds_no_field_of_a_wrong_guess_and_lacks_none(make, in_one_pass):
    path, options = make(), {"features": "tiny", "stride": 40}
    extract(path, **options)
    assert stored("workspace") == in_one_pass(path, **options)


@pytest.mark.usefixtures("guesses_first")
@pytest.mark.parametrize("seed", slow_but_for(range(4), 1))
def test_stops_at_any_rename_or_removal_change_nothing(seed, monkeypatch, in_one_pass):
    rng = random.Random(seed)
    path = with_restarting_clock() if seed % 2 else spoilt(write("a.ts", shape=(96, 128)), rng)
    expected = in_one_pass(path, stride=24)

    def stopping(real):
        def step(target, *arguments, **options):
            if ".parts" in str(target) and next(steps_left) == 0:
                raise KeyboardInterrupt
            return real(target, *arguments, **options)

        return step

    monkeypatch.setattr(Path, "replace", stopping(Path.replace))
    monkeypatch.setattr(shutil, "rmtree", stopping(shutil.rmtree))
    for attempt in itertools.count():
        steps_left = itertools.count(rng.randrange(6 + attempt), -1)
        try:
            extract(path, stride=24)
            break
        except KeyboardInterrupt:
            continue
    assert attempt > 1
    assert stored("workspace") == expected


@pytest.mark.slow
def test_idle_readers_split_a_video_and_one_reader_resumes_it(monkeypatch, in_one_pass, adopted):
    path = write("a.mp4", 600)
    expected, computed, real = in_one_pass(path), [], engine._VideoStages.compute

    def compute(stages, chunk, on_advance):
        if is_split and len({row // 8 for row in computed}) > 1 and computed != sorted(computed):
            raise KeyboardInterrupt
        computed.append(chunk.rows.start)
        return real(stages, chunk, on_advance)

    monkeypatch.setattr(engine._VideoStages, "compute", compute)
    report_idle_share(monkeypatch, 1)
    is_split = True
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(worker, "concurrent_videos", lambda *_: 3)
        extract(path)
    is_split = False
    extract(path)
    assert adopted
    assert sorted(computed) == list(range(38))
    assert stored("workspace") == expected


@pytest.mark.parametrize("idle_share", slow_but_for([0, 0.3], 0.3))
def test_no_section_is_begun_where_it_would_fill_too_little_idle_time(idle_share, monkeypatch):
    monkeypatch.setattr(worker, "concurrent_videos", lambda *_: 2)
    report_idle_share(monkeypatch, idle_share)
    monkeypatch.setattr(SectionFolders, "begin", lambda *_: pytest.fail("it was split"))
    assert extract(write("a.mp4")).computed == 1


@pytest.mark.usefixtures("guesses_first")
@pytest.mark.parametrize("pattern", slow_but_for(["record.json.gz", "*.npz"]))
def test_a_damaged_file_of_a_section_is_computed_again(pattern, monkeypatch, in_one_pass):
    path = write("a.mp4")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(SectionFolders, "adopt", interrupt)
        extract(path)
    file = max(Path("workspace").glob(f"**/sections/*/{pattern}"))
    file.write_bytes(file.read_bytes()[:-30])
    extract(path)
    assert stored("workspace") == in_one_pass(path)


@pytest.mark.parametrize("features", ["tiny", "tiny-flow"])  # a stream is left, or none
def test_parts_that_a_kill_leaves_beside_a_finished_stream_are_removed(features, monkeypatch):
    path = write("a.mp4", 8)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("pipeline.storage.features.remove_entry", interrupt)
        extract(path, features=features)
    extract(path, features=features)
    assert list(Path("workspace").rglob("*.parts")) == []


def test_a_section_that_came_too_late_is_removed_once_nobody_reads_it():
    extraction = extract(write("a.mp4", 8), features="tiny")
    workspace, sha256 = pipeline.Workspace(), extraction.sha256_by_name["a.mp4"]
    expected = stored("workspace")
    video = sections.SplitVideo(workspace, sha256, extraction.recipes)
    video.folders.begin(8)
    [section], [flow] = video.guessed_sections(), workspace.flow_folder.iterdir()
    guessed_flow = flow.with_suffix(".parts") / "sections" / section.name / flow.name
    guessed_flow.parent.mkdir(parents=True)
    guessed_flow.write_bytes(b"flow")
    with workspace.claims.holding(video.claim_name(section)):
        extract("a.mp4", features="tiny")
    assert guessed_flow.exists()
    extract("a.mp4", features="tiny")
    assert stored("workspace") == expected


@pytest.fixture
def idle_readers(monkeypatch):
    """Makes eleven readers pause about five times each while the twelfth joins the video."""
    pauses, real_join = threading.Semaphore(0), engine.Engine.join

    def pause(*_, **__):
        time.sleep(0.005)
        pauses.release()
        return 1

    def join(*arguments):
        while pauses.acquire(blocking=False):
            pass
        for _ in range(55):
            assert pauses.acquire(timeout=30)
        real_join(*arguments)

    monkeypatch.setattr(worker, "concurrent_videos", lambda *_: 12)
    monkeypatch.setattr(Prefetcher, "pause", pause)
    monkeypatch.setattr(engine.Engine, "join", join)


@pytest.mark.usefixtures("idle_readers")
def test_no_other_command_is_blamed_for_the_time_that_joining_takes(monkeypatch):
    events = []
    monkeypatch.setattr(readers.Readers, "_tell", lambda _, event, __: events.append(event))
    extract(write("a.mp4", 8))
    assert Waiting() not in events


@pytest.mark.usefixtures("idle_readers")
def test_idle_readers_do_not_ask_the_disk_for_a_claim_that_their_worker_holds(monkeypatch):
    names, real = [], Claims.holding
    monkeypatch.setattr(
        Claims, "holding", lambda self, name: names.append(name) or real(self, name)
    )
    sha256 = extract(write("a.mp4", 8)).sha256_by_name["a.mp4"]
    assert names.count(sha256[:32]) <= 12


@pytest.fixture
def half_split(monkeypatch, guesses_first):
    """Gives a video whose guessed sections hold both streams, and have yet to be confirmed."""
    path = write("a.mp4", 80)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(SectionFolders, "adopt", interrupt)
        extract(path, features="tiny")
    return path


def test_the_estimate_counts_only_the_sections_that_these_features_will_use(half_split):
    assert extract(half_split, features="tiny", dry_run=True).estimate.video_seconds < 0.1
    assert extract(half_split, features="tiny-rgb", dry_run=True).estimate.video_seconds > 1


@pytest.mark.slow
def test_another_stride_leaves_the_flow_of_a_half_split_video(half_split, in_one_pass):
    for stride in (24, 16):
        extract(half_split, features="tiny", stride=stride)
        expected = in_one_pass(half_split, features="tiny", stride=stride)
    assert stored("workspace") == expected
