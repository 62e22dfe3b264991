"""The job in docs/ci.md, step by step."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.cli.graded import codes_and_outputs, dense_file

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not all(map(shutil.which, ("bash", "git"))), reason="needs Bash and git")
def test_the_job_fails_a_model_that_grew_and_passes_one_that_did_not(tmp_path, monkeypatch):
    page = (ROOT / "docs/ci.md").read_text()
    job = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    steps = {step.get("name"): step.get("run") for step in job["jobs"]["size"]["steps"]}
    variables = {key: x for key, x in os.environ.items() if not key.startswith("GIT_")}
    variables |= job["env"] | {"PYTHONPATH": str(ROOT), "GITHUB_STEP_SUMMARY": "summary.md"}
    variables["GIT_CONFIG_GLOBAL"] = os.devnull
    monkeypatch.chdir(tmp_path)

    def bash(script):
        command = f'mpplanner() {{ {shlex.quote(sys.executable)} -m mpplanner "$@"; }}\n{script}'
        return subprocess.run(["bash", "-e", "-c", command], env=variables).returncode

    commit = "git add model.tflite; git -c user.name=ci -c user.email=ci@localhost commit -qm model"
    dense_file("model.tflite")
    codes, found = codes_and_outputs("model.tflite")
    np.savez("test.npz", x=codes / 16, y=found.argmax(1))
    assert bash(f"git init -q; {commit}") == 0
    dense_file("model.tflite", hidden=(64,))
    assert bash(commit) == 0
    assert [bash(steps[name]) for name in ("Size the base", "Gate", "Summary")] == [0, 1, 0]
    summary = Path("summary.md").read_text()
    assert "Its flash grew by" in summary and "beyond the allowed drop of 1%" in summary
    shutil.copy("base.tflite", "model.tflite")
    assert bash(steps["Gate"]) == 0
