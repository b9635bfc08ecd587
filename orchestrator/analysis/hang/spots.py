"""From the frames of one thread to the call that it is in, and the user's own lines that led there."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from orchestrator.records.stacks import CallStack, Frame
from orchestrator.records.whereabouts import Library, NativeFrame, ProcessState, Spot
from orchestrator.traces.stacks import ownership
from orchestrator.traces.stacks.names import function_name
from orchestrator.traces.stacks.numbering import MOST_FRAMES

_FUNCTIONS: dict[Library, re.Pattern[str]] = {
    "mpi": re.compile(r"P?MPIX?_[A-Z][a-z_\d]+$"),
    "nccl": re.compile(r"p?nccl(Comm|Group|All|Reduce|Broadcast|Bcast|Send|Recv)|c10d::(ProcessGroupNCCL|NCCLComm)::"),
    "cuda": re.compile(r"cu(da)?(Device|Ctx|Stream|Event|Mem|Malloc|Free|Host|Launch|Graph|Module|Library)"),
    "gloo": re.compile(r"(gloo|c10d)::"),
}
_MODULES: dict[Library, re.Pattern[str]] = {
    "mpi": re.compile(r"/lib(mpi|mpich|open-pal)[._]"),
    "nccl": re.compile(r"/libnccl\."),
    "cuda": re.compile(r"/libcuda\."),
}
"""For a library whose entry has left no frame, or has no symbol."""
_C_LIBRARY = re.compile(r"/lib(c|pthread|rt)[.-][^/]*$")
_PROFILER = re.compile(r"/libToolsInjection|/libcupti")
_ALIAS = re.compile(r"^(__GI_|__libc_|_IO_(new_)?(file_)?|_+)+|64$|_nocancel$|^[Pp](?=MPI_|nccl)|_(v\d+|ptsz)$")


class Call(NamedTuple):
    name: str
    library: Library
    depth: int
    """That of its caller's frame."""


def call_in(frames: Sequence[NativeFrame]) -> Call | None:
    """The outermost call into a library for communication or into CUDA, or else the innermost into the C library."""
    names = [function_name(frame.symbol) for frame in frames]
    inner = list(takewhile(lambda frame: _C_LIBRARY.search(frame.module) or _PROFILER.search(frame.module), frames))
    for library, pattern in _FUNCTIONS.items():
        inside = [depth for depth, name in enumerate(names) if pattern.match(name)]
        if inside and (inner or library != "gloo"):  # Its namespaces also hold code that computes.
            return Call(_ALIAS.sub("", names[inside[-1]]), library, inside[-1] + 1)
    for library, pattern in _MODULES.items():
        if inside := [depth for depth, frame in enumerate(frames) if pattern.search(frame.module)]:
            return Call(names[inside[-1]] or library.upper(), library, inside[-1] + 1)
    name = next((name for name in reversed(names[: len(inner)]) if name and not name.startswith("NSYS")), None)
    return Call(_ALIAS.sub("", name), "system", len(inner)) if name else None


def is_for_peers(call: Call | None, uses_nccl: bool) -> bool:
    """NCCL's calls return at once, and a rank then waits for its peers in whichever CUDA call waits for the GPU."""
    return call is not None and call.library != "system" and (call.library != "cuda" or uses_nccl)


def spot_of(
    state: ProcessState,
    frames: Sequence[NativeFrame],
    lines: Callable[[NativeFrame], Sequence[Frame]],
    python: CallStack | None,
) -> Spot:
    """`lines` gives the source of a frame, with the functions that it was inlined into."""
    call = call_in(frames)
    if call and call.library == "system" and state == "running":
        call = None
    is_packaged = not python and any(ownership.is_packaged_program(frame.module) for frame in frames)
    own: list[Frame] = []
    via = None
    for native in frames[call.depth if call else 0 :]:
        name = function_name(native.symbol)
        is_own = not native.module or ownership.is_own_module(native.module, is_packaged)
        for frame in (lines(native) if is_own else ()) or [Frame(name or None)]:
            is_source = ownership.is_own_source(frame.file) if frame.file else frame.function
            if is_own and is_source and ownership.is_own_function(frame.function or ""):
                own.append(frame)
            elif not own and not _PROFILER.search(native.module):
                via = frame.function or via
    if python:
        own, via = [*(frame for frame in own if frame.file), *python.frames], python.call
    spot = Spot(state=state, via=via if own else None, stack=own[:MOST_FRAMES])
    if call:
        spot.call, spot.library = call.name, call.library
    if call and via and call.name.startswith("c10d::"):  # Users know it as torch.distributed.all_reduce.
        spot.call, spot.via = via, None
    return spot
