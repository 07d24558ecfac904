"""Other tools' labels, workbooks, and the labels command."""

import datetime
import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import pipeline
from pipeline.annotations.clicks import as_clicks, simulate
from pipeline.annotations.formats import read_any
from pipeline.annotations.options import Reading
from tests.videos import flat, write_video

POUR = [("v1.mp4", "pour", 2, 4)]
EAF = """<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds">
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/my%20videos/v1.mp4" TIME_ORIGIN="500"/>
</HEADER><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="a" TIME_VALUE="1500"/><TIME_SLOT TIME_SLOT_ID="b"/>
<TIME_SLOT TIME_SLOT_ID="c" TIME_VALUE="5500"/></TIME_ORDER><TIER TIER_ID="pour"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="1" TIME_SLOT_REF1="a" TIME_SLOT_REF2="b"><ANNOTATION_VALUE/>
</ALIGNABLE_ANNOTATION></ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""
REGION = {"value": {"ranges": [{"start": 49, "end": 96}], "timelinelabels": ["pour"]}}
TASKS = [
    {"data": {"video": "/data/upload/1/ab12cd34-v1.mp4"}, "annotations": [{"result": [REGION]}]},
    {"data": {"video": "/data/local-files/?d=v2.mp4"}, "annotations": [{"was_cancelled": True}]},
]
EPIC = "video_id,narration_timestamp,start_timestamp,stop_timestamp,verb,verb_class\n"
BORIS = "Observation id,Source,Media duration (s),FPS (frame/s),Behavior,Behavior type,Start (s),Stop (s),Duration (s)\n"  # noqa: E501


def read(name, text=None, videos=("v1.mp4", "v2.mp4"), **options):
    if text is not None:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    path = Path(name.split("/")[0])
    return read_any(path, Reading(**options)).matched(videos, needed=[None])


def spans(labels):
    return [own[:4] for own in labels.timed()]


@pytest.mark.parametrize(
    ("name", "text", "fps"),
    [
        ("a.eaf", EAF, None),
        ("elan/a.eaf", EAF, None),
        ("a.json", json.dumps(TASKS), 24),
        ("a.csv", EPIC + "v1,00:00:02.500,00:00:02.00,00:00:04.00,pour,9", None),
        ("a.csv", "id,script,actions,length\nv1,Someone pours.,pour 2.00 4.00,10", None),
        ("a.csv", "class,point,start_frame,stop_frame,video_id\npour,70,60,120,v1", 30),
        (
            "a.tsv",
            (BORIS + "o,player #1:/x/v1.mp4,8.0,25.0,pour,STATE,2.0,4.0,2").replace(",", "\t"),
            None,
        ),
        ("groundTruth/v1.txt", "background\n" * 4 + "pour\n" * 4 + "SIL", 2),
        ("v1.txt", "background\r\n" * 4 + "pour\r\n" * 4, 2),
        ("a.csv", "video,label,start,end\nv1,pour,00:00:02:00,12:00:04 AM\nv2,?,,", 25),
    ],
)
def test_every_layout_gives_the_same_span_and_no_rate_is_guessed(name, text, fps):
    labels = read(name, text, fps=fps)
    assert (spans(labels), labels.tags()) == (POUR, {"v1.mp4": {"pour"}})
    if fps:
        with pytest.raises(pipeline.InputError, match="give --fps"):
            read(name)


def test_boris_times_run_on_across_chained_videos():
    lead = "o,player #1:v1.mp4;v2.mp4,8.000;8.000,25.000;25.000"
    events = ["a,STATE,10,12,2", "b,STATE,7,9,2", "tap,POINT,6,6,NA"]
    assert spans(read("a.csv", BORIS + "\n".join(f"{lead},{own}" for own in events))) == [
        ("v2.mp4", "a", 2, 4),
        ("v1.mp4", "b", 7, 8),
        ("v2.mp4", "b", 0, 1),
        ("v1.mp4", "tap", 6, 6),
    ]


def boris(times, offset=0, coded=2, label="pour"):
    head = "Observation id,Source,Time offset (s),Coding duration,Media duration (s),Video,Label"
    row = f"o,player #1:v1.mp4,{offset},{coded},8.000,camera 1,group A,{label},{times}"
    return read("a.csv", f"{head},Behavior,Start (s),Stop (s)\n{row}")


@pytest.mark.parametrize(("times", "offset"), [("0:00:02.0,4", 0), ("7.1,9.1", 5.1), ("-1,1", -3)])
def test_boris_offsets_are_taken_off_and_its_variables_passed_over(times, offset):
    assert spans(boris(times, offset)) == POUR


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": "1767261602,1767261604"}, "creation date"),
        ({"times": "7,8", "offset": 5, "coded": 8}, "not the whole media"),
        ({"times": ",4"}, "write a number"),
        ({"times": "4,2"}, "ends before"),
        ({"times": '"1,234",7'}, "thousands"),
        ({"times": "2,4", "label": "#NAME?"}, "formula's"),
    ],
)
def test_boris_events_that_cannot_be_placed_are_refused(options, message):
    with pytest.raises(pipeline.InputError, match=f"line 2: .*{message}"):
        boris(**options)


@pytest.mark.parametrize(
    "address",
    ["local-files/?d=clips/day/my%20clip%20(1).mp4", "upload/7/dfa120eb-my_clip_1.mp4"],
)
def test_label_studios_addresses_lead_to_the_video(address):
    text = json.dumps([TASKS[0] | {"data": {"video": f"/data/{address}"}}])
    labels = read("a.json", text, ["day/my clip (1).mp4", "v2.mp4"], fps=24)
    assert labels.tags() == {"day/my clip (1).mp4": {"pour"}}


def test_a_path_through_another_folder_names_no_video():
    text = "video,label\n/home/me/day2/b.mp4,a"
    assert [*read("a.csv", text, ["day1/b.mp4", "day2/b.mp4"]).tags()] == ["day2/b.mp4"]
    with pytest.raises(pipeline.InputError, match="there is no video"):
        read("a.csv", text, ["day1/b.mp4"])


def test_videos_of_one_file_name_stay_apart():
    for name in ("a", "day1/a"):
        write_video(Path(f"clips/{name}.mp4"), flat(90, 100))
        Path(f"{len(name)}.csv").write_text(f"video,label,start,end\n{name}.mp4,{len(name)},1,2")
    pipeline.labels(["1.csv", "6.csv"], videos="clips", out="both.csv")
    Path("found.csv").write_text("video,label,start,end,score\nday1/a.mp4,1,1,2,0.9")
    scores = pipeline.evaluate("both.csv", "found.csv").detection
    assert (scores.videos, scores.average_map) == (2, 0)


def test_subdivisions_share_their_parents_time():
    parts = "".join(
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{name}" ANNOTATION_REF="1">'
        f"<ANNOTATION_VALUE>{name}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        for name in ("lift", "tilt")
    )
    text = EAF.replace("</TIER>", f'</TIER><TIER TIER_ID="parts">{parts}</TIER>')
    assert spans(read("a.eaf", text))[1:] == [("v1.mp4", "lift", 2, 3), ("v1.mp4", "tilt", 3, 4)]


def test_an_eaf_expands_no_entities():
    text = '<!DOCTYPE a [<!ENTITY e SYSTEM "secret.txt">]>' + EAF.replace('"pour"', '"&e;"')
    with pytest.raises(pipeline.InputError, match="cannot be read"):
        read("a.eaf", text)


def workbook(*rows, formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.create_sheet("notes").append(["nothing", "here"])
    book.save("a.xlsx")
    return "a.xlsx"


def test_a_workbook_with_titles_time_cells_and_its_own_names():
    header, names = ["File", "Action", "From", "To", "Label"], ("video", "label", "start", "end")
    row = [
        1,
        "注ぐ; stir",
        datetime.time(0, 1, 2, 500_000),
        datetime.timedelta(seconds=90_001),
        "x",
    ]
    columns = dict(zip(names, header, strict=False))
    labels = read(workbook(["My study"], [], header, [], row), videos=["1.mp4"], columns=columns)
    assert spans(labels) == [("1.mp4", k, 62.5, 90_001) for k in ("注ぐ", "stir")]
    with pytest.raises(pipeline.InputError, match=r"no column 'acton' \(did you mean 'action'"):
        read("a.xlsx", columns=columns | {"label": "Acton"})
    name = workbook(names, ["v1", "a", datetime.time(1, 2), 9999], formats={"C2": "h:mm"})
    with pytest.raises(pipeline.InputError, match=r"row 2: start .* Excel took for hours"):
        read(name)
    for row, message in (
        (["v1", "=A1"], "formula's #UNCOMPUTED"),
        (["v1", "a", "b"], "more cells"),
    ):
        with pytest.raises(pipeline.InputError, match=message):
            read(workbook(names[:2], row))


def test_times_of_day_that_are_all_whole_minutes_are_refused():
    header, formats = ["video", "start", "end"], dict.fromkeys(("B2", "C2"), "hh:mm:ss AM/PM")
    sound = workbook(header, ["v1", datetime.time(0, 2), datetime.time(0, 2, 7)], formats=formats)
    assert spans(read(sound)) == [("v1.mp4", "action", 120, 127)]
    workbook(header, ["v1", datetime.time(0, 2), datetime.time(0, 7)], formats=formats)
    for name, text in (("a.xlsx", None), ("a.csv", "video,time\nv1,12:02:00 AM")):
        with pytest.raises(pipeline.InputError, match="whole minute"):
            read(name, text)


@pytest.mark.parametrize(
    "text",
    [
        "video,label\nv1,hug;push\nv2,hug",
        "video;label\nv1;hug | push\nv2;hug",
        'video,label\nv1,"hug, push"\nv2,hug',
        'video,label\nv1,"hug\npush"\nv2,hug',
        "video,label 1,label 2\nv1,hug,push\nv2,hug,",
    ],
)
def test_several_tags_in_a_row(text):
    assert read("a.csv", text).tags() == {"v1.mp4": {"hug", "push"}, "v2.mp4": {"hug"}}


def test_subfolders_are_tags_and_splits():
    names = ["train/hug/a.mp4", "train/background/b.mp4", "Test/hug/day/c.mp4", "d.mp4"]
    for name in names:
        Path("clips", name).parent.mkdir(parents=True, exist_ok=True)
        Path("clips", name).touch()
    assert sorted((r.video, r.label, r.split) for r in read("clips", videos=names).rows) == [
        (names[2], "hug", "test"),
        (names[1], "", "train"),
        (names[0], "hug", "train"),
    ]


def test_simulated_clicks():
    rng = np.random.default_rng(0)
    even, normal = ([simulate(10, 20, k, rng) for _ in range(4000)] for k in ("ts", "ts-in-gt"))
    assert (min(even), max(even), np.mean(even)) == pytest.approx((9, 21, 15), abs=0.15)
    assert (np.mean(normal), np.std(normal)) == pytest.approx((15, 1), abs=0.05)
    assert all(5 <= simulate(5, 5.1, "ts-in-gt", rng) <= 5.1 for _ in range(50))
    given = as_clicks(read("a.csv", EPIC + "v1,00:00:09.5,00:00:02.00,00:00:04.00,pour,9"), "ts")
    assert (given.instances(), spans(given)) == ([], [("v1.mp4", "pour", 9.5, 9.5)])


@pytest.fixture
def clips():
    for name in ("día 1", "=b", "c"):
        write_video(Path(f"clips/{name}.mp4"), flat(90, 200))


@pytest.mark.usefixtures("clips")
def test_a_template_says_nothing_until_it_is_filled_in_and_is_never_replaced(command):
    line = "labels --videos clips --template spans"
    assert [command(line)[0], command(line)[0]] == [0, 2]
    text = Path("clips/labels.csv").read_text(encoding="utf-8-sig")
    assert text.splitlines()[:2] == ["video,label,start,end", "'=b.mp4,?,,"]
    Path("clips/labels.csv").write_text(
        text.replace("?,,", "dive;cliff,2,4", 1) + "c,pour,20,25\nd1a 1,a,1,2"
    )
    status, output, _ = command("labels --videos clips")
    assert (status, Path("workspace").exists()) == (2, False)
    for part in (
        "          1          1  cliff",
        "line 6: there is no video 'd1a 1'",
        "line 5: the span starts after the video's end at 8.0 s",
        "No row for 1 video, so only predicted: día 1.mp4",
    ):
        assert part in output


@pytest.mark.usefixtures("clips")
def test_a_review_is_merged_into_the_labels():
    Path("old.csv").write_text("video,label,split\nc,a,test\n=b,a,train")
    Path("new.csv").write_text("video,label,start,end\nc,b,1,2\nc,b,3,4\ndía 1,,,")
    pipeline.labels(["old.csv", "new.csv"], videos="clips", out="all.csv")
    assert Path("all.csv").read_text(encoding="utf-8-sig").splitlines() == [
        "video,label,split",
        "'=b.mp4,a,train",
        "c.mp4,b,test",
        "día 1.mp4,,train",
    ]
