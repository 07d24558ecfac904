import argparse
import copy
import functools
import hashlib
import http.server
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from extractors.backbones import i3d, resnet
from extractors.backbones.folding import fold_batch_norms
from extractors.backbones.gpu import GpuRunner
from extractors.backbones.i3d import InceptionI3D
from extractors.backbones.network import Network, read_network
from extractors.backbones.streams import STREAMS, find_stream
from extractors.backbones.tsn import Tsn
from extractors.backbones.weights import Published, Url, WeightsError
from extractors.flow import solvers
from extractors.flow.settings import TVL1Settings
from tools.seeded import CONVOLUTIONAL, bare_network, seeded_tensors

I3D_HEAD = {
    "logits.conv3d.weight": torch.zeros(157, 1024, 1, 1, 1),
    "logits.conv3d.bias": torch.zeros(157),
}


def checkpoint(stream):
    """Seeded tensors in the layout of the stream's public file, which a test may change."""
    return copy.deepcopy(drawn_once(stream))


@functools.cache
def drawn_once(stream):
    if stream not in ("i3d-rgb", "i3d-flow"):
        return seeded_tensors(bare_network(stream))
    return seeded_tensors(InceptionI3D(3 if stream.endswith("rgb") else 2)) | I3D_HEAD


def clips(stream, count):
    spec = STREAMS[stream]
    shape = (count, spec.inputs, 3 if spec.modality == "rgb" else 2, 224, 224)
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def rows_of(network, clips):
    seen = torch.arange(clips.shape[0] * clips.shape[1]).view(clips.shape[:2])
    return network(torch.as_tensor(clips).flatten(0, 1), seen).cpu().numpy()


def saved(tensors, name="weights.pt", **options):
    torch.save(tensors, name, **options)
    return Path(name)


@pytest.mark.parametrize(
    ("stream", "shape", "norm", "elements"),
    [
        ("i3d-rgb", (3, 16), 210.171, [0.0600021, 1.88966, 11.6051]),
        ("i3d-flow", (2, 16), 209.004, [0.0591184, 1.90296, 11.5959]),
        ("bninception-rgb", (3,), 115.390, [3.02275, 0.149516, 2.70754]),
        ("i3d-r50", (3, 8), 40664.8, [406.258, 571.328, 163.313]),
    ],
)
@pytest.mark.parametrize("folded", [False, True])
def test_it_matches_the_reference_definition(stream, shape, norm, elements, folded):
    network = bare_network(stream).eval()
    network.load_state_dict({k: v for k, v in drawn_once(stream).items() if k not in I3D_HEAD})
    network = fold_batch_norms(network) if folded else network
    video = np.random.RandomState(0).uniform(-1, 1, (1, *shape, 224, 224))
    with torch.no_grad():
        feature = network(torch.from_numpy(video).float())[0]
    assert feature.norm().item() == pytest.approx(norm, rel=1e-5)
    assert feature[[0, 500, 1023]].tolist() == pytest.approx(elements, abs=1e-4, rel=2e-5)


@pytest.mark.parametrize("stream", CONVOLUTIONAL)
@pytest.mark.slow
def test_a_row_does_not_depend_on_its_batch(stream):
    network, inputs = Network(stream, saved(checkpoint(stream)), "cpu"), clips(stream, 2)
    rows = rows_of(network, inputs)
    assert rows.shape == (2, STREAMS[stream].width)
    assert rows.dtype == np.float32
    np.testing.assert_allclose(rows_of(network, inputs[1:])[0], rows[1], atol=1e-4 * rows.max())
    assert not np.allclose(rows[0], rows[1], atol=1e-4 * rows.max())


@pytest.mark.gpu
@pytest.mark.parametrize("stream", CONVOLUTIONAL)
def test_a_gpu_gives_the_rows_of_the_cpu(stream):
    if stream == "i3d-r50":
        pytest.importorskip("pytorchvideo")
    path, inputs = saved(checkpoint(stream)), clips(stream, 2)
    networks = [Network(stream, path, device) for device in ("cpu", "cuda")]
    cpu, cuda = (torch.from_numpy(rows_of(network, inputs)) for network in networks)
    assert torch.cosine_similarity(cpu, cuda).min() > 0.999


@pytest.mark.gpu
@pytest.mark.parametrize("stream", ["i3d-flow", "resnet50-rgb"])
def test_on_a_gpu_a_row_is_the_same_bit_for_bit_in_any_batch(stream):
    network, inputs = Network(stream, saved(checkpoint(stream)), "cuda"), clips(stream, 19)
    alone = rows_of(network, inputs[17:18])
    np.testing.assert_array_equal(rows_of(network, inputs)[17:18], alone)


@pytest.mark.gpu
def test_on_a_gpu_an_overflow_inside_i3d_is_computed_again():
    tensors, inputs = checkpoint("i3d-rgb"), clips("i3d-rgb", 2)
    # Only flicker excites the first channel, and then beyond what float16 holds.
    over_time = torch.tensor([150.0, -150, 150, -150, 150, -150, 0])
    tensors["Conv3d_1a_7x7.conv3d.weight"][0] = over_time.view(7, 1, 1)
    tensors["Conv3d_1a_7x7.bn.bias"][0] = -40_000
    inputs[1, 0::2], inputs[1, 1::2] = 255, 0
    network, on_cpu = (Network("i3d-rgb", saved(tensors), device) for device in ("cuda", "cpu"))
    assert network.precision == "float16"
    rows, expected = (torch.from_numpy(rows_of(each, inputs)) for each in (network, on_cpu))
    assert torch.cosine_similarity(rows, expected).min() > 0.999


@pytest.mark.gpu
def test_flow_and_a_network_share_a_nearly_full_gpu():
    torch.cuda.empty_cache()
    solver = solvers.with_triton(TVL1Settings(warps=1, max_iterations=2), "cuda")
    network = Network("i3d-flow", saved(checkpoint("i3d-flow")), "cuda")
    frames, seen = torch.zeros(257, 224, 224, dtype=torch.uint8), torch.arange(256).view(16, 16)
    expected = network(solver(frames, range(256), 20), seen)
    solver = solvers.with_triton(TVL1Settings(warps=1, max_iterations=2), "cuda")
    network = Network("i3d-flow", Path("weights.pt"), "cuda")
    torch.cuda.empty_cache()
    # What is left holds half of the flow's usual batch, and little beside it.
    limit_bytes = torch.cuda.memory_reserved() + 880 * 2**20
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        for _ in range(2):
            rows = network(solver(frames, range(256), 20), seen)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cosine_similarity(rows, expected).min() > 0.9999


@pytest.mark.parametrize("shape", [(3, 4, 8, 12), (2, 6, 2, 10)])
def test_the_stem_gives_the_same_with_pixels_folded_into_channels(shape):
    stem = InceptionI3D(shape[0]).Conv3d_1a_7x7.eval()
    x = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(stem.forward_folded(x), stem(x))


def test_folding_leaves_no_batch_norm_and_the_same_rows():
    tensors, inputs = checkpoint("i3d-flow"), clips("i3d-flow", 1)
    plain = InceptionI3D(2).eval()
    plain.load_state_dict(tensors, strict=False)
    with torch.no_grad():
        expected = plain(torch.from_numpy(inputs).transpose(1, 2) / 127.5 - 1).numpy()
    rows = rows_of(Network("i3d-flow", saved(tensors), "cpu"), inputs)
    np.testing.assert_allclose(rows, expected, atol=1e-4 * expected.max())
    for unfolded in (i3d.load(tensors, "flow"), resnet.load(checkpoint("resnet50-rgb"), "rgb")):
        folded = fold_batch_norms(unfolded)
        assert not any("BatchNorm" in type(module).__name__ for module in folded.modules())


@pytest.mark.usefixtures("tiny")
def test_half_precision_is_used_only_where_it_is_faithful():
    def network(*gains):
        module = read_network("tiny-rgb", saved({"gain": torch.tensor(gains)}))
        return GpuRunner(module, STREAMS["tiny-rgb"], "cpu", half=True, expected=None)

    assert network(1.0).dtype == torch.float16
    assert network(1e4).dtype == torch.float32  # overflows
    assert network(1e-9).dtype == torch.float32  # underflows

    # These weights pass the trial, but a white picture overflows them.
    risky, pictures = network(300.0), np.full((2, 1, 3, 224, 224), 255, np.uint8)
    pictures[0] = 100
    assert risky.dtype == torch.float16
    assert rows_of(risky, pictures)[:, 0].tolist() == [30_000, 76_500]


def test_i3d_loads_each_public_layout():
    tensors = checkpoint("i3d-rgb")

    def other_port(name):
        name = name.replace("logits", "conv3d_0c_1x1").replace(".bn.", ".batch3d.").lower()
        name = name.replace(".b0.", ".branch_0.")
        return re.sub(r"\.b(\d)([ab])\.", lambda m: f".branch_{m[1]}.{'ab'.index(m[2])}.", name)

    save_file(tensors, "a.safetensors")
    old_format = saved(tensors, "b.pt", _use_new_zipfile_serialization=False)
    renamed = saved({other_port(name): tensor for name, tensor in tensors.items()}, "c.pth")
    paths = (Path("a.safetensors"), old_format, renamed)
    first, *others = (read_network("i3d-rgb", path).state_dict() for path in paths)
    torch.testing.assert_close(others, [first, first], rtol=0, atol=0)


def test_resnet50_is_torchvisions_also_from_a_file_in_half_precision():
    tensors = {name: tensor.half() for name, tensor in checkpoint("resnet50-rgb").items()}
    reference, picture = torchvision.models.resnet50().eval(), clips("resnet50-rgb", 1)
    reference.load_state_dict(tensors)
    reference.fc = torch.nn.Identity()
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        expected = reference(normalise(torch.from_numpy(picture[:, 0]) / 255)).numpy()
    rows = rows_of(Network("resnet50-rgb", saved(tensors), "cpu"), picture)
    np.testing.assert_allclose(rows, expected, atol=1e-4 * expected.max())


def test_the_flow_stem_is_the_colour_average():
    tensors, stack = checkpoint("resnet50-rgb"), clips("resnet50-flow", 1)
    reference = torchvision.models.resnet50().eval()
    reference.load_state_dict(tensors)
    reference.fc = torch.nn.Identity()
    summed = torch.from_numpy((stack / 255 - 0.5) / 0.226).float().sum(dim=(1, 2))
    with torch.no_grad():
        expected = reference(summed.expand(1, 3, 224, 224) / 3).numpy()
    rows = rows_of(Network("resnet50-flow", saved(tensors), "cpu"), stack)
    np.testing.assert_allclose(rows, expected, atol=1e-4 * expected.max())


def test_another_streams_weights_are_refused():
    with pytest.raises(WeightsError, match="does not hold i3d-flow"):
        Network("i3d-flow", saved(checkpoint("i3d-rgb")), "cpu")


def test_loading_weights_runs_no_code():
    class Toucher:
        def __reduce__(self):
            return (Path.touch, (Path("touched"),))

    with pytest.raises(WeightsError, match="not a file of plain tensors"):
        Network("i3d-rgb", saved({"x": Toucher()}), "cpu")
    assert not Path("touched").exists()


@pytest.fixture
def server(monkeypatch):
    """Serves the test's folder on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("w.pt").write_bytes(b"hello\n")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()


HELLO = "sha256:" + hashlib.sha256(b"hello\n").hexdigest()


@pytest.mark.parametrize(
    "pin", [HELLO, HELLO[:19], "git-blob:ce013625030ba8dba906f756967f9e9ca394464a"]
)
def test_a_download_is_checked_and_kept(server, pin):
    weights = Published("w.pt", Url(server + "w.pt"), pin)
    assert weights.fetch().read_bytes() == b"hello\n"
    Path("w.pt").unlink()
    assert weights.fetch().read_bytes() == b"hello\n"
    weights.path.write_bytes(b"tampered")
    with pytest.raises(WeightsError, match="not the published file"):
        weights.fetch()


@pytest.mark.parametrize(("name", "cause"), [("w.pt", "wrong hash"), ("absent.pt", "404")])
def test_a_failed_download_leaves_nothing_and_says_where_the_file_goes(server, name, cause):
    weights = Published("w.pt", Url(server + name), "sha256:00")
    with pytest.raises(WeightsError, match=f"{cause}.*save it as {re.escape(str(weights.path))}"):
        weights.fetch()
    assert not list(weights.path.parent.iterdir())


def test_bninception_loads_each_public_layout():
    tensors, inputs = checkpoint("bninception-rgb"), clips("bninception-rgb", 1)
    head = {"weight": torch.zeros(3, 1024), "bias": torch.zeros(3)}

    def layout(prefix, heads, shape=lambda name, tensor: tensor):
        trunk = {prefix + name: shape(name, tensor) for name, tensor in tensors.items()}
        return trunk | {f"{name}.{k}": v for name in heads for k, v in head.items()}

    layouts = [
        layout("", ["last_linear"]),
        layout("", ["fc"], lambda name, tensor: tensor[None] if "_bn." in name else tensor),
        {"state_dict": layout("backbone.", ["cls_head.fc_cls"])},
        {
            "state_dict": layout("module.base_model.", ["module.fc_verb", "module.fc_noun"]),
            "args": argparse.Namespace(modality="RGB"),
        },
    ]
    plain = bare_network("bninception-rgb").eval()
    plain.load_state_dict(tensors)
    bgr = torch.from_numpy(inputs[:, 0]).flip(1) - torch.tensor([104.0, 117, 128])[:, None, None]
    with torch.no_grad():
        expected = plain(bgr).numpy()
    for state_dict in layouts:
        rows = rows_of(Network("bninception-rgb", saved(state_dict), "cpu"), inputs)
        np.testing.assert_allclose(rows, expected, atol=1e-4 * expected.max())

    stack = clips("bninception-flow", 1)
    with torch.no_grad():
        summed = torch.from_numpy(stack - 128.0).float().sum(dim=(1, 2))
        expected = plain(summed.expand(1, 3, 224, 224) / 3).numpy()
    rows = rows_of(Network("bninception-flow", saved(tensors), "cpu"), stack)
    np.testing.assert_allclose(rows, expected, atol=1e-4 * expected.max())


def test_i3d_r50_sees_every_eighth_frame_and_loads_the_public_layout():
    assert list(STREAMS["i3d-r50"].offsets(64)) == list(range(4, 64, 8))
    tensors = checkpoint("i3d-r50") | {"blocks.6.proj.bias": torch.zeros(400)}
    _, trunk = read_network("i3d-r50", saved({"model_state": tensors, "epoch": 3}))
    stem = "blocks.0.conv.weight"
    assert torch.equal(trunk.state_dict()[stem], tensors[stem])


@pytest.mark.parametrize("name", ["test_vit.r160_in1k", "test_efficientnet.r160_in1k"])
def test_a_timm_model_gives_what_timm_does(name):
    import timm

    model, spec = timm.create_model(name).eval(), find_stream(f"timm/{name}")
    config, picture = model.pretrained_cfg, np.random.default_rng(0).integers(0, 256, (3, 160, 160))
    mean, std = (np.array(config[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        features = model.forward_features(torch.tensor((picture / 255 - mean) / std).float()[None])
        expected = model.forward_head(features, pre_logits=True).numpy()
    network = Network(f"timm/{name}", saved(model.state_dict()), "cpu")
    np.testing.assert_allclose(rows_of(network, picture[None, None]), expected, atol=1e-4)
    assert spec.width == expected.shape[1]
    assert spec.crop_px == 160
    assert spec.short_side_px == 168


def test_tsn_trains_apart_the_tensors_that_share_memory_in_a_file():
    tensors = dict(checkpoint("resnet50-rgb"))
    tensors["bn1.bias"] = tensors["bn1.weight"] = torch.ones(64)
    first_norm = Tsn("resnet50-rgb", saved(tensors), 16).trunk.bn1
    first_norm.weight.data += 1
    assert first_norm.bias.tolist() == [1] * 64


def test_tsn_trains_one_norm_and_mirrors_motion():
    tsn = Tsn("bninception-flow", saved(checkpoint("bninception-rgb")), 5).train()
    norms = [m for m in tsn.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    only_the_first = [True] + [False] * 68
    assert [norm.training for norm in norms] == only_the_first
    assert [norm.weight.requires_grad for norm in norms] == only_the_first
    stacks = torch.full((2, 5, 2, 256, 340), 150, dtype=torch.uint8)
    stacks[:, :, 1] = torch.arange(340) // 2
    views = [tsn.view(stacks, np.random.default_rng(seed)) for seed in range(30)]
    for view in views:
        mirrored = view[0, 0, 1, 0, 0] > view[0, 0, 1, 0, -1]
        assert view.shape == (2, 5, 2, 224, 224)
        assert (view[:, :, 0] == (105 if mirrored else 150)).all()
        assert torch.equal(view[0], view[1])
    widths = {round(abs(int(v[0, 0, 1, 0, 0]) - int(v[0, 0, 1, 0, -1])) / 16) * 32 for v in views}
    assert widths == {192, 224, 256}
    assert torch.equal(tsn.view(stacks, None), stacks[..., 16:240, 58:282])
