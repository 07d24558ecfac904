"""Outputs, losses, gradients and detections that the authors' own code gave."""

import json

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import pipeline
from models.methods import METHODS
from models.weak.sampling import TaggedBatch
from pipeline.training.settings import choose_settings
from tests.seeded import seeded_video
from tools.seeded import seeded_tensors

pytestmark = pytest.mark.real_data


def answers(data, name):
    return json.loads((data / "known-answers" / f"{name}.json").read_text())


def seeded(name, preset):
    method = METHODS[name](choose_settings(name, preset, {}), (1024, 1024), 20).eval()
    network = getattr(method, "network", method)
    network.load_state_dict(seeded_tensors(network))
    return method, network


def batch_of(labels, lengths):
    tags = torch.tensor([[float(label in tagged) for label in range(20)] for tagged in labels])
    videos = [seeded_video(seed, rows) for seed, rows in enumerate(lengths)]
    return TaggedBatch(pad_sequence(videos, batch_first=True), torch.tensor(lengths), tags)


def check(ours, theirs):
    assert ours.tolist() == pytest.approx(theirs, abs=1e-4)


def check_losses(method, network, terms, known):
    terms = terms | {"total": method.total_loss(terms)}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        known["losses"], abs=1e-4
    )
    all_norms = known["gradient_norms_of_each_term"] | {"total": known["gradient_norms_of_total"]}
    for name, norms in all_norms.items():
        weights = [network.get_parameter(key) for key in norms]
        gradients = torch.autograd.grad(
            terms[name], weights, retain_graph=True, materialize_grads=True
        )
        ours = [gradient.double().norm().item() for gradient in gradients]
        assert ours == pytest.approx(list(norms.values()), rel=1e-4), name


def check_detections(prediction, known):
    ours = sorted([d.label, d.start_row, d.end_row, d.score] for d in prediction.detections)
    assert [d[:3] for d in ours] == [d[:3] for d in sorted(known)]
    assert [d[3] for d in ours] == pytest.approx([d[3] for d in sorted(known)], abs=1e-4)


@pytest.mark.parametrize(
    ("key", "preset"), [("thumos14", "thumos14"), ("activitynet", "activitynet12")]
)
def test_delu(data, key, preset):
    everything = answers(data, "delu")
    known, (method, network) = everything[key], seeded("delu", preset)
    batch = batch_of(everything["labels"], [40] * 10)
    output = network(batch.features)
    ours = {
        "attention_slot0": output.attention[0],
        "attention_slot9": output.attention[9],
        "attention_rgb_slot0": output.rgb_attention[0],
        "attention_flow_slot0": output.flow_attention[0],
        "logits_slot0_t0": output.cas[0, 0],
        "logits_slot4_t20": output.cas[4, 20],
        "logits_slot9_t39": output.cas[9, 39],
        "embedding_slot0_t0_first_8": output.embedding[0, 0, :8],
    }
    for name, values in known["forward"].items():
        check(ours[name], values)

    iterations = method.settings.iterations
    assert iterations == known["settings"]["total_iterations"]
    assert method.loss_weights == known["settings"]["term_weights"] | {"presence": 0}
    check_losses(
        method, network, method.losses(batch, known["settings"]["iteration"] / iterations), known
    )

    paper = method.settings
    revision = paper.model_copy(update={"thresholds": 20, "min_rows": 2})
    with torch.no_grad():
        for iteration, value in known["progressive_at_other_iterations"].items():
            check(method.losses(batch, int(iteration) / iterations)["progressive"], value)
        for case in known["inference"].values():
            video = seeded_video(case["seed"], case["length"])
            check(network(video[None]).attention[0], case["attention"])
            for name, method.settings in (("paper", paper), ("revision_2024", revision)):
                prediction = method.predict(video)
                check(prediction.class_scores, case["class_scores"])
                check_detections(prediction, case[name])


def test_wtalc(data):
    known, (method, network) = answers(data, "wtalc"), seeded("wtalc", "thumos14")
    batch = batch_of(known["labels"], known["lengths"])
    embedding, logits = method(batch.features)
    ours = {
        "logits_slot0_t0": logits[0, 0],
        "logits_slot2_t16": logits[2, 16],
        "logits_slot9_t4": logits[9, 4],
        "logits_slot0_class3": logits[0, :, 3],
        "attention_slot2_class7": logits[2, :17, 7].softmax(0),
        "embedding_slot0_t0_first_8": embedding[0, 0, :8],
    }
    for name, values in known["forward"].items():
        check(ours[name], values)
    check_losses(method, network, method.losses(batch, 0), known)
    with torch.no_grad():
        prediction = method.predict(
            seeded_video(known["inference"]["seed"], known["inference"]["length"])
        )
    check(prediction.class_scores, known["inference"]["class_probabilities"])
    check_detections(prediction, known["inference"]["detections"])


def test_the_activitynet_toolkits_map(data):
    known = answers(data, "metrics")
    scores = pipeline.evaluate(
        data / "thumos14/stpn-truth.json",
        data / "thumos14/stpn-results.json",
        protocol="activitynet",
        iou=known["iou_thresholds"],
    ).detection
    assert scores.videos == 210
    at_half = {label: by_iou[0.5] for label, by_iou in scores.ap_by_class.items()}
    assert at_half == pytest.approx(known["activitynet_detection"]["class_ap_at_0.5"], abs=1e-4)
    assert list(scores.map_by_iou.values()) == pytest.approx(
        known["activitynet_detection"]["map"], abs=1e-4
    )


@pytest.mark.parametrize("protocol", ["delu", "wtalc"])
@pytest.mark.parametrize("truth", ["Thumos14reduced-Annotations", "official_test", "."])
def test_the_authors_evaluators(data, protocol, truth):
    known, folder = answers(data, "metrics"), data / "thumos14"
    scores = pipeline.evaluate(
        folder / truth, folder / "stpn-results.json", protocol=protocol, iou=known["iou_thresholds"]
    ).detection
    theirs = known[f"{protocol}_detection"]
    assert scores.videos == 212
    assert list(scores.map_by_iou.values()) == pytest.approx(theirs["map"], abs=1e-4)
    for label, ap in theirs.get("class_ap_at_0.5", {}).items():
        assert scores.ap_by_class[label][0.5] == pytest.approx(ap, abs=1e-4)


def test_the_activitynet_toolkits_average_recall(data):
    known, folder = answers(data, "metrics")["activitynet_proposals"], data / "thumos14"
    files = folder / "stpn-truth.json", folder / "stpn-results.json"
    scores = pipeline.evaluate(*files, metric="proposals", protocol="activitynet").as_json()
    assert scores["AR"] == pytest.approx(known["average_recall"], abs=1e-4)
    assert scores["AUC"] == pytest.approx(known["auc"], abs=1e-4)
