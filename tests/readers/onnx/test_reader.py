import json

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch

import mpplanner as mp
from mpplanner.errors import ModelError
from mpplanner.graph import ops
from mpplanner.graph.model import Kind, Stored
from mpplanner.readers.onnx.reader import read
from mpplanner.readers.source import Request
from mpplanner.simulation.data.binding import bind
from tests.readers.onnx.building import (
    assert_computes_the_same,
    build,
    macs,
    op_names,
    run,
    source_of,
    weight_elements,
)

NORM = {"gain": (4,), "offset": (4,), "mean": (4,), "var": (4,)}
IMAGE = "(float[N,4,6,6] x) => (float[N,?,?,?] y)"
ROWS = "(float[N,5,4] x) => (float[N,?,?] y)"


def f32(value):
    return np.float32(value)


# name: (text, opset, constants, ops, MACs counted by hand)
CASES = {
    "conv, norm": (
        IMAGE + "{c = Conv(x, w) y = BatchNormalization(c, gain, offset, mean, var)}",
        9, {"w": (4, 4, 3, 3), **NORM}, ["conv"], 4 * 4 * 4 * 36,
    ),
    "grouped transposed conv, norm": (
        IMAGE + """{c = ConvTranspose<group=2, strides=[2,2]>(x, w, b)
                    y = BatchNormalization(c, gain, offset, mean, var)}""",
        17, {"w": (4, 2, 3, 3), "b": (4,), **NORM}, ["conv_transpose"], 4 * 36 * 2 * 9,
    ),
    "conv, scale, shift": (
        IMAGE + "{c = Conv(x, w) m = Mul(s, c) y = Add(m, b)}",
        17, {"w": (4, 4, 1, 1), "s": (1, 4, 1, 1), "b": (4, 1, 1)}, ["conv"], 36 * 16,
    ),
    "a shared kernel keeps its norm apart": (
        IMAGE + """{c = Conv(x, w) n = BatchNormalization(c, gain, offset, mean, var)
                    y = Conv(n, w)}""",
        17, {"w": (4, 4, 1, 1), **NORM}, ["conv", "batch_norm", "conv"], 2 * 36 * 16,
    ),
    "matmul, bias, norm": (
        """(float[N,3] x) => (float[N,4] y)
           {p = MatMul(x, w) a = Add(p, b) y = BatchNormalization(a, gain, offset, mean, var)}""",
        9, {"w": (3, 4), "b": (4,), **NORM}, ["linear"], 12,
    ),
    "gemm with factors": (
        "(float[N,3] x) => (float[N,4] y) {y = Gemm<alpha=2.0, beta=0.5, transB=1>(x, w, b)}",
        7, {"w": (4, 3), "b": (1, 4)}, ["linear"], 12,
    ),
    "gemm with a beta but no bias, then a bias": (
        "(float[N,3] x) => (float[N,4] y) {p = Gemm<beta=0.0>(x, w) y = Add(p, b)}",
        13, {"w": (3, 4), "b": (4,)}, ["linear"], 12,
    ),
    "linear on rows": (
        ROWS + "{t = Transpose(w) p = MatMul(x, t) y = Add(b, p)}",
        17, {"w": (7, 4), "b": (7,)}, ["linear"], 5 * 28,
    ),
    "zero pad": (
        IMAGE + "{p = Pad(x, pads) y = Conv<strides=[2,2]>(p, w)}",
        17, {"w": (2, 4, 3, 3), "pads": np.array([0, 0, 0, 0, 0, 0, 1, 1])}, ["conv"], 18 * 36,
    ),
    "other pad": (
        IMAGE + "{p = Pad<pads=[0,0,1,1,0,0,1,1], value=1.0>(x) y = Conv(p, w)}",
        9, {"w": (2, 4, 3, 3)}, ["pad", "conv"], 72 * 36,
    ),
    "clips": (
        ROWS + "{a = Clip(x, zero, six) i = Identity(a) b = Clip(i, zero) c = Clip(b, zero, one)"
        " y = Dropout(c)}",
        17, {"zero": f32(0), "six": f32(6), "one": f32(1)}, ["relu6", "relu", "clip"], 0,
    ),
    "gates": (
        ROWS + "{s = Sigmoid(x) a = Mul(s, x) h = HardSigmoid<alpha=0.16666667>(a) y = Mul(a, h)}",
        13, {}, ["silu", "hardswish"], 0,
    ),
    "a gate with another offset": (
        ROWS + "{h = HardSigmoid<alpha=0.16666667, beta=0.25>(x) y = Mul(x, h)}",
        13, {}, ["hardsigmoid", "mul"], 0,
    ),
    "a gate that is used twice": (
        ROWS + "{s = Sigmoid(x) a = Mul(s, x) y = Add(a, s)}", 13, {}, ["sigmoid", "mul", "add"], 0
    ),
    "gelu": (
        ROWS + "{d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)}",
        13, {"root": f32(2**0.5), "one": f32(1), "half": f32(0.5)}, ["gelu"], 0,
    ),
    "layer norm": (
        ROWS + """{m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, two)
                   v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e) n = Div(c, s)
                   g = Mul(n, gain) y = Add(g, offset)}""",
        13, {"two": f32(2), "eps": f32(1e-5), "gain": (4,), "offset": (4,)}, ["layer_norm"], 0,
    ),
    "shape arithmetic": (
        """(float[N,4,1,1] x) => (float[N,4] y)
           {s = Shape(x) n = Gather(s, first) target = Concat<axis=0>(n, rest)
            t = Transpose<perm=[0,2,3,1]>(x) y = Reshape(t, target)}""",
        13, {"first": np.array([0]), "rest": np.array([-1])}, ["reshape", "reshape"], 0,
    ),
    "tied embedding": (
        "(int64[N,5] x) => (float[N,5,9] y) {e = Gather(w, x) t = Transpose(w) y = MatMul(e, t)}",
        17, {"w": (9, 4)}, ["embedding", "linear"], 5 * 36,
    ),
    "einsum": (
        ROWS + '{y = Einsum<equation="bik,bjk->bij">(x, x)}', 17, {}, ["einsum"], 25 * 4
    ),
    "bidirectional gru": (
        """(float[5,batch,3] x) => (float[5,2,batch,4] y)
           {y = GRU<hidden_size=4, direction="bidirectional">(x, w, r, b)}""",
        14, {"w": (2, 12, 3), "r": (2, 12, 4), "b": (2, 24)}, ["gru"], 5 * 2 * 12 * 7,
    ),
    "constant condition": (
        ROWS + """{y = If(flag) <then_branch = a () => (float[?,?,?] p) {p = Relu(x)},
                                 else_branch = b () => (float[?,?,?] q) {q = MatMul(x, w)}>}""",
        17, {"flag": np.array(False), "w": (4, 2)}, ["linear"], 40,
    ),
    "weight in a Constant node": (
        ROWS + "{w = Constant<value=float[4,1] {1,2,3,4}>() y = MatMul(x, w)}",
        17, {}, ["linear"], 20,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_reading_keeps_the_function_and_counts_by_hand(case):
    text, opset, constants, expected_ops, expected_macs = CASES[case]
    model = build(text, opset, **constants)
    before = model.SerializeToString()
    source = source_of(model)
    assert op_names(source.graph) == expected_ops
    assert macs(source.graph) == expected_macs
    assert source.graph.outputs == ("y",)
    assert_computes_the_same(model, source)
    assert model.SerializeToString() == before


def case(name):
    text, opset, constants, *_ = CASES[name]
    return source_of(build(text, opset, **constants)).graph


def test_folded_tensors_answer_to_each_name():
    graph = case("conv, norm")
    _, kernel, bias = graph.nodes[0].inputs
    assert (kernel, bias) == ("w", "offset")
    names = graph.canonical_names
    assert [names[n] for n in ("gain", "var", "mean", "c")] == ["w", "w", "offset", "y"]
    assert sum(parameter.elements for parameter in graph.parameters) == 144 + 4 + 4


def test_a_lone_norm_stores_two_constants_per_channel():
    graph = case("a shared kernel keeps its norm apart")
    assert [graph.tensors[name].elements for name in graph.nodes[1].inputs[1:]] == [4, 4]
    assert weight_elements(graph) == 16


def test_a_tied_weight_is_stored_once():
    assert weight_elements(case("tied embedding")) == 36


@pytest.mark.parametrize("name", ["clips", "gelu", "shape arithmetic"])
def test_settings_are_not_tensors(name):
    assert all(tensor.kind is Kind.ACTIVATION for tensor in case(name).tensors.values())


def test_sample_axes_follow_the_named_batch():
    assert case("bidirectional gru").sample_axes == {"x": 1, "y": 2}


def test_same_padding_is_spelled_out():
    model = build(IMAGE + '{y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)}', w=(2, 4, 3, 3))
    assert source_of(model).graph.nodes[0].attrs["pads"] == (0, 0, 1, 1)


def test_float16_keeps_its_width_and_runs_in_float32():
    text = "(float16[N,3] x) => (float16[N,4] y) {p = Gemm(x, w, b) y = Relu(p)}"
    model = build(text, dtype=np.float16, w=(3, 4), b=(4,))
    source = source_of(model)
    assert {tensor.dtype for tensor in source.graph.tensors.values()} == {"float16"}
    assert_computes_the_same(model, source, tolerance=5e-3)


SEQUENCE = "(float[batch,time,4] x) => (float[batch,time,2] y) {y = MatMul(x, w)}"


def test_an_unknown_dimension_is_named_with_its_flag():
    with pytest.raises(ModelError, match=r"'time'.*--input-shape x=1xtimex4.*input_shapes="):
        source_of(build(SEQUENCE, w=(4, 2)))


def test_unknown_dimensions_come_from_a_shape_the_data_or_an_example():
    model = build(SEQUENCE, w=(4, 2))
    data = np.zeros((8, 7, 4), np.float32)
    from_data = read(model, Request(lambda signature: bind(data, signature, "Batch 1")))
    example = json.loads(json.dumps(from_data.example()))
    again = read(model, Request(), example=example)
    for source in (from_data, again, source_of(model, x=(8, 7, 4))):
        assert source.graph.tensors["y"].shape == (1, 7, 2)
    assert again.fingerprint() == from_data.fingerprint()
    assert source_of(build(SEQUENCE, w=(4, 3)), x=(1, 7, 4)).fingerprint() != again.fingerprint()


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"z": (1, 7, 4)}, "inputs are 'x'"), ({"x": (7, 4)}, "2 axes"), ({"x": (1, 7, 5)}, "MatMul")],
)
def test_a_wrong_shape_is_explained(shapes, message):
    with pytest.raises(ModelError, match=message):
        source_of(build(SEQUENCE, w=(4, 2)), **shapes)


def test_a_baked_batch_is_sized_for_one_sample():
    text = """(float[4,8,3] x) => (float[4,16] y)
        {t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, flat) p = MatMul(r, w) s = Reshape(p, apart)
         u = Transpose<perm=[1,0,2]>(s) y = Reshape(u, last)}"""
    shapes = {"flat": [32, 3], "apart": [8, 4, 2], "last": [4, 16]}
    model = build(text, w=(3, 2), **shapes)
    source = source_of(model)
    assert macs(source.graph) == 8 * 6
    assert "batch of 4" in source.graph.notes[0]
    batch = np.random.default_rng(0).normal(size=(4, 8, 3)).astype(np.float32)
    ours = source.program().run({"x": torch.from_numpy(batch[:, None])})["y"]
    np.testing.assert_allclose(ours[:, 0], run(model, {"x": batch})[0], atol=1e-5)


@pytest.mark.parametrize("body", ["y = Softmax<axis=0>(x)", "t = Transpose(x) y = MatMul(x, t)"])
def test_a_first_axis_whose_rows_mix_is_not_a_batch(body):
    graph = source_of(build(f"(float[4,4] x) => (float[4,4] y) {{{body}}}")).graph
    assert graph.tensors["y"].shape == (4, 4)
    assert "sizes are for all 4" in graph.notes[0]


def test_the_worst_branch_counts_and_both_are_stored():
    text = """(float[1,4] x, bool flag) => (float[1,4] y)
        {y = If(flag) <then_branch = a () => (float[1,4] p) {p = MatMul(x, small)},
            else_branch = b () => (float[1,4] q) {h = MatMul(x, up) q = MatMul(h, down)}>}"""
    graph = source_of(build(text, small=(4, 4), up=(4, 16), down=(16, 4))).graph
    (node,) = graph.nodes
    assert (node.op, macs(graph), node.attrs["inner_elements"]) == ("subgraph", 128, 20)
    assert set(node.inputs) == {"flag", "x", "small", "up", "down"}


def test_loops_and_scans_count_every_pass():
    text = """(float[1,4] x) => (float[1,4] y, float[3,1,4] z)
        {l, all = Loop(three, , x) <body = b (int64 i, bool go, float[1,4] h) =>
            (bool on, float[1,4] next, float[1,4] each)
            {on = Identity(go) next = MatMul(h, w) each = Relu(next)}>
         y, z = Scan(l, all) <num_scan_inputs = 1, body = s (float[1,4] state, float[1,4] item) =>
            (float[1,4] new, float[1,4] out)
            {m = MatMul(state, w) new = Add(m, item) out = Neg(new)}>
        }"""
    graph = source_of(build(text, three=np.array(3), w=(4, 4))).graph
    assert [ops.macs(graph, node) for node in graph.nodes] == [48, 48]
    assert graph.tensors["z"].shape == (3, 1, 4)


def test_fused_attention_counts_both_products():
    model = build("(float[N,2,5,4] x) => (float[N,2,5,4] y) {y = Attention(x, x, x)}", 23)
    source = source_of(model)
    assert macs(source.graph) == 2 * (2 * 5 * 5 * 4)
    assert_computes_the_same(model, source)


def test_an_unknown_op_is_named_and_blocks_only_running():
    source = source_of(build(ROWS + "{[odd] a = custom.Odd(x) y = MatMul(a, w)}", w=(4, 2)))
    assert [node.source_op for node in ops.uncosted(source.graph)] == ["custom.Odd"]
    assert macs(source.graph) == 40
    assert "an estimate" in source.graph.notes[0]
    with pytest.raises(ModelError, match=r"'odd' \(custom.Odd\)"):
        source.program()


def test_the_runtime_gives_the_shapes_of_its_own_ops():
    graph = source_of(build(ROWS + "{y = com.microsoft.FusedMatMul(x, w)}", w=(4, 9))).graph
    assert (graph.tensors["y"].shape, graph.notes) == ((1, 5, 9), ())


def test_a_data_dependent_shape_gets_its_upper_bound():
    source = source_of(build("(float[1,6] x) => (int64[2,?] y) {y = NonZero(x)}"))
    assert source.graph.tensors["y"].shape == (2, 6)
    assert "upper bound" in source.graph.notes[0]
    with pytest.raises(ModelError, match="NonZero"):
        source.program()


def test_a_quantized_file_has_its_real_widths():
    text = """(float[N,4] x) => (float[N,8] y)
        {q = QuantizeLinear(x, s, z16) d = DequantizeLinear(q, s, z16)
         wide = Cast<to=3>(w) k = DequantizeLinear<axis=1>(wide, scales) p = MatMul(d, k)
         r = QuantizeLinear(p, s) y = DequantizeLinear(r, s)}"""
    constants = {"w": np.ones((4, 8), ml_dtypes.int4), "scales": (8,), "z16": np.int16(0)}
    source = source_of(build(text, 21, s=f32(0.1), **constants))
    graph = source.graph
    assert op_names(graph) == ["quantize", "linear", "dequantize"]
    stored = {name: graph.tensors[graph.canonical_names[name]].stored for name in "xdwry"}
    assert stored == {"x": None, "d": Stored(16), "w": Stored(4, 8), "r": Stored(8), "y": None}
    with pytest.raises(ModelError, match="already quantized"):
        source.program()


def test_integer_operators_are_counted():
    text = """(uint8[1,2,4,4] x) => (uint8[1,3,4,4] y) {y = QLinearConv(x, s, z, w, s, z, s, z)}"""
    model = build(text, s=f32(0.1), z=np.uint8(0), w=np.ones((3, 2, 1, 1), np.uint8))
    graph = source_of(model).graph
    assert macs(graph) == 16 * 6
    assert {tensor.stored for tensor in graph.tensors.values()} == {Stored(8)}


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    model = build(ROWS + "{y = MatMul(x, w)}", w=(4, 100))
    onnx.save(model, path, save_as_external_data=True, location="m.data")
    return path


def test_external_data_is_read(external):
    assert_computes_the_same(external, source_of(external))


def test_missing_and_truncated_external_data(external):
    data = external.with_name("m.data")
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(ModelError, match=r"m\.data is truncated"):
        source_of(external)
    data.unlink()
    with pytest.raises(ModelError, match=r"m\.data is missing.*Copy it into"):
        source_of(external)
    with pytest.raises(ModelError, match="not loaded"):
        source_of(onnx.load(external, load_external_data=False))


def test_external_data_stays_in_the_folder(external):
    external.with_name("m.data").rename(external.parent.parent / "m.data")
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../m.data"
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        source_of(external)


def test_every_truncation_is_our_error(tmp_path):
    content = build(ROWS + "{y = MatMul(x, w)}", w=(4, 2)).SerializeToString()
    needed = len(content) - len(b"custom com.microsoft") - 12  # the last bytes list unused domains
    for length in range(needed):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(ModelError, match="truncated"):
            source_of(tmp_path / "cut.onnx")


def test_the_runtimes_own_gelu_is_costed():
    model = build(ROWS + "{y = com.microsoft.Gelu(x)}")
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    source = source_of(model)
    assert op_names(source.graph) == ["gelu"]
    assert_computes_the_same(model, source)


@pytest.mark.parametrize(("given", "factor"), [({}, 2), ({"c": np.array(False)}, -3)])
def test_the_data_overrides_the_default_of_a_flag(given, factor, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]> net (float[1,1] x, bool c) => (float[1,1] y)
        <bool c = {1}, float[1,1] a = {2}, float[1,1] b = {-3}> {
            y = If(c) <then_branch = t () => (float[1,1] p) { p = MatMul(x, a) },
                       else_branch = e () => (float[1,1] q) { q = MatMul(x, b) }>
        }""")
    x = np.linspace(-1, 1, 64, dtype=np.float32)[:, None]
    plan = mp.search(model, {"x": x, **given})
    loaded = mp.load_plan(plan.save(tmp_path / "plan"), model)
    assert np.allclose(loaded.apply()(x).detach(), factor * x, atol=0.1)
