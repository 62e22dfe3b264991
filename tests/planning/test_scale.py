"""The cache of scores, blocks within a memory limit, and several processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.planning import pipeline
from mpplanner.planning.context import start_search
from mpplanner.planning.scoring import cache
from mpplanner.planning.scoring.probing import Prober
from mpplanner.simulation.data.feed import Feed

HALF = mp.ResourceUtilization("50%", "75%")


class Wired(nn.Module):
    """A long skip, a layer used twice, a wide convolution and an early output."""

    def __init__(self, slope=0.1):
        super().__init__()
        self.slope = slope
        self.stem, self.twice = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.grow, self.wide = nn.Conv2d(8, 176, 1), nn.Conv2d(176, 8, 3, padding=1)
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        early = self.stem(x).relu()
        x = self.twice(self.twice(early).relu())
        x = self.wide(nn.functional.softplus(self.grow(x), self.slope)) + early
        return self.head(x.mean((2, 3))), early


def made(slope=0.1):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Wired(slope).eval(), torch.randn(520, 3, 4, 4)


def searched(model, data, budget=HALF, **settings):
    return mp.search(
        model, data, None, budget, config=mp.SearchConfig(**settings), accounting="nominal"
    )


def summary(plan):
    scored = {f"{n} {b}": x for n, each in plan._outcome.scores.items() for b, x in each.items()}
    return dict(plan.weight_bits | plan.activation_bits), scored, plan.fidelity.loss


def assert_alike(found, plan):
    widths, scored, loss = summary(plan)
    assert found[0] == widths
    assert found[1] == pytest.approx(scored, rel=0.05)
    assert found[2] == pytest.approx(loss, rel=0.02)


@pytest.fixture(scope="module")
def graph():
    return mp.prepare(*made())


@pytest.fixture(scope="module")
def plain(graph):
    return searched(graph, made()[1], cache=False)


@pytest.fixture
def calibrations(monkeypatch, tmp_path):
    """Grows by one whenever a search has to calibrate."""
    calls, calibrate = [], pipeline.calibrate
    monkeypatch.setenv("MPPLANNER_CACHE", str(tmp_path))
    monkeypatch.setattr(pipeline, "calibrate", lambda *args: calls.append(1) or calibrate(*args))
    return calls


def test_a_second_budget_reads_the_cache_and_gives_the_same_plan(graph, plain, calibrations):
    data = made()[1]
    searched(graph, data, mp.ResourceUtilization("70%", "90%"))
    second = searched(graph, data)
    assert len(calibrations) == 1
    assert summary(second) == summary(plain)
    assert torch.equal(second.apply()(data)[0], plain.apply()(data)[0])


def test_the_cache_keeps_each_memory_layout(tmp_path):
    """Another layout takes another kernel, whose sums differ in their last bits."""
    kernel = torch.randn(2, 3, 4, 5)
    kept = {"last": kernel.movedim(-1, 1), "plain": kernel, "scalar": torch.tensor(2.0)}
    cache.write(tmp_path / "entry", (kept, kernel[0, 0].numpy().T))
    found, array = cache.read(tmp_path / "entry", torch.device("cpu"))
    torch.testing.assert_close(found, kept, rtol=0, atol=0, check_stride=True)
    assert (array.tolist(), array.strides) == (kernel[0, 0].T.tolist(), (4, 20))


def test_any_change_misses_the_cache(graph, calibrations):
    model, data = made()
    data, changed = data[:16], data[:16].clone()
    changed[-4:] += 1
    searched(graph, data)
    searched(graph, changed)
    searched(graph, data, seed=1)
    searched(made(slope=0.2)[0], data)  # the same weights and graph, but for one op's setting
    searched(mp.prepare(graph, tpc="qnnpack"), data, None)
    model.head.weight.data[0, 0] += 1
    searched(model, data)
    assert len(calibrations) == 6


def test_a_damaged_cache_is_rebuilt(graph, calibrations, tmp_path):
    data = made()[1][:16]
    first = searched(graph, data)
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-9], whole[:-1] + bytes([whole[-1] ^ 1])):
        entry.write_bytes(damaged)
        assert summary(searched(graph, data)) == summary(first)
        assert entry.read_bytes() == whole


def test_the_cache_is_optional_and_bounded(graph, calibrations, tmp_path, monkeypatch):
    data = made()[1][:16]
    searched(graph, data, cache=False)
    assert not list(tmp_path.iterdir())
    searched(graph, data)
    (oldest,) = tmp_path.iterdir()
    os.truncate(oldest, 2**31 - int(1.5 * oldest.stat().st_size))  # sparse, so it takes no room
    searched(graph, data, seed=1)
    assert oldest.exists()
    searched(graph, data, seed=2)
    assert len(list(tmp_path.iterdir())) == 2 and not oldest.exists()
    monkeypatch.setenv("MPPLANNER_CACHE", __file__)  # not a folder
    assert searched(graph, data).status == "optimal"


def held_at_once(graph, **settings):
    """The bytes of the values that each block of a backward pass holds, for a chunk of samples."""
    config = mp.SearchConfig(**settings)
    with start_search(graph.source, graph.candidates, Feed(made()[1]), config) as context:
        prober = Prober(context, context.program.steps, ())
        _, inputs = next(context.share(context.samples.scoring))
        blocks = prober.backwards(inputs, context.generator())
        return [sum(stack.nbytes for stack in stacks.values()) for _, stacks, _ in blocks]


def test_blocks_within_a_memory_limit_give_the_same_plan(graph, plain):
    assert len(held_at_once(graph, memory_limit="2 kB")) > 4
    assert_alike(summary(searched(graph, made()[1], cache=False, memory_limit="2 kB")), plain)


def test_blocks_are_sized_for_a_whole_chunk_of_samples(graph):
    (whole,) = held_at_once(graph)
    assert max(held_at_once(graph, memory_limit=whole)) < whole  # ample for one sample


def test_two_processes_give_the_plan_of_one(plain, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launch += ["--local-addr", "127.0.0.1", __file__, str(tmp_path)]
    subprocess.run(launch, check=True, timeout=240, capture_output=True)
    shares = []
    for rank in "01":
        found, share, refusal = json.loads((tmp_path / rank).read_text())
        assert_alike(found, plain)
        assert share and "different samples" in refusal
        shares += share
    assert sorted(shares) == list(range(len(shares))) and len(shares) >= 520 // 4


def one_of_two(folder):
    model, data = made()
    graph = mp.prepare(model, data)
    plan, rank = searched(graph, data, cache=False), torch.distributed.get_rank()
    with start_search(graph.source, graph.candidates, Feed(data), mp.SearchConfig()) as context:
        share = [sample for span, _ in context.share(context.samples.scoring) for sample in span]
    with pytest.raises(mp.DataError) as refusal:
        searched(graph, data[rank::2])
    (folder / str(rank)).write_text(json.dumps([summary(plan), share, str(refusal.value)]))


if __name__ == "__main__":
    one_of_two(Path(sys.argv[1]))
