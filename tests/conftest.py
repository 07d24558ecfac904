import functools
import gc
import hashlib
import os
import signal
import sys
from pathlib import Path

# It reads the environment once, which must be before any test has changed that.
import huggingface_hub.constants
import pytest
import torch

from extractors.backbones.streams import FEATURE_SETS, STREAMS, Stream, vision_language_stream
from extractors.backbones.vision_language.files import FolderModel
from extractors.backbones.weights import HubFile, Published, Url
from extractors.flow.cpu.solver import _Pyramid
from pipeline.cli.main import main
from pipeline.cli.terminal import showing_log_and_progress
from pipeline.extraction import sampling
from tests.tiny_models import save_tiny_model

# With no GPU, the Triton kernel runs under Triton's interpreter. It reads this as it is imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # the tests' processes share the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
# Rows are then the same on any processor, also in fixtures that are made before a test's own.
os.environ["UNTRIMMED_BFLOAT16"] = "0"
# Some tests send Ctrl-C, which a shell's background job would otherwise ignore.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # The libraries' objects are never garbage, and a full collection visits them all.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def empty_folder(request, tmp_path, monkeypatch):
    """Each test works in an empty folder. Only those on real data see the real weights."""
    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("gpu"):  # so that `auto` is the CPU on any machine
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if not request.node.get_closest_marker("real_data"):
        monkeypatch.setenv("UNTRIMMED_WEIGHTS", str(tmp_path / ".weights"))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(
            HubFile, "download", lambda _: pytest.fail("a test reached for the hub")
        )


@pytest.fixture(autouse=True)
def messages_on_standard_error():
    """Tests read the library's log as a user of the command would, through `capsys`."""
    with showing_log_and_progress():
        yield


@pytest.fixture(scope="session")
def data():
    if "UNTRIMMED_DATA" not in os.environ:
        pytest.skip("UNTRIMMED_DATA does not name the folder of public data")
    return Path(os.environ["UNTRIMMED_DATA"])


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """Registers `tiny` and `tiny3d`, which see what resnet50 and i3d see, but cost nothing."""
    # Other processes would not know these streams, so a machine with many cores starts none.
    monkeypatch.setattr("pipeline.extraction.scheduling.executors.CORES_PER_WORKER", 10**6)
    path = tmp_path / ".published.pt"
    torch.save({"gain": torch.ones(1)}, path)
    pin = "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()
    weights = Published("tiny.pt", Url(path.as_uri()), pin)
    for name, imitated in {"tiny": "resnet50", "tiny3d": "i3d"}.items():
        monkeypatch.setitem(FEATURE_SETS, name, (f"{name}-rgb", f"{name}-flow"))
        for modality in ("rgb", "flow"):
            real, stream_name = STREAMS[f"{imitated}-{modality}"], f"{name}-{modality}"
            stream = Stream(
                "tests.tiny_backbone", modality, real.inputs, real.window_frames, 6, 4, weights
            )
            monkeypatch.setitem(STREAMS, stream_name, stream)
            monkeypatch.setitem(FEATURE_SETS, stream_name, (stream_name,))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a tiny seeded "xclip", "siglip" or "clip". Copy it to change it."""
    root = tmp_path_factory.mktemp("models")
    return functools.cache(lambda family="xclip": save_tiny_model(root / f"tiny-{family}", family))


@pytest.fixture
def tiny_words(tiny, tiny_model, monkeypatch):
    """Makes `xclip` and `siglip` tiny seeded models, 16 and 24 wide, that need no download."""

    def published(path, family):
        pin = "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()
        return Published(f"{family}.{path.name}", Url(path.as_uri()), pin)

    for family in ("xclip", "siglip"):
        folder = tiny_model(family)
        files = (
            published(folder / name, family) for name in ("model.safetensors", "tokenizer.json")
        )
        stream = vision_language_stream(FolderModel(folder).description(), *files)
        monkeypatch.setitem(STREAMS, family, stream)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command line in this process, giving its exit status, output and messages."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["pipeline", *line.split()])
        capsys.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stop:
            main()
        signal.signal(signal.SIGTERM, handler)
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def solved(monkeypatch):
    """Grows by one with each frame pair that TV-L1 solves."""
    pairs, real = [], _Pyramid.flow
    monkeypatch.setattr(_Pyramid, "flow", lambda *arguments: pairs.append(0) or real(*arguments))
    return pairs


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(sampling, "CHUNK_FRAMES", 16)
