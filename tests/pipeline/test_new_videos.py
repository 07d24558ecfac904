"""`predict --new-only` and `--shard` leave the file of one whole run, and lose nothing."""

import json
import os
import random
import shutil
from functools import partial
from pathlib import Path

import cv2
import pytest

import pipeline
from pipeline.storage import digests
from pipeline.storage.outputs import Outputs
from pipeline.training.detector import Detector
from pipeline.videos import growing
from tests.releases.projects import unpack_release
from tests.runs import import_collection, quick_run, read_rows
from tests.stored_projects import enter_copy
from tests.videos import cut_in_half, flat, write_video

POOL_SIZE = 5
NIGHT = "predict first --videos incoming --new-only --out found.csv"


class KilledError(BaseException):
    pass


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(growing, "STILL_SECONDS", 0)
    monkeypatch.setattr(growing, "STILL_SECONDS_IF_DAMAGED", 0)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Holds the project, once a test has made it."""
    return tmp_path_factory.mktemp("stored") / "project"


@pytest.fixture
def project(stored, tiny, monkeypatch):
    """Two runs on `pool/`, of which 0.mp4 shows nothing, and an empty `incoming/`."""
    enter_copy(stored, make_project, monkeypatch)
    Path("incoming").mkdir()


def make_project():
    for index in range(POOL_SIZE):
        red = flat((200, 0, 0), 30 if index else 0)
        write_video(Path(f"pool/{index}.mp4"), flat(90, 25 + 5 * index) + red + flat(90, 30))
    rows = ["0,,train", "1,red,train", "2,red,train", "3,red,test"]
    Path("pool/labels.csv").write_text("\n".join(["video,label,split", *rows]))
    pipeline.extract("pool", features="tiny-rgb", stride=5)
    for name, iterations in (("first", 120), ("second", 3)):
        pipeline.run("wtalc", name=name, settings={"iterations": iterations})


@pytest.fixture
def predicted(monkeypatch):
    """Gains the name of each video that a model looks at."""
    names, real = [], Detector.in_seconds
    monkeypatch.setattr(Detector, "in_seconds", lambda *a: names.append(a[1]) or real(*a))
    return names


def arrive(**index_by_stem):
    for stem, index in index_by_stem.items():
        shutil.copy(f"pool/{index}.mp4", f"incoming/{stem}.mp4")


def night(run="first", out="found.csv", **options):
    return pipeline.predict(run, "incoming", out=out, new_only=True, **options)


def with_record(path):
    return Path(path).read_bytes(), Path(f"{path}.about").read_bytes()


def whole_run(run="first", suffix=".csv", videos="incoming"):
    Path(f"whole{suffix}").unlink(missing_ok=True)
    pipeline.predict(run, videos, out=f"whole{suffix}")
    return with_record(f"whole{suffix}")


def videos_in(path="found.csv"):
    """Return the status of each video, as the summary table has it."""
    lines = pipeline.export("summary", path, overwrite=True).path.read_text().splitlines()
    status = lines[0].split(",").index("status")
    return {line.split(",")[0]: line.split(",")[status] for line in lines[1:]}


def during_prediction(monkeypatch, action):
    """Do something once, when the next videos' features are ready."""
    real = Detector.detect_all

    def detect_all(*arguments):
        monkeypatch.setattr(Detector, "detect_all", real)
        action()
        return real(*arguments)

    monkeypatch.setattr(Detector, "detect_all", detect_all)


@pytest.mark.usefixtures("project")
class TestWithAProject:
    @pytest.mark.parametrize(("seed", "suffix"), [(0, ".csv"), (1, ".json")])
    def test_any_sequence_of_nights_gives_the_file_of_one_run(self, seed, suffix):
        rng, run = random.Random(seed), "first"
        stems = ["a", "b", "=c", " d", 'e,"f"', "e\u0301", "day/g", "day.h"]
        Path("incoming/day").mkdir()
        arrive(a=1)
        for _ in range(8):
            for _ in range(rng.randint(1, 2)):
                present = sorted(Path("incoming").rglob("*.mp4"))
                video, other = rng.choice(present), Path(f"incoming/{rng.choice(stems)}.mp4")
                match rng.choice(["write", "write", "write", "rename", "touch", "break", "train"]):
                    case "write":
                        shutil.copy(f"pool/{rng.randrange(POOL_SIZE)}.mp4", other)
                    case "rename" if not other.exists():
                        night(run, f"found{suffix}")  # so that it is known by what it holds now
                        video.rename(other)
                    case "touch":
                        video.touch()
                    case "break":
                        video.write_text(str(rng.random()))
                    case "train":
                        run = rng.choice(["first", "second"])
            shards = rng.choice([1, 1, 2])
            for shard in rng.sample(range(shards), shards):
                night(run, f"found{suffix}", shard=(shard, shards))
            assert with_record(f"found{suffix}") == whole_run(run, suffix)

    def test_old_videos_are_neither_read_nor_predicted(self, predicted, monkeypatch):
        arrive(a=1, nothing=0)
        pipeline.predict("first", "incoming", out="found.csv")
        assert "a.mp4" in Path("found.csv").read_text()
        read, sample_of = [], digests.sample_of
        monkeypatch.setattr(digests, "sample_of", lambda p: read.append(p.name) or sample_of(p))
        arrive(b=2)
        assert list(night().found) == ["b.mp4"]
        assert night().found == {}
        assert (read, predicted) == (["b.mp4"], ["a.mp4", "nothing.mp4", "b.mp4"])

    def test_the_workspace_does_not_gain_a_record_each_night(self):
        for index in range(3):
            arrive(**{f"v{index}": index})
            night()
        assert len(list(Path("workspace/predictions").iterdir())) == 1

    def test_an_empty_folder_succeeds_and_videos_that_leave_keep_their_rows(self, command):
        assert command(NIGHT)[0] == 0
        assert Path("found.csv").read_text() == "video,label,start,end,score\n"
        arrive(a=1)
        night()
        earlier = with_record("found.csv")
        Path("incoming/a.mp4").rename("a.mp4")
        assert command(NIGHT)[0] == 0
        assert with_record("found.csv") == earlier
        arrive(b=2)
        night()
        Path("a.mp4").rename("incoming/a.mp4")
        assert with_record("found.csv") == whole_run()

    def test_a_name_that_is_used_again_leaves_the_earlier_rows_beside_the_file(self):
        arrive(a=1)
        night()
        earlier = with_record("found.csv")
        arrive(a=2)
        night()
        (replaced,) = Path().glob("found.replaced-*.csv")
        assert with_record(replaced) == earlier

    def test_a_namesake_in_another_folder_is_refused(self):
        arrive(**{"1": 2})
        night()
        earlier = with_record("found.csv")
        with pytest.raises(pipeline.InputError, match=r"has another 1\.mp4"):
            pipeline.predict("first", "pool", out="found.csv", new_only=True)
        assert with_record("found.csv") == earlier

    def test_a_bad_video_is_reported_once_and_taken_when_it_is_mended(self, command):
        Path("incoming/a.mp4").write_text("not a video")
        cut_in_half(write_video(Path("incoming/half.mkv"), flat(90, 150)))
        status, _, messages = command(NIGHT)
        assert (status, messages.count("a.mp4: failed"), messages.count(": partial")) == (1, 1, 1)
        assert command(NIGHT)[0] == 0
        assert videos_in() == {"a.mp4": "failed", "half.mkv": "partial"}
        arrive(a=1)
        assert command(NIGHT)[0] == 0
        assert with_record("found.csv") == whole_run()

    def test_a_video_whose_disk_is_away_keeps_its_rows(self):
        Path("incoming/a.mp4").symlink_to("../pool/1.mp4")
        night()
        earlier = with_record("found.csv")
        Path("pool").rename("away")
        assert list(night().problems) == ["a.mp4"]
        assert with_record("found.csv") == earlier

    def test_another_run_predicts_the_videos_that_left_from_their_features(self):
        arrive(a=1, b=2)
        night()
        expected = whole_run("second")
        Path("incoming/a.mp4").unlink()
        night("second")
        assert with_record("found.csv") == expected
        assert not list(Path().glob("*kept*"))

    @pytest.mark.parametrize("cause", ["another run", "whole run", "no record"])
    def test_rows_that_cannot_be_made_again_are_kept(self, cause):
        arrive(a=1, b=2)
        night()
        earlier = Path("found.csv").read_bytes()
        Path("incoming/a.mp4").unlink()
        if cause == "another run":
            shutil.rmtree("workspace/features")
        elif cause == "no record":
            Path("found.csv.about").unlink()
            shutil.rmtree("workspace/predictions")
        run = "second" if cause == "another run" else "first"
        added = pipeline.predict(run, "incoming", out="found.csv", new_only=cause != "whole run")
        assert Path("found.csv").read_bytes() == whole_run(run)[0]
        assert Path("found.kept-1.csv").read_bytes() == earlier
        if cause == "another run":
            assert (list(added.problems), videos_in()["a.mp4"]) == (["a.mp4"], "failed")
            assert not night(run).problems
            arrive(renamed=1)
            night(run)
            assert with_record("found.csv") == whole_run(run)

    def test_an_edited_file_is_kept_and_made_again(self):
        arrive(a=1, b=2)
        night()
        expected = with_record("found.csv")
        Path("found.csv").write_bytes(edited := expected[0] + b"b.mp4,red,0,1,1\n")
        Path("incoming/a.mp4").unlink()
        night()
        assert with_record("found.csv") == expected
        assert Path("found.kept-1.csv").read_bytes() == edited

    @pytest.mark.parametrize("lost", ["found.csv.about", ".untrimmed-outputs", "workspace/digests"])
    def test_what_was_lost_beside_the_file_costs_no_prediction(self, lost, predicted):
        arrive(a=1)
        night()
        Path(lost).rename("lost")
        arrive(b=2)
        night()
        assert predicted == ["a.mp4", "b.mp4"]
        assert with_record("found.csv") == whole_run()
        assert not list(Path().glob("*kept*"))

    @pytest.mark.parametrize("step", range(4))
    def test_kills_around_the_file_and_its_record_lose_nothing(self, step, monkeypatch):
        def killed_night():
            """Stop just before or just after the file, or its record, is moved into place."""
            calls = []

            def move_in(outputs, finished, path, *more):
                is_last = path.name == ("found.csv", "found.csv.about")[step // 2]
                is_last = is_last and (step < 2 or "found.csv" in calls)
                calls.append(path.name)
                if not is_last or step % 2:
                    real(outputs, finished, path, *more)
                if is_last:
                    raise KilledError

            with monkeypatch.context() as patch:
                patch.setattr(Outputs, "move_in", move_in)
                with pytest.raises(KilledError):
                    night()

        real = Outputs.move_in
        arrive(a=1, b=2, c=3)
        expected = whole_run()
        for stem in "bc":
            Path(f"incoming/{stem}.mp4").unlink()
        night()
        Path("incoming/a.mp4").unlink()
        shutil.rmtree("workspace/predictions")
        arrive(b=2)
        killed_night()
        assert set(videos_in().values()) == {"complete"}
        arrive(c=3)
        killed_night()
        night()
        assert with_record("found.csv") == expected
        assert not list(Path().glob("*kept*"))

    def test_shards_that_overlap_keep_each_others_rows(self, monkeypatch, predicted):
        arrive(a=1, b=2, c=3)

        def shard(text):
            pipeline.predict("first", "incoming", out="found.csv", shard=text)

        during_prediction(monkeypatch, lambda: shard("1/2"))
        shard("0/2")
        assert sorted(predicted) == ["a.mp4", "b.mp4", "c.mp4"]
        assert with_record("found.csv") == whole_run()

    def test_jobs_of_two_runs_that_overlap_are_never_mixed(self, monkeypatch):
        arrive(a=1)
        night()
        arrive(b=2)
        during_prediction(monkeypatch, lambda: night("second"))
        night()
        assert with_record("found.csv") == whole_run()

    def test_a_video_that_grows_during_the_work_is_left(self, monkeypatch, command):
        arrive(b=2)
        whole = Path("pool/1.mp4").read_bytes()
        Path("incoming/a.mp4").write_bytes(whole[8:500])
        during_prediction(monkeypatch, lambda: Path("incoming/a.mp4").write_bytes(whole[:900]))
        status, _, messages = command(NIGHT)
        assert (status, "failed" in messages) == (0, False)
        assert videos_in() == {"b.mp4": "complete"}
        arrive(a=1)
        night()
        assert with_record("found.csv") == whole_run()

    def test_an_mp4_without_its_index_fails_only_once_it_has_lain_a_while(self, command):
        Path("incoming/a.mp4").write_bytes(Path("pool/1.mp4").read_bytes()[:500])
        assert command(f"--quiet {NIGHT}") == (0, "", "")
        os.utime("incoming/a.mp4", (0, 0))
        assert command(NIGHT)[0] == 1

    def test_a_video_that_is_archived_during_the_work_has_its_rows(self, monkeypatch):
        arrive(a=1)
        during_prediction(monkeypatch, lambda: Path("incoming/a.mp4").rename("a.mp4"))
        night()
        assert videos_in() == {"a.mp4": "complete"}

    @pytest.mark.parametrize("first", [range(20), [0, 1, 39]])
    def test_a_folder_that_gains_frames_is_left(self, first, monkeypatch):
        def write_frames(numbers):
            for number in numbers:
                cv2.imwrite(f"incoming/frames/{number}.png", flat(90 + number)[0])

        Path("incoming/frames").mkdir()
        write_frames(first)
        during_prediction(monkeypatch, lambda: write_frames(range(40)))
        added = night(source_fps=25)
        assert (added.found, added.problems) == ({}, {})
        assert night(source_fps=25).found["frames"].duration_seconds == 1.6
        assert night(source_fps=25).found == {}
        assert night(source_fps=20).found["frames"].duration_seconds == 2
        assert with_record("found.csv") == whole_run()

    @pytest.mark.parametrize("is_archived", [False, True])
    def test_rows_at_a_rate_that_has_been_corrected_are_made_again(self, is_archived):
        folder = Path("incoming/frames")
        folder.mkdir()
        for number in range(40):
            cv2.imwrite(str(folder / f"{number}.png"), flat(90 + number)[0])
        night(source_fps=10)
        if is_archived:
            folder = folder.rename("frames")
        pipeline.predict(videos=folder, source_fps=20)

        for use in (partial(pipeline.export, "summary"), pipeline.report):
            with pytest.raises(pipeline.InputError, match="frames at --source-fps 10, but"):
                use("found.csv")
        status = pipeline.status(videos="incoming", predictions="found.csv")
        assert (status.done, status.pending) == ([], [] if is_archived else ["frames"])
        assert night(source_fps=20).found["frames"].duration_seconds == 2
        assert night().found == {}
        pipeline.export("summary", "found.csv")
        assert {row["video_seconds"] for row in read_rows("summary.csv")} == {"2.0"}

    def test_a_video_that_has_left_gets_its_rows_once_its_features_are_cached(self):
        arrive(a=1)
        cut_in_half(write_video(Path("incoming/cut.mkv"), flat(90, 150)))
        night()
        assert videos_in() == {"a.mp4": "complete", "cut.mkv": "partial"}
        Path("incoming").rename("archive")
        Path("incoming").mkdir()
        shutil.rmtree("workspace/features")
        assert night("second").problems.keys() == {"a.mp4", "cut.mkv"}
        assert night("second").problems == {}

        pipeline.predict("second", "archive", out="archive.csv")
        night("second")
        assert videos_in() == {"a.mp4": "complete", "cut.mkv": "partial"}
        assert Path("found.csv").read_bytes() == Path("archive.csv").read_bytes()
        assert night("second").found == {}

    def test_a_video_that_grows_before_the_work_is_not_begun(self, monkeypatch, predicted):
        arrive(a=1, b=2)
        monkeypatch.setattr(growing, "STILL_SECONDS", 3600)
        monkeypatch.setattr(growing, "sleep", lambda _: arrive(a=3))
        night()
        assert predicted == ["b.mp4"]

    @pytest.mark.skipif(not growing.psutil.LINUX, reason="only Linux says how a file is open")
    def test_a_video_whose_writer_pauses_is_left(self, command):
        with Path("incoming/a.mp4").open("wb", buffering=0) as file:
            file.write(Path("pool/1.mp4").read_bytes())
            assert command(NIGHT)[0] == 0
        assert json.loads(Path("found.csv.about").read_text())["videos"] == {}


def test_new_only_needs_a_file(command):
    status, _, messages = command("predict --new-only")
    assert (status, "--out found.csv" in messages) == (2, True)


@pytest.mark.parametrize(
    "method", ["delu", *(pytest.param(name, marks=pytest.mark.slow) for name in ("bsnpp", "sboco"))]
)
def test_shards_of_imported_features_give_the_file_of_one_run(method):
    import_collection()
    quick_run(method)
    for suffix in (".csv", ".json"):
        for shard in ("2/3", "0/3", "1/3"):
            assert len(pipeline.predict(out=f"found{suffix}", shard=shard).found) == 2
        assert with_record(f"found{suffix}") == whole_run(None, suffix, None)


def test_a_file_of_version_1_is_kept():
    unpack_release()
    earlier = Path("predictions/delu.csv").read_bytes()
    pipeline.predict("wtalc", out="predictions/delu.csv", new_only=True)
    assert Path("predictions/delu.kept-1.csv").read_bytes() == earlier
    assert Path("predictions/delu.csv").read_bytes() == whole_run("wtalc", videos=None)[0]
