"""The hold-out is the share asked for, keeps groups whole, and stays put."""

import json
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.core.segments import WHOLE_VIDEO
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.workspace import Workspace
from pipeline.training.holdout import folds, with_hold_out
from tests.runs import import_collection, quick_run, read_rows


def tagged(count, seed=0, group_size=None):
    """Make videos with a few common classes and several rare ones."""
    rng = np.random.default_rng(seed)
    videos = []
    for index in range(count):
        tags = {label for rank, label in enumerate("abcdefghij") if rng.random() < 0.6 / (rank + 1)}
        group = group_size and f"animal {index // group_size}"
        videos.append(VideoAnnotation(f"v{index}.mp4", frozenset(tags), group=group))
    return videos


def held_out(videos, share=None, truth=None, identities=None):
    labels = Annotations.of(Path("labels.csv"), videos)
    truth = truth and Annotations.of(Path("truth.csv"), truth)
    identities = identities or {name: f"content of {name}" for name in (*labels, *(truth or ()))}
    features = FeatureCollection(Workspace(), "rows", (), identities, {}, identities=identities)
    return set(with_hold_out(labels, truth, features, share).in_split("test"))


def names(videos):
    return {annotation.video for annotation in videos}


@pytest.mark.parametrize("share", [0.1, 0.2, 0.35, 0.5])
@pytest.mark.parametrize("seed", range(5))
def test_it_is_the_share_asked_for_and_leaves_every_class_a_pair(share, seed):
    videos = tagged(31 + 9 * seed, seed)
    held = held_out(videos, share)
    assert abs(len(held) - share * len(videos)) <= 0.5
    totals = Counter(label for video in videos for label in video.tags)
    training = Counter(label for video in videos if video.video not in held for label in video.tags)
    assert {label for label in totals if training[label] < min(totals[label], 2)} == set()


def test_every_class_has_its_share():
    videos = [VideoAnnotation(f"v{index}", frozenset("abc"[index % 3])) for index in range(30)]
    assert sorted(int(video[1:]) % 3 for video in held_out(videos)) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_come_near_the_share(seed):
    group_by_index = np.random.default_rng(seed).geometric(0.12, 100)
    videos = [
        replace(video, group=f"animal {group}")
        for video, group in zip(tagged(100, seed), group_by_index, strict=True)
    ]
    held = held_out(videos)
    held_groups = {video.group for video in videos if video.video in held}
    assert held == names(video for video in videos if video.group in held_groups)
    assert len(held) == 20


def test_one_of_two_groups_is_held_out_rather_than_none():
    videos = [VideoAnnotation(f"v{n}", frozenset("a"), group="xy"[n % 2]) for n in range(20)]
    assert len(held_out(videos)) == 10


def test_folds_keep_groups_whole():
    videos = tagged(40, group_size=4)
    parts = folds(Annotations.of(Path(), videos), 5, seed=1)
    assert sorted(video for part in parts for video in part) == sorted(names(videos))
    groups = [{video.group for video in videos if video.video in part} for part in parts]
    assert sum(map(len, groups)) == 10


@pytest.mark.parametrize("group_size", [None, 3])
@pytest.mark.parametrize("seed", range(4))
def test_adding_videos_and_labels_moves_no_earlier_video(group_size, seed):
    earlier, earlier_held = set(), set()
    for count in (14, 20, 31, 60):
        videos = tagged(count, seed + count, group_size)  # the earlier videos' tags change too
        held = held_out(videos)
        assert held & earlier == earlier_held
        earlier, earlier_held = names(videos), held
    assert abs(len(held) - 12) <= (group_size or 0) / 2


def test_another_label_file_with_fewer_videos_has_the_same_sides():
    videos = tagged(40)
    held = held_out(videos)
    assert held_out(videos[5:25]) == held & names(videos[5:25])
    assert held_out(videos) == held


def test_a_video_keeps_its_side_when_renamed_or_imported():
    videos = tagged(40)
    held = held_out(videos)
    renamed = [replace(video, video=f"day1/{video.video}") for video in videos[:30]]
    contents = {f"day1/{video.video}": f"content of {video.video}" for video in videos}
    assert held_out(renamed, identities=contents) == {f"day1/{v}" for v in held} & names(renamed)
    imported = [replace(video, video=video.video.removesuffix(".mp4")) for video in videos[10:]]
    assert held_out(imported) == {video.removesuffix(".mp4") for video in held} & names(imported)


def test_a_share_is_remembered_and_training_on_all_changes_nothing():
    videos = tagged(40)
    fifth, half = held_out(videos), held_out(videos, 0.5)
    assert held_out(videos, 0) == set()
    assert held_out(videos) == half
    assert held_out(videos, 0.2) == fifth


def test_groups_that_are_named_later_are_made_whole_with_a_warning(capsys):
    videos = [VideoAnnotation(f"v{index}", frozenset("ab"[index % 2])) for index in range(40)]
    held_out(videos)
    videos = [replace(video, group=str(index // 4)) for index, video in enumerate(videos)]
    held = held_out(videos)
    assert len({video.group for video in videos if video.video in held}) == 2
    assert len(held) == 8
    assert "changed sides" in capsys.readouterr().err


def test_a_held_out_video_that_fails_later_is_still_scored():
    videos = tagged(40)
    held = held_out(videos)
    identities = {video: f"content of {video}" for video in names(videos) - {min(held)}}
    assert held_out(videos, identities=identities) == held


def test_the_truths_videos_take_their_groups_out_of_training():
    videos = tagged(40, group_size=4)
    assert held_out(videos, truth=[videos[0], videos[9]]) == names(videos[:4] + videos[8:12])


def test_a_video_of_the_truth_is_not_trained_on_once_it_is_tagged():
    videos = tagged(30)
    assert held_out(videos[:20], truth=videos[20:]) == set()
    assert held_out(videos[:25], truth=videos[20:]) == names(videos[20:25])


def test_more_tags_do_not_hand_a_drawn_hold_out_over_to_the_truth():
    videos = tagged(60)
    held = held_out(videos[:20], truth=videos[:15])
    assert held_out(videos, truth=videos[:15]) & names(videos[:20]) == held


def test_a_video_without_a_split_follows_its_group():
    videos = tagged(8, group_size=4)
    videos[0], videos[4] = replace(videos[0], split="train"), replace(videos[4], split="test")
    assert held_out(videos) == names(videos[4:])


def test_runs_of_other_methods_and_label_files_score_the_same_videos():
    Path("rows").mkdir()
    rng = np.random.default_rng(0)
    for index in range(30):
        np.save(f"rows/v{index}.npy", rng.normal(size=(20, 8)).astype("f4"))
    pipeline.import_("rows", "rows", 1)

    def predicted(method, count):
        lines = [f"v{index},{'ab'[index % 2]},mouse {index // 2}" for index in range(count)]
        Path(f"{count}.csv").write_text("\n".join(["video,label,subject", *lines]))
        run = pipeline.run(method, labels=f"{count}.csv", settings={"iterations": 2})
        rows = (run.path / "videos.csv").read_text().splitlines()[1:]
        return {index for row in rows if (index := int(row.split(",")[0][1:])) < count}

    first, second = predicted("wtalc", 20), predicted("delu", 30)
    assert {index for index in second if index < 20} == first
    assert len(second) == 6
    assert len({index // 2 for index in second}) == 3


@pytest.mark.parametrize("first", range(0, 40, 5))
def test_the_few_videos_with_spans_are_shared_out_too(first):
    videos = [VideoAnnotation(f"v{index}", frozenset("a")) for index in range(40)]
    with_spans = [VideoAnnotation(f"v{first + n}", spans=(Span("a", 1, 2),)) for n in range(5)]
    videos[first : first + 5] = with_spans
    assert len(held_out(videos) & names(with_spans)) == 1


def test_a_truth_adds_to_the_drawn_hold_out():
    videos = tagged(40)
    assert held_out(videos) | {"v0.mp4"} == held_out(videos, truth=videos[:1])


def test_a_run_without_the_truth_keeps_its_videos_held_out():
    videos = tagged(40)
    assert held_out(videos, truth=videos[:6]) == held_out(videos)


def test_a_drawn_hold_out_takes_the_groups_of_the_truths_other_videos():
    videos = tagged(40, group_size=4)
    for index in (0, 8):
        Path("workspace/hold-out.json").unlink(missing_ok=True)
        others = videos[:index] + videos[index + 1 :]
        assert held_out(others, 0.1, [videos[index]]) == names(videos[index + 1 : index + 4])


def write_tags(videos, path="unsplit.csv"):
    Path(path).write_text("\n".join(["video,label", *(f"{video},a" for video in videos)]))


def scored_among(videos, labels="unsplit.csv"):
    run = quick_run(labels=labels)
    return {row["video"] for row in read_rows(run.path / "videos.csv")} & set(videos)


def test_imported_videos_keep_their_sides_when_they_are_renamed():
    import_collection(["train"] * 20)
    renamed = {f"v{index}": f"w{(7 * index + 3) % 20}" for index in range(20)}
    write_tags(renamed)
    held = scored_among(renamed)
    for old, new in renamed.items():
        Path(f"rows/{old}.npy").rename(f"rows/{new}.npy")
    pipeline.import_("rows", "mine", 4)
    write_tags(renamed.values())
    assert scored_among(renamed.values()) == {renamed[video] for video in held}


def test_merging_a_file_with_splits_trains_on_no_held_out_video():
    import_collection(["train"] * 12)
    earlier = [f"v{index}" for index in range(10)]
    write_tags(earlier)
    held = scored_among(earlier)
    Path("more.csv").write_text("video,label,split\nv10,a,train\nv11,a,test")
    pipeline.labels(["unsplit.csv", "more.csv"], out="all.csv")
    assert scored_among(earlier, "all.csv") == held


def test_the_hold_out_of_a_run_of_format_1_stays_put():
    import_collection(["train"] * 25)
    folder = Path("workspace/runs/old")
    folder.mkdir(parents=True)
    reported = [{"name": f"v{index}", "tags": ["a"]} for index in range(4)]
    reported += [{"name": f"v{index}", "tags": None} for index in range(20, 25)]
    (folder / "report.json").write_text(json.dumps({"videos": reported}))
    (folder / "metrics.json").write_text('{"format_version": 1, "tags": {"videos": 4}}')
    for path in Path("workspace/features").rglob("*.h5"):
        os.utime(path, (0, 0))
    import_collection(["train"] * 35)
    videos = [f"v{index}" for index in range(35)]
    write_tags(videos)
    held = scored_among(videos)
    assert held & set(videos[:20]) == set(videos[:4])
    assert len(held) == 7


def test_copies_fall_on_one_side():
    videos = tagged(40)
    held = held_out(videos, identities={f"v{n}.mp4": f"content {n % 20}" for n in range(40)})
    assert list(Counter(int(video[1:-4]) % 20 for video in held).values()) == [2] * 4


def test_a_copy_joins_two_groups():
    videos = tagged(40, group_size=4)
    identities = {f"v{n}.mp4": f"content {n:02}" for n in range(40)} | {"v7.mp4": "content 03"}
    assert held_out(videos, truth=videos[:1], identities=identities) == names(videos[:8])


def reviewed(count):
    spans = (Span("a", 3, 6),)
    return [VideoAnnotation(f"r{index}.mp4", spans=spans, watched=()) for index in range(count)]


def test_only_videos_with_watched_time_are_drawn_by_default():
    held = held_out([*tagged(20), *reviewed(30)])
    assert len(held) == 4
    assert held <= names(tagged(20))


def test_videos_without_watched_time_are_drawn_if_a_share_is_asked_for_and_then_stay():
    held = held_out(reviewed(10), 0.2)
    assert len(held) == 2
    assert held_out(reviewed(20)) == held


def test_videos_that_only_the_truth_has_watched_are_drawn():
    truth = [replace(video, watched=WHOLE_VIDEO) for video in reviewed(10)]
    assert len(held_out(reviewed(10), truth=truth)) == 2
