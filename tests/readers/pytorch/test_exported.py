"""ExportedPrograms and .pt2 files, whatever batch size they were exported with."""

import pytest
import torch
from torch import nn

import mpplanner as mp
from tests.readers.pytorch.zoo import (
    ALL_FLOAT,
    ZOO,
    Net,
    assert_same,
    batch,
    built,
    counted_macs,
    noise,
)

FREE = None


def export(name, batch_size):
    model = built(ZOO[name][0])
    if isinstance(model, nn.RNNBase) and torch.__version__ < "2.10":
        pytest.skip("PyTorch 2.9 makes no ExportedProgram of a bare recurrent layer")
    axes = [
        {seven.shape.index(7): torch.export.Dim.DYNAMIC} if batch_size is FREE else None
        for seven in batch(name, 7).values()
    ]
    inputs = tuple(batch(name, batch_size or 3).values())
    return model, torch.export.export(model, inputs, dynamic_shapes=axes)


def assert_planned_per_sample(program, name, model):
    assert mp.analyze(program).macs == counted_macs(model, **batch(name, 1))
    applied = mp.search(program, [batch(name, 7)], rules=ALL_FLOAT).apply()
    with torch.no_grad():
        assert_same(applied(*batch(name, 6).values()), model(**batch(name, 6)))


@pytest.mark.parametrize("batch_size", [1, 4, FREE])
def test_a_file_is_sized_and_run_per_sample(batch_size, tmp_path):
    model, program = export("fused attention", batch_size)
    torch.export.save(program, tmp_path / "model.pt2")
    assert_planned_per_sample(tmp_path / "model.pt2", "fused attention", model)


# Each batch size equals some other size of its model, such as the number of heads.
@pytest.mark.parametrize(
    ("name", "batch_size"),
    [
        ("cnn", 3),
        ("lstm", 4),
        ("gru with a given state", 2),
        ("projected lstm, time first", 1),
        ("causal, time first", 3),
        ("multi-head, time first", FREE),
        ("padded encoder", 2),
        ("cross attention", 3),
        ("samples folded into windows", 4),
        ("squeezed result", 4),
        ("structured", 3),
    ],
)
def test_the_batch_is_told_from_other_axes(name, batch_size):
    model, program = export(name, batch_size)
    assert_planned_per_sample(program, name, model)


def test_a_free_time_axis_is_not_taken_for_the_batch():
    model = built(lambda: Net(lambda m, x: m.a(x).cumsum(0), a=nn.Linear(8, 4)))
    free = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(model, (noise(5, 1, 8),), dynamic_shapes=free)
    assert mp.analyze(program).macs == 5 * 32
    assert mp.analyze(program, input_shapes=(20, 1, 8)).macs == 20 * 32


def test_a_program_that_mixes_its_samples_is_sized_whole_and_says_so():
    model = built(lambda: Net(lambda m, x: m.a(x - x.mean(0)), a=nn.Linear(8, 4)))
    graph = mp.prepare(torch.export.export(model, (noise(3, 8),)))
    analysis = mp.analyze(graph)
    assert analysis.macs == 3 * 32
    assert "whole input" in analysis.notes[0]
    applied = mp.search(graph, [noise(3, 8)], rules=ALL_FLOAT).apply()
    assert_same(applied(noise(3, 8, seed=1)), model(noise(3, 8, seed=1)))
    with pytest.raises(mp.DataError, match="only batches of 3"):
        applied(noise(4, 8))


def test_tied_weights_stay_tied_in_a_file(tmp_path):
    torch.export.save(export("tied", 1)[1], tmp_path / "tied.pt2")
    analysis = mp.analyze(tmp_path / "tied.pt2", accounting="nominal")
    assert analysis.parameters == analysis.resource_utilization.weights_memory == 160


def test_a_plan_for_a_file_loads_for_that_file(tmp_path):
    torch.export.save(export("cnn", 4)[1], tmp_path / "cnn.pt2")
    plan = mp.search(tmp_path / "cnn.pt2", [batch("cnn", 8)])
    loaded = mp.load_plan(plan.save(tmp_path / "cnn.plan"), tmp_path / "cnn.pt2")
    assert torch.equal(loaded.apply()(**batch("cnn", 3)), plan.apply()(**batch("cnn", 3)))


def test_a_decomposed_program_gives_the_same_counts():
    model, program = export("cnn", 1)
    sizes = [
        mp.compute_resource_utilization_data(x) for x in (program, program.run_decompositions())
    ]
    assert sizes[0] == sizes[1]
    assert sizes[0].bops == 1024 * counted_macs(model, **batch("cnn", 1))


def test_data_of_another_shape_is_refused():
    with pytest.raises(mp.DataError, match=r"\(2, 3, 9, 9\).*\(N, 3, 8, 8\)"):
        mp.prepare(export("cnn", 1)[1], noise(2, 3, 9, 9))


def test_a_program_in_training_mode_is_refused():
    program = torch.export.export(built(ZOO["cnn"][0]).train(), (noise(2, 3, 8, 8),))
    with pytest.raises(mp.ModelError, match=r"training mode.*eval\(\)"):
        mp.prepare(program)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.pt2", "torch.export.save"),
        ("a.pth", "--checkpoint"),
        ("a.h5", "Keras"),
        ("a.xyz", "no known kind"),
    ],
)
def test_other_files_say_what_to_pass(name, message, tmp_path):
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(mp.ModelError, match=message):
        mp.prepare(tmp_path / name)
