"""Files for Sony's converter. benchmarks/deploy_imx500.py runs the converter itself."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import mpplanner as mp
from tests.deploy import networks

FAST = mp.SearchConfig(effort="fast")


def test_quantizer_nodes_hold_the_plan(tmp_path):
    network, samples = networks.build(networks.mobile)
    rules = [mp.Rule("wide*", weight_bits=4)]
    plan = mp.search(network, samples, "imx500", config=FAST, rules=rules)
    assert plan.export(tmp_path / "m.onnx", "imx500").agreement == 1
    model = onnx.load(tmp_path / "m.onnx")
    assert (model.producer_name, model.ir_version) == ("pytorch", 9)
    assert {(x.domain, x.version) for x in model.opset_import} == {("", 20), ("mct_quantizers", 1)}
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    widths, thresholds = [], []
    for node in model.graph.node:
        attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "ActivationPOTQuantizer":
            thresholds.append(attrs["threshold"])
        elif node.op_type == "WeightsSymmetricQuantizer":
            values, limits = (stored[name] for name in node.input)
            codes = values.reshape(len(limits), -1) / limits[:, None] * 2 ** (attrs["num_bits"] - 1)
            assert np.allclose(codes, codes.round(), atol=1e-3)
            widths.append(attrs["num_bits"])
    assert widths == [8, 8, 8, 8, 4, 8]
    assert len(thresholds) > 8 and not np.any(np.log2(thresholds) % 1)


def test_a_plan_for_other_scales_is_refused(tmp_path):
    plan = mp.search(*networks.build(networks.mobile), config=FAST)
    with pytest.raises(mp.ExportError, match="Search with the target imx500"):
        plan.export(tmp_path / "m.imx500.onnx")
    assert not list(tmp_path.iterdir())


# imx500-converter 3.19: model memory, and runtime with reserved memory, by the width of all
# convolutions.
REPORTED = [
    ("resnet8", 8, 117_792, 150_528),
    ("resnet8", 4, 76_320, 150_528),
    ("resnet8", 2, 55_584, 150_528),
    ("kws_dscnn", 8, 47_776, 26_432),
    ("kws_dscnn", 4, 27_296, 26_432),
    ("vww_mobilenet", 8, 248_608, 610_336),
    ("vww_mobilenet", 4, 141_600, 610_336),
]


@pytest.mark.parametrize(("name", "bits", "weights", "activations"), REPORTED)
def test_figures_cover_the_converters_reports(shared_data, name, bits, weights, activations):
    rules = [mp.Rule("*", op="conv", weight_bits=bits)]
    model = shared_data / f"onnx/mlperf_{name}.onnx"
    usage = mp.analyze(model, tpc="imx500", rules=rules).resource_utilization
    assert weights <= usage.weights_memory <= 1.15 * weights
    assert activations <= usage.activation_memory <= 1.15 * activations
