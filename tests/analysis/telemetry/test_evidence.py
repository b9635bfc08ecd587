"""What the readings are evidence for, and the healthy jobs in which they are not."""

import math
import random

import pytest

from orchestrator.records.advice import Advice, CodePlace
from orchestrator.records.run import RunInfo
from tests.support.exports import Export
from tests.support.readings import TOTAL_MIB, gpu, node, reading, steady, summary_of

MS = 1_000_000
CODES = ("gpu-unused", "gpu-throttled", "gpu-memory-growing", "idle-while-traced", "windows-not-typical")
UNOPENED = {"was_opened": False, "has_own_process": False}
WINDOWS = [(0, 30), (60.4, 63.4), (120.4, 123.4), (240.4, 243.4), (480.4, 483.4)]


@pytest.fixture
def found(tmp_path):
    def findings(*nodes, **options):
        return {one.code: one for one in summary_of(tmp_path, *nodes, **options).findings if one.code in CODES}

    return findings


def test_gpus_that_no_process_opened_are_counted(found):
    [unused] = found(node(30, gpu(0), *(gpu(n, steady(busy=0), **UNOPENED) for n in (1, 2, 3)))).values()
    assert (unused.code, unused.host, unused.blame) == ("gpu-unused", "n1", "job")
    assert "on 3 of the job's 4 GPUs" in unused.evidence


@pytest.mark.parametrize(
    ("length_s", "other"),
    [
        pytest.param(10, lambda: gpu(1, steady(busy=0), **UNOPENED), id="a short job"),
        pytest.param(30, lambda: gpu(1, steady(busy=0), has_own_process=False), id="kernels between readings"),
        pytest.param(30, lambda: gpu(1, steady(busy=5), **UNOPENED), id="processes hidden by a container"),
        pytest.param(30, lambda: gpu(1, steady(busy=0), **UNOPENED | {"was_opened": None}), id="processes unknown"),
        pytest.param(30, lambda: gpu(1, steady(busy=0), is_granted=False, **UNOPENED), id="not the job's"),
        pytest.param(30, lambda: gpu(1, lambda s: s < 5 and reading(0), **UNOPENED), id="NVML fell silent"),
        pytest.param(30, lambda: gpu(0, steady(busy=0), **UNOPENED), id="the report has its kernels"),
    ],
)
def test_no_gpu_is_called_unused_without_evidence(found, length_s, other):
    assert not found(node(length_s, other()))


def test_a_gpu_that_heat_held_down_puts_a_warning_on_its_node(tmp_path):
    summary = summary_of(tmp_path, node(100, gpu(0, lambda s: reading(throttled_by=["heat"] * (s >= 60)))))
    [throttled] = [one for one in summary.findings if one.code == "gpu-throttled"]
    assert throttled.evidence == "GPU 00000000: clocks were held down by heat for 40% of its busy time in the job."
    assert (throttled.ranks, summary.nodes[0].verdict, summary.exit_code) == ([0], "warning", 0)


def test_the_power_cap_and_a_moment_of_slowdown_are_healthy(found):
    capped = gpu(0, lambda s: reading(throttled_by=["the power cap", *["hardware slowdown"] * (s % 20 == 0)]))
    assert not found(node(200, capped))


def straggler(path, slow, slow_blocks=100, **options):
    """Rank 2's kernels take twice as long. Returns its finding and the advice on it."""
    exports = [Export(rank).kernels("solve", [MS] * 10, 100).kernels("pack", [MS] * 5) for rank in (0, 1)]
    exports.append(Export(2).kernels("solve", [2 * MS] * 10, slow_blocks).kernels("pack", [2 * MS] * 5))
    place = CodePlace("kernel", "solve")
    advice = Advice(code="late-rank", where="solve", place=place, ranks=[2], saving_ns=1, evidence="Late.", fix="")
    summary = summary_of(path, node(600, gpu(0), gpu(1), slow), exports=exports, advice=[advice], **options)
    [finding] = [one for one in summary.findings if one.code == "straggler"]
    return finding, advice


@pytest.mark.parametrize(
    ("reasons", "limit_w", "blame", "ending"),
    [
        (["heat"], 700, "node", ", held down by heat."),
        (["the power cap"], 300, "node", ", held down by the power cap, which is 300 W against their 700 W."),
        (["the power cap"], 700, "unknown", ", held down by the power cap."),
        ([], 700, "unknown", "."),
    ],
)
def test_a_stragglers_low_clock_is_given_as_its_reason(tmp_path, reasons, limit_w, blame, ending):
    finding, advice = straggler(tmp_path, gpu(2, steady(clock=1000, throttled_by=reasons), power_limit_w=limit_w))
    sentence = f" NVML shows that its clock was 1,000 MHz against their 1,980 MHz{ending}"
    assert finding.evidence.endswith(sentence)
    assert (finding.blame, advice.evidence, advice.fix) == (blame, f"Late.{sentence}", finding.fix)
    assert "nvidia-smi" in finding.fix


@pytest.mark.parametrize(
    ("at", "options"),
    [
        pytest.param(steady(clock=1750, throttled_by=["heat"]), {}, id="too little to explain it"),
        pytest.param(steady(clock=1000, throttled_by=["the power cap"]), {"slow_blocks": 200}, id="more work"),
        pytest.param(lambda s: reading(clock=1980 if s < 40 else 900), {"windows": [(0, 30)]}, id="at another time"),
    ],
)
def test_a_low_clock_is_not_blamed_for_what_it_does_not_explain(tmp_path, at, options):
    finding, advice = straggler(tmp_path, gpu(2, at), **options)
    assert (finding.blame != "node", "NVML" in finding.evidence, advice.evidence) == (True, False, "Late.")


def using(memory_at, **facts):
    return gpu(0, lambda second: reading(memory=memory_at(second)), **facts)


def test_a_leak_is_named_with_the_time_that_is_left(found):
    slower = gpu(1, lambda s: reading(memory=20_000 + 40 * s))
    [growing] = found(node(600, using(lambda s: 20_000 + 50 * (s + 1)), slower)).values()
    assert (growing.code, growing.severity, growing.ranks) == ("gpu-memory-growing", "info", [0])
    assert growing.evidence == (
        "GPU 00000000: memory in use grew by 3.1 GB a minute through the second half of the job, to 52.4 GB of 85.9 GB."
        " At that rate it is full after another 638.4 s. It grew on 1 other GPU too."
    )


def test_a_leak_in_a_job_that_failed_with_the_memory_full_is_a_warning(found):
    run = RunInfo(id="job-1", name="job", created="", ending="failed")
    leak = using(lambda s: 500 if s >= 598 else TOTAL_MIB * s / 600 - 3000 * (s % 3))
    assert found(node(600, leak), run=run)["gpu-memory-growing"].severity == "warning"


@pytest.mark.parametrize(
    ("memory_at", "facts"),
    [
        pytest.param(lambda s: min(200 * s, 80_000), {}, id="a cache that fills"),
        pytest.param(lambda s: 80_000 * (1 - math.exp(-s / 150)), {}, id="a cache that levels off"),
        pytest.param(lambda s: 200 * (s % 350), {}, id="a garbage collector"),
        pytest.param(lambda s: 30_000 if s < 550 else 75_000, {}, id="a last phase that needs more"),
        pytest.param(lambda s: 60_000 + s, {}, id="far from the limit"),
        pytest.param(lambda s: 100 * s, {"shared_readings": 600}, id="another job's process"),
    ],
)
def test_memory_that_is_healthy_or_not_the_jobs_is_no_leak(found, memory_at, facts):
    assert not found(node(600, using(memory_at, **facts)))


def is_recorded(second):
    return any(start < second + 0.9 and second + 0.9 < end for start, end in WINDOWS)


@pytest.mark.parametrize("length_s", [500, 36_000])
def test_a_gpu_that_is_idle_only_in_the_windows_blames_the_tracing(found, length_s):
    [idle] = found(node(length_s, gpu(0, lambda s: reading(30 if is_recorded(s) else 85))), windows=WINDOWS).values()
    assert (idle.code, idle.ranks) == ("idle-while-traced", [0])
    assert "busy for 30% of the recorded windows, and for 85% just before and after" in idle.evidence


def test_the_pause_after_each_window_does_not_hide_that_tracing_idles_the_gpu(found):
    def busy_at(s):
        return 55 if is_recorded(s) else 0 if is_recorded(s - 2.6) else 85

    assert list(found(node(500, gpu(0, lambda s: reading(busy_at(s)))), windows=WINDOWS)) == ["idle-while-traced"]


def test_a_steady_job_is_not_unlike_its_only_window_for_having_been_traced_and_paused_there(found):
    assert not found(node(330, gpu(0, lambda s: reading(45 if s < 7 else 0 if s < 10 else 75))), windows=[(0, 7)])


def test_a_phase_that_no_window_saw_is_named(found):
    [unseen] = found(node(1600, gpu(0, lambda s: reading(95 if s < 800 else 20))), windows=WINDOWS).values()
    assert (unseen.code, unseen.severity) == ("windows-not-typical", "info")
    assert unseen.evidence == (
        "For 50% of the job, first at 800.0 s, the GPUs were unlike any recorded window: 20% busy, against 95% "
        "around the windows."
    )


@pytest.mark.parametrize(
    "busy_at",
    [
        pytest.param(lambda s: 0 if s < 200 else 95, id="minutes of compilation"),
        pytest.param(lambda s: 0 if 119 <= s < 125 else 95, id="a checkpoint in one window"),
        pytest.param(lambda s: 100 if s % 7 < 4 else 0, id="steps of several seconds"),
        pytest.param(lambda s: random.Random(s).randint(40, 100), id="noise"),
        pytest.param(lambda s: 80 if is_recorded(s) else 90, id="the usual cost of tracing"),
    ],
)
def test_windows_that_show_the_job_as_it_is_draw_no_remark(found, busy_at):
    assert not found(node(600, gpu(0, lambda s: reading(busy_at(s)))), windows=WINDOWS)
