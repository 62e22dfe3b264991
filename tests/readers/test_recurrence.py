"""Recurrent layers that are written out, against PyTorch and ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import mpplanner as mp
from mpplanner.readers import recurrence
from tests.export.networks import Net


def written_out(model, inputs, **options):
    shapes = {name: tuple(x.shape) for name, x in inputs.items()}
    source = mp.prepare(model, tpc="c", input_shapes=shapes, **options).source
    assert not any(node.op in ("lstm", "gru", "rnn") for node in source.graph.nodes)
    stacks = {name: torch.as_tensor(x).expand(2, *x.shape) for name, x in inputs.items()}
    found = source.program().run(stacks)
    return [found[name][1] for name in source.graph.outputs]


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(3, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False, batch_first=True),
    ],
)
def test_a_module_computes_what_it_did(layer):
    def forward(m, x):
        sequence, last = m.layer(x.reshape(-1, 3, 3))  # two sequences in each sample
        return sequence, *(last if isinstance(last, tuple) else [last])

    model, x = Net(forward, (18,), layer=layer()).eval(), torch.randn(1, 18)
    torch.testing.assert_close(written_out(model, {"x": x}), list(model(x)))


def onnx_layer(op, batch=1, steps=3, first="input", layout=0, **attributes):
    rng, count = np.random.default_rng(0), 1 + (attributes.get("direction") == "bidirectional")
    rows, names = 4 * {"LSTM": 4, "GRU": 3, "RNN": 1}[op], ["h", "c"][: 1 + (op == "LSTM")]
    shapes = {"W": (count, rows, 5), "R": (count, rows, 4), "B": (count, 2 * rows)}
    shapes |= {"x": (steps, batch, 5)} | dict.fromkeys(names, (count, batch, 4))
    values = {name: rng.normal(size=shape).astype(np.float32) / 2 for name, shape in shapes.items()}
    values |= {name: values[name] * (first != "zeros") for name in names}
    inputs = {name: values.pop(name) for name in ["x", *names * (first == "input")]}
    outputs = ["y", *(f"{name}_n" for name in names)]
    node = helper.make_node(op, ["x", *"WRB", "", *names], outputs, hidden_size=4, **attributes)
    graph = helper.make_graph(
        [node],
        "layer",
        [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, x.shape)
            for n, x in inputs.items()
        ],
        list(map(helper.make_empty_tensor_value_info, outputs)),
        [numpy_helper.from_array(x, name) for name, x in values.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), inputs


@pytest.mark.parametrize("first", ["input", "constant", "zeros"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", {"direction": "bidirectional"}),
        ("GRU", {"direction": "bidirectional"}),
        ("GRU", {"direction": "reverse", "linear_before_reset": 1}),
        ("RNN", {}),
    ],
)
def test_an_onnx_layer_computes_what_the_runtime_does(op, attributes, first):
    model, inputs = onnx_layer(op, first=first, **attributes)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for found, wanted in zip(written_out(model, inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("first", ["input", "zeros"])
def test_a_baked_batch_is_counted_with_the_state_of_one_sample(first):
    one, several = (mp.analyze(onnx_layer("LSTM", n, first=first)[0]) for n in (1, 8))
    assert (
        several.resource_utilization.activation_memory == one.resource_utilization.activation_memory
    )
    assert several.resource_utilization.weights_memory <= one.resource_utilization.weights_memory


def test_steps_share_their_weights_and_wide_scales():
    def offered(steps):
        return mp.prepare(onnx_layer("LSTM", steps=steps, first="zeros")[0], tpc="c").candidates

    short, long = offered(3), offered(9)
    assert [x.name for x in long.weights] == ["W", "R"]
    assert len(short.activations) == len(long.activations)
    assert {x.name for x in long.activations if x.base == 8} == {"x"}


def test_a_rule_on_the_layers_op_still_finds_its_weights():
    rules = [mp.Rule("*", op="lstm", weight_bits=4)]
    found = mp.prepare(onnx_layer("LSTM")[0], tpc="c", rules=rules).candidates
    assert [x.bits for x in found.weights] == [(4,), (4,)]


def test_a_sequence_that_is_too_long_is_refused_with_the_way_to_stream_it():
    model, inputs = onnx_layer("GRU", steps=recurrence.MOST_STEPS + 1, first="zeros")
    with pytest.raises(mp.TargetError, match=r"257 steps.*states="):
        mp.search(model, inputs["x"][None], "c")
