"""Groups, suspects and the finding, from made-up positions."""

import io

import pytest
from msgspec.structs import replace
from rich.console import Console

from orchestrator.analysis.hang.groups import grouped
from orchestrator.analysis.hang.spots import call_in
from orchestrator.analysis.hang.verdict import add_hang
from orchestrator.analysis.reports.loading import Profilers
from orchestrator.findings import endings
from orchestrator.findings.catalogue import finding
from orchestrator.output.renderers.terminal import draw
from orchestrator.output.views.stacks import overview
from orchestrator.records import store
from orchestrator.records.folder import RunFolder
from orchestrator.records.run import RankRecord, RunInfo
from orchestrator.records.stacks import Frame
from orchestrator.records.summary import Summary
from orchestrator.records.whereabouts import NativeFrame, Position, Whereabouts, last_seen_path
from tests.support import programs
from tests.support.exports import THREAD, Export

S = 10**9
START_NS, AGE_S = Export().start_utc_ns, 100


def waits(call, line=10, **more):
    stack = [Frame("solve", "/src/app.c", line)]
    return Position(
        **{"rank": 0, "state": "waiting", "call": call, "library": "mpi", "still_s": 40, **more}, stack=stack
    )


def blocked(call, kernel_wait, **more):
    return waits(call, 20, **{"state": "blocked", "library": "system", "asleep_s": 40, **more}, kernel_wait=kernel_wait)


REDUCE, RECEIVE, FINALIZE = waits("MPI_Allreduce"), waits("MPI_Recv"), waits("MPI_Finalize")
ASLEEP, FIFO = blocked("sleep", "hrtimer_nanosleep"), blocked("open", "wait_for_partner")
WORKS, ENDED = Position(rank=0, state="running"), Position(rank=0, state="ended", still_s=40)
NCCL = waits("cudaStreamSynchronize", library="cuda")


def seen(*positions, age_s=AGE_S):
    time_ns = START_NS + age_s * S
    return [
        Whereabouts(rank=rank, host=f"n{rank // 4}", time_ns=time_ns, age_s=age_s, positions=[replace(one, rank=rank)])
        for rank, one in enumerate(positions)
    ]


@pytest.mark.parametrize(
    ("positions", "suspects"),
    [
        ([RECEIVE, RECEIVE], [0, 1]),
        ([RECEIVE, RECEIVE, REDUCE, REDUCE], [0, 1]),
        ([RECEIVE, RECEIVE, FINALIZE, FINALIZE], [0, 1]),
        ([RECEIVE, FINALIZE], [1]),
        ([REDUCE, FINALIZE], [1]),
        ([REDUCE, waits("MPI_Barrier")], [0, 1]),
        ([RECEIVE, RECEIVE, REDUCE, RECEIVE], [2]),
        ([REDUCE, waits("MPI_Allreduce", line=11), REDUCE], [1]),
        ([REDUCE, ASLEEP, REDUCE], [1]),
        ([REDUCE, replace(ASLEEP, asleep_s=0)], [1]),
        ([FIFO, REDUCE], [0]),
        ([FIFO], [0]),
        ([REDUCE, ENDED], [1]),
        ([NCCL, NCCL, waits("MPI_Barrier")], [2]),
        ([NCCL, waits("ncclCommDestroy", library="nccl")], [1]),
    ],
)
def test_a_hang_has_its_suspects(positions, suspects):
    stacks = grouped("run", seen(*positions))
    assert (stacks.stalled_s, stacks.suspects) == (40, suspects)


@pytest.mark.parametrize(
    ("whereabouts", "suspects"),
    [
        pytest.param(seen(REDUCE, WORKS), [1], id="one-works"),
        pytest.param(seen(REDUCE, replace(NCCL, state="running")), [1], id="long-kernel"),
        pytest.param(seen(REDUCE, replace(ASLEEP, longest_sleep_s=30)), [1], id="has-slept-as-long"),
        pytest.param(seen(REDUCE, replace(RECEIVE, still_s=0)), [], id="passing-through"),
        pytest.param(seen(REDUCE, ASLEEP, age_s=3600), [1], id="short-for-a-long-job"),
        pytest.param(seen(ASLEEP, ASLEEP), [], id="all-sleep"),
        pytest.param(seen(blocked("poll", "do_sys_poll")), [], id="listens"),
        pytest.param(seen(blocked("sem_wait", "futex_wait", asleep_s=1)), [], id="wakes"),
    ],
)
def test_a_slow_job_is_not_a_hung_one(whereabouts, suspects):
    stacks = grouped("run", whereabouts)
    assert (stacks.stalled_s, stacks.suspects) == (None, suspects)


def test_a_rank_that_does_not_answer_is_a_suspect_and_no_proof():
    stacks = grouped("run", seen(REDUCE, REDUCE), silent=[2])
    assert (stacks.stalled_s, stacks.suspects) == (None, [2])


def test_4096_ranks_fit_on_a_screen():
    def working(rank):
        return replace(WORKS, stack=[Frame(f"part{rank % 100}", "app.c", rank), *REDUCE.stack * 11])

    stacks = grouped("run", seen(*(working(rank) if rank % 3 else REDUCE for rank in range(4096))))
    draw(overview(stacks), Console(file=(screen := io.StringIO()), width=80))
    assert len(stacks.groups) == 101
    assert len(screen.getvalue().splitlines()) <= 45
    assert "(1,366 in all)" in screen.getvalue()
    assert "MPI_Allreduce" in screen.getvalue()


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (
            "-:libcuda.so.1 -:libcudart.so.12 cudaStreamSynchronize:libcudart.so.12 cudaSolve:app",
            "cudaStreamSynchronize",
        ),
        ("sched_yield:libc.so.6 -:libcuda.so.1 main:app", "CUDA"),
        ("-:libcuda.so.1 cudaStreamSynchronize:libnccl.so.2 pncclCommDestroy:libnccl.so.2 main:app", "ncclCommDestroy"),
        ("poll:libc.so.6 PMPI_Wait:libmpi.so.40 mpi_wait_:libmpi_mpifh.so.40 MAIN__:app", "MPI_Wait"),
        ("__open64:libc.so.6 _IO_file_fopen:libc.so.6 -:libc.so.6 main:app __libc_start_main:libc.so.6", "fopen"),
        ("c10d::Reducer::copy_bucket:libtorch_cpu.so main:app", None),
    ],
)
def test_the_call_is_the_one_that_the_program_made(frames, expected):
    pairs = (frame.rsplit(":", 1) for frame in frames.split())
    call = call_in([NativeFrame(symbol.strip("-"), f"/lib/{module}", 0, 0) for symbol, module in pairs])
    assert (call and call.name) == expected


def concluded(path, positions, ending="time-limit", digests=None, failed_s=(), **tables):
    """A position of None stands for a rank that ended by itself after 50 s. `failed_s` has when each rank failed."""
    folder, records = RunFolder(path), []
    (path / "stacks").mkdir()
    for one, position in zip(seen(*(position or ENDED for position in positions)), positions, strict=True):
        end = {} if position else {"exit_code": 0, "ended_ns": START_NS + 50 * S}
        if failed_s and (at_s := failed_s[one.rank]):
            end = {"exit_code": 1, "ended_ns": START_NS + round(at_s * S)}
        records.append(RankRecord(rank=one.rank, host=one.host, **end))
        if position:
            store.write(last_seen_path(folder, one.rank), one)
    findings = [*endings.stop_findings(ending, None), finding("straggler", "Rank 1 is slow.")]
    summary = Summary(name="job", run=RunInfo(id="run", name="job", created="", ending=ending), findings=findings)
    summary = replace(summary, advice=["about a late rank"], **tables)
    add_hang(summary, folder, records, digests or {})
    return summary


def test_the_finding_says_since_when_who_waits_and_who_never_arrived(tmp_path):
    summary = concluded(tmp_path, [REDUCE, FIFO, REDUCE])
    hang, stopped = summary.findings
    assert (hang.code, hang.ranks, hang.host, summary.advice) == ("hang", [1], "n0", [])
    assert hang.evidence.splitlines() == [
        "No rank made progress after 22:14:20 UTC, 60.0 s into the run, for at least 40.0 s.",
        "Ranks 0,2 on n0 wait in MPI_Allreduce, at solve (app.c:10).",
        "Rank 1 on n0 never arrived, and is blocked on a FIFO in open, at solve (app.c:20).",
    ]
    assert (stopped.code, "more time" in stopped.fix) == ("run-stopped", False)


def test_a_rank_that_has_left_never_arrives(tmp_path):
    assert "Rank 1 on n0 never arrived, and has ended." in concluded(tmp_path, [REDUCE, None]).findings[0].evidence


def test_a_rank_that_failed_long_ago_is_not_where_it_was_last_seen(tmp_path):
    summary = concluded(tmp_path, [REDUCE, WORKS], failed_s=[None, 50])
    assert "Rank 1 on n0 never arrived, and has ended." in summary.findings[0].evidence


@pytest.mark.parametrize(
    ("late", "failed_s", "is_hang"),
    [
        pytest.param(ASLEEP, [102, None], True, id="watchdog"),
        pytest.param(FIFO, [102.01, 102], True, id="launcher-gone"),
        pytest.param(ASLEEP, [103, 102], False, id="woke-and-crashed"),
        pytest.param(WORKS, [102, None], False, id="only-slow"),
    ],
)
def test_a_failed_run_hung_if_a_waiting_rank_gave_up_first(tmp_path, late, failed_s, is_hang):
    summary = concluded(tmp_path, [REDUCE, late], "failed", failed_s=failed_s)
    assert [found.ranks for found in summary.findings if found.code == "hang"] == [[1]] * is_hang


@pytest.mark.parametrize(("positions", "ending"), [([REDUCE, WORKS], "time-limit"), ([REDUCE, FIFO], "completed")])
def test_any_other_run_keeps_its_findings_and_advice(tmp_path, positions, ending):
    summary = concluded(tmp_path, positions, ending)
    assert summary.findings[:-1] == endings.stop_findings(ending, None)
    assert summary.advice


def test_among_ranks_on_one_line_the_trace_shows_which_skipped_a_collective(tmp_path):
    def program(rank):
        rank.kernel("work", programs.MS)
        for step in range(5):
            if (rank.rank, step) != (1, 2):
                with rank.range("ncclAllReduce"):
                    rank.work(programs.US)

    (reports := tmp_path / "reports").mkdir()
    traced = programs.summarise(reports, programs.run(program, 3))
    hang = concluded(tmp_path, [NCCL] * 3, gpus=traced.gpus, rank_calls=traced.rank_calls).findings[0]
    assert hang.ranks == [1]
    assert "Ranks 0,2 on n0 wait in cudaStreamSynchronize" in hang.evidence
    assert "fewer of NCCL's collectives for rank 1" in hang.evidence


def trace_of(path, start_s, end_s):
    """Of a rank whose recording ended a second after it was last seen."""
    export = Export(0).add("ANALYSIS_DETAILS", duration=(AGE_S + 1) * S, startTime=0)
    export.add("MPI_OTHER_EVENTS", start=start_s * S, end=end_s * S, globalTid=THREAD, textId=export.string("MPI_Recv"))
    export.write(path / "rank0.sqlite")
    return {0: Profilers(None).digest(path / "rank0.sqlite")}


@pytest.mark.parametrize(("end_s", "code"), [(AGE_S + 1, "hang"), (71, "run-stopped")])
def test_an_unfinished_call_stands_in_for_a_stack_that_the_node_forbids(tmp_path, end_s, code):
    positions = [replace(WORKS, problem="The node forbids it."), ASLEEP]
    first = concluded(tmp_path, positions, digests=trace_of(tmp_path, 70, end_s)).findings[0]
    assert first.code == code
    assert ("for at least 30.0 s.\nRank 0 on n0 waits in MPI_Recv." in first.evidence) == (code == "hang")


@pytest.mark.parametrize(("start_s", "code"), [(59, "hang"), (99, "run-stopped")])
def test_a_later_call_in_the_trace_overrules_a_stack_that_seemed_still(tmp_path, start_s, code):
    assert concluded(tmp_path, [RECEIVE, RECEIVE], digests=trace_of(tmp_path, start_s, 101)).findings[0].code == code
