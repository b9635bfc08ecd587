"""What each released format version stored must open, whole, in every later release."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import locations
from tests.support import ROOT
from tests.support.command import gpuprof

VERSION_1 = ROOT / "tests/data/format-1"


@pytest.fixture
def stored():
    return json.loads((shutil.copytree(VERSION_1 / "run", Path("run")) / "summary.json").read_text())


def holds(now, then):
    """Later releases may add fields, and lose none."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == pytest.approx(then)


def test_a_run_opens_and_merges_again_from_its_digests(stored):
    assert gpuprof("status", "run", "--json").json["state"] == "finished"
    assert holds(gpuprof("show", "run", "--json").json, stored)

    merged = gpuprof("merge", "run", "--json").json

    assert all(holds(merged[key], stored[key]) for key in ("run", "kernels", "gpus", "nodes", "nvtx", "mpi"))


def test_a_history_opens_with_its_pin():
    shutil.copytree(VERSION_1 / "history", locations.home() / "history")

    [series] = gpuprof("history", "stencil", "--json").json["series"]

    assert [point["pinned"] for point in series["points"]] == [True]
    assert [kernel["count"] for kernel in series["kernels"]] == [[100]] * 3


def test_a_later_format_is_refused_by_name(stored):
    Path("run/summary.json").write_text(json.dumps(stored | {"schema_version": 99, "kernels": "changed"}))

    assert "format version 99" in gpuprof("show", "run", expect=1).text
