"""Which ranks are late, where, and what it costs: always the same ones, or a different one in each step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orchestrator.advice import thresholds
from orchestrator.advice.job import JobTimings
from orchestrator.advice.waits.logs import CallLogs
from orchestrator.advice.waits.replay import Replay
from orchestrator.records.advice import CodePlace
from orchestrator.traces.columns import largest_in_groups, quantile_in_groups, sums
from orchestrator.traces.tables import Bools, Floats, Ints


@dataclass(frozen=True, kw_only=True)
class LateRanks:
    ranks: Bools
    item: int
    excess_ns: Floats
    """For each entry of the job, the time that these ranks spend beyond their peers."""
    saving_ns: int
    is_shared_work: bool
    """The excess is work that has to be done, so the saving is that of spreading it over all the ranks."""


@dataclass(frozen=True, kw_only=True)
class RotatingLateness:
    ranks: Ints
    """The ranks that are the latest in some step."""
    item: int
    lead_ns: float
    """How much longer the latest rank needs than the middle one, in the mean step."""
    saving_ns: int


def late_ranks(job: JobTimings, saving_ns: Callable[[Floats], int], caused_ns: Ints) -> list[LateRanks]:
    """`saving_ns` says what the phase would gain if each of the job's entries were so much shorter."""
    excess, main_item = _excess(job)
    amount, own = job.by_rank(excess), job.by_rank(_repeating_ns(job) * _is_blamable(job))
    is_left = amount >= thresholds.LEAST_LATE_SHARE * job.total_ns
    found = []

    def trial(ranks: Bools, item: int) -> LateRanks:
        chosen = removed = excess * ranks[job.rank]
        if is_shared := _is_shared_work(job, ranks, item, own, chosen):
            above_mean = ((own - own.mean()) / np.maximum(amount, 1)).clip(0, 1)
            removed = excess * (above_mean * (ranks | (main_item == item)))[job.rank]
        return LateRanks(
            ranks=ranks, item=item, excess_ns=chosen, saving_ns=saving_ns(removed), is_shared_work=is_shared
        )

    for _ in range(thresholds.MOST_LATE_GROUPS):
        first = int((caused_ns * is_left).argmax())
        if not is_left[first] or caused_ns[first] < thresholds.LEAST_LATE_SHARE * job.total_ns:
            break
        item = int(main_item[first])
        late = trial(is_left & (main_item == item) & (2 * amount >= amount[first]), item)
        rivals = is_left & ~late.ranks & (amount >= thresholds.RIVAL_LATENESS * amount[first])
        has_rivals = rivals.any() and not (late.ranks | rivals).all()  # Somebody has to be left to wait.
        both = trial(late.ranks | rivals, item) if has_rivals else late
        if both.saving_ns > thresholds.RIVAL_GAIN * late.saving_ns:
            late = both
        is_left &= ~late.ranks
        found.append(late)
    least_ns = thresholds.LEAST_LATE_SHARE * job.total_ns
    return [late for late in found if late.saving_ns >= least_ns and not late.ranks.all()]


def replayed_saving(job: JobTimings, replay: Replay, excess_ns: Floats) -> int:
    """A sample can hold more or less than its share of the excess, which the totals know exactly."""
    logs = replay.logs
    removed = _removed(job, logs, excess_ns)
    in_sample = sums(logs.rank, np.minimum(removed, logs.own_ns), len(job.ranks)) @ logs.scale
    return round(replay.saving_ns(removed) * float(excess_ns.sum() / max(in_sample, 1)))


def rotating(job: JobTimings, replay: Replay, late: list[LateRanks], held_up_ns: Ints) -> RotatingLateness | None:
    """`held_up_ns` says for each call how long other ranks waited for it."""
    logs = replay.logs
    cell, work = logs.rank_step, logs.work
    firsts = np.flatnonzero(np.diff(cell, prepend=-1))
    # Ranks that mean different things by a step cannot be compared step by step.
    counts = np.array([one.timing.steps.count if one.timing.steps else 0 for one in job.ranks])
    if np.ptp(counts) >= thresholds.COMPARABLE_STEP_COUNT * counts.max():
        return None
    rank, (_, step) = logs.rank[firsts], np.unique(logs.common_step[firsts], return_inverse=True)
    steps, is_blamable = int(step.max()) + 1, _is_blamable(job)[work.spent]
    persistent = _removed(job, logs, sum((one.excess_ns for one in late), np.zeros(len(job.rank))))
    own = sums(cell, logs.own_ns - persistent) - sums(cell[work.call], work.ns * ~is_blamable, len(firsts))
    lead = own - quantile_in_groups(step, own * 1.0, 0.5, steps)[step]
    lasting = quantile_in_groups(rank, lead, thresholds.QUICK_STEP_QUANTILE, len(job.ranks))
    lead = (lead - lasting[rank].clip(0)).clip(0) * (sums(step, ~logs.is_in_whole_step[firsts]) == 0)[step]
    # Ranks that do the same in steps that they number differently seem to take turns, but keep nobody waiting.
    held_up = sums(cell, held_up_ns)
    lead = np.minimum(lead, held_up + np.append(held_up[1:], 0))
    latest = largest_in_groups(step, lead)
    latest = latest[lead[latest] >= thresholds.LEAST_ROTATING_SHARE * own[latest]]
    is_rare = len(latest) < max(thresholds.LEAST_ROTATING_STEPS, thresholds.ROTATING_STEP_SHARE * steps)
    if is_rare or np.bincount(rank[latest]).max() > thresholds.MOST_TURNS_OF_ONE_RANK * len(latest):
        return None
    item_of_work, in_latest = job.item[work.spent], np.isin(cell[work.call], latest)
    weight = in_latest / len(latest) - ~in_latest / max(len(firsts) - len(latest), 1)
    extra = sums(item_of_work, work.ns * is_blamable * weight, len(job.items))
    item = int(extra.argmax())
    cause = job.items[item].cause
    explained = sum(ns for ns, other in zip(extra.tolist(), job.items, strict=True) if other.cause == cause)
    is_time_slicing = job.items[item].place.kind == "kernel" and any(one.shares_gpu for one in job.ranks)
    if 2 * explained < lead[latest].mean() or is_time_slicing:
        return None
    lead_ns = lead[latest].sum() / steps
    on_peers_ns = -work.ns @ (weight.clip(max=0) * (item_of_work == item))
    if _is_mpi_computing(job, item) and on_peers_ns > thresholds.ONLY_RANK_SHARE * extra[item]:
        # Work that all ranks share can only be spread, so a step falls to their mean.
        lead = np.minimum(lead, (own - (np.bincount(step, own) / np.bincount(step))[step]).clip(0))
    # The lead comes off the calls that follow that place, or where the rank has none, off all of the step.
    shares = sums(work.call, work.ns * (item_of_work == item), len(cell)) + 1e-3 * logs.own_ns
    saving = replay.saving_ns(lead[cell] * shares / np.maximum(np.bincount(cell, shares), 1e-9)[cell])
    # A sample that missed the stalls is scaled up too far, but no step can gain more than its lead.
    saving = min(saving, round(lead[latest].sum() / steps * counts.max()))
    is_scatter = any(one.item == item and one.saving_ns > saving for one in late)  # That of a rank that is always late.
    if is_scatter or saving < thresholds.LEAST_ROTATING_SHARE * job.total_ns:
        return None
    return RotatingLateness(ranks=np.unique(rank[latest]), item=item, lead_ns=lead_ns, saving_ns=saving)


def places(job: JobTimings, found: RotatingLateness | None) -> list[CodePlace]:
    """For each rank, where it falls behind its peers, if it does."""
    excess, main_item = _excess(job)
    otherwise = job.items[found.item].place if found else CodePlace("rest")
    is_behind = job.by_rank(excess) >= thresholds.LEAST_LATE_SHARE * job.total_ns
    return [
        job.place_beyond_peers(item, np.arange(len(job.ranks)) == rank) if is_behind[rank] else otherwise
        for rank, item in enumerate(main_item.tolist())
    ]


def _is_shared_work(job: JobTimings, ranks: Bools, item: int, own_ns: Ints, excess_ns: Floats) -> bool:
    """Whether late MPI ranks on CPUs have more than their share of the job's own work, which cannot be dropped.

    More atoms or cells take longer in several functions, which the peers run too unless they have nothing to do. An
    extra task lies in one place.
    """
    if ranks.all() or not _is_mpi_computing(job, item):
        return False
    place = job.items[item].place
    peers_share = own_ns[~ranks].min() / max(own_ns[ranks].mean(), 1)
    is_named = place.kind in ("function", "range")
    if is_named and job.by_item(excess_ns)[item] >= thresholds.ONE_TASK_SHARE * excess_ns.sum():
        return bool(peers_share <= thresholds.WORKLESS_PEERS)
    is_on_peers = is_named and job.typical(job.ns)[job.item == item].max() > 0
    return bool(is_on_peers or peers_share <= thresholds.IDLE_PEERS)


def _is_mpi_computing(job: JobTimings, item: int) -> bool:
    """Whether MPI ranks compute there on their CPUs, and do not mostly sleep, write or compile."""
    if job.uses_gpu or job.items[item].cause != "compute" or not job.uses_mpi:
        return False
    return job.sampled_share(item, lambda stack: stack.activity) <= 0.5


def _is_blamable(job: JobTimings) -> Bools:
    """For each entry, whether it is the rank's own doing, and no wait for others or for a turn on a shared GPU."""
    is_shared: Bools = np.array([rank.shares_gpu for rank in job.ranks])[job.rank]
    is_rare = job.count < thresholds.MANY_IN_A_STEP * (job.step_count or 1)
    is_one_copy: Bools = job.has_cause("blocking-readback") & is_rare
    return ~job.has_cause("communication", "launch-latency", "synchronisation") & ~(is_shared & is_one_copy)


def _repeating_ns(job: JobTimings) -> Ints:
    """Each entry's time, as if all recordings were equally long. A longer one has more steps and more time."""
    counts = np.array([rank.timing.steps.count if rank.timing.steps else 1 for rank in job.ranks])
    ratios = [np.ones(len(counts)), counts.mean() / counts, job.total_ns / job.rank_total_ns]
    factor: Floats = np.median(ratios, axis=0)
    factor[abs(factor - 1) < thresholds.EQUAL_RECORDINGS] = 1
    return np.rint(job.repeating_ns * factor[job.rank]).astype(np.int64)


def _excess(job: JobTimings) -> tuple[Floats, Ints]:
    """For each entry, the lasting time beyond the typical rank's. For each rank, the item that has most of it."""
    repeating_ns = _repeating_ns(job)
    ns, typical = repeating_ns * _is_blamable(job), job.typical(repeating_ns)
    is_shared = np.array([rank.shares_gpu for rank in job.ranks])[job.rank]
    time_slicing = np.where(is_shared & job.has_cause("compute"), thresholds.SHARED_GPU_NOISE * typical, 0)
    noise = np.maximum(thresholds.PEER_NOISE * job.typical(job.spread_ns), time_slicing)
    excess = np.where(ns - typical > noise, ns - typical, 0.0)
    # The same work can have another name on a rank at the edge of a domain, so only a rank's overall excess counts.
    own = job.by_rank(ns)
    overall = (own - np.sort(own)[(len(own) - 1) // 2]).clip(0)
    counted = np.minimum(overall / np.maximum(job.by_rank(excess), 1), 1)[job.rank]
    if len(job.ranks) == 2:  # Each of two can have a task of its own, with no third to be the measure.
        is_task = np.array([item.place.kind in ("function", "range", "kernel") for item in job.items])[job.item]
        is_sampled = np.array([item.place.kind == "function" for item in job.items])[job.item] & job.has_cause(
            "compute"
        )
        is_task &= ~is_sampled | (excess >= thresholds.LEAST_SAMPLED_TASK_NS)
        counted[is_task & (typical <= thresholds.ONLY_RANK_SHARE * excess)] = 1
    excess *= counted
    weight = np.where(job.has_place(), 1, thresholds.UNPLACED_EXCESS_WEIGHT)[job.item]
    return excess, job.item[largest_in_groups(job.rank, excess * weight)]


def _removed(job: JobTimings, logs: CallLogs, excess_ns: Floats) -> Floats:
    """For each call, the own time that goes with the excess. What is too small for the logs comes off evenly."""
    work, ranks = logs.work, len(job.ranks)
    removed = np.bincount(work.call, work.ns * (excess_ns / np.maximum(job.ns, 1))[work.spent], len(logs.rank))
    unlogged = job.by_rank(excess_ns * (np.bincount(work.spent, minlength=len(job.ns)) == 0))
    evenly = unlogged / np.maximum(sums(logs.rank, logs.own_ns, ranks) * logs.scale, 1)
    return removed + logs.own_ns * evenly[logs.rank]
