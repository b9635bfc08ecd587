"""Who waits for whom, against what removing the delay saves in a model. No two ranks' clocks agree."""

import random
import re
from contextlib import nullcontext

import pytest

from tests.support.programs import MS, US, run, summarise

STEPS = range(40)


def compute(rank, ns=2 * MS):
    rank.kernel("solve", ns)
    rank.kernel("limit", ns // 4)
    rank.sync()


def delay(rank, ns, name="refine"):
    with rank.range(name):
        rank.work(ns)


def neighbours(place, length):
    return [peer for peer in (place - 1, place + 1) if 0 <= peer < length]


def codes(summary):
    return [one.code for one in summary.advice]


@pytest.mark.parametrize("any_source", [False, True])
def test_a_delay_is_followed_back_along_a_chain_on_a_split_communicator(predicted, any_source):
    def program(rank, slow):
        place = rank.split(5, [3, 6, 1, 4, 7, 2, 5, 0])
        for _ in STEPS:
            with rank.range("step"):
                compute(rank)
                delay(rank, 2 * MS * (slow and rank.rank == 6))
                rank.exchange(neighbours(place, 8), comm=5, any_source=any_source)

    advice, summary = predicted("late-rank", program, 8)
    assert (advice.ranks, advice.where) == ([6], "refine")
    first, *others = summary.waits
    assert (first.rank, first.where, first.call, first.waiter_count) == (6, "refine", "MPI_Waitall", 7)
    assert sum(wait.caused_ns for wait in others) < first.caused_ns / 20


def test_the_saving_is_the_lead_over_the_next_latest(traced):
    def program(rank):
        for _ in STEPS:
            with rank.range("step"):
                compute(rank)
                delay(rank, 3 * MS * (rank.rank == 1), "log")
                delay(rank, 2 * MS * (rank.rank == 3), "plot")
                rank.allreduce()

    summary = traced(program, 5)
    (late,) = [one for one in summary.advice if one.code == "late-rank"]
    assert (late.ranks, late.where, late.saving_ns) == ([1], "log", pytest.approx(40 * MS, rel=0.05))
    # The ranks are outside MPI for 2.5, 5.5, 2.5, 4.5 and 2.5 ms of a step.
    efficiency = summary.efficiency
    assert (efficiency.load_balance, efficiency.communication) == pytest.approx((3.5 / 5.5, 1), abs=0.01)
    assert efficiency.parallel == pytest.approx(efficiency.load_balance * efficiency.communication)
    assert (efficiency.orchestration, efficiency.offload) == pytest.approx((2.5 / 5.5, 1 / 3.5), abs=0.01)


def test_ranks_that_are_equally_late_are_named_together(predicted):
    def program(rank, slow):
        for _ in STEPS:
            compute(rank)
            rank.work(2 * MS * (slow and rank.rank in (1, 4)))
            rank.allreduce()

    assert predicted("late-rank", program, 6)[0].ranks == [1, 4]


def test_two_ranks_late_in_different_phases_each_have_their_saving(traced):
    def program(rank):
        for _ in STEPS:
            with rank.range("step"):
                for late, name, ns in ((0, "log", 2 * MS), (2, "refine", MS)):
                    compute(rank)
                    delay(rank, ns * (rank.rank == late), name)
                    rank.allreduce()

    summary = traced(program, 4)
    late = [(one.ranks, one.where, round(one.saving_ns / MS, -1)) for one in summary.advice if one.code == "late-rank"]
    assert late == [([0], "log", 80), ([2], "refine", 40)]
    assert [(wait.rank, wait.where) for wait in summary.waits[:2]] == [(0, "log"), (2, "refine")]


def test_a_rank_with_time_to_spare_is_not_late(traced):
    def program(rank):
        half = rank.rank % 2
        rank.split(5 + half, [half, half + 2, half + 4])
        for _ in STEPS:
            compute(rank, 2 * MS if half else 5 * MS)
            delay(rank, MS * (rank.rank == 1))
            rank.allreduce(5 + half)

    assert not {"late-rank", "host-work"} & set(codes(traced(program, 6)))


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("at_random", [False, True])
def test_a_different_late_rank_in_each_step_is_not_blamed_on_any(predicted, size, at_random):
    def program(rank, slow):
        for step in range(60):
            with rank.range("step"):
                compute(rank)
                late = random.Random(step).randrange(size) if at_random else step % size
                delay(rank, 2 * MS * (slow and rank.rank == late))
                rank.allreduce()

    advice, summary = predicted("rotating-imbalance", program, size)
    assert (advice.where, codes(summary)) == ("refine", ["rotating-imbalance"])


@pytest.mark.parametrize(
    ("slower", "reason"), [(True, "the same work more slowly"), (False, "more work: its grids have 1.40× the threads")]
)
def test_a_slow_gpu_is_told_from_more_work(predicted, slower, reason):
    def program(rank, slow):
        factor = 1.4 if slow and rank.rank == 2 else 1
        for _ in STEPS:
            rank.kernel("solve", 2 * MS * factor, blocks=100 if slower else round(100 * factor))
            rank.kernel("limit", MS * (factor if slower else 1))
            rank.kernel("corner", 2 * US)
            rank.sync()
            rank.allreduce()

    advice, summary = predicted("late-rank", program, 4)
    (straggler,) = [found for found in summary.findings if found.code == "straggler"]
    assert (advice.ranks, advice.where, straggler.ranks) == ([2], "solve", [2])
    assert reason in advice.evidence
    assert reason in straggler.evidence


def test_a_rank_that_computes_longer_and_holds_nobody_up_is_no_straggler(traced):
    def program(rank):
        for _ in STEPS:
            rank.kernel("solve", 2 * MS if rank.rank else 3 * MS)
            rank.work(5 * MS)
            rank.allreduce()

    assert "straggler" not in [found.code for found in traced(program, 3).findings]


def test_a_late_rank_is_found_without_any_gpu(predicted):
    def program(rank, slow):
        for _ in STEPS:
            rank.work(3 * MS + 2 * MS * (slow and rank.rank == 0))
            rank.exchange(neighbours(rank.rank, rank.size))

    advice, summary = predicted("late-rank", program, 4)
    assert (advice.ranks, codes(summary), summary.efficiency.offload) == ([0], ["late-rank"], None)


def test_nccl_kernels_that_the_backward_pass_hides_still_show_the_late_rank(predicted):
    def program(rank, slow):
        for _ in STEPS:
            with rank.range("step"):
                delay(rank, 6 * MS * (slow and rank.rank == 1), "next batch")
                for _ in range(4):
                    rank.kernel("backward", MS)
                    rank.nccl(100 * US)
                rank.sync()

    advice, summary = predicted("late-rank", program, 3, with_mpi=False)
    assert (advice.ranks, advice.where) == ([1], "next batch")
    assert summary.waits[0].call == "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
    assert "exposed-communication" not in [found.code for found in summary.findings]


def test_a_wait_in_an_untraced_library_is_known_by_the_ranks_leaving_together(predicted):
    def program(rank, slow):
        for _ in STEPS:
            with rank.range("step"):
                delay(rank, 8 * MS * (slow and rank.rank == 0), "read")
                compute(rank, 8 * MS)
                with rank.range("combine"):
                    rank.untraced_barrier()

    advice, summary = predicted("late-rank", program, 3, with_mpi=False)
    assert (advice.ranks, advice.where, summary.waits[0].call) == ([0], "read", "combine")
    assert "host-work" not in codes(summary)


@pytest.mark.parametrize(("call", "reduces"), [("MPI_Win_fence", False), ("MPI_File_write_at_all", True)])
def test_a_late_rank_is_found_through_collectives_with_no_recorded_communicator(predicted, call, reduces):
    def program(rank, slow):
        for _ in STEPS:
            compute(rank)
            delay(rank, 2 * MS * (slow and rank.rank == 3))
            rank.fence(name=call)
            if reduces:
                rank.allreduce()

    advice, summary = predicted("late-rank", program, 4)
    assert (advice.ranks, summary.waits[0].call, codes(summary)) == ([3], call, ["late-rank"])


@pytest.mark.parametrize(("slow_rank", "saving_ms"), [(0, 80), (1, None)])
def test_fences_among_half_of_the_ranks_do_not_hold_up_the_other_half(traced, slow_rank, saving_ms):
    def program(rank):
        half = rank.rank % 2
        rank.split(5 + half, [half, half + 2, half + 4])
        for _ in STEPS:
            with rank.range("step"):
                compute(rank)
                delay(rank, 2 * MS * (rank.rank == slow_rank))
                rank.fence(5 + half)
                delay(rank, 3 * MS * (slow_rank == 1 and not half), "output")
                rank.allreduce()

    summary = traced(program, 6)
    savings = [one.saving_ns for one in summary.advice if one.code == "late-rank" and slow_rank in one.ranks]
    assert savings == ([pytest.approx(saving_ms * MS, rel=0.1)] if saving_ms else [])
    assert "exposed-communication" not in codes(summary)


def test_ranks_that_meet_only_in_pairs_at_fences_are_waiting_there(traced):
    def program(rank):
        pair = rank.rank // 2
        rank.split(5 + pair, [2 * pair, 2 * pair + 1])
        for _ in STEPS:
            with rank.range("step"):
                rank.work(3 * MS + 2 * MS * (rank.rank == 0))
                rank.fence(5 + pair)

    summary = traced(program, 8)
    assert [entry.cause for entry in summary.time[:2]] == ["compute", "waiting"]
    assert "exposed-communication" not in codes(summary)


@pytest.mark.parametrize(("call", "advised"), [("MPI_File_write_at_all", True), ("MPI_Win_lock", False)])
def test_time_in_a_call_is_a_transfer_only_if_its_waits_are_known(traced, call, advised):
    def program(rank):
        for _ in STEPS:
            rank.work(3 * MS)
            rank.fence(name=call, ns=MS)
            rank.allreduce()

    advice = traced(program, 4).advice
    assert [(one.where, "MPI_File_iwrite" in one.fix) for one in advice] == [(call, True)] * advised


def test_a_delay_that_spreads_along_a_chain_is_not_a_slowing_down(traced):
    def program(rank):
        for _ in STEPS:
            with rank.range("step"):
                rank.work(2 * MS + 2 * MS * (rank.rank == 0))
                if rank.rank < 7:
                    rank.send(rank.rank + 1)
                if rank.rank:  # In a call that nsys does not trace, such as MPI_Probe, so it looks like work.
                    rank.probe(rank.rank - 1)
                    rank.receive(rank.rank - 1)

    assert "slowing-down" not in codes(traced(program, 8))


def test_a_transfer_is_not_a_wait_and_overlap_removes_it(predicted):
    def program(rank, slow):
        for _ in STEPS:
            rank.work(3 * MS * slow)
            rank.exchange([(rank.rank + 1) % 4, (rank.rank - 1) % 4], size=10 << 20, meanwhile=3 * MS * (not slow))

    advice, summary = predicted("exposed-communication", program, 4)
    assert (advice.where, codes(summary)) == ("MPI_Waitall", ["exposed-communication"])
    assert {(row["name"], row["from_bytes"], row["count"]) for row in summary.tables["messages"]} == {
        ("MPI_Isend", 8 << 20, 320),
        ("MPI_Irecv", 8 << 20, 320),
    }


@pytest.mark.parametrize("collective", [True, False])
def test_with_the_late_rank_unprofiled_nobody_is_blamed_and_the_summary_says_why(traced, collective):
    def program(rank):
        for _ in STEPS:
            compute(rank)
            rank.work(3 * MS * (rank.rank == 3))
            rank.allreduce() if collective else rank.exchange(neighbours(rank.rank, 4))

    summary = traced(program, 4, only=[0, 1, 2])
    assert codes(summary) == []
    assert "Only 3 of 4 ranks" in summary.caveats[-1]


@pytest.mark.parametrize("marked", [True, False])
def test_a_long_run_is_sampled_and_says_so(predicted, monkeypatch, marked):
    monkeypatch.setattr("orchestrator.advice.thresholds.MOST_CALLS", 150)

    def program(rank, slow):
        for _ in range(400):
            with rank.range("step") if marked else nullcontext():
                rank.work(MS + MS * (slow and rank.rank == 1))
                rank.exchange(neighbours(rank.rank, 3))
                if rank.rank < 2:  # So the ranks' samples differ in size.
                    rank.send(1) if rank.rank == 0 else rank.receive(0)

    advice, summary = predicted("late-rank", program, 3)
    assert advice.ranks == [1]
    assert "from a sample of" in summary.caveats[0]


def test_a_long_wait_that_happens_once_is_called_a_stall(tmp_path):
    def program(rank):
        for step in STEPS:
            with rank.range("step"):
                compute(rank)
                delay(rank, 500 * MS * ((rank.rank, step) == (0, 20)), "remesh")
                rank.allreduce()

    summary = summarise(tmp_path, run(program, 2))

    (left,) = summary.unadvised
    assert re.fullmatch(r'Most of it is one stall, and rank 0 once spends (49|50)\d.\d ms in "remesh".', left.reason)
