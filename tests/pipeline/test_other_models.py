"""Tests vision-language models as feature sets: built in, from a folder, and from the Hub."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from huggingface_hub import errors
from safetensors.torch import load_file, save_file

import pipeline
from extractors.backbones.streams import STREAMS
from extractors.backbones.weights import HubFile
from pipeline.extraction.words import takes_words, text_encoder
from tests.clips import clip, extract, rows
from tests.runs import quick_run

pytestmark = pytest.mark.usefixtures("tiny")

REPOSITORY = "someone/tiny-clip"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 605157884\n"


@pytest.fixture(autouse=True)
def video():
    clip("a.mp4", 20)


@pytest.fixture
def folder(tiny_model):
    return Path(shutil.copytree(tiny_model("clip"), "My Model"))


@pytest.fixture
def hub(folder, monkeypatch):
    """Stands in for the Hub, where `folder` is a model. It lists the files that were asked for."""
    state = mock.Mock(commit="a" * 40, asked=[], error=None, is_offline=False)

    def download(file):
        state.asked.append(file.name)
        if state.error:
            raise state.error
        commit = state.commit if file.revision == "main" else file.revision
        snapshot = Path("snapshots", commit).absolute()
        if not snapshot.exists():
            shutil.copytree(folder, snapshot)
        if not (snapshot / file.name).exists():
            if state.is_offline:  # The client takes a mirror's 404 for that too.
                raise errors.LocalEntryNotFoundError("offline")
            raise hub_error(errors.RemoteEntryNotFoundError)
        return snapshot / file.name

    monkeypatch.setattr(HubFile, "download", download)
    return state


def hub_error(kind):
    return kind("refused", response=mock.MagicMock(headers={}, status_code=404))


def change_settings(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_weights(folder):
    tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    tensors["visual_projection.weight"] *= -1
    save_file(tensors, folder / "model.safetensors")


def words(workspace="workspace"):
    """Encode a text as a later command would, which is not given `--features`."""
    workspace = pipeline.Workspace(workspace)
    (recipe,) = workspace.recipes()
    return text_encoder(workspace, workspace.choices.feature_set, recipe)(["a fall"])


def train():
    clip("b.mp4", 20, seed=1)
    Path("tags.csv").write_text("video,label,split\na.mp4,fall,train\nb.mp4,sit,train\n")
    return quick_run(labels="tags.csv", videos="clips")


@pytest.mark.usefixtures("tiny_words")
class TestTheBuiltInModels:
    @pytest.mark.parametrize(("features", "width"), [("xclip", 16), ("siglip", 24)])
    def test_rows_and_words_share_a_space(self, features, width):
        extract(features=features)
        assert rows().stream_widths == (width,)
        assert words().shape == (1, width)
        assert np.linalg.norm(words()) == pytest.approx(1)

    def test_its_name_on_the_hub_is_the_same_set(self):
        extract(features="xclip")
        assert extract(features="Microsoft/xclip-base-patch32").computed == 0
        assert pipeline.Workspace().choices.feature_set == "xclip"

    def test_nothing_says_that_i3d_is_better(self, capsys):
        extract(features="xclip")
        assert "i3d" not in capsys.readouterr().err

    def test_the_tokenizer_comes_with_the_weights(self):
        extract(features="siglip")
        assert STREAMS["siglip"].tokenizer.path.exists()

    @pytest.mark.parametrize("name", ["xclip", "microsoft/xclip-base-patch32"])
    def test_words_take_the_weights_that_the_rows_did(self, tiny_model, name):
        tensors = load_file(tiny_model("xclip") / "model.safetensors")
        projection = -tensors["text_projection.weight"]
        save_file(tensors | {"text_projection.weight": projection}, "mine.safetensors")
        extract(features=name, weights={name: "mine.safetensors"})
        published = text_encoder(pipeline.Workspace(), "xclip", None)(["a fall"])
        np.testing.assert_allclose(words(), -published)

    def test_a_text_that_is_too_long_gets_one_line(self):
        with pytest.raises(pipeline.InputError, match="shorten it"):
            text_encoder(pipeline.Workspace(), "siglip", None)(["word " * 99])


def test_a_dry_run_downloads_nothing_and_goes_by_the_models_size():
    clip("a.mp4", 100)
    xclip, siglip = (extract(features=name, dry_run=True).estimate for name in ("xclip", "siglip"))
    assert not Path(".weights").exists()
    assert xclip.work.computing_seconds / siglip.work.computing_seconds == pytest.approx(2, abs=0.1)


def test_with_no_network_it_says_where_the_weights_go(hub):
    hub.error = errors.LocalEntryNotFoundError("offline")
    with pytest.raises(
        pipeline.InputError, match=r"out of reach.*save it as .*siglip\.safetensors"
    ):
        extract(features="siglip")


def test_only_vision_language_models_take_words(folder):
    Path("f").mkdir()
    names = ["xclip", "siglip", REPOSITORY, str(folder), "i3d", "resnet50-rgb", "timm/a.b", "f"]
    assert [name for name in names if takes_words(name)] == names[:4]


class TestAFolder:
    def test_it_is_found_again_when_it_is_gone(self, folder):
        extract(features=str(folder))
        expected = words()
        train()
        shutil.rmtree(folder)
        clip("new/c.mp4", 20, seed=2)
        assert not pipeline.predict(videos="clips/new").problems
        np.testing.assert_array_equal(words(), expected)

    def test_its_name_is_safe_as_a_path(self, folder):
        name = extract(features=str(folder.rename(".. Ünï: my--Model*"))).feature_set
        assert name[:-12] == "local/n-my-model-"

    @pytest.mark.parametrize("change", ["weights", "mean"])
    def test_a_changed_one_gives_new_rows(self, folder, change):
        extract(features=str(folder))
        before = rows().values
        if change == "weights":
            change_weights(folder)
        else:
            change_settings(folder / "preprocessor_config.json", image_mean=[0, 0, 0])
        extract(features=str(folder))
        assert np.abs(rows().values - before).max() > 0.01

    def test_two_of_one_name_keep_their_own_rows(self, folder):
        other = Path(shutil.copytree(folder, "other" / folder))
        change_weights(other)
        first, second = (extract(features=str(each)).feature_set for each in (folder, other))
        np.testing.assert_allclose(rows(features=first).values, -rows(features=second).values)

    def test_a_renamed_one_keeps_its_rows_and_stride(self, folder):
        extract(features=str(folder), stride=8)
        extract(features="tiny-rgb", stride=16)
        assert extract(features=str(folder.rename("renamed"))).computed == 0

    @pytest.mark.slow
    def test_on_another_machine_cached_rows_serve_and_new_videos_need_the_folder(
        self, folder, capsys
    ):
        extract(features=str(folder))
        train()
        shutil.rmtree(".weights")
        assert pipeline.extract().computed == 0
        clip("new/c.mp4", 20, seed=2)
        with pytest.raises(pipeline.InputError, match="give that folder with --features"):
            pipeline.predict(videos="clips/new")
        assert "Fetching" not in capsys.readouterr().err
        assert not pipeline.predict(videos="clips/new", features=str(folder)).problems

    def test_its_rows_are_exported_by_its_path(self, folder):
        extract(features=str(folder))
        pipeline.export("actionformer", features=str(folder), out="out")
        np.testing.assert_array_equal(np.load("out/features/a.npy"), rows().values)

    def test_its_rows_are_discarded_with_their_video(self, folder):
        extraction = extract(features=str(folder))
        pipeline.Workspace().discard_entries(extraction.sha256_by_name["a.mp4"])
        assert not [*Path("workspace/features").rglob("*.h5")]

    def test_a_dry_run_copies_nothing(self, folder):
        extract(features=str(folder), dry_run=True)
        assert not Path(".weights").exists()

    def test_a_built_in_name_is_not_taken_for_one(self, folder):
        folder.rename("tiny-rgb")
        assert extract(features="tiny-rgb").feature_set == "tiny-rgb"

    @pytest.mark.parametrize("layout", ["shards", "pickle", "bfloat16", "float16", "processor"])
    def test_each_layout_gives_the_same(self, folder, layout):
        weights = folder / "model.safetensors"
        tensors = {name: tensor.bfloat16().half() for name, tensor in load_file(weights).items()}
        weights.unlink()
        save_file({name: tensor.float() for name, tensor in tensors.items()}, weights)
        extract(features=str(folder), workspace="plain")
        if layout == "processor":
            settings = json.loads((folder / "preprocessor_config.json").read_text())
            (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
            (folder / "preprocessor_config.json").unlink()
        else:
            weights.unlink()
        if layout == "shards":
            shard_by_name = {name: f"part-{len(name) % 2}.safetensors" for name in tensors}
            for shard in set(shard_by_name.values()):
                part = {name: tensors[name] for name in tensors if shard_by_name[name] == shard}
                save_file(part, folder / shard)
            Path(f"{weights}.index.json").write_text(json.dumps({"weight_map": shard_by_name}))
        elif layout == "pickle":
            stored_ids = {"vision_model.embeddings.position_ids": torch.arange(5).expand(1, -1)}
            torch.save(tensors | stored_ids, folder / "pytorch_model.bin")
        elif layout != "processor":
            save_file({k: v.to(getattr(torch, layout)) for k, v in tensors.items()}, weights)
        extract(features=str(folder))
        np.testing.assert_allclose(rows().values, rows(workspace="plain").values, atol=1e-3)
        np.testing.assert_allclose(words(), words("plain"), atol=1e-3)

    @pytest.mark.parametrize(
        ("file", "content", "message"),
        [
            ("config.json", None, "has no config.json"),
            ("config.json", "[", "config.json of the folder My Model is damaged"),
            ("config.json", {"model_type": "siglip2"}, "has the model_type 'siglip2'; choose"),
            ("config.json", {"text_config": {"hidden_act": "relu"}}, "text.hidden_act"),
            ("config.json", {"projection_dim": 8}, "do not fit its config.json"),
            ("preprocessor_config.json", None, "save the model's processor there too"),
            ("preprocessor_config.json", {"do_rescale": False}, "do_rescale"),
            ("tokenizer.json", None, "has no tokenizer.json; copy"),
            ("tokenizer.json", "{}", "is no tokenizer"),
            ("model.safetensors", None, "has no model.safetensors or pytorch_model.bin"),
            ("model.safetensors", "cut short", "model.safetensors is damaged"),
            ("model.safetensors", LFS_POINTER, "git lfs pull"),
            ("tokenizer.json", LFS_POINTER, "git lfs pull"),
            ("config.json", {"vision_config": {"num_attention_heads": 5}}, "divide hidden_size"),
        ],
    )
    def test_a_bad_one_gets_one_line_and_leaves_nothing(self, folder, file, content, message):
        if content is None:
            (folder / file).unlink()
        elif isinstance(content, str):
            (folder / file).write_text(content)
        else:
            change_settings(folder / file, **content)
        with pytest.raises(pipeline.InputError, match=message) as refusal:
            extract(features=str(folder))
        assert "\n" not in str(refusal.value)
        assert not [*Path(".weights").glob("*"), *Path("workspace").glob("workspace.json")]

    def test_a_snapshot_that_was_copied_without_its_blobs_says_so(self, folder):
        (folder / "config.json").unlink()
        (folder / "config.json").symlink_to("../../blobs/54bb")
        with pytest.raises(pipeline.InputError, match=r"link to nothing; copy .* `cp -rL`"):
            extract(features=str(folder))

    def test_one_that_has_changed_since_the_run_says_so(self, folder):
        extract(features=str(folder))
        train()
        change_weights(folder)
        with pytest.raises(pipeline.InputError, match="My Model has changed since"):
            pipeline.predict(features=str(folder))

    @pytest.mark.usefixtures("tiny_words")
    def test_siglips_sentencepiece_model_stands_for_its_tokenizer(self, tiny_model, monkeypatch):
        folder = Path(shutil.copytree(tiny_model("siglip"), "tuned"))
        (folder / "tokenizer.json").unlink()
        (folder / "spiece.model").write_text("other pieces")
        with pytest.raises(pipeline.InputError, match=r"has no tokenizer\.json"):
            extract(features="tuned")
        sha256 = hashlib.sha256(b"other pieces").hexdigest()
        monkeypatch.setattr("pipeline.extraction.other_models._SIGLIP_PIECES_SHA256", sha256)
        extract(features="tuned")
        expected = text_encoder(pipeline.Workspace(), "siglip", None)(["a fall"])
        np.testing.assert_array_equal(words(), expected)

    def test_its_pickle_runs_no_code(self, folder):
        class Toucher:
            def __reduce__(self):
                return (Path.touch, (Path("touched"),))

        (folder / "model.safetensors").unlink()
        torch.save({"x": Toucher()}, folder / "pytorch_model.bin")
        with pytest.raises(pipeline.InputError, match="holds more than tensors"):
            extract(features=str(folder))
        assert not Path("touched").exists()

    @pytest.mark.parametrize("name", ["./absent", "../a/b", "~nobody/x", "a/b/c", "local/x-0"])
    def test_a_missing_one_is_not_looked_for_on_the_hub(self, name):
        with pytest.raises(pipeline.InputError, match=r"give --features .* folder"):
            extract(features=name)

    @pytest.mark.slow
    def test_cached_rows_and_words_need_neither_torch_nor_transformers(self, folder):
        extract(features=str(folder))
        program = f"""
import sys, pipeline
from pipeline.extraction.words import text_encoder
name = pipeline.extract(features={str(folder)!r}).feature_set
pipeline.status()
workspace = pipeline.Workspace()
text_encoder(workspace, name, *workspace.recipes())(["a fall"])
print([name for name in ("torch", "transformers", "huggingface_hub") if name in sys.modules])
"""
        output = subprocess.check_output([sys.executable, "-c", program], text=True)
        assert output.splitlines()[-1] == "[]"


class TestAModelOnTheHub:
    def test_it_gives_the_rows_and_words_of_its_folder(self, hub, folder):
        extract(features=REPOSITORY)
        extract(features=str(folder), workspace="other")
        np.testing.assert_array_equal(rows().values, rows(workspace="other").values)
        np.testing.assert_array_equal(words(), words("other"))

    def test_what_the_client_has_downloaded_serves_offline(self, hub, folder):
        torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
        (folder / "model.safetensors").unlink()
        hub.is_offline = True
        assert extract(features=REPOSITORY).computed == 1

    def test_weights_that_cannot_be_had_are_not_said_to_be_missing(self, hub, folder):
        (folder / "model.safetensors").unlink()
        hub.is_offline = True
        with pytest.raises(pipeline.InputError, match="or Hugging Face is out of reach"):
            extract(features=REPOSITORY)

    def test_its_weights_take_no_room_beside_the_clients_cache(self, hub):
        extract(features=REPOSITORY)
        (kept,) = Path(".weights").glob("*.safetensors")
        assert kept.samefile(f"snapshots/{hub.commit}/model.safetensors")

    def test_it_needs_no_network_the_second_time(self, hub):
        extract(features=REPOSITORY)
        hub.asked.clear()
        extract(features=REPOSITORY, stride=8)
        words()
        assert hub.asked == []

    def test_a_workspace_keeps_to_its_commit_and_a_new_one_takes_the_latest(self, hub, folder):
        extract(features=REPOSITORY)
        before = rows().values
        change_weights(folder)
        hub.commit = "b" * 40
        shutil.rmtree(".weights")
        shutil.rmtree("workspace/features")
        extract(features=REPOSITORY)
        extract(features=REPOSITORY, workspace="new")
        np.testing.assert_array_equal(rows().values, before)
        np.testing.assert_allclose(rows(workspace="new").values, -before)

    def test_a_dry_run_fetches_only_its_settings(self, hub):
        extract(features=REPOSITORY, dry_run=True)
        assert all(name.endswith("config.json") for name in hub.asked)

    @pytest.mark.parametrize(
        ("error", "message"),
        [
            (hub_error(errors.RepositoryNotFoundError), "nor such a model .* check the name"),
            (hub_error(errors.GatedRepoError), "accept its terms"),
            (hub_error(errors.RemoteEntryNotFoundError), "has no config.json"),
            (errors.LocalEntryNotFoundError("offline"), "out of reach"),
        ],
    )
    def test_each_failure_says_what_to_do(self, hub, error, message):
        hub.error = error
        with pytest.raises(pipeline.InputError, match=message):
            extract(features=REPOSITORY)
