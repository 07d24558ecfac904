"""Tests several processes and a Ray cluster on loopback, with a real network on seeded weights."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import pipeline
from pipeline.extraction import batch
from pipeline.extraction.scheduling import executors
from pipeline.extraction.scheduling.cluster import WorkerActor
from tests.videos import panning, write_video
from tools.seeded import bare_network, seeded_tensors

pytestmark = pytest.mark.slow

NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
TOKEN = "the-token-of-this-test"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Make a folder with videos, weights, and the workspace of a clean run."""
    path = tmp_path_factory.mktemp("batch")
    torch.save(seeded_tensors(bare_network("bninception-rgb")), path / "w.pt")
    for seed in range(4):
        write_video(path / f"clips/{seed}.mp4", panning(1100 - 200 * seed, 32, 32, seed))
    extract(path, device="cpu", workspace=path / "clean")
    return path


def extract(folder, **options):
    weights = {"bninception-rgb": folder / "w.pt"}
    pipeline.extract(
        folder / "clips", features="bninception-rgb", stride=64, weights=weights, **options
    )


def start(folder, *options, **settings):
    line = f"extract --videos {folder}/clips --features bninception-rgb --stride 64 --device cpu"
    weights = ["--weights", f"bninception-rgb={folder}/w.pt"]
    command = [sys.executable, "-m", "pipeline", *line.split(), *weights, *options]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **settings)


def await_claims(command, count):
    """Wait until some rows are stored and this many processes hold claims, and return those."""
    while command.poll() is None:
        with suppress(FileNotFoundError, IndexError):
            claims = Path("workspace/claims").glob("[0-9a-f]*.0")
            pids = {int(claim.read_text().split("-")[1]) for claim in claims}
            holders = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
            if len(holders) >= count and any(Path("workspace/features").rglob("*.npz")):
                return holders
        time.sleep(0.01)
    pytest.fail(f"it ended first: {command.stderr.read()}")


def check_like_the_clean_run(folder):
    ours, clean = pipeline.Workspace(), pipeline.Workspace(folder / "clean")
    assert len(ours.videos()) == 4
    assert len([*ours.features_folder.rglob("*.h5")]) == 4
    for name in clean.videos():
        expected = clean.features(name).values
        np.testing.assert_allclose(ours.features(name).values, expected, atol=1e-5 * expected.max())


def test_ctrl_c_and_a_kill_leave_no_process_and_a_rerun_finishes(folder):
    for stop in (signal.SIGINT, signal.SIGKILL):
        with start(folder, "--workers", "2", start_new_session=True) as command:
            await_claims(command, 1)
            family = psutil.Process(command.pid).children(recursive=True)
            (os.killpg if stop == signal.SIGINT else os.kill)(command.pid, stop)
            messages = command.communicate(timeout=30)[1]
        alive = psutil.wait_procs(family, timeout=5)[1]
        assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
        if stop == signal.SIGINT:
            assert command.returncode == 130
            assert "Traceback" not in messages
    extract(folder, device="cpu")
    check_like_the_clean_run(folder)


@pytest.fixture
def cluster(monkeypatch):
    """Make a cluster on loopback that has no node yet, and takes TOKEN."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which means: loopback only
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    from ray.cluster_utils import Cluster

    # Ray reads that variable as it is imported, which another test may have done.
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    # With reporting and the dashboard off, this server would still ask which cloud it is in.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)

    with tempfile.TemporaryDirectory() as scratch:  # short, as it holds sockets
        monkeypatch.setenv("HOME", scratch)
        monkeypatch.setenv("RAY_TMPDIR", scratch)
        cluster = Cluster()
        try:
            yield cluster
        finally:
            cluster.shutdown()


def test_a_lost_nodes_videos_are_done_elsewhere(folder, cluster):
    cluster.add_node(**NODE, include_dashboard=False)
    second = cluster.add_node(**NODE)
    raylet = second.all_processes["raylet"][0].process.pid
    with start(folder, "--ray", cluster.address, stdout=subprocess.PIPE) as command:
        (lost,) = [actor for actor in await_claims(command, 2) if actor.ppid() == raylet]
        lost.suspend()  # so that it dies in the middle of a video
        cluster.remove_node(second, allow_graceful=False)
        with suppress(psutil.NoSuchProcess):
            lost.kill()
        output, messages = command.communicate(timeout=120)
    assert command.returncode == 0, messages
    assert output == ""
    assert "On Ray: 2 workers" in messages
    check_like_the_clean_run(folder)


def test_a_node_that_has_never_seen_a_models_folder_runs_it(cluster, tiny_model, monkeypatch):
    cluster.add_node(**NODE, include_dashboard=False)
    monkeypatch.setenv("UNTRIMMED_WEIGHTS", "weights-of-this-machine")
    write_video(Path("clips/a.mp4"), panning(40, 32, 32))
    options = {"videos": "clips", "features": str(tiny_model("xclip")), "device": "cpu"}
    pipeline.extract(**options, ray=cluster.address)
    pipeline.extract(**options, workspace="here")
    there, here = (pipeline.Workspace(path).features("a.mp4") for path in ("workspace", "here"))
    np.testing.assert_allclose(there.values, here.values, atol=1e-5)


def test_predict_extracts_its_new_videos_on_the_cluster(cluster, tiny_model, capsys):
    cluster.add_node(**NODE, include_dashboard=False)
    for seed, name in enumerate(["clips/a", "clips/b", "incoming/c"]):
        write_video(Path(f"{name}.mp4"), panning(40, 32, 32, seed))
    settings = {"iterations": 1, "width": 8, "window_steps": 16}
    pipeline.run("uboco", videos="clips", features=str(tiny_model("xclip")), settings=settings)
    added = pipeline.predict(videos="incoming", out="found.csv", new_only=True, ray=cluster.address)
    assert list(added.found) == ["c.mp4"]
    assert "On Ray: 1 worker" in capsys.readouterr().err


def test_a_missing_or_wrong_token_gets_one_line(folder, cluster):
    cluster.add_node(**NODE, include_dashboard=False)
    for changes in ({"RAY_AUTH_TOKEN": ""}, {"RAY_AUTH_TOKEN": "x"}, {"RAY_AUTH_MODE": "disabled"}):
        options = {"env": os.environ | changes, "stdout": subprocess.PIPE}
        with start(folder, "--ray", cluster.address, **options) as command:
            output, messages = command.communicate(timeout=120)
        _, *lines = messages.splitlines()  # after the line on the features
        assert command.returncode == 2, messages
        assert output == ""
        assert len(lines) == 1, messages
        assert lines[0].startswith("Error: the Ray token is missing or wrong")


def with_a_full_first_gpu(entry_point):
    """Wrap a worker's entry point, of two arguments, so that the CPU stands in for each GPU.

    GPU 0 runs out of memory once it has claimed a video.
    """

    def patched_entry_point(first, second):  # local, so that it is pickled whole
        from extractors.backbones.network import Network
        from pipeline.extraction.scheduling import executors, worker

        def out_of_memory(*_):
            raise torch.OutOfMemoryError("CUDA out of memory")

        if os.environ["CUDA_VISIBLE_DEVICES"] == "0":
            Network.__call__ = out_of_memory
        real = worker.Worker
        worker.Worker = lambda job, slot, send: real(job, replace(slot, device="cpu"), send)
        executors.resolve_device = lambda device: device
        return entry_point(first, second)

    return patched_entry_point


def test_the_other_processes_finish_when_the_first_gpu_is_full(folder, monkeypatch, capsys):
    monkeypatch.setattr(executors, "serve_parent", with_a_full_first_gpu(executors.serve_parent))
    monkeypatch.setattr(batch, "resolve_device", lambda device: "cuda")
    monkeypatch.setattr(executors, "visible_gpus", lambda: ["0", "1"])
    extract(folder)
    messages = capsys.readouterr().err
    assert "without the worker on GPU 0: the GPU is out of memory" in messages
    assert messages.count("Networks: on cpu") == 1  # which both workers have logged
    check_like_the_clean_run(folder)


def test_the_other_actors_finish_when_the_first_gpu_is_full(folder, cluster, monkeypatch, capsys):
    class Actor(WorkerActor):
        __init__ = with_a_full_first_gpu(WorkerActor.__init__)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("pipeline.extraction.scheduling.cluster.WorkerActor", Actor)
    cluster.add_node(**NODE | {"num_cpus": 2}, num_gpus=2, include_dashboard=False)
    extract(folder, ray=cluster.address)
    messages = capsys.readouterr().err
    assert messages.count("Going on without a GPU on") == 1
    assert messages.count("Networks: on cpu") == 1  # which both workers have logged
    check_like_the_clean_run(folder)


def test_it_stops_with_the_reason_when_no_workers_gpu_works(folder, monkeypatch):
    monkeypatch.setattr(batch, "resolve_device", lambda device: "cuda")
    monkeypatch.setattr(executors, "visible_gpus", lambda: ["-1", "-2"])
    with pytest.raises(pipeline.InputError, match=r"no CUDA device.*--device cpu"):
        extract(folder)
