import sys

import pytest

from orchestrator import api
from tests.support import CAPTURES
from tests.support.runs import spec


def test_a_run_is_submitted_waited_for_and_loaded_again(nsys):
    program = [sys.executable, "-c", "import nvtx, sys; nvtx.push_range(sys.argv[1]); nvtx.pop_range()"]
    run = api.submit(spec(program), site="local", settings={"workload.args": ["a: b"], "health.canary": False})
    with pytest.raises(api.GpuprofError, match="no results yet"):
        _ = run.kernels

    assert run.wait().exit_code == 0
    assert api.load(run.status().id).table("nvtx")[["name", "count"]].values.tolist() == [["a: b", 1]]
    assert api.load().ranks["state"].tolist() == ["profiled"]
    assert run.kernels.empty
    assert "median_ns" in run.kernels


def test_merging_gives_data_frames_and_a_folder_that_loads(nsys):
    results = api.merge(CAPTURES / "straggler", out="merged")

    stencil = results.kernels.set_index("label").loc["stencil"]
    assert (stencil["count"], stencil["total_ns"], stencil["median_ns"]) == (160, 18_692_548, 23_888)
    assert results.gpu_kernels["count"].sum() == results.ranks["kernel_count"].sum() == 640
    assert results.gpus["host"].tolist() == ["n1", "n2"]
    assert "straggler" in results.findings["code"].tolist()
    assert api.load("merged").kernels.equals(results.kernels)
    assert api.diff(results, api.load("merged")).outcome == "pass"
    with pytest.raises(api.UsageError, match='Did you mean "nvtx"'):
        results.table("nvxt")


def test_a_diff_is_a_data_frame(nsys):
    comparison = api.diff(CAPTURES / "before", CAPTURES / "after", repeats=True)

    assert comparison.kernels.query("verdict == 'slower'")["label"].tolist() == ["stencil"]
    assert (comparison.exit_code, comparison.findings["code"].tolist()) == (5, ["regression"])
    with pytest.raises(api.UsageError, match="not a percentage"):
        api.diff("a", "b", threshold=5)
