import gc
import os
from collections import Counter
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of third-party models and samples that may lie beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("third-party test data is not present at ../shared/data")
    return SHARED_DATA


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="Run all cases of `sampled` tests.")


def pytest_collection_modifyitems(config, items):
    """Of a test that is marked `sampled(n)`, one case in n runs. The share moves on by one case
    with each n, so that it covers every row and column of a grid."""
    seen, kept, left_out = Counter(), [], []
    for item in items:
        mark, test = item.get_closest_marker("sampled"), item.nodeid.partition("[")[0]
        step = mark.args[0] if mark and not config.getoption("--every-case") else 1
        (left_out if (seen[test] + seen[test] // step) % step else kept).append(item)
        seen[test] += 1
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
    gc.freeze()


def pytest_configure(config):
    """Parallel workers that each spin a thread per core slow one another many times over. And with
    PyTorch loaded, frequent garbage collection takes up to a third of the time."""
    config.addinivalue_line("markers", "sampled(n): one case in n runs, unless --every-case")
    gc.set_threshold(50_000)
    if hasattr(config, "workerinput"):
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    """A layer that a test makes has the same weights, whichever tests ran before."""
    import torch  # not before the threads are set

    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Scores never go to the cache of whoever runs the tests."""
    os.environ["MPPLANNER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def without_vela(monkeypatch):
    monkeypatch.setattr("mpplanner.device.tflite.vela.is_installed", lambda: False)
