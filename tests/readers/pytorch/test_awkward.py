"""Awkward modules: each computes and counts what it should, or is refused with the user's line."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.nn.utils import parametrizations, parametrize

import mpplanner as mp
from tests.readers.pytorch.zoo import (
    ALL_FLOAT,
    FAST,
    Net,
    Pair,
    assert_same,
    built,
    cnn,
    mlp,
    noise,
)

COUNT = 128  # with fewer, the calibrated ranges clip much of the held-out samples
X = noise(COUNT, 8)
TOKENS = torch.arange(COUNT * 5).view(COUNT, 5) * 7 % 20


def around(function, width=8, **parts):
    """`function(m, hidden)` after a linear layer from 8 features to `width`."""
    return built(lambda: Net(lambda m, x: function(m, m.a(x)), a=nn.Linear(8, width), **parts))


def planned(model, *inputs):
    """The base-width plan, once the float one has been seen to compute the model."""
    graph = mp.prepare(model, [inputs], accounting="nominal")
    in_float = mp.search(graph, [inputs], rules=ALL_FLOAT, config=FAST).apply()
    plan = mp.search(graph, [inputs], config=FAST)
    with torch.no_grad():
        expected = model(*inputs)
        assert_same(in_float(*inputs), expected)
        assert_same(plan.apply()(*inputs), expected, tolerance=0.1)
    assert plan.uncosted == ()
    return plan


def _assigned(m, hidden):
    hidden[:, :4] = hidden[:, 4:]
    return hidden


def _doubled(m, hidden):
    return F.interpolate(hidden.view(-1, 2, 4, 4), scale_factor=2, mode="bilinear")


def _windows(m, hidden):
    return hidden.as_strided((len(hidden), 15, 4), (32, 2, 1))


@pytest.mark.parametrize(
    ("function", "cut"),
    [
        (lambda m, hidden: hidden.add_(1), 32 + 32),  # only a target may allow overwriting
        (lambda m, hidden: hidden.roll(3, 1), 32 + 32),
        (_doubled, 32 + 128),
        (_windows, 32 + 60),
    ],
    ids=["add_", "roll", "interpolate", "as_strided"],
)
def test_an_op_that_moves_values_has_both_its_tensors_counted(function, cut):
    plan = planned(around(function, 32), X)
    assert (plan.macs, plan.largest_cut) == (8 * 32, cut)


def test_item_assignment_holds_the_old_tensor_the_part_and_the_new_tensor():
    assert planned(around(_assigned), X).largest_cut == 8 + 4 + 8


def test_as_strided_reads_memory_as_the_model_laid_it_out():
    def forward(m, x):
        return m.a(x).as_strided((len(x), 4, 2), (32, 8, 1))

    assert planned(built(lambda: Net(forward, a=nn.Conv2d(3, 2, 1))), noise(8, 3, 4, 4)).macs == 96


def test_as_strided_on_a_view_reads_the_views_base():
    def function(m, hidden):
        return hidden.tanh()[:, 2:4].as_strided((len(hidden), 3), (8, 2))

    assert planned(around(function), X).macs == 64


class Masked(nn.Module):
    def forward(self, x):
        return x[x > 0][:, None]


class Found(nn.Module):
    def forward(self, x):
        return x.flatten()[(x.flatten() > 0).nonzero()]


class Selected(nn.Module):
    def forward(self, x):
        return x.masked_select(x > 0)[:, None]


class Distinct(nn.Module):
    def forward(self, x):
        return x.relu().unique()[:, None]


@pytest.mark.parametrize("kind", [Masked, Found, Selected, Distinct])
def test_a_size_that_depends_on_the_data_is_bounded_and_is_not_planned(kind):
    model = built(lambda: nn.Sequential(nn.Linear(8, 8), kind(), nn.Linear(1, 50)))
    graph = mp.prepare(model, X, accounting="nominal")
    analysis = mp.analyze(graph)
    line = f"test_awkward.py:{kind.forward.__code__.co_firstlineno + 1}"
    assert (analysis.macs, analysis.largest_cut) == (64 + 8 * 50, 8 + 8 * 50)
    assert any(line in note and "upper bound" in note for note in analysis.notes)
    with pytest.raises(mp.ModelError, match=f"{line}.*sized but not planned"):
        mp.search(graph, X, config=FAST)


def test_a_size_that_depends_on_the_data_needs_weights():
    model = nn.Sequential(nn.Linear(8, 8, device="meta"), Masked())
    with pytest.raises(mp.ModelError, match=r"test_awkward.py.*Load its weights"):
        mp.analyze(model, input_shapes=(1, 8))


def test_a_mask_that_always_keeps_as_many_is_planned_and_then_guarded():
    def forward(m, x, mask):
        kept = m.a(x)[mask]
        return kept.view(len(x), -1).mean(1)

    model, mask = built(lambda: Pair(forward, a=nn.Linear(8, 8))), X.ge(X.topk(2).values[:, 1:])
    applied = planned(model, X, mask).apply()
    with pytest.raises(mp.ModelError, match=r"test_awkward.py.*\[mask\].*differs"):
        applied(X[:1], torch.ones(1, 8, dtype=torch.bool))


def test_a_constant_mask_gives_a_fixed_size():
    model = around(lambda m, x: m.b(x[:, m.kept]), b=nn.Linear(3, 2), kept=torch.arange(8) < 3)
    plan = planned(model, X)
    assert (plan.macs, plan.notes) == (64 + 6, ())


def test_nms_is_counted_as_keeping_every_box():
    nms = pytest.importorskip("torchvision").ops.nms

    def function(m, hidden):
        boxes = hidden.view(-1, 4) * 0.01 + torch.tensor([0, 0, 1, 1])
        return m.b(boxes[nms(boxes, boxes[:, 0], 0.5)])

    analysis = mp.analyze(around(function, 40, b=nn.Linear(4, 3)), X[:1])
    assert analysis.macs == 8 * 40 + 10 * 4 * 3
    assert any("upper bound" in note for note in analysis.notes)


class Padding(nn.Module):
    """Reads a size and a flag from its buffers."""

    def __init__(self):
        super().__init__()
        self.register_buffer("width", torch.tensor(11))

    def forward(self, x):
        missing = int(self.width - x.shape[1])
        return F.pad(x, (0, missing)) if self.width > 8 else x


def test_a_branch_or_size_that_only_constants_decide_is_followed(tmp_path):
    model = built(lambda: nn.Sequential(Padding(), nn.Linear(11, 4)))
    plan = planned(model, X)
    assert (plan.macs, plan.notes) == (44, ())
    assert plan.export(tmp_path / "model.onnx").agreement > 0.99


def _through_a_view(m, x):
    flags = torch.zeros(2)
    flags[0] = x.sum()
    return flags.sum() > 0


def _counting(m, x):
    m.calls += 1
    return m.calls > 3


def _recounting(m, x):
    late, m.calls = m.calls > 3, m.calls + 1
    return late


def _without_gradients(m, x):
    with torch.no_grad():
        return bool(x.sum() > 0)


@pytest.mark.parametrize(
    "decide",
    [
        _through_a_view,
        _counting,
        _recounting,
        _without_gradients,
        lambda m, x: torch.rand(()) > 0.5,
        lambda m, x: len(x.relu().nonzero()) > 3,
        lambda m, x: x.flatten().tolist()[0] > 0,
        lambda m, x: torch.equal(x, x.relu()),
        lambda m, x: m.calls == 0 and torch.allclose(x, x.relu()),
        lambda m, x: m.calls == 0 and x.detach().numpy().sum() > 0,
    ],
)
def test_a_branch_on_anything_that_varies_is_refused(decide):
    model = around(lambda m, x: x if decide(m, x) else -x, calls=torch.tensor(0))
    with pytest.raises(mp.ModelError, match=r"cannot be captured at .*test_awkward\.py"):
        mp.prepare(model, X)


def test_a_divisor_keeps_its_epsilon():
    def function(m, hidden):
        return hidden.relu() / (hidden[:, :1].relu() + 1e-5)

    plan = mp.search(around(function), X, config=FAST)
    assert ":add" not in plan.activation_bits and ":div" in plan.activation_bits
    assert plan.apply()(X).isfinite().all()


def test_cond_plans_both_branches_and_each_sample_takes_its_own(tmp_path):
    def function(m, hidden):
        return torch.cond(hidden.sum() > 0.1, m.b, lambda x: m.c(x).tanh(), (hidden,))

    model = around(function, b=nn.Linear(8, 4), c=nn.Linear(8, 4))
    plan = mp.search(model, X, config=FAST)
    assert (plan.macs, plan.uncosted) == (64 + 2 * 32, ())
    assert plan.weight_bits == {"a.weight": 8, "b.weight": 8, "c.weight": 8}
    assert any("torch.cond at" in note and "upper bound" in note for note in plan.notes)
    with torch.no_grad():
        hidden = model.a(X)
        first = hidden.sum(1, keepdim=True) > 0.1  # a sum of rounded values can tie with 0
        expected = torch.where(first, model.b(hidden), model.c(hidden).tanh())
    assert 0 < first.sum() < len(X)
    assert_same(mp.search(model, X, rules=ALL_FLOAT, config=FAST).apply()(X), expected)
    assert (plan.apply()(X) - expected).abs().median() < 0.01  # rounding may flip a near tie
    assert plan.export(tmp_path / "model.onnx").agreement > 0.99


def test_cond_is_refused_if_its_branches_differ_in_shape():
    def forward(m, hidden):
        return torch.cond(hidden.sum() > 0, lambda x: x[:, :3] * 2, torch.tanh, (hidden,))

    with pytest.raises(mp.ModelError, match=r"test_awkward.py.*same shapes"):
        mp.prepare(around(forward), X)


def test_scan_counts_every_step_and_stores_its_weight_once():
    def forward(m, x):
        def step(state, item):
            state = (m.a(state) + item).tanh()
            return state, state * 2

        last, every = scan(step, torch.zeros(len(x), 8), x.transpose(0, 1))
        return last, every.transpose(0, 1)

    plan = planned(built(lambda: Net(forward, a=nn.Linear(8, 8))), noise(8, 5, 8))
    # The first step reads a constant state, and is folded.
    assert (plan.macs, plan.weight_bits["a.weight"]) == (4 * 64, 8)


def test_a_loop_is_planned_if_it_counts_and_refused_if_it_watches_the_data():
    def looping(goes_on):
        def forward(m, hidden):
            return while_loop(goes_on, lambda i, x: (i + 1, m.a(x)), (torch.tensor(0), hidden))[1]

        return around(forward)

    assert planned(looping(lambda i, x: i < 3), X).macs == 4 * 64
    with pytest.raises(mp.ModelError, match=r"test_awkward.py.*depends on the data"):
        mp.prepare(looping(lambda i, x: (i < 3) & (x.sum() > 0)), X)


def test_a_bilinear_layer_is_counted_and_quantized():
    model = built(lambda: nn.Bilinear(8, 3, 4))
    plan = planned(model, noise(COUNT, 5, 8), noise(COUNT, 5, 3, seed=1))
    assert plan.macs == 5 * (4 * 8 * 3 + 4 * 8)
    assert (plan.weight_bits, plan.resource_utilization.weights_memory) == ({"weight": 8}, 96)


@pytest.mark.parametrize("padding", [None, 0])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_an_embedding_bag_is_a_quantized_table(mode, padding):
    model = built(lambda: nn.EmbeddingBag(20, 8, mode=mode, padding_idx=padding))
    plan = planned(model, TOKENS)
    assert (plan.weight_bits, plan.macs) == ({"weight": 8}, 0)
    assert (plan.resource_utilization.weights_memory, plan.largest_cut) == (160, 5 * 8 + 8)


@pytest.mark.parametrize(
    "pick",
    [
        lambda m, x: m.table[x - 3],
        lambda m, x: m.table.index_select(0, x.flatten()).view(len(x), 5, 8),
    ],
    ids=["index", "index_select"],
)
def test_a_matrix_whose_rows_are_picked_is_a_quantized_table(pick, tmp_path):
    plan = planned(Net(pick, table=noise(20, 8)), TOKENS)
    assert (plan.weight_bits, plan.resource_utilization.weights_memory) == ({"table": 8}, 160)
    assert plan.export(tmp_path / "model.onnx").agreement > 0.99


def test_bags_may_be_uneven_and_weighted():
    def forward(m, x, weights):
        offsets = (torch.arange(len(x))[:, None] * 5 + torch.tensor([0, 2])).flatten()
        return m.bag(x.flatten(), offsets, weights.flatten()).view(len(x), -1)

    model = built(lambda: Pair(forward, bag=nn.EmbeddingBag(20, 8, mode="sum")))
    plan = planned(model, TOKENS, noise(COUNT, 5))
    assert plan.weight_bits == {"bag.weight": 8}


def test_a_list_of_tensors_and_none_are_arguments():
    def forward(m, parts, shift):
        joined = m.a(torch.cat(parts, 1))
        return joined if shift is None else joined + shift

    plan = planned(built(lambda: Pair(forward, a=nn.Linear(11, 4))), [X, noise(COUNT, 3)], None)
    assert (plan.macs, plan.largest_cut) == (44, 11 + 11)
    with pytest.raises(mp.DataError, match="captured with other None"):
        plan.apply()([X, noise(COUNT, 3)], noise(COUNT, 4))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_float_types_are_read_as_float32_and_left_as_they_are(dtype):
    model = built(mlp).to(dtype)
    applied = mp.search(model, X.to(dtype), rules=ALL_FLOAT, config=FAST).apply()
    assert_same(applied(X.to(dtype)), copy.deepcopy(model).float()(X.to(dtype).float()))
    assert mp.analyze(model, X, accounting="nominal").resource_utilization.weights_memory == 192
    assert model[0].weight.dtype == dtype


def test_a_model_in_training_mode_is_read_in_evaluation_mode():
    model, x = nn.Sequential(built(cnn), nn.Dropout()).train(), noise(8, 3, 8, 8)
    applied = mp.search(model, x, rules=ALL_FLOAT, config=FAST).apply()
    assert all(module.training for module in model.modules())
    assert_same(applied(x), model.eval()(x))


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).T


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.orthogonal,
        lambda layer: parametrize.register_parametrization(layer, "weight", Symmetric()),
    ],
)
def test_a_computed_weight_is_stored_as_its_result(change):
    plan = planned(built(lambda: nn.Sequential(change(nn.Linear(8, 8)))), X)
    assert (plan.macs, plan.resource_utilization.weights_memory) == (64, 64)


def _compiled_in_place(model):
    model.compile(backend="eager")
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.compile(nn.DataParallel(model), backend="eager"),
        _compiled_in_place,
        lambda model: nn.Sequential(nn.DataParallel(model)),
        lambda model: nn.Sequential(torch.compile(model, backend="eager")),
    ],
    ids=["outside", "in place", "parallel part", "compiled part"],
)
def test_wrappers_change_nothing_and_their_weights_keep_a_name(wrap):
    model = wrap(built(lambda: Net(lambda m, x: m.a(x), a=nn.Linear(8, 4))))
    plan = planned(model, X)
    ((name, bits),) = plan.weight_bits.items()
    assert name in ("a.weight", *model.state_dict())
    assert (plan.macs, bits) == (32, 8)


def test_a_model_without_weights_has_its_activations_planned():
    model, x = nn.Sequential(nn.AvgPool1d(2), nn.Tanh()), noise(COUNT, 2, 8)
    plan = planned(model, x)
    assert (plan.weight_bits, plan.parameters, plan.largest_cut) == ({}, 0, 16 + 8)
    halved = mp.search(model, x, target_ru=mp.ResourceUtilization("50%", 12), accounting="nominal")
    assert (halved.resource_utilization.weights_memory, halved.largest_cut) == (0, 12)


def test_the_applied_module_is_copied_but_says_how_to_keep_it_in_place_of_pickling():
    applied = mp.search(built(mlp), X, config=FAST).apply()
    assert torch.equal(copy.deepcopy(applied)(X), applied(X))
    with pytest.raises(mp.ExportError, match=r"plan\.save.*load_plan.*state_dict"):
        torch.save(applied, io.BytesIO())


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        y = self.first(x)
        return self.last(y + torch.cumsum(3 * y, 1, dtype=torch.int32))


def test_whole_numbers_that_are_summed_from_real_ones_pass_no_gradient():
    budget = mp.ResourceUtilization("75%")
    plan = mp.search(Counting(), noise(32, 4), None, budget, accounting="nominal")
    assert min(plan.weight_bits.values()) < 8


def test_gradients_pass_through_a_complex_spectrum():
    def forward(model, x):
        return model.last(torch.fft.rfft(model.first(x)).abs())

    model = built(lambda: Net(forward, first=nn.Linear(8, 8), last=nn.Linear(5, 2)))
    applied = mp.search(model, X, rules=ALL_FLOAT, config=FAST).apply()
    ours, theirs = X.clone().requires_grad_(), X.clone().requires_grad_()
    (applied(ours).sum() + model(theirs).sum()).backward()
    torch.testing.assert_close(ours.grad, theirs.grad)
