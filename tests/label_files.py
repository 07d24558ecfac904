"""Makes label files as other tools write them, and reads any label file."""

import json
import pickle
from pathlib import Path

import numpy as np

from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_annotations


def write(name, content):
    """Write text, bytes, an array or a JSON document, with the folders above it."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        np.save(path, content)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def read(name, content=None, **options):
    """Read a file or, if the name has folders, the outermost one. `content` is written first."""
    if content is not None:
        write(name, content)
    return read_annotations(Path(Path(name).parts[0]), ReadOptions(**options))


def events(annotations):
    """List the spans, then the points, each as its video, label, start and end."""
    return [segment[:4] for segment in (*annotations.instances(), *annotations.points())]


def groups(annotations):
    return {video: annotation.group for video, annotation in annotations.items()}


def boris_observation(videos, *keypresses, **fields):
    """Make an observation of videos of 8 s each. A keypress is a time, a subject and a behavior."""
    return {
        "type": "MEDIA",
        "file": {"1": videos, "2": ["side.mp4"]},
        "media_info": {"length": dict.fromkeys(videos, 8)},
        "time offset": 100,
        "events": [[100 + time, subject, code, "", "", 0] for time, subject, code in keypresses],
        **fields,
    }


def boris_project(**observations):
    kinds = {"pour": "State event", "tap": "Point event"}
    ethogram = {code: {"code": code, "type": kind} for code, kind in kinds.items()}
    return {"behaviors_conf": ethogram, "observations": observations}


def eaf(*tiers, media='MEDIA_URL="v1.mp4"'):
    """Make a document in which each tier, given by its attributes and text, lasts from 2 to 4 s."""
    text = f"<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR {media}/></HEADER><TIME_ORDER>"
    text += '<TIME_SLOT TIME_SLOT_ID="a" TIME_VALUE="2000"/><TIME_SLOT TIME_SLOT_ID="b"/>'
    text += '<TIME_SLOT TIME_SLOT_ID="c" TIME_VALUE="6000"/></TIME_ORDER>'
    for number, (attributes, value) in enumerate(tiers, start=1):
        text += (
            f'<TIER {attributes}><ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{number}" '
            f'TIME_SLOT_REF1="a" TIME_SLOT_REF2="b"><ANNOTATION_VALUE>{value}</ANNOTATION_VALUE>'
            "</ALIGNABLE_ANNOTATION></ANNOTATION></TIER>"
        )
    return text + "</ANNOTATION_DOCUMENT>"


def label_studio_task(address, **data):
    """Make a task in which the video's timeline has `pour` from frame 3 to frame 4."""
    region = {"value": {"ranges": [{"start": 3, "end": 4}], "timelinelabels": ["pour"]}}
    return {"data": {"video": address, **data}, "annotations": [{"result": [region]}]}


_GEBD_VIDEO = {"video_duration": 10, "f1_consis_avg": 1, "substages_timestamps": [[2, 4]]}

# The files of a sample for each reader. As far as its layout can, each says that the video v1 has
# `pour` from 2 to 4 s, at one frame a second.
SAMPLES = {
    "thumos-arrays": {
        "a/videoname.npy": np.array([b"v1"]),
        "a/subset.npy": np.array([b"test"]),
        "a/labels_all.npy": np.array([["pour"]]),
        "a/labels.npy": np.array([["pour"]]),
        "a/segments.npy": np.array([[[2.0, 4.0]]]),
        "a/classlist.npy": np.array([b"pour"]),
    },
    "gebd": {"a.pkl": pickle.dumps({"v1": _GEBD_VIDEO})},
    "elan": {"a/a.eaf": eaf(('TIER_ID="pour"', ""), media='MEDIA_URL="file:///C:/my%20v/v1.mp4"')},
    "boris": {
        "a.boris": boris_project(o=boris_observation(["v1"], (2, "", "pour"), (4, "", "pour")))
    },
    "label-studio": {"a.json": [label_studio_task("/data/upload/1/ab12cd34-v1.mp4")]},
    "activitynet": {
        "a.json": {"database": {"v1": {"annotations": [{"label": "pour", "segment": [2, 4]}]}}}
    },
    "results": {
        "a.json": {"results": {}, "shortlist": {"v1": [{"label": "pour", "segment": [2, 4]}]}}
    },
    "deepethogram": {"v1_labels.csv": ",background,pour\n0,1,0\n1,1,0\n2,0,1\n3,0,1\n4,1,0"},
    "thumos-text": {"a/pour_test.txt": "v1 2.0 4.0\n"},
    "framewise": {"groundTruth/v1.txt": "background\r\nSIL\r\npour\r\npour\r\nSIL"},
    "subfolders": {"a/pour/v1.mp4": ""},
    "epic-kitchens": {
        "a.csv": "video_id,narration_timestamp,start_timestamp,stop_timestamp,verb,verb_class\n"
        "v1,00:00:02.500,00:00:02.00,00:00:04.00,pour,9"
    },
    "charades": {"a.csv": "id,script,actions,length\nv1,Someone pours.,pour 2.00 4.00,10"},
    "single-timestamps": {"a.csv": "class,point,start_frame,stop_frame,video_id\npour,3,2,4,v1"},
    "thumos-proposals": {"a.csv": "video-name,f-init,f-end,frame-rate,label-idx\nv1,6,12,3,pour"},
    "boris-tables": {
        "a.tsv": "Observation id\tSource\tMedia duration (s)\tBehavior\tStart (s)\tStop (s)\n"
        "o\tplayer #1:/x/v1.mp4\t8.0\tpour\t2.0\t4.0"
    },
    "table": {"a.csv": "video,label,start,end\nv1,pour,2,4"},
}
