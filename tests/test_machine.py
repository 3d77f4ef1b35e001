"""The machine's part: a container's memory, signals, Numba's cache, and file systems that allow little."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import id3sql
from id3sql.core import machine
from id3sql.core.options import Options

ROOT = Path(__file__).parents[1]
LOAN = ROOT / "sample_data" / "loan.csv"
MIB = 2**20


def python(program, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": 600 * MIB}, 600 * MIB),
        ("0::/pod/job", {"pod/memory.max": 500 * MIB, "pod/job/memory.max": "max"}, 500 * MIB),
        ("5:cpu:/x\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": 400 * MIB}, 400 * MIB),
        ("4:memory:/docker/on-the-host", {"memory/memory.limit_in_bytes": 300 * MIB}, 300 * MIB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        ("0::/job", {"job/memory.max": "max", "other/memory.max": MIB}, None),
        (None, {}, None),
    ],
)
def test_the_default_memory_limit_is_half_of_the_containers(tmp_path, monkeypatch, groups, files, expected):
    for name, content in {**files, **({"own": groups} if groups else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert Options().memory == (expected or installed) // 2


SIGNAL_IN_A_STATEMENT = """
import os, signal, sys, threading
from id3sql.cli import main
from id3sql.queries.level import LevelStatement

number = int(sys.argv.pop())
signal.signal(signal.SIGINT, signal.default_int_handler)

def endless(statement, final):
    threading.Timer(0.5, os.kill, (os.getpid(), number)).start()
    return "SELECT max(hash(range)) FROM range(10000000000000)"

LevelStatement.sql = endless
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_duckdb_statement_ends_quietly(tmp_path, number):
    done = python(SIGNAL_IN_A_STATEMENT, "fit", LOAN, "--label", "label", int(number), TMPDIR=str(tmp_path))
    assert done.stderr.endswith("Interrupted.\n") and "Traceback" not in done.stderr
    assert done.returncode == 128 + number
    assert list(tmp_path.iterdir()) == []


# Prints a bin, and whether the loop came from the cache. An argument limits the size of files.
COMPILED_LOOP = """
import resource, sys
import numpy as np
from id3sql.core.compiling import compiled
from id3sql.core.data import bins

for limit in map(int, sys.argv[1:]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
codes = np.empty(1, np.uint8)
bins.Feature("x", "float", edges=np.arange(9.0)).encode(np.array([4.5]), codes, large=True)
print(codes[0], bool(compiled(bins._descend).stats.cache_hits))
"""


def run_loop(cache, *arguments):
    done = python(COMPILED_LOOP, *arguments, NUMBA_CACHE_DIR=str(cache), PYTHONDONTWRITEBYTECODE="1")
    assert (done.stderr, done.returncode) == ("", 0)
    return done.stdout.strip()


def zero_the_machine_code(content):
    return content[:200] + bytes(1000) + content[1200:]


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda content: b"", zero_the_machine_code])
def test_a_damaged_numba_cache_is_replaced(tmp_path, damage):
    assert run_loop(tmp_path) == "6 False"
    (file,) = tmp_path.rglob("*.nb?")
    file.write_bytes(damage(file.read_bytes()))
    assert [run_loop(tmp_path), run_loop(tmp_path)] == ["6 False", "6 True"]


@pytest.mark.slow
def test_processes_that_compile_for_other_types_at_once_keep_their_loops_apart(tmp_path):
    """Neither sees the other's files, and they end up in one folder."""
    shared, other = tmp_path / "shared", tmp_path / "other"
    assert run_loop(shared) == "6 False"
    assert python(COMPILED_LOOP.replace("uint8", "uint16"), NUMBA_CACHE_DIR=str(other)).stdout == "6 False\n"
    (file,) = other.rglob("*.nbc")
    file.replace(shared / file.relative_to(other))
    assert run_loop(shared) == "6 True"


@pytest.mark.slow
def test_a_full_numba_cache_is_done_without(tmp_path):
    assert run_loop(tmp_path, 100) == "6 False"
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_model_is_saved_where_files_are_only_written_whole(tmp_path, monkeypatch):
    """As on a Databricks Volume: no appending or updating, no chmod and no fsync."""

    def refuse(*arguments, **options):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    def open_whole(path, mode="r", *arguments, **options):
        return (refuse if "+" in mode or "a" in mode else open_any)(path, mode, *arguments, **options)

    open_any, path = Path.open, tmp_path / "m.json"
    monkeypatch.setattr(Path, "open", open_whole)
    monkeypatch.setattr(os, "chmod", refuse)
    monkeypatch.setattr(os, "fsync", refuse)
    for depth in (1, 2):
        id3sql.fit(LOAN, "label", max_depth=depth, prune="none").save(path)
        assert id3sql.load(path).depth == depth
    assert list(tmp_path.iterdir()) == [path]


def test_one_process_grows_trees_on_narrow_and_wide_codes():
    """Older Numbas took the second table's type for the first's."""
    for n_values in [3, 300] * 10:
        value = np.arange(3000) % n_values
        table = pd.DataFrame({"x": value.astype(str), "y": value % 2})
        assert id3sql.fit(table, "y", algorithm="cart", strategy="kernel").training_score == 1
