"""Tests `--device` on machines with NVIDIA GPUs in every state. The GPUs are stand-ins."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

import pipeline
from pipeline.core import devices, nvidia
from pipeline.core.devices import GpuError, resolve_device
from pipeline.core.nvidia import Trial
from pipeline.extraction.costs import COSTS, Capacity
from pipeline.extraction.estimate import PendingVideo, estimate_work
from pipeline.extraction.planning import make_recipe
from pipeline.extraction.sampling import Sampling
from pipeline.extraction.scheduling.executors import ProcessExecutor
from pipeline.extraction.scheduling.protocol import Finished
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoInfo
from tests.videos import panning, write_video

GIB = 2**30
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040). Please update it."
NOT_LOADED = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. Make..."
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580"


class Machine:
    """Sets what PyTorch and `nvidia-smi` report. At first there is no GPU and no driver."""

    def __init__(self, monkeypatch):
        self._patch = monkeypatch.setattr
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that it is restored after the test
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        Path("bus").mkdir()
        self._patch(nvidia, "_PCI_DEVICES", Path("bus"))
        self._patch(nvidia, "_ask_nvidia_smi", lambda field: None)
        self._patch(nvidia, "version", {"torch": "2.14.1", "torchvision": "0.29.1+cu130"}.get)
        self._patch(devices, "_working_gpus", set())
        self._patch(torch.cuda, "device_count", lambda: 0)
        self._patch(torch.cuda, "is_initialized", lambda: False)
        self.build("cu130", "13.0")

    def build(self, tag, cuda):
        self._patch(torch, "__version__", f"2.14.1+{tag}")
        self._patch(torch.version, "cuda", cuda)

    def card(self, driver="580.65.06", capability="8.6"):
        answers = {"name": "NVIDIA A40", "driver_version": driver, "compute_cap": capability}
        self._nvidia_smi(0, answers.get)

    def broken_driver(self, message, with_card):
        self._nvidia_smi(9, lambda field: message)
        Path("bus/0").mkdir()
        Path("bus/0/vendor").write_text("0x10de\n" if with_card else "0x8086\n")
        Path("bus/0/class").write_text("0x030200\n")

    def cuda_warns(self, message):
        def is_available():
            warnings.warn(f"CUDA initialization: {message}", stacklevel=1)
            return False

        self._patch(torch.cuda, "is_available", is_available)

    def cuda_raises(self, message):
        def ones(*sizes, **options):
            raise RuntimeError(f"CUDA error: {message}\nFor debugging consider passing...")

        self._patch(torch.cuda, "is_available", lambda: True)
        self._patch(torch, "ones", ones)

    def cards(self, trial_by_gpu):
        """Returns the GPUs that get tried. The test fails if this process starts CUDA."""
        tried = []
        self._patch(torch.cuda, "device_count", lambda: len(trial_by_gpu))
        self._patch(nvidia, "try_gpu_in_child", lambda gpu: tried.append(gpu) or trial_by_gpu[gpu])
        for name in ("is_available", "_lazy_init"):
            self._patch(torch.cuda, name, lambda: pytest.fail("the parent started CUDA"))
        return tried

    def _nvidia_smi(self, status, answer):
        def ask(field):
            return subprocess.CompletedProcess([], status, answer(field) + "\n", "")

        self._patch(nvidia, "_ask_nvidia_smi", ask)


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def install(tag):
    return (
        f"`pip install torch==2.14.1+{tag} torchvision==0.29.1+{tag} "
        f"--index-url https://download.pytorch.org/whl/{tag}`"
    )


def refusal():
    with pytest.raises(GpuError) as caught:
        resolve_device("auto")
    return str(caught.value)


def test_an_old_driver_stops_extraction_before_features_are_chosen(machine, command):
    write_video(Path("clips/a.mp4"), panning(4))
    machine.card(driver="550.54.15")
    machine.cuda_warns(TOO_OLD)
    status, _, messages = command("extract --videos clips")
    assert status == 2
    assert messages == (
        "Error: the NVIDIA driver 550.54.15 is too old for PyTorch 2.14.1+cu130; update it to 580 "
        f"or newer, or run {install('cu126')}; or use --device cpu\n"
    )
    assert pipeline.Workspace().choices.feature_set is None
    assert command("extract --videos clips --device cpu --dry-run")[0] == 0


def test_an_old_driver_is_found_after_pytorchs_only_warning_has_gone_by(machine):
    machine.card(driver="550.54.15")
    assert "driver 550.54.15 is too old" in refusal()


def test_an_old_driver_is_found_without_nvidia_smi(machine):
    machine.cuda_warns(TOO_OLD)
    assert "driver for CUDA 12.4 is too old" in refusal()
    assert install("cu126") in refusal()


@pytest.mark.parametrize(("driver", "capability"), [("470.256.02", "8.6"), ("570.1", "12.0")])
def test_no_build_is_offered_that_would_not_work(machine, driver, capability):
    machine.card(driver, capability)
    assert refusal().endswith("update it to 580 or newer; or use --device cpu")


@pytest.mark.parametrize(("driver", "tag"), [("580.65.06", "cu130"), ("535.104.05", "cu126")])
def test_a_build_without_cuda_beside_a_card(machine, driver, tag):
    machine.build("cpu", None)
    machine.card(driver)
    assert f"without CUDA, so it cannot use the NVIDIA A40; run {install(tag)}" in refusal()


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("no kernel image is available for execution on the device", install("cu126")),
        ("out of memory", "out of memory; free some"),
        ("CUDA-capable device(s) is/are busy or unavailable", "busy with another process"),
        ("uncorrectable ECC error encountered", "(CUDA error: uncorrectable ECC error"),
    ],
)
def test_a_card_that_pytorch_sees_but_cannot_use(machine, error, advice):
    machine.card(capability="6.1")
    machine.cuda_raises(error)
    assert advice in refusal()
    assert "\n" not in refusal()


@pytest.mark.parametrize("message", [NOT_LOADED, MISMATCH])
def test_a_card_whose_driver_is_broken(machine, message):
    machine.broken_driver(message, with_card=True)
    assert f"the NVIDIA driver does not work ({message[:40]}" in refusal()


def test_a_card_on_which_cuda_does_not_start(machine):
    machine.card()
    machine.cuda_warns("Error 802: system not yet initialized (Triggered internally at a.cpp:1.)")
    assert "Error 802: system not yet initialized); reboot" in refusal()


def test_a_mistyped_list_of_cards(machine):
    machine.card()
    os.environ["CUDA_VISIBLE_DEVICES"] = "4"
    assert refusal().startswith("CUDA_VISIBLE_DEVICES=4 names no GPU")


@pytest.mark.parametrize("hidden_by", ["", "-1", "NoDevFiles"])
def test_hidden_cards_give_the_cpu_silently(machine, hidden_by, capsys, recwarn):
    machine.card(driver="550.54.15")
    machine.cuda_warns(TOO_OLD)
    os.environ["CUDA_VISIBLE_DEVICES"] = hidden_by
    assert resolve_device("auto") == "cpu"
    assert capsys.readouterr().err == ""
    assert len(recwarn) == 0


@pytest.mark.parametrize(
    ("message", "with_card"), [(None, False), (NOT_LOADED, False), ("No devices were found", True)]
)
def test_a_machine_or_job_without_a_card_gives_the_cpu_silently(
    machine, message, with_card, capsys
):
    if message:
        machine.broken_driver(message, with_card)
    assert resolve_device("auto") == "cpu"
    assert capsys.readouterr().err == ""


def test_a_busy_first_card_is_left_out_and_named_once(machine, capsys):
    tried = machine.cards({"0": Trial("it is busy"), "1": Trial(None, GIB), "2": Trial(None, GIB)})
    assert resolve_device("auto") == "cuda"
    assert resolve_device("cuda") == "cuda"
    assert devices.visible_gpus() == ["1", "2"]
    assert capsys.readouterr().err == "Going on without GPU 0: it is busy\n"
    assert sorted(tried) == ["0", "1", "2"]


@pytest.mark.parametrize(("first_gib", "order"), [(70, "3, GPU-a"), (2, "GPU-a,3")])
def test_a_nearly_full_card_goes_last(machine, first_gib, order):
    machine.cards({"3": Trial(None, first_gib * GIB), "GPU-a": Trial(None, 78 * GIB)})
    os.environ["CUDA_VISIBLE_DEVICES"] = "3, GPU-a"
    resolve_device("auto")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == order


def test_it_stops_if_none_of_several_cards_works(machine):
    machine.cards(dict.fromkeys("01", Trial("it is full")))
    assert refusal() == "none of the 2 GPUs works: it is full; or use --device cpu"


@pytest.mark.usefixtures("tiny")
def test_with_several_cards_the_parent_never_starts_cuda(machine, command, monkeypatch):
    started_devices = []

    def start(executor, slot, job):
        started_devices.append(slot.device)

    def deliver(executor, on_event):
        on_event(executor.slots()[0], Finished())

    for seed in range(2):
        write_video(Path(f"clips/{seed}.mp4"), panning(4, seed=seed))
    machine.cards(dict.fromkeys("01", Trial(None, GIB)))
    monkeypatch.setattr(ProcessExecutor, "start", start)
    monkeypatch.setattr(ProcessExecutor, "deliver", deliver)
    assert "Features: i3d" in command("extract --videos clips --dry-run")[2]
    command("extract --videos clips --features tiny --device cuda")
    assert started_devices == ["cuda", "cuda"]


@pytest.mark.parametrize(
    ("videos", "height_px", "decoders"), [(50, 256, None), (50, 2160, 5), (1, 1080, 1)]
)
def test_the_estimate_for_a_gpu_counts_the_decoding(videos, height_px, decoders):
    """So many lone decoders set the pace, or else the GPU does."""
    info = VideoInfo(3600, stored_px=height_px**2 * 16 // 9, scaled_px=224**2)
    pending = [PendingVideo(VideoFile(f"{n}.mp4", Path("none")), info) for n in range(videos)]
    recipes = [make_recipe("i3d-rgb", Sampling(), "0" * 64)]
    estimate = estimate_work(Workspace("workspace"), pending, recipes, Capacity("cuda", 1, videos))
    lone_decoder_seconds = videos * 3600 * 30 * info.stored_px * COSTS.decoded_px
    expected = lone_decoder_seconds / decoders if decoders else videos * 3600 / 90
    assert estimate.work_seconds == pytest.approx(COSTS.start_up_seconds + expected)


def test_on_cuda_pytorch_compiles_nothing_with_triton(machine):
    native = pytest.importorskip("torch.backends.python_native")
    machine.cards(dict.fromkeys("01", Trial(None, GIB)))
    native.triton.enabled = True
    devices._use_precompiled_kernels.cache_clear()
    resolve_device("auto")
    assert "_native" not in torch._C._dispatch_dump("aten::bmm")


@pytest.mark.slow
def test_a_trial_in_a_child_reports_its_fault():
    assert nvidia.try_gpu_in_child("-1").fault.startswith("the GPU does not work (")


@pytest.mark.gpu
def test_a_real_card_passes_its_trials():
    assert nvidia.try_gpu_in_child(devices.visible_gpus()[0]).free_bytes > 0
    assert resolve_device("auto") == "cuda"


@pytest.mark.gpu
def test_with_several_real_cards_the_parent_has_no_context():
    if torch.cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    script = (
        "import torch; from pipeline.core.devices import resolve_device;"
        "assert resolve_device('auto') == 'cuda';"
        "assert not any(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
