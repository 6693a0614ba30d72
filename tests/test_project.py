"""The shape of the project: its imports, its requirements and its wheel."""

import ast
import os
import re
import subprocess
import sys
import zipfile

import pytest

from scripts import make_venv
from tests.support import ROOT

LAYERS = [
    ["configs"],
    ["records"],
    ["input", "model"],
    ["training"],
    ["evaluation"],
    ["launch"],
    ["main", "dataset_tool", "supervise", "commands"],
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def sources(name):
    return [*(ROOT / name).rglob("*.py"), *ROOT.glob(f"{name}.py")]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")[0]


@pytest.mark.parametrize("name", RANK)
def test_imports_point_one_way(name):
    assert sources(name)
    for path in sources(name):
        upward = {other for other in imports(path) if RANK.get(other, -1) >= RANK[name]} - {name}
        assert not upward, path
        assert name == "commands" or "sys.path" not in path.read_text(), path
        assert not {"pickle", "keras", "tests", "benchmarks"} & set(imports(path)), path


def test_the_model_knows_no_engine_flags_or_files():
    for path in sources("model"):
        assert not {"absl", "records", "os", "pathlib"} & set(imports(path)), path
        assert not re.search(r"\.(estimator|keras|distribute)\b", path.read_text()), path


def requirement_lines():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def test_requirements_and_pyproject_agree():
    listed = re.search(r"\ndependencies = (\[.*?\n\])", (ROOT / "pyproject.toml").read_text(), re.S)
    assert ast.literal_eval(listed[1]) == requirement_lines()


def test_setup_on_a_tpu_vm_installs_no_tensorflow_and_keeps_its_numpy():
    import numpy

    lines = make_venv.without_tensorflow(requirement_lines())
    assert not [line for line in lines if line.startswith("tensorflow")]
    assert {f"numpy=={numpy.__version__}", "cloud-tpu-client==0.7"} < set(lines)


def test_setup_finds_a_python_or_says_how_to_get_one(monkeypatch):
    monkeypatch.setenv("PATH", "")
    own = f"{sys.version_info[0]}.{sys.version_info[1]}"
    assert make_venv.find_python(["3.99", own]) == sys.executable
    with pytest.raises(SystemExit, match="apt install python3.99-venv"):
        make_venv.find_python(["3.99"])


def test_the_wheel_trains_outside_the_checkout(tmp_path):
    def run(*command, **options):
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    folders = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in folders if not name.endswith(".dist-info")} == {"biggan_tpu"}
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target=site", wheel)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    flags = (
        "--train_steps=2",
        "--model_dir=run",
        "--ch=2",
        "--eval_images=16",
        "--nodistributions",
    )
    run(tmp_path / "site/bin/biggan-tpu", *flags, env=environment)
    for name in ("model.ckpt-2.index", "metrics.jsonl", "report.html"):
        assert (tmp_path / "run" / name).exists()
    assert "4096" in run(tmp_path / "site/bin/biggan-tpu-data", "info", "run/data", env=environment)
    assert "--tpu" in run(tmp_path / "site/bin/biggan-tpu-supervise", "--help", env=environment)
