"""What NVML said of a job's GPUs, about once a second: as each node stores it, and as a summary has it."""

from typing import Annotated, Literal

from msgspec import Meta

from orchestrator.records.node import bare_uuid
from orchestrator.records.store import Record, Stored

SECOND_NS = 1_000_000_000
MOST_SLICES = 192
"""When a node's series have this many slices, each two become one."""
FIRST_SECONDS = 900
"""Utilisation is also kept second by second for this long, because later slices can be longer than a window."""
POWER_CAP = "the power cap"
"""The one reason for low clocks that healthy GPUs have too."""

Quantity = Literal["busy_percent", "memory_mib", "power_w", "clock_mhz"]


class Reading(Record, kw_only=True):
    """One look at a GPU. It leaves out what NVML would not tell, and the clock and throttling of an idle GPU."""

    values: dict[Quantity, int] = {}
    throttled_by: list[str] = []
    processes: list[int] | None = None


class Slices(Record):
    """The number, the sum and the largest of one quantity's readings in each slice of time."""

    counts: list[int] = []
    sums: list[int] = []
    peaks: list[int] = []

    def add(self, index: int, value: int) -> None:
        for column in (self.counts, self.sums, self.peaks):
            column += [0] * (index + 1 - len(column))
        self.counts[index] += 1
        self.sums[index] += value
        self.peaks[index] = max(self.peaks[index], value)

    def count_above_zero(self) -> int:
        """The readings in those slices that have one above zero."""
        return sum(count for count, peak in zip(self.counts, self.peaks, strict=True) if peak)

    def halve(self) -> None:
        for column, join in ((self.counts, sum), (self.sums, sum), (self.peaks, max)):
            column[:] = [join(column[at : at + 2]) for at in range(0, len(column), 2)]


class GpuReadings(Record, kw_only=True):
    """A GPU, or an instance of one under MIG."""

    uuid: str
    name: str | None = None
    memory_total_bytes: int | None = None
    power_limit_w: int | None = None
    is_granted: bool = False
    """The job's CUDA_VISIBLE_DEVICES names it. Otherwise it is only within the job's reach."""
    was_opened: bool | None = None
    """Whether it has had any process. Null if NVML would not tell."""
    has_own_process: bool = False
    shared_readings: int = 0
    """Those in which it had a process of the ranks', and also one that they did not start."""
    series: dict[Quantity, Slices] = {}
    throttled: dict[str, Slices] = {}
    """For each reason, the readings that had it."""
    first_busy_percent: list[int | None] = []


class NodeReadings(Stored, kw_only=True):
    host: str
    started_ns: int
    """In UTC, by the node's clock."""
    length_s: Annotated[int, Meta(ge=1)] = 1
    """How long the GPUs were watched, whether or not NVML answered."""
    slice_s: Annotated[int, Meta(ge=1)] = 1
    gpus: list[GpuReadings] = []

    def add(self, gpu: GpuReadings, second: int, reading: Reading) -> None:
        self.reach(second)
        index = second // self.slice_s
        for quantity, value in reading.values.items():
            gpu.series.setdefault(quantity, Slices()).add(index, value)
        for reason in reading.throttled_by:
            gpu.throttled.setdefault(reason, Slices()).add(index, 1)
        if len(first := gpu.first_busy_percent) <= second < FIRST_SECONDS:
            first += [*[None] * (second - len(first)), reading.values.get("busy_percent")]

    def reach(self, second: int) -> None:
        """Make room for the time up to the end of this second."""
        self.length_s = max(self.length_s, second + 1)
        while self.length_s > MOST_SLICES * self.slice_s:
            self.slice_s *= 2
            for gpu in self.gpus:
                for slices in (*gpu.series.values(), *gpu.throttled.values()):
                    slices.halve()


class Curves(Record, kw_only=True):
    """A value for each slice of the job. It is null where there was no reading."""

    busy: list[float | None]
    memory_bytes: list[float | None]
    """The slice's peak. The others are means."""
    power_w: list[float | None]
    clock_mhz: list[float | None]
    throttled: list[float | None]
    """The share of the busy time in which heat or the hardware held the clocks down."""


class GpuTelemetry(Record, kw_only=True):
    """One GPU over the whole job."""

    host: str
    uuid: str
    name: str | None
    ranks: list[int]
    """Those whose reports show work on it."""
    is_used: bool
    """A report shows work on it, or one of the ranks' processes had it open."""
    is_shared: bool
    """A process that the ranks did not start was on it too, and the figures include that."""
    readings: int
    busy: float | None
    """The share of the time, from 0 to 1, in which a kernel ran."""
    memory_peak_bytes: int | None
    memory_total_bytes: int | None
    power_w: float | None
    power_peak_w: int | None
    power_limit_w: int | None
    clock_mhz: float | None
    """The mean clock of its multiprocessors while it was busy."""
    throttled: dict[str, float]
    """For each reason, the share of its busy time in which that held the clocks down."""
    curves: Curves | None = None
    """In a large job, only the GPUs that stand out have curves of their own."""

    @property
    def label(self) -> str:
        return f"GPU {bare_uuid(self.uuid)[:8]}"


class Telemetry(Record, kw_only=True):
    started_ns: int
    """When the first slice of the curves begins, in UTC."""
    slice_ns: int
    gpus: list[GpuTelemetry]
    lowest: Curves
    mean: Curves
    highest: Curves
    """These three are over all the GPUs, slice by slice."""
