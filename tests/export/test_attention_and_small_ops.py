"""Each op reaches both back ends. Export raises unless the file computes what `apply()` does."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import mpplanner as mp
from mpplanner.export.c import toolchain
from mpplanner.export.plan_values import bind_plan
from mpplanner.simulation.integer_model import IntegerModel
from tests.export.networks import Net
from tests.export.running import FAST

ENDS = [("c", "m.c"), ("tflm-host", "m.tflite")]


@pytest.fixture(autouse=True)
def only_on_the_host(monkeypatch):
    """A cross compiler checks only sizes, and takes long."""
    monkeypatch.setattr(toolchain, "has_cross_compiler", lambda: False)


def ramp(*shape):
    return torch.arange(torch.Size(shape).numel()).reshape(shape).sin()


def affine(norm):
    for values in norm.parameters():
        nn.init.uniform_(values, 0.5, 1.5)
    return norm


def small_ops():
    def forward(m, x):
        size = x.abs() + 1
        return (
            *(F.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate")),
            *(x.flip(3).roll(1, 2), x[:, :, [3, 0, 3]], x[:, :1].expand(-1, 3, -1, -1)),
            *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.pad(x, (-1, 1))),
            *(x.amax((2, 3)), x.amax((1, 3)), x.amin(1), x.std(2), F.normalize(x), F.glu(x, 1)),
            *(-x, x**2, size**1.5, size.sqrt(), size.rsqrt(), size.log(), x / size, 2 / size),
            *(F.gelu(x), F.mish(x), x / (ramp(4, 6) + 2), torch.where(ramp(6) > 0, x, 2.0)),
            (x[:, :2] ** 2 + x[:, 2:] ** 2).sqrt(),
        )

    return Net(forward, (4, 4, 6))


def norms_and_products():
    def forward(m, x):
        rows, centred = x.flatten(2), x - x.mean(1, keepdim=True)
        return (
            *(m.layer(x), m.rms(x), m.group(x), m.instance(x)),
            centred / (centred.pow(2).mean(1, keepdim=True) + 1e-5).sqrt() * ramp(4, 1, 1) + 1,
            x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
            *(rows @ rows.mT, ramp(5, 4) @ rows, torch.einsum("bchw,bkhw->bkhc", x, x)),
            F.scaled_dot_product_attention(x, x, x, is_causal=True),
            F.scaled_dot_product_attention(x, x, x, attn_mask=ramp(4, 4)),
        )

    layers = {"layer": nn.LayerNorm((4, 6)), "rms": nn.RMSNorm(6), "group": nn.GroupNorm(2, 4)}
    return affine(Net(forward, (4, 4, 6), instance=nn.InstanceNorm2d(4), **layers))


def odd_moves():
    def forward(m, x):
        y = x.clone()
        y[:, 1] = x[:, 0].sigmoid()
        return (
            *(y, F.unfold(x, 2, padding=1), x.tensor_split([4, 2], 3)[2], x.cumsum(2)),
            *(F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, (3, 5))),
            *(x.argmax(1), x.min(3).indices),
        )

    return Net(forward, (4, 4, 6))


def error_on_device(plan, samples, expected):
    """Of the integer reference, to which export holds the device, over the output's spread."""
    program = bind_plan(
        plan._prepared.candidates, plan._prepared.source, plan._outcome.quantization
    )
    found = IntegerModel(program)(samples).reshape(expected.shape)
    return float((found - expected).square().mean().sqrt() / expected.std())


@pytest.mark.parametrize(("target", "name"), ENDS)
@pytest.mark.parametrize("maker", [small_ops, norms_and_products, odd_moves])
@pytest.mark.sampled(2)
def test_each_op_at_8_and_16_bits(maker, target, name, tmp_path):
    model = maker().eval()
    graph = mp.prepare(model, samples := torch.randn(32, *model.shape), target)
    for bits, most in ((8, 0.08), (16, 0.003)):
        plan = mp.search(graph, samples, rules=[mp.Rule("*", activation_bits=bits)], config=FAST)
        assert plan.export(tmp_path / name).error < most


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, tokens):
        return self.layers(self.words(tokens))


@pytest.mark.parametrize(("target", "name"), ENDS)
def test_a_transformer_from_its_tokens(target, name, tmp_path):
    model, tokens = Encoder().eval(), torch.randint(50, (64, 12))
    plan = mp.search(model, tokens[:48], target, config=FAST)
    plan.export(tmp_path / name)
    found = error_on_device(plan, tokens[48:], model(tokens[48:]).detach())
    assert found < 0.05


@pytest.mark.parametrize(("target", "name"), ENDS)
def test_a_wake_word_whose_norms_are_written_out(target, name, shared_data, tmp_path):
    import onnxruntime

    path, samples = shared_data / "published/openwakeword_tars.onnx", 16 * torch.randn(400, 16, 96)
    plan, session = (
        mp.search(path, samples[:200], target, config=FAST),
        onnxruntime.InferenceSession(path),
    )
    plan.export(tmp_path / name)

    def model(stack):
        feeds = ({session.get_inputs()[0].name: x[None].numpy()} for x in stack)
        return torch.tensor(np.concatenate([session.run(None, feed)[0] for feed in feeds]))

    found = error_on_device(plan, samples[200:], model(samples[200:]))
    assert found < 0.05


@pytest.mark.parametrize(("target", "name"), ENDS)
def test_an_onnx_file_assigns_to_fixed_places(target, name, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]> net (float[1,4,3] x) => (float[1,4,3] y)
        <int64[2,2] places = {0, 3, 0, 1}, int64[1] start = {0}, int64[1] end = {2},
         int64[1] one = {1}, int64[2] shape = {2, 3}> {
            first = Slice(x, start, end, one)
            rows = Reshape(first, shape)
            updates = Neg(rows)
            y = ScatterND(x, places, updates)
        }""")
    onnx.save(model, tmp_path / "m.onnx")
    x = torch.rand(64, 4, 3) - 0.5
    plan = mp.search(tmp_path / "m.onnx", x, target, config=FAST)
    plan.export(tmp_path / name)
    expected = torch.stack([x[:, 0], -x[:, 1], x[:, 2], -x[:, 0]], 1)
    assert error_on_device(plan, x, expected) < 0.03


def test_a_long_running_sum_takes_little_ram():
    model = Net(lambda m, x: x.cumsum(1), (500, 3))
    used = mp.analyze(model, input_shapes=(1, 500, 3), tpc="c").resource_utilization
    assert used.activation_memory < 3 * 4 * 1500


@pytest.mark.parametrize(("target", "name"), ENDS)
def test_a_learned_ceiling_and_a_cosine(target, name, tmp_path):
    def forward(m, x):
        features = m.dense(x).clamp(m.ceiling * 0, m.ceiling)
        return F.cosine_similarity(features[:, None], ramp(1, 5, 16), dim=-1)

    model, x = Net(forward, (16,), dense=nn.Linear(16, 16)), torch.rand(128, 16) * 4 - 2
    model.ceiling = nn.Parameter(torch.tensor(0.7))
    plan = mp.search(model, x, target, config=FAST)
    plan.export(tmp_path / name)
    assert error_on_device(plan, x, model(x).detach()) < 0.06


@pytest.mark.parametrize(("target", "name"), ENDS)
def test_steep_functions_at_16_bits_from_a_saved_plan_too(target, name, tmp_path):
    def forward(m, x):
        return torch.cat([x.log10(), x.log2(), (1000 * x).log1p(), x**0.3, (x + 0.1) ** -2 / 20], 1)

    model, x = Net(forward, (8,)), 10 ** (-3 * torch.rand(128, 8))
    plan = mp.search(model, x, target, rules=[mp.Rule("*", activation_bits=16)], config=FAST)
    assert error_on_device(plan, x, model(x)) < 0.01
    mp.load_plan(plan.save(tmp_path / "plan"), model).export(tmp_path / name)


def test_an_embedding_is_refused_for_the_ethos_u():
    model = nn.Sequential(nn.Embedding(20, 8), nn.Flatten(), nn.Linear(32, 3))
    with pytest.raises(mp.TargetError, match="embedding"):
        mp.search(model, torch.randint(20, (32, 4)), "ethos-u55")


def test_a_leading_batch_norm_is_planned_for_the_ethos_u():
    mean, spread = torch.tensor([[1013.0, 22, 45, 400], [6, 5, 10, 150]])
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
    model[0].running_mean, model[0].running_var = mean, spread**2
    plan = mp.search(model, torch.randn(600, 4) * spread + mean, "ethos-u55")
    assert max(plan.fidelity.outputs.values()) < 0.4
