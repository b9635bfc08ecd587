"""Whether the recorded windows show the job as it was. NVML is only ever compared with NVML, never with a trace."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from orchestrator.advice import thresholds
from orchestrator.analysis.telemetry import curves
from orchestrator.analysis.telemetry.watched import WatchedGpu, recorded_share
from orchestrator.findings.catalogue import finding
from orchestrator.records.finding import Finding
from orchestrator.records.recording import Coverage
from orchestrator.records.telemetry import SECOND_NS
from orchestrator.records.units import duration
from orchestrator.text import counted


def examine(recording: Coverage | None, gpus: Sequence[WatchedGpu]) -> list[Finding]:
    """Windows that tracing has slowed are unlike the rest of the job for that reason, which is said once."""
    traced = [gpu for gpu in gpus if gpu.traced and not gpu.row.is_shared]
    if not (recording and traced) or recording.whole:
        return []
    return list(_idle_while_traced(recording, traced)) or list(_not_typical(recording, traced))


def _idle_while_traced(recording: Coverage, gpus: Sequence[WatchedGpu]) -> Iterator[Finding]:
    slowed = [(gpu, levels) for gpu in gpus if (levels := _if_slowed(recording, gpu))]
    if not slowed:
        return
    inside, beside = np.mean([levels for _, levels in slowed], axis=0)
    who = f"{slowed[0][0].row.label} was" if len(slowed) == 1 else f"{counted(len(slowed), 'GPU')} were"
    evidence = f"{who} busy for {inside:.0%} of the recorded windows, and for {beside:.0%} just before and after them."
    yield finding("idle-while-traced", evidence, ranks={rank for gpu, _ in slowed for rank in gpu.row.ranks})


def _if_slowed(recording: Coverage, gpu: WatchedGpu) -> tuple[float, float] | None:
    """How busy the GPU was in its windows and beside them, if most windows are a dip. One could be chance."""
    offset_ns, reach = recording.started_ns - gpu.started_ns, thresholds.BESIDE_WINDOW_S
    busy, pairs, readings = gpu.first_busy.tolist(), [], 0
    for window in recording.windows:
        start_s, end_s = ((offset_ns + ns) / SECOND_NS for ns in (window.start_ns, window.end_ns))
        before = math.floor(start_s) - thresholds.WINDOW_EDGE_S
        after = math.ceil(end_s) + thresholds.WINDOW_PAUSE_S + thresholds.WINDOW_EDGE_S
        spans = ((math.ceil(start_s), math.floor(end_s)), (before - reach, before), (after, after + reach))
        inside, *sides = (list(filter(math.isfinite, busy[max(low, 0) : max(high, 0)])) for low, high in spans)
        if inside and all(sides):
            pairs.append((fmean(inside), min(map(fmean, sides))))
            readings += len(inside)
    dips = sum(side - inside >= max(thresholds.LEAST_DIP, thresholds.DIP_SHARE * side) for inside, side in pairs)
    if readings < thresholds.LEAST_READINGS or dips < max(2, thresholds.DIPPING_WINDOWS * len(pairs)):
        return None
    inside_mean, beside_mean = np.mean(pairs, axis=0)
    return inside_mean, beside_mean


def _not_typical(recording: Coverage, gpus: Sequence[WatchedGpu]) -> Iterator[Finding]:
    """The stretches of the job whose utilisation is far from that of every stretch around a window.

    Tracing and the pause lower a window's own, so the time that follows it counts too.
    """
    edges_ns = curves.common_edges(gpus, thresholds.LEAST_STRETCH_S)
    busy = curves.mean_over_gpus(curves.resampled(gpus, "busy", edges_ns))
    is_around = recorded_share(recording, edges_ns, after_ns=thresholds.LEAST_STRETCH_S * SECOND_NS) > 0
    seen = busy[np.isfinite(busy) & is_around]
    if not len(seen):
        return
    distance = abs(busy[:, None] - seen).min(axis=1)
    unseen = np.flatnonzero(distance >= thresholds.OTHER_UTILISATION)
    if len(unseen) < max(2, thresholds.UNSEEN_SHARE * len(busy)):
        return
    low, high = f"{seen.min():.0%}", f"{seen.max():.0%}"
    evidence = (
        f"For {len(unseen) / len(busy):.0%} of the job, first at "
        f"{duration(max(edges_ns[unseen[0]] - recording.started_ns, 0))}, the GPUs were unlike any recorded window: "
        f"{np.median(busy[unseen]):.0%} busy, against {low if low == high else f'{low} to {high}'} around the windows."
    )
    yield finding("windows-not-typical", evidence)
