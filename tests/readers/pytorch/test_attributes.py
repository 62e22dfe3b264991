import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mpplanner.graph import ops
from mpplanner.graph.model import Node
from mpplanner.readers.dispatch import read
from mpplanner.readers.source import Request
from tests.readers.from_attributes import EVALUATED, assert_attributes_say_all

aten = torch.ops.aten
PICTURE, ROWS = (1, 4, 6, 8), (1, 5, 4)


class Branches(nn.Module):
    """Many functions of one input, so that one capture serves them all."""

    def __init__(self, branches):
        super().__init__()
        self.branches = branches
        self.layers = nn.ModuleList(x for x in branches if isinstance(x, nn.Module))
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.is_floating_point():
                nn.init.uniform_(tensor, 0.1 if tensor.ndim == 1 else -0.6, 0.6)

    def forward(self, x):
        return [branch(x) for branch in self.branches]


def program_of(shape, branches):
    return read(Branches(branches).eval(), Request(input_shapes={0: shape})).program()


def ramp(*shape):
    return torch.arange(torch.Size(shape).numel()).reshape(shape).sin()


# name: (the input's shape, the ops that must turn up, the branches)
# fmt: off
DESCRIBED = {
    "pointwise": (
        ROWS,
        "relu relu6 clip leaky_relu prelu elu gelu silu mish softplus hardswish hardsigmoid "
        "sigmoid tanh abs neg exp log sqrt rsqrt sin cos erf elementwise glu",
        lambda: [
            F.relu, F.relu6, nn.Hardtanh(-0.5, 2), lambda x: x.clamp(max=1), nn.LeakyReLU(0.3),
            nn.PReLU(5), nn.PReLU(), nn.ELU(0.3), nn.SELU(), nn.CELU(2.5), nn.GELU(),
            nn.GELU("tanh"), F.silu, F.mish, F.softplus, nn.Softplus(2, 1), F.hardswish,
            F.hardsigmoid, torch.sigmoid, torch.tanh, torch.abs, torch.neg, torch.exp, torch.log,
            torch.sqrt, torch.rsqrt, torch.sin, torch.cos, torch.erf, F.logsigmoid, F.softsign,
            nn.GLU(), lambda x: F.glu(x[:, 1:], 1), lambda x: aten.elu(x, 0.5, 2, 3),
            *(getattr(torch, name) for name in sorted(ops.FUNCTIONS) if hasattr(torch, name)),
        ],
    ),
    "arithmetic": (
        ROWS,
        "add sub mul div pow maximum minimum matmul einsum linear embedding where "
        "compare logical cast cumsum",
        lambda: [
            lambda x: x + 2, lambda x: 2 - x, lambda x: x - 2, lambda x: 3 / x, lambda x: x / 3,
            lambda x: torch.rsub(x, x.sin()), lambda x: ramp(4) - x, lambda x: x / ramp(5, 1).exp(),
            lambda x: x * x, lambda x: x**3, lambda x: 2**x, torch.square, lambda x: x.abs() ** x,
            lambda x: torch.max(x, ramp(4)), lambda x: torch.minimum(x, -x), lambda x: x @ x.mT,
            lambda x: ramp(2, 5) @ x, lambda x: x @ ramp(4), lambda x: x @ ramp(4, 3),
            lambda x: torch.einsum("bik,bjk->bji", x, x.cos()), nn.Linear(4, 3),
            lambda x: F.embedding(x.argmax(2), ramp(4, 3)), lambda x: ramp(4, 3)[x.argmax(2) - 4],
            lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
            lambda x: (~(x > 0) & (x.sin() <= x)).float().cumsum(1), lambda x: x.max(1).indices,
            lambda x: x.masked_fill(ramp(4) > 0, 2), lambda x: torch.where(ramp(4) > 0, x, -x),
        ],
    ),
    "windows": (
        PICTURE,
        "conv conv_transpose max_pool avg_pool resize",
        lambda: [
            nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
            nn.Conv2d(4, 2, (4, 2), padding="same", dilation=(1, 3)),
            nn.Conv2d(4, 2, 3, padding="valid", bias=False),
            nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular"),
            nn.ConvTranspose2d(4, 6, 3, 2, (1, 0), (1, 1), groups=2, dilation=(1, 2)),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.MaxPool2d(2, 1, dilation=2),
            lambda x: F.max_pool1d(x[:, :, 0], 3), nn.AdaptiveMaxPool2d((4, 3)),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.AdaptiveAvgPool2d((3, 2)), nn.AdaptiveAvgPool2d((4, 5)),
            nn.Upsample(scale_factor=1.5), nn.Upsample((9, 5)),
            nn.Upsample((4, 16), mode="nearest-exact"), nn.Upsample((1, 11), mode="bilinear"),
            nn.Upsample((9, 5), mode="bilinear", align_corners=True),
        ],
    ),
    "statistics": (
        PICTURE,
        "layer_norm rms_norm group_norm instance_norm batch_norm reduce mean sum reduce_max "
        "reduce_min argmax softmax log_softmax",
        lambda: [
            nn.LayerNorm(8, eps=0.3), nn.LayerNorm((6, 8), bias=False), nn.RMSNorm(8),
            nn.LayerNorm(8, elementwise_affine=False), nn.RMSNorm((6, 8), eps=0.3),
            nn.GroupNorm(2, 4, eps=0.3), nn.GroupNorm(1, 4, affine=False), nn.InstanceNorm2d(4),
            nn.InstanceNorm2d(4, eps=0.3, affine=True), nn.BatchNorm2d(4, eps=0.3), F.normalize,
            lambda x: aten.native_layer_norm(x, [8], None, None, 0.3)[0],
            lambda x: x.norm(1, (1, -1)), lambda x: x.mean((-1, 1)), lambda x: x.sum(2, True),
            lambda x: x.amax((2, 3)), lambda x: x.max(1).values, lambda x: x.amin(-2),
            lambda x: x.relu().argmin(1), lambda x: x.argmax(-1, True), nn.Softmax(1),
            lambda x: x.var(1), lambda x: x.std((2, 3), unbiased=False), torch.std,
            nn.LogSoftmax(-2), lambda x: aten._safe_softmax(x.relu().log(), 1),
        ],
    ),
    "movement": (
        PICTURE,
        "reshape transpose rearrange concat split slice gather expand pad",
        lambda: [
            nn.Flatten(), lambda x: x.permute(0, 2, 3, 1), lambda x: x.movedim(1, -1),
            nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2),
            lambda x: F.pixel_shuffle(torch.cat([x, -x], 1), 2),
            lambda x: torch.stack([x, -x], -2), lambda x: x.split([1, 4, 3], -1),
            lambda x: x.chunk(2, 1)[1], lambda x: x.unbind(2)[1::2], lambda x: x[:, 1:, ::2, -3],
            lambda x: x.narrow(2, -4, 3), lambda x: x[:, :, [4, -1, 0]],
            lambda x: x.index_select(3, torch.tensor([7, 1])), lambda x: x.repeat(1, 2, 1, 3),
            lambda x: x[:, :1].expand(-1, 3, -1, -1), lambda x: x.repeat_interleave(2, -2),
            lambda x: x.repeat(1, 1, 1, 1), lambda x: F.pad(x, (1, -2, 0, 3), value=1.5),
            nn.ReflectionPad2d((1, 2, 3, 0)), nn.ReplicationPad2d((1, 2, 3, 0)),
            lambda x: aten.reflection_pad2d(x, [2, 0, 0, 1]), lambda x: x.flip(1, -1),
            lambda x: x.roll((1, -3), (2, 3)),
        ],
    ),
    "recurrent": (
        ROWS,
        "lstm gru rnn",
        lambda: [
            nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
            nn.GRU(4, 3, batch_first=True, bidirectional=True),
            nn.RNN(4, 3, nonlinearity="relu", batch_first=True, bias=False),
            lambda x: torch.gru(
                x.mT.permute(2, 0, 1), x[None, :, 0, :2], [ramp(6, 4), ramp(6, 2)],
                False, 1, 0.0, False, False, False,
            )[0].transpose(0, 1),
        ],
    ),
}
VARIANTS = [
    lambda x: torch.add(x, x, alpha=2), lambda x: torch.div(x, 2, rounding_mode="floor"),
    lambda x: x.clamp(min=ramp(8)), lambda x: x.round(decimals=1), lambda x: F.threshold(x, 1, 2),
    lambda x: F.avg_pool2d(x, 2, divisor_override=3),
    lambda x: F.max_pool2d(x, 2, return_indices=True)[1], lambda x: x.sum(1, dtype=torch.int64),
    lambda x: F.interpolate(x, scale_factor=1.3), lambda x: F.interpolate(x, 9, mode="bicubic"),
    lambda x: aten.upsample_nearest2d(x, [7, 10], 1.3, 1.3), lambda x: x.prod(1),
    lambda x: F.layer_norm(x, [8], None, ramp(8)), lambda x: x.roll(2), torch.tril,
    lambda x: F.instance_norm(x, ramp(4), ramp(4).exp(), use_input_stats=False),
    lambda x: x.diagonal(0, 2, 3), lambda x: x.tensor_split([4, 2], 3)[2],
    lambda x: x.gather(1, torch.zeros(1, 2, 6, 8, dtype=torch.int64)),
    lambda x: x.repeat_interleave(torch.tensor([1, 2, 0, 3]), 1, output_size=6),
    lambda x: F.pad(x, (-1, 2, 0, 0), mode="reflect"), lambda x: torch.hstack([x, x]),
]
# fmt: on


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("family", DESCRIBED)
def test_an_op_runs_from_its_attributes_alone(family):
    shape, expected, branches = DESCRIBED[family]
    program = program_of(shape, branches())
    assert [node for node in program.graph.nodes if not ops.is_described(node)] == []
    assert {node.op for node in program.graph.nodes} >= set(expected.split())
    assert_attributes_say_all(program)


def test_other_forms_are_marked():
    graph = program_of(PICTURE, VARIANTS).graph
    makers = [graph.producers[name] for name in graph.outputs]
    assert len(makers) == len(VARIANTS)
    assert [node for node in makers if not node.attrs.get("variant")] == []


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_projecting_lstm_is_marked():
    graph = program_of(ROWS, [nn.LSTM(4, 3, proj_size=2, batch_first=True)]).graph
    assert [ops.is_described(node) for node in graph.nodes] == [False]


def test_every_op_that_can_be_described_is_tried():
    described = {op for op in ops.OPS if ops.is_described(Node("", op, (), ()))}
    tried = {op for _, expected, _ in DESCRIBED.values() for op in expected.split()}
    assert described == EVALUATED == tried | {"norm"}  # PyTorch divides by a `reduce` instead
