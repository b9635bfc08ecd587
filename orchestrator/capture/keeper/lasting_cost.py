"""What recording a rank for a second time would cost it for the rest of its run.

From then on CUPTI stays in the path of every call into CUDA, even between windows. That adds 1 µs to a launch, and
0.24 µs to each of the small calls that no trace shows, such as cudaGetDevice.
"""

from orchestrator.advice.frameworks.pytorch import PYTORCH
from orchestrator.capture.schedule import Mark
from orchestrator.records.digest import Digest, DigestPart

MOST_SLOWDOWN = 0.04
_PYTORCH_LAUNCH_NS, _OTHER_LAUNCH_NS = 8000, 2500
"""With the small calls that go with a launch. PyTorch makes up to thirty, and other libraries are allowed six."""
_SHORTEST_LOOP_NS = 2_000_000_000
"""A shorter loop may be one burst."""
_MOST_SET_UP_LAUNCHES = 200_000


def marks_for(digest: Digest, may_be_last: bool) -> list[Mark]:
    """What a rank's windows so far mean for the schedule."""
    if may_be_last and lasting_slowdown(digest) > MOST_SLOWDOWN:
        return [Mark.ONCE, Mark.STEADY]
    return [Mark.STEADY] if any(timing.steps for timing in digest.timings()) else []


def lasting_slowdown(digest: Digest) -> float:
    """As a share of the time, judged by the last window. It is 0 if the cost has been incurred already."""
    *earlier, latest = digest.timed_windows()
    if any(part.trace.cuda_calls for window in earlier for part in window.parts.values()):
        return 0
    launch_ns = _PYTORCH_LAUNCH_NS if any(map(PYTORCH.owns_kernel, digest.kernels.names)) else _OTHER_LAUNCH_NS
    return max((_slowdown(part, launch_ns) for part in latest.parts.values()), default=0)


def _slowdown(part: DigestPart, launch_ns: int) -> float:
    """Of its loops, since a long set-up would hide their rate. A GPU that tracing left busy stays busy with less."""
    launched = part.trace.launches.launched if part.trace.launches else 0
    loops = [timing for timing in part.phases if timing.steps or launched > _MOST_SET_UP_LAUNCHES]
    total_ns, busy_ns = sum(loop.total_ns for loop in loops), sum(loop.gpu_busy_ns for loop in loops)
    return min(launched * launch_ns, total_ns - busy_ns) / max(total_ns, _SHORTEST_LOOP_NS)
