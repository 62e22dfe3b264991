from tests.robustness.conftest import run  # noqa: F401
