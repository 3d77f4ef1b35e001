"""The package as users get it: built, installed into a new environment, and run outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv"]
FIT = ["fit", "loan.csv", "--label", "label"]


def run(*command, cwd, **settings):
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the working tree, so that uncommitted changes count and a build leaves nothing behind."""
    copy = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "id3sql", copy / "id3sql", ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(file, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository):
    run(*UV, "build", "--wheel", "--python", sys.executable, cwd=repository)
    return next((repository / "dist").glob("*.whl"))


def install(requirement, folder):
    """Gives the new environment's folder of programs."""
    run(*UV, "venv", "--python", sys.executable, "env", cwd=folder)
    run(*UV, "pip", "install", "--python", folder / "env", requirement, cwd=folder)
    shutil.copy(ROOT / "sample_data" / "loan.csv", folder)
    return folder / "env" / "bin"


def assert_is_the_loan_tree(printed):
    assert 0 <= printed.find("isHouse") < printed.find("isWork")


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_main_job_needs_neither_pyspark_nor_java(origin, repository, wheel, tmp_path):
    programs = install(wheel if origin == "wheel" else f"git+{repository.as_uri()}", tmp_path)
    bare = {"cwd": tmp_path, "env": {"PATH": str(programs), "PYTHONUTF8": "1"}}
    assert_is_the_loan_tree(run("id3sql", *FIT, "-o", "model.json", **bare))
    scored = run("python", "-m", "id3sql", "predict", "model.json", "loan.csv", **bare).splitlines()
    assert len(scored) == 16 and all(row.split(",")[-1] == row.split(",")[-2] for row in scored[1:])
    assert "<style" in run("id3sql", "show", "model.json", "--format", "html", **bare)
    refused = subprocess.run(["id3sql", *FIT, "--engine", "spark"], capture_output=True, text=True, **bare)
    assert refused.returncode != 0 and "pip install 'id3sql[spark]'" in refused.stderr


def test_the_readmes_first_command_installs_and_fits_a_sample(repository, tmp_path):
    line = re.search(r"```sh\n(.*?)\n```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert "\n" not in line
    run("git", "clone", repository, "clone", cwd=tmp_path)
    shutil.copytree(ROOT / "sample_data", tmp_path / "clone" / "sample_data")
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    printed = run("sh", "-c", line, cwd=tmp_path / "clone", env={**env, "PYTHONUTF8": "1"})
    assert "outlook = overcast" in printed
    assert (tmp_path / "clone" / ".venv" / "bin" / "id3sql").exists()


def test_the_spark_extra_is_all_that_the_spark_engine_needs(wheel, tmp_path):
    programs = install(f"{wheel}[spark]", tmp_path)
    inherited = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "JAVA_HOME")}
    env = {**inherited, "SPARK_LOCAL_IP": "127.0.0.1", "PYTHONUTF8": "1"}
    assert_is_the_loan_tree(run(programs / "id3sql", *FIT, "--engine", "spark", cwd=tmp_path, env=env))
