"""Every output and channel counts, and a plan that ruins one is called damaged."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.planning.context import start_search
from mpplanner.planning.fidelity.measuring import HeldOut, measure
from mpplanner.planning.fidelity.objective import find_heads
from mpplanner.planning.fidelity.tallying import HeadTally
from mpplanner.simulation.data.feed import Feed
from tests.planning.fidelity import models
from tests.planning.fidelity.models import AT_8_BITS, NEW_ROWS, ROWS, errors
from tests.readers.pytorch.zoo import Net, built, noise

PICTURES = noise(64, 3, 4, 4)
REGRESSORS = {"pulse": lambda: models.regressor([120.0, 75.0], [0.1, 0.1]), "air": models.climate}
LAYOUTS = {
    "channels first": (lambda y: y, 1),
    "channels last": (lambda y: y.permute(0, 2, 3, 1), 3),
    "parts by anchors": (lambda y: y.flatten(2), 1),
    "anchors by parts": (lambda y: y.flatten(2).transpose(1, 2), 2),
}


def only_error(plan):
    (error,) = plan.fidelity.outputs.values()
    return error


@pytest.mark.parametrize("loss", ["auto", "mse"])
@pytest.mark.parametrize("name", REGRESSORS)
def test_a_drowned_regression_is_damaged(name, loss):
    model = REGRESSORS[name]()
    plan = mp.search(model, ROWS, rules=AT_8_BITS, config=mp.SearchConfig(loss=loss))
    assert only_error(plan) == pytest.approx(float(errors(model, plan, NEW_ROWS).max()), rel=0.3)
    assert plan.verdict == "damaged" and plan.fidelity.agreement < 0.5 < plan.fidelity.loss * 5


@pytest.mark.parametrize(
    ("name", "target"),
    [("pulse", "generic"), ("pulse", "tflm-host"), ("air", "generic"), ("air", "tflm-host")],
)
def test_a_regression_keeps_each_output_where_it_may_widen(name, target):
    model = REGRESSORS[name]()
    plan = mp.search(model, ROWS, target)
    assert plan.verdict == "fits" and errors(model, plan, NEW_ROWS).max() < 0.1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scores_beside_boxes_keep_their_resolution_or_are_damaged(layout):
    arrange, axis = LAYOUTS[layout]
    model, new = models.boxes_beside_scores(arrange), noise(64, 3, 4, 4, seed=1)
    narrow, free = (mp.search(model, PICTURES, rules=rules) for rules in (AT_8_BITS, []))
    assert narrow.verdict == "damaged"
    assert only_error(narrow) == pytest.approx(
        float(errors(model, narrow, new, axis).max()), rel=0.3
    )
    scores = free.apply()(new).movedim(axis, 0)[4:]
    assert free.verdict == "fits" and len(scores.unique()) > 50
    assert errors(model, free, new, axis).max() < 0.1


def test_raw_scores_keep_their_positives_or_are_damaged():
    model, data, new = models.raw_scores(), models.cells(64, 0), models.cells(64, 1)
    wanted = model(new) > 0
    assert model(new).min() < -600 and 0.003 < wanted.float().mean() < 0.05
    narrow, free = (mp.search(model, data, rules=rules) for rules in (AT_8_BITS, []))
    changed = [((x.apply()(new) > 0) != wanted).sum() / wanted.sum() for x in (narrow, free)]
    assert errors(model, narrow, new).max() < 0.05  # which is why the spread alone cannot tell
    assert (narrow.verdict, free.verdict) == ("damaged", "fits")
    assert changed[0] > 0.3 and changed[1] < 0.1


def test_a_constant_or_dead_channel_does_not_rule_the_plan():
    plan = mp.search(models.regressor([0.3, 1.0, 0.0, 0.0], [1.0, 0.0, 1e-9, 2.0]), ROWS)
    assert plan.verdict == "fits" and only_error(plan) < 0.05
    assert set(plan.activation_bits.values()) == {8}


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid()], ids=str)
def test_rare_classes_that_round_to_zero_are_no_damage(ending):
    means = torch.linspace(-4, -20, 1000).tolist()
    model = nn.Sequential(models.regressor(means, [2.0] * 1000), ending)
    plan = mp.search(model, ROWS, "tflm-host", rules=AT_8_BITS)
    assert plan.verdict == "fits" and only_error(plan) < 0.25


def test_a_classifier_that_has_lost_its_answers_is_damaged():
    model = models.regressor([0.0] * 10, [4.0] * 10)
    data = (ROWS, model(ROWS).argmax(1))
    frontier = mp.sweep(model, data, points=2, max_drop="90%", accounting="nominal")
    same = [(x.apply()(NEW_ROWS).argmax(1) == model(NEW_ROWS).argmax(1)) for x in frontier]
    assert same[0].float().mean() < 0.7 and same[-1].float().mean() > 0.95
    assert (frontier[0].verdict, frontier[-1].verdict) == ("damaged", "fits")
    assert frontier[0].fidelity.metric > 0.1 and frontier.chosen.verdict == "fits"


class TinyForSequenceClassification(nn.Sequential):
    pass


def configured(problem_type):
    model = TinyForSequenceClassification(nn.Linear(8, 3))
    model.config = SimpleNamespace(num_labels=3, problem_type=problem_type)
    return model


def pretrained(classes):
    model = nn.Linear(8, 3)
    model.pretrained_cfg = {"num_classes": classes}
    return model


@pytest.mark.parametrize(
    ("make", "labels", "expected"),
    [
        (lambda: nn.Linear(8, 3), None, "kl+mse"),
        (lambda: nn.Linear(8, 3), lambda y: y.argmax(1), "kl"),
        (lambda: nn.Linear(8, 3), lambda y: y.argmin(1), "kl+mse"),
        (REGRESSORS["pulse"], lambda y: y.argmax(1), "kl+mse"),  # all labels are 0
        (lambda: nn.Sequential(nn.Linear(8, 3), nn.Softmax(1)), None, "kl"),
        (lambda: configured(None), None, "kl"),
        (lambda: configured("regression"), None, "kl+mse"),
        (lambda: pretrained(3), None, "kl"),
        (lambda: pretrained(1000), None, "kl+mse"),
        (lambda: nn.Linear(8, 1), None, "mse"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_only_evidence_makes_a_vector_class_scores(make, labels, expected):
    model = built(make)
    data = ROWS if labels is None else (ROWS, labels(model(ROWS)))
    assert mp.search(model, data).fidelity.loss_name == expected


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (lambda: models.regressor([0.0, 0.2, 0.1], [0.5, 0.05, 0.3]), ROWS),
        (lambda: models.boxes_beside_scores(lambda y: y), PICTURES),
        (models.raw_scores, models.cells(16, 0)),
    ],
)
def test_probes_predict_the_measured_loss(make, data):
    graph = mp.prepare(make(), data)
    with start_search(graph.source, graph.candidates, Feed(data), mp.SearchConfig()) as job:
        (head,), store = job.heads, job.samples.scoring
        stacks = {name: torch.from_numpy(x) for name, x in next(store.chunks(len(store))).items()}
        exact = job.program.run(stacks)[head.tensor]
        change = 0.01 * noise(*exact.shape)
        model = SimpleNamespace(run=lambda *_: {head.tensor: exact + change})
        (fidelity,) = measure(HeldOut(job.exact, job.heads, store, True), [model])
        generator = job.generator()
        dots = [(head.probe(exact, generator) * change).flatten(1).sum(1) for _ in range(300)]
    assert float(torch.cat(dots).square().mean() / 2) == pytest.approx(fidelity.loss, rel=0.25)


def test_each_output_has_its_own_error():
    def both(m, x):
        return m.sound(x), m.drowned(x)

    model = Net(both, sound=models.regressor([0.0], [1.0]), drowned=REGRESSORS["pulse"]())
    fidelity = mp.search(model, ROWS, rules=AT_8_BITS).fidelity
    (_, sound), (name, drowned) = fidelity.outputs.items()
    assert sound < 0.05 and drowned > 0.9 and fidelity.damaged == [name]


@pytest.mark.parametrize(("lost", "is_damaged"), [(0, False), (2, False), (20, True)])
def test_a_rare_class_is_not_lost_behind_the_common_one(lost, is_damaged):
    graph = mp.prepare(nn.Linear(2, 2), input_shapes=(1, 2)).source.graph
    (head,) = find_heads(graph, "kl")
    exact = torch.tensor([[[-5.0, 5]]] * 40 + [[[5.0, -5]]] * 960)
    changed = torch.cat([-exact[:lost], exact[lost:]])
    tally = HeadTally(graph, head, 1)
    tally.add_exact({head.tensor: exact})
    tally.add(0, {head.tensor: changed})
    assert (tally.result(0).agreement > 0.97, tally.result(0).is_damaged) == (True, is_damaged)
