"""A sentence for each large cause that the advice leaves alone, so that silence never stands for "all is well"."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.advice import thresholds
from orchestrator.advice.job import JobTimings
from orchestrator.advice.rules.costs import JobFacts
from orchestrator.records.advice import Advice, AdviceCode, Cause, CodePlace, Unadvised
from orchestrator.records.units import duration

_LATE: tuple[AdviceCode, ...] = ("late-rank", "rotating-imbalance", "slowing-down")
_CODES: dict[Cause, tuple[AdviceCode, ...]] = {
    "compute": ("kernel-time",),
    "communication": ("exposed-communication", *_LATE),
    "waiting": _LATE,
    "copy": ("exposed-communication",),
    "pageable-copy": ("pageable-copy",),
    "blocking-readback": ("blocking-readback",),
    "small-launches": ("small-launches",),
    "allocation": ("allocation",),
    "garbage-collection": ("host-work",),
    "compilation": ("host-work",),
    "synchronisation": ("blocking-readback",),
    "launch-latency": (),
    "host-work": ("host-work", *_LATE),
}
"""The advice that can speak for each cause."""
_TOO_FEW = "A step has too few of them to gain much by doing them together."
_REASONS: dict[Cause, str] = {
    "compute": "The GPU is not the limit yet.",
    "communication": "There is too little other work to hide the transfers behind.",
    "waiting": "No rank is late often enough, or by enough, for a change to it alone to gain that much.",
    "copy": "The copies are too small to overlap, or there is too little computing to hide them behind.",
    "pageable-copy": "Pinned memory would not make these copies much faster, so only fewer or smaller ones would help.",
    "blocking-readback": _TOO_FEW,
    "small-launches": _TOO_FEW,
    "synchronisation": _TOO_FEW,
    "launch-latency": "The work was launched and the GPU had not begun it, as when another process shares the GPU.",
}


def unadvised(phases: Sequence[JobFacts], advice: Sequence[Advice]) -> list[Unadvised]:
    total_ns = sum(facts.job.total_ns for facts in phases)
    places: dict[Cause, Counter[CodePlace | None]] = {cause: Counter() for cause in _CODES}
    in_run = Counter[tuple[Cause, CodePlace | None]]()  # A short window can stand for most of a run.
    for weight, entry in ((facts.job.weight, entry) for facts in phases for entry in facts.time):
        for each in entry.places:
            places[entry.cause][each.place if each.where else None] += each.ns
            in_run[entry.cause, each.place] += round(weight * each.ns)
    found = []
    for cause, by_place in places.items():
        ns = by_place.total()
        given = [one for one in advice if one.code in _CODES[cause] or (one.share and one.place in by_place)]
        left_ns = ns - sum(ns if one.code == "kernel-time" else one.saving_ns or 0 for one in given)
        if left_ns >= max(thresholds.LARGE_CAUSE * total_ns, ns / 2, 1):
            facts = max(phases, key=lambda one: sum(entry.ns for entry in one.time if entry.cause == cause))
            place = max(filter(None, by_place), key=lambda one: in_run[cause, one], default=None)
            found.append(Unadvised(cause=cause, share=ns / total_ns, place=place, reason=_reason(cause, facts)))
    return sorted(found, key=lambda one: -one.share)


def _reason(cause: Cause, facts: JobFacts) -> str:
    job = facts.job
    if cause == "compute" and not job.uses_gpu:
        return "That is the program's own time, at work or asleep, and a timeline cannot say how to shorten it."
    if cause == "waiting" and (stall := _on_a_stall(job)):
        return stall
    if cause == "communication" and (not facts.waiting.is_known or job.lacks_ranks):
        return "Without the matching calls of all ranks, waiting cannot be told from transfers."
    if cause in ("compute", "launch-latency", "communication", "waiting"):
        return _REASONS[cause]
    if facts.steps is None:
        return "No steps repeat, so it cannot be told from set-up, which a longer run would not repeat."
    if cause in ("small-launches", "blocking-readback", "synchronisation") and facts.cost(cause).batched():
        return "Much of that is the cost of tracing. Without a profiler, a fix may gain next to nothing."
    if cause in _REASONS:
        return _REASONS[cause]
    return "It is spread over many places, or falls on ranks that the others do not wait for."


def _on_a_stall(job: JobTimings) -> str | None:
    """None unless most of the waiting happens once. It names the work that is long enough to explain the wait."""
    once_ns, is_wait = job.ns - job.repeating_ns, job.has_cause("communication")
    if once_ns[is_wait].sum() <= job.repeating_ns[is_wait].sum():
        return None
    entry = int((once_ns * ~is_wait).argmax())
    if is_wait[entry] or 2 * once_ns[entry] < once_ns[is_wait].max():
        return "Most of it is one stall."
    rank, place = job.ranks[job.rank[entry]].number, job.items[job.item[entry]].place
    spent = duration(int(once_ns[entry]))
    return f"Most of it is one stall, and rank {rank} once spends {spent} {place.quoted_phrase}."
