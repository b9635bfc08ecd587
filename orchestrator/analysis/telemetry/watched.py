"""Choosing the job's GPUs from what the nodes stored, and turning their readings into figures and arrays."""

from dataclasses import dataclass

import numpy as np

from orchestrator.advice import thresholds
from orchestrator.records import store
from orchestrator.records.folder import RunFolder
from orchestrator.records.node import bare_uuid
from orchestrator.records.recording import Coverage
from orchestrator.records.summary import GpuSummary, Summary
from orchestrator.records.telemetry import POWER_CAP, SECOND_NS, GpuReadings, GpuTelemetry, NodeReadings, Slices
from orchestrator.traces.tables import Floats


@dataclass(frozen=True, kw_only=True)
class WatchedGpu:
    """Its arrays have a value for each of its node's slices, and NaN where there was no reading."""

    row: GpuTelemetry
    traced: GpuSummary | None
    was_opened: bool | None
    started_ns: int
    """By the clock of rank 0's node."""
    slice_s: int
    length_s: int
    curves: dict[str, Floats]
    """By the names in `Curves`."""
    busy_readings: Floats
    throttled_readings: dict[str, Floats]
    first_busy: Floats
    """For each of the first seconds, and not for each slice."""

    @property
    def is_silent(self) -> bool:
        return self.row.readings < thresholds.LEAST_ANSWERED * self.length_s

    @property
    def edges_ns(self) -> Floats:
        seconds = (np.arange(len(self.busy_readings) + 1.0) * self.slice_s).clip(max=self.length_s)
        return np.asarray(self.started_ns + seconds * SECOND_NS)


def watched_gpus(summary: Summary, folder: RunFolder) -> list[WatchedGpu]:
    """Those that the job was granted or has used. Launches that ran side by side have each read the same ones."""
    traced = {(gpu.host, bare_uuid(gpu.uuid)): gpu for gpu in summary.gpus if gpu.activity}
    offsets_ns = {node.host: node.clock_offset_ns or 0 for node in summary.nodes}
    gpus: dict[tuple[str, str], WatchedGpu] = {}
    for path in sorted(folder.telemetry.glob("*.json")):
        if node := store.read_if_whole(path, NodeReadings):
            node.started_ns -= offsets_ns.get(node.host, 0)
            for gpu in node.gpus:
                key = (node.host, bare_uuid(gpu.uuid))
                if gpu.has_own_process or (key not in gpus and (gpu.is_granted or key in traced)):
                    gpus[key] = _watched(node, gpu, traced.get(key))
    return [gpus[key] for key in sorted(gpus)]


def recorded_share(recording: Coverage, edges_ns: Floats, after_ns: int = 0) -> Floats:
    """How much of the time between each two edges lies in a window, or so soon after one."""
    inside_ns, since_start_ns = np.zeros(len(edges_ns) - 1), edges_ns - recording.started_ns
    for window in recording.windows:
        inside_ns += np.diff(since_start_ns.clip(window.start_ns, window.end_ns + after_ns))
    return inside_ns / np.diff(edges_ns)


def ratio(parts: Floats, wholes: Floats) -> Floats:
    """NaN where the whole is 0."""
    return parts / np.where(wholes > 0, wholes, np.nan)


def _watched(node: NodeReadings, gpu: GpuReadings, traced: GpuSummary | None) -> WatchedGpu:
    count = -(-node.length_s // node.slice_s)

    def padded(values: list[int]) -> Floats:
        array = np.zeros(count)
        array[: len(values)] = values[:count]
        return array

    def means(slices: Slices) -> Floats:
        return ratio(padded(slices.sums), padded(slices.counts))

    busy, memory, power, clock = _series(gpu)
    throttled = {reason: padded(slices.counts) for reason, slices in gpu.throttled.items()}
    faults = np.max([padded([]), *(counts for reason, counts in throttled.items() if reason != POWER_CAP)], axis=0)
    return WatchedGpu(
        row=_row(node.host, gpu, traced),
        traced=traced,
        was_opened=gpu.was_opened,
        started_ns=node.started_ns,
        slice_s=node.slice_s,
        length_s=node.length_s,
        curves={
            "busy": means(busy) / 100,
            "memory_bytes": np.where(padded(memory.counts), padded(memory.peaks) * 2**20, np.nan),
            "power_w": means(power),
            "clock_mhz": means(clock),
            "throttled": ratio(faults, padded(clock.counts)),
        },
        busy_readings=padded(clock.counts),
        throttled_readings=throttled,
        first_busy=np.array(gpu.first_busy_percent, float) / 100,
    )


def _series(gpu: GpuReadings) -> list[Slices]:
    return [gpu.series.get(name, Slices()) for name in ("busy_percent", "memory_mib", "power_w", "clock_mhz")]


def _row(host: str, gpu: GpuReadings, traced: GpuSummary | None) -> GpuTelemetry:
    def mean(slices: Slices, unit: int = 1) -> float | None:
        return round(sum(slices.sums) / sum(slices.counts) / unit, 3) if any(slices.counts) else None

    busy, memory, power, clock = series = _series(gpu)
    readings = max(sum(slices.counts) for slices in series)
    return GpuTelemetry(
        host=host,
        uuid=gpu.uuid,
        name=gpu.name,
        ranks=traced.ranks if traced else [],
        is_used=gpu.has_own_process or traced is not None,
        is_shared=gpu.shared_readings > thresholds.SHARED_READINGS * readings,
        readings=readings,
        busy=mean(busy, 100),
        memory_peak_bytes=max(memory.peaks) << 20 if memory.peaks else None,
        memory_total_bytes=gpu.memory_total_bytes,
        power_w=mean(power),
        power_peak_w=max(power.peaks, default=None),
        power_limit_w=gpu.power_limit_w,
        clock_mhz=mean(clock),
        throttled={why: round(sum(one.counts) / max(sum(clock.counts), 1), 3) for why, one in gpu.throttled.items()},
    )
