"""What every later release keeps: files of version 1, the public names, and a working wheel.

The files in version_1/ are never written again. Names may be added here, but not changed.
"""

import dataclasses
import inspect
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx.reference
import pytest
import torch
from torch import nn

import mpplanner as mp
from tests.api import stored_models
from tests.api.damaging import STORED
from tests.export.pinning import with_exact_weights

ROOT = Path(__file__).parents[2]
COMMON = "rules= accounting= input_shapes= batch_size="
# Parameters that go by position, in order; after the star, those that go by name.
CALLS = {
    "prepare": f"model data_gen= tpc= * {COMMON}",
    "compute_resource_utilization_data": f"model data_gen= tpc= * {COMMON}",
    "requires_mixed_precision": f"model target_ru data_gen= tpc= * {COMMON}",
    "analyze": f"model data_gen= tpc= target_ru= * {COMMON}",
    "search": f"model data_gen tpc= target_ru= * config= evaluate= {COMMON}",
    "sweep": "model data_gen tpc= target_ru= * metric= points= max_drop= config= evaluate= "
    + COMMON,
    "profile": f"model data_gen= tpc= * plan= batch_sizes= seconds= threads= {COMMON}",
    "diagnose": f"model data_gen= tpc= * {COMMON}",
    "load_plan": "path model *",
    "Files": "path * hop= columns= label_column= labels= classes= rate= preprocess=",
    "Synthetic": "input_range= * scale= mean= std=",
    "load_tpc": "tpc= *",
    "Rule": "match op= weight_bits= activation_bits= group_size= *",
    "ResourceUtilization": "weights_memory= activation_memory= total_memory= bops= latency= *",
    "ResourceUtilization.is_satisfied_by": "self usage *",
    "SearchConfig": "* effort= seed= max_samples= time_limit= device= device_limits= progress=",
    "ResourceUtilizationCalculator": "graph *",
    "ResourceUtilizationCalculator.compute_resource_utilization": (
        "self criterion mode custom= ru_targets= *"
    ),
    **{
        f"ResourceUtilizationCalculator.compute_{name}": "self criterion mode custom= *"
        for name in ("weights_utilization", "activations_utilization", "bops")
    },
    "Plan.apply": "self * trainable=",
    "Plan.export": "self path format= *",
    "Plan.report": "self path *",
    "Plan.save": "self path *",
    "Analysis.report": "self path *",
}
SIZING = "model target parameters macs budget resource_utilization layers flash ram exact to_dict"
MEMBERS = {
    "Analysis": f"{SIZING} usage verdict reason",
    "Plan": f"{SIZING} weight_bits activation_bits status fidelity tuned",
    "Fidelity": "loss agreement samples metric float_metric",
    "Frontier": "metric plans chosen report to_dict",
    "ExportResult": "format path file_bytes agreement warnings to_dict",
    "Diagnosis": "attempts plannable to_dict",
    "EmulatedProfile": "emulated_cycles stated_cycles layers to_dict",
    "Profile": "timings layers to_dict",
    "PreparedGraph": "tpc rules accounting batch_size",
    "TargetPlatformCapabilities": "label",
    "BitwidthMode": "Float Q8Bit QMaxBit QMinBit QDefaultSP QCustom",
    "RUTarget": "WEIGHTS ACTIVATION TOTAL BOPS LATENCY",
    "TargetInclusionCriterion": "Any AnyQuantized AnyQuantizedNonFused QConfigurable "
    "QNonConfigurable",
}
ERRORS = [
    f"{kind}Error"
    for kind in ["MPPlanner", "Argument", "Data", "Export", "InfeasibleBudget", "Model", "Target"]
]


def test_the_public_names():
    assert set(mp.__all__) == {name.split(".")[0] for name in (*CALLS, *MEMBERS, *ERRORS)}
    assert all(issubclass(getattr(mp, name), mp.MPPlannerError) for name in ERRORS)
    for name, members in MEMBERS.items():
        kind = getattr(mp, name)
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        assert set(members.split()) <= {*dir(kind), *(field.name for field in fields)}, name


@pytest.mark.parametrize("name", CALLS)
def test_a_call_keeps_its_parameters(name):
    owner, _, method = name.partition(".")
    function = getattr(getattr(mp, owner), method) if method else getattr(mp, owner)
    parameters = inspect.signature(function).parameters.values()
    spelt = {p.name + "=" * (p.default is not p.empty): p.kind for p in parameters}
    positional, named = (part.split() for part in CALLS[name].split("*"))
    by_position = [key for key, kind in spelt.items() if kind != inspect.Parameter.KEYWORD_ONLY]
    assert by_position[: len(positional)] == positional and set(named) <= set(spelt)
    assert all(key.endswith("=") for key in set(spelt) - set(positional))


def test_a_target_file_of_version_1_loads():
    board = mp.load_tpc(STORED / "board.yaml")
    assert (board.label, board.memory.available()) == ("board@2.1", {"flash": 65536, "ram": 15360})
    # Kernels of 18 (aligned to 20) and 24 B, 5 biases, 5 + 3 scales, 3 zero points, the container.
    used = mp.analyze(STORED / "model.onnx", tpc=board).resource_utilization
    assert used.weights_memory == 20 + 24 + 5 * 4 + 8 * 4 + 3 + 100


def test_a_plan_of_version_1_for_an_onnx_model_loads():
    plan = mp.load_plan(STORED / "model.plan", STORED / "model.onnx")
    assert (plan.weight_bits, plan.budget.weights_memory) == ({"w": 8, "v": 4}, 1024)
    x = torch.arange(16.0).square().sin().reshape(1, 1, 4, 4)
    found = plan.apply()(x)[0].tolist()
    assert found == pytest.approx([0.190885, 0.190885, 2.012970], abs=1e-5)  # as when it was saved
    (exact,) = onnx.reference.ReferenceEvaluator(str(STORED / "model.onnx")).run(
        None, {"x": x.numpy()}
    )
    assert found == pytest.approx(exact[0].tolist(), abs=0.3)


def test_a_plan_of_version_1_with_a_window_too_many_loads():
    plan = mp.load_plan(STORED / "ceil_mode.plan", STORED / "ceil_mode.onnx")
    assert plan.layers[1].output_shape == (1, 3, 3, 3)  # the file says 4 x 4
    found = plan.apply()(torch.linspace(-1, 1, 50).reshape(1, 2, 5, 5)).flatten().tolist()
    assert found == pytest.approx([-0.389864, 0.056502], abs=1e-5)  # as when it was saved


def test_a_plan_of_version_1_for_a_pytorch_model_loads():
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2))
    for tensor in model.parameters():
        tensor.data = (torch.arange(tensor.numel()) * 5 % 7 - 3).reshape(tensor.shape) / 4
    plan, x = mp.load_plan(STORED / "pytorch.plan", model), torch.full((1, 4), 0.5)
    assert plan.activation_bits == {"input": 8, "1:relu": 8, "2:linear": 8}
    assert torch.allclose(plan.apply()(x), model(x), atol=0.01)


@pytest.mark.parametrize(
    ("name", "as_when_saved"),
    [
        ("lstm", [-0.083043, -0.011324, -0.547330]),
        ("attention", [0.813014, -0.322518, -0.678632]),
        ("pad", [1.303621, 0.581616, 0.762117]),
        ("closure", [0.297401, -0.11896, -0.077324]),
        ("source", [-0.086416, -0.081702, 0.070704]),
    ],
)
def test_a_plan_of_version_1_gives_the_model_that_it_gave(name, as_when_saved, tmp_path):
    model, shape = STORED / "source.tflite", (6, 6, 2)
    if name != "source":
        model = with_exact_weights(getattr(stored_models, name)())
        shape = model.shape
    plan = mp.load_plan(STORED / f"{name}.plan", model)
    x = torch.linspace(-1, 1, torch.Size(shape).numel()).mul(7).sin().reshape(1, *shape)
    assert plan.apply()(x).flatten().tolist() == pytest.approx(as_when_saved, abs=1e-5)
    if plan.target == "tflm":
        assert plan.export(tmp_path / "model.tflite").file_bytes <= plan.flash.total


def python(script, *arguments, **settings):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, **settings).stdout


@pytest.mark.parametrize("command", ["", "size", "search"])
def test_help_imports_no_heavy_library(command):
    script = (
        "import atexit, sys; from mpplanner.cli.main import main;"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    out = python(script, *command.split(), "--help", cwd=ROOT)
    heavy = {"torch", "numpy", "onnx", "onnxruntime", "pydantic", "pulp", "scipy", "PIL", "jinja2"}
    heavy -= {"pydantic"} if command else set()  # Typer itself loads it to build a command
    assert "Usage:" in out and not heavy & set(out.splitlines()[-1].split())


def test_the_wheel_works_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    python("import sys, hatchling.build as b; b.build_wheel(sys.argv[1])", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    for source, place in (("mpplanner", "mpplanner"), ("tpc", "mpplanner/hardware/builtin")):
        files = (x for x in (ROOT / source).rglob("*.*") if "__pycache__" not in x.parts)
        assert not [x for x in files if not (site / place / x.relative_to(ROOT / source)).exists()]
    script = (
        "import sys, mpplanner.cli.main as m; assert m.__file__.startswith(sys.argv[1]);"
        "m.main(sys.argv[2:])"
    )
    line = ("search", STORED / "source.tflite", "--target", "rp2040+c", "--out", "out", "--json")
    out = python(script, site, *line, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert json.loads(out)["verdict"] == "fits" and (tmp_path / "out/report.html").is_file()
    assert "void model_invoke(" in (tmp_path / "out/model.c").read_text()
