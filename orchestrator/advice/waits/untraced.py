"""Waits whose partners nsys does not record.

A fence is a call of one-sided MPI or of MPI-IO, which waits for ranks that the trace does not name. A meeting is a
wait in a library that is not traced, such as Gloo. It looks like host work, but the ranks leave it together, or
its samples are in a call that is known to wait.
"""

import re
from dataclasses import replace

import numpy as np

from orchestrator.advice import thresholds
from orchestrator.advice.exchange_log import LoggedOperations
from orchestrator.advice.job import MPI_CALL, JobTimings
from orchestrator.advice.waits.logs import CallLogs
from orchestrator.records.advice import CodePlace
from orchestrator.traces.columns import pair
from orchestrator.traces.messages import Ordinals, Role, mixed
from orchestrator.traces.tables import Floats

_FENCE = re.compile(
    r"MPI_Win_(fence|start|complete|wait|create|allocate|free)"
    r"|MPI_File_(open|close|sync|set_view|(read|write)(_at)?_(all|ordered)$)"
)
_MAY_WAIT = re.compile(rf"torch\.distributed\.|torch\.(autograd\.)?backward|horovod\.|gloo::|c10d::|{MPI_CALL.pattern}")


def guess_fences(logs: CallLogs) -> list[CallLogs]:
    """The logs with fences as collectives of all the ranks, and with them as waits for nobody in particular.

    Either way, the time of the quickest rank is the transfer. Without fences, the logs are the only guess.
    """
    calls = logs.calls
    rows = logs.calls_named(_FENCE)
    if not len(rows):
        return [logs]
    keys = mixed(
        calls.name[rows],
        logs.window[rows],
        calls.step[rows],
        Ordinals().of(pair(logs.rank_step[rows], calls.name[rows])),
    )
    together = LoggedOperations.barriers(rows, keys)
    apart = together._replace(role=np.full_like(rows, Role.COLLECTIVE))
    return [logs.with_operations(added) for added in (together, apart)]


def add_meetings(job: JobTimings, logs: CallLogs) -> tuple[CallLogs, list[CodePlace]]:
    """The logs with the meetings as collectives, and the places of those."""
    counts = {steps.count + steps.warm_up if (steps := rank.timing.steps) else 0 for rank in job.ranks}
    step_ns = job.rank_total_ns / [rank.timing.steps.count if rank.timing.steps else 1 for rank in job.ranks]
    if len(logs.operations.key) or len(counts) > 1 or step_ns.max() > thresholds.LOCKSTEP * step_ns.min():
        return logs, []
    names = np.unique(logs.calls.name[logs.calls.host_work_end_ns != 0]).tolist()
    has_place = job.has_place()
    meetings = [name for name in names if has_place[-2 - name] and _is_meeting(job, logs, name, step_ns.mean())]
    if not meetings:
        return logs, []
    calls, is_meeting = logs.calls, np.isin(logs.calls.name, meetings)
    rows = np.flatnonzero(is_meeting)
    operations = LoggedOperations.barriers(rows, mixed(calls.name[rows], logs.window[rows], calls.step[rows]))
    calls = calls._replace(
        name=np.where(is_meeting, len(logs.places) + np.searchsorted(meetings, calls.name), calls.name),
        during_ns=calls.during_ns * ~is_meeting,
        blocked_ns=calls.during_ns * is_meeting,
    )
    items = [-2 - name for name in meetings]
    for item in items:
        job.count_as_communication(item)
    places = [job.items[item].place for item in items]
    return replace(logs, calls=calls, places=[*logs.places, *places]).with_operations(operations), places


def add_named_waits(job: JobTimings) -> list[CodePlace]:
    """Count as communication the places in which some ranks spend much longer, inside a call that can wait.

    If there are any, MPI's other calls count too, or they would pass for work of the ranks that wait.
    """
    shares = {item: job.by_rank(job.ns * (job.item == item)) / job.rank_total_ns for item in _mostly_in(job, _MAY_WAIT)}
    uneven = [item for item, share in shares.items() if np.ptp(share) >= thresholds.LEAST_NAMED_WAIT]
    if not uneven:
        return []
    for item in uneven + _mostly_in(job, MPI_CALL):
        job.count_as_communication(item)
    return [job.items[item].place for item in uneven]


def _mostly_in(job: JobTimings, calls: re.Pattern[str]) -> list[int]:
    """The items of host work that were sampled in such calls for most of their time."""
    return [
        number
        for number, item in enumerate(job.items)
        if item.cause in ("compute", "host-work")
        and item.place.kind != "kernel"
        and job.sampled_share(number, lambda stack: calls.match(stack.call or "")) > 0.5
    ]


def _is_meeting(job: JobTimings, logs: CallLogs, name: int, step_ns: float) -> bool:
    rows = np.flatnonzero(logs.calls.name == name)
    steps, counts = np.unique(logs.calls.step[rows], return_counts=True)
    shared = steps[counts == len(job.ranks)]
    if len(shared) < max(thresholds.LEAST_MEETING_STEPS, len(steps) / 2):
        return False
    grid = rows[np.isin(logs.calls.step[rows], shared)].reshape(len(job.ranks), -1)
    ns = logs.calls.during_ns[grid]
    if np.median(np.ptp(ns, axis=0)) < thresholds.LEAST_MEETING_SHARE * step_ns:
        return False
    first_utc_ns = job.ranks[0].start_utc_ns or 0
    end = (logs.calls.host_work_end_ns[grid] + [[(r.start_utc_ns or 0) - first_utc_ns] for r in job.ranks]) * 1.0
    is_one_clock = len({rank.host for rank in job.ranks}) == 1 and all(rank.start_utc_ns for rank in job.ranks)
    end_spread, start_spread = (np.median(np.ptp(times, axis=0)) for times in (end, end - ns))
    if is_one_clock and end_spread < thresholds.MEETING_SPREAD * start_spread:
        return True
    # Without a common clock: only a wait makes the ranks' ends steadier against each other than their starts.
    return len(shared) >= thresholds.LEAST_JITTER_STEPS and _jitter(end) < thresholds.MEETING_JITTER * _jitter(end - ns)


def _jitter(times: Floats) -> float:
    """How much the ranks' times shift against each other from one step to the next."""
    return float(np.median(np.ptp(np.diff(times, axis=1), axis=0)))
