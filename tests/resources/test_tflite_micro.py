"""The stated arena against the real runtime. These seeds played no part in the rules."""

import pytest

pytest.importorskip("tflite_micro", reason="the tflite-micro package is not installed")

import mpplanner as mp
from tests.readers.tflite.building import Net, fb, serialize
from tests.readers.tflite.chains import chain
from tests.readers.tflite.generating import for_cpu
from tests.readers.tflite.specimens import SPECIMENS, specimen
from tests.readers.tflite.vendors import Micro
from tests.resources.counting import MLPERF, stated

HOST = mp.load_tpc("tflm-host")


@pytest.fixture(scope="module")
def micro():
    with Micro() as running:
        yield running


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def assert_tight(micro, path):
    usage = stated(path, HOST)
    arena = usage.activation_memory
    assert micro.runs(path, arena)
    assert not micro.runs(path, min(int(arena / 1.03), arena - 256) - 1)
    assert usage.weights_memory == path.stat().st_size


@pytest.mark.parametrize("name", MLPERF.values())
def test_mlperf_tiny(micro, shared_data, name):
    assert_tight(micro, shared_data / "tflite" / f"{name}.tflite")


@pytest.mark.parametrize("seed", range(32))
def test_generated_networks(micro, path, seed):
    assert_tight(micro, for_cpu(seed, path))


@pytest.mark.parametrize("name", SPECIMENS)
def test_each_operator(micro, path, name):
    assert_tight(micro, specimen(name, path))


@pytest.mark.parametrize(
    "name",
    [
        "dense-int16",
        "matmul-float32",
        "attention-float32",
        "SLICE-float32",
        "concat-float32",
        "overwrite-int16",
        "embedding-int8",
        "SignalFramer_16_160",
        "SignalFramer_161_160",
        "SignalRfft_int16",
    ],
)
def test_long_chains(micro, path, name):
    """benchmarks/arena_chains.py tries every operator."""
    assert micro.runs(path, stated(chain(name, path, 24), HOST).activation_memory)


def test_a_product_with_a_16_bit_constant_is_not_refused(micro, path):
    analysis = mp.analyze(chain("matmul-int16", path, 1), tpc=HOST)
    assert not analysis.unsupported and micro.runs(path, analysis.arena)


def fragmenting_chain():
    """Tensors of 27, 18, 18 and 36 KiB in a row: largest-first needs 72 KiB, and 54 will do."""
    net = Net()
    tensors = [net.input([1, 32, 32, 27])]
    for channels in (18, 18, 36):
        tensors.append(net.conv(tensors[-1], channels, size=1))
    return net, tensors


def test_offsets_in_the_file_are_followed(micro, path):
    net, tensors = fragmenting_chain()
    greedy = mp.analyze(net.save(path, tensors[-1]), tpc=HOST)
    assert greedy.ram.parts["fragmentation"] == 18 * 1024
    offsets = dict(zip(tensors, (0, 36 * 1024, 0, 18 * 1024), strict=True))
    net.offline_plan([offsets.get(index, -1) for index in range(len(net.graph.tensors))])
    planned = mp.analyze(net.save(path, tensors[-1]), tpc=HOST)
    assert planned.arena == greedy.arena - 18 * 1024
    assert_tight(micro, path)


def test_float_ends_and_unused_tensors_are_counted(micro, path):
    net = Net()
    data = net.op("QUANTIZE", [net.input([1, 900], "float32")], [net.tensor([1, 900])])
    result = net.op("DEQUANTIZE", [net.dense(data, 4)], [net.tensor([1, 4], "float32")])
    assert mp.analyze(net.save(path, result), tpc=HOST).largest_cut == 3600 + 912
    assert_tight(micro, path)
    net.tensor([1, 9000])
    assert_tight(micro, net.save(path, result))


def test_what_the_runtime_refuses_is_named(micro, path):
    net = Net("float32")
    data = net.op("GELU", [net.input([1, 8])], [net.tensor([1, 8])])
    net.dtype = "int8"
    weights = net.kernel([2, 8], per_channel=False)
    result = net.op("FULLY_CONNECTED", [data, weights, -1], [net.tensor([1, 2], "float32")])
    analysis = mp.analyze(net.save(path, result), tpc=HOST)
    assert not micro.runs(path, 100_000)
    assert analysis.verdict == "unknown"
    assert ["no such op" in gap for gap in analysis.unsupported] == [True, False]
    assert "float32 with a kernel of int8" in analysis.unsupported[1]


@pytest.mark.parametrize(
    ("source", "converted"),
    [
        ("mlperf_resnet8", "ResNet-8"),
        ("mlperf_kws_dscnn", "DS-CNN"),
        ("mlperf_vww_mobilenet", "VWW"),
        ("mlperf_anomaly_autoencoder", "Autoencoder"),
    ],
)
def test_an_onnx_model_is_sized_like_its_converted_file(micro, shared_data, source, converted):
    """Where mpplanner does not write the file, another converter's must be covered."""
    unwritten = HOST.model_copy(
        update={"runtime": HOST.runtime.model_copy(update={"export": None})}
    )
    usage = stated(shared_data / "onnx" / f"{source}.onnx", unwritten)
    path = shared_data / "tflite" / f"{MLPERF[converted]}.tflite"
    model = fb.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization:
            tensor.quantization.min = tensor.quantization.max = None
    assert 1 <= usage.weights_memory / len(serialize(model)) < 1.1
    assert micro.runs(path, usage.activation_memory)
    assert not micro.runs(path, int(usage.activation_memory / 1.2))
