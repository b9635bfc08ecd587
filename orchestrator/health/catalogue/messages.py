"""Findings that are known from what a tool printed."""

from orchestrator.health.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = (
    Entry(
        code="capture-never-started",
        severity="error",
        blame="job",
        cause="The program never reached the capture range, so nsys exits 0 with no report.",
        caught="The message. gpuprof lets any NVTX string start a range.",
        fix="Call cudaProfilerStart (CUDA.@profile in Julia), or check the NVTX range's name and domain. With "
        "plain nsys, an unregistered NVTX string needs NSYS_NVTX_PROFILER_REGISTER_ONLY=0.",
    ),
    Entry(
        code="second-profiler",
        severity="warning",
        blame="job",
        cause="CUPTI serves one profiler at a time, and the program started another. The loser records nothing.",
        caught="Injection variables are probed. Also the message.",
        fix="Switch the other off: torch.profiler, compute-sanitizer, CUDA_INJECTION64_PATH, or CUDA.@profile "
        "without external=true.",
    ),
    Entry(
        code="cupti-refused",
        severity="warning",
        blame="node",
        cause="CUPTI may not profile this GPU: it is for administrators only, a vGPU without the profiler "
        "grant, or in confidential mode.",
        caught="The message. In preflight the canary decides.",
        fix="Ask an administrator for NVreg_RestrictProfilingToAdminUsers=0, the vGPU's profiler grant, or "
        "CC-DevTools mode. A container needs --cap-add SYS_ADMIN.",
    ),
    Entry(
        code="report-misplaced",
        severity="error",
        blame="job",
        cause="The report's name is taken, its folder is missing, or a %q{VARIABLE} in it is unset. nsys exits "
        "0, and writes to $TMPDIR or lets ranks share one name.",
        caught="Prevented by a new folder for each run and a name for each rank. Also the message.",
        fix='Look at the path after "Generated:". Create the folder, pass --force-overwrite=true, and name '
        "ranks with %q{SLURM_PROCID}, %q{OMPI_COMM_WORLD_RANK} or %q{PMI_RANK}, to suit the launcher.",
    ),
    Entry(
        code="stale-export",
        severity="warning",
        blame="job",
        cause="The .sqlite beside a report was exported from an earlier one.",
        caught="Prevented by always exporting afresh. Also the message.",
        fix='Pass --force-export=true to "nsys stats", or delete the .sqlite.',
    ),
    Entry(
        code="stats-unavailable",
        severity="warning",
        blame="job",
        cause='The names of "nsys stats" reports vary by version, and some builds lack SQL functions.',
        caught="Prevented by reading the export itself. Also the message.",
        fix='Run "gpuprof merge REPORT", or list this version\'s names with "nsys stats --help-reports".',
    ),
    Entry(
        code="killed-while-writing",
        severity="error",
        blame="job",
        cause="A time limit, scancel or srun ended nsys before it had written its report. It cannot be recovered.",
        caught="Prevented by stopping collection, and waiting for the reports, before the job ends. Also the message.",
        fix='Run the job with "gpuprof submit", or call "nsys stop" and let it finish before the job ends.',
    ),
    Entry(
        code="nsys-ended-program",
        severity="warning",
        blame="job",
        cause="At the end of --duration or of a capture range, nsys ends the program, which exits 143.",
        caught="Prevented by --kill=none and --capture-range-end=stop. Also the message.",
        fix="Pass --kill=none with --duration, and --capture-range-end=stop with a capture range.",
    ),
    Entry(
        code="nsys-waits-for-children",
        severity="warning",
        blame="job",
        cause="nsys waits for a daemon that the program left behind, and holds the job.",
        caught="Prevented by --wait=primary. Also the message.",
        fix="Pass --wait=primary to nsys.",
    ),
    Entry(
        code="nsys-internal-error",
        severity="error",
        blame="unknown",
        cause="nsys lost its agent, or failed to convert GPU time. Seen under srun and in sandboxes.",
        caught="The message.",
        fix='Run "gpuprof doctor" on the node, and try a newer nsys ("gpuprof nsys install").',
    ),
    Entry(
        code="julia-library-clash",
        severity="error",
        blame="job",
        cause="Julia loaded the system's libraries in place of its own, under nsys 2023.2 or from LD_LIBRARY_PATH.",
        caught="Prevented by putting Julia's library folder first. Preflight starts Julia under nsys. Also the "
        "message.",
        fix='Use "kind: julia" or "gpuprof exec", or run: export LD_LIBRARY_PATH="$(LD_LIBRARY_PATH= julia -e '
        """'print(joinpath(Sys.BINDIR, Base.LIBDIR, "julia"))'):$LD_LIBRARY_PATH\"""",
    ),
    Entry(
        code="julia-nvtx-crash",
        severity="error",
        blame="job",
        cause="NVTX.jl crashes under a profiler: before 1.0 on Windows, and with CUPTI 13.0.0 on Linux.",
        caught="Versions in the Manifest. Also the message.",
        fix="""Update to CUDA.jl 5.7 and NVTX.jl 1.0 or later (julia -e "using Pkg; Pkg.update()"), or profile """
        "on Linux or WSL.",
    ),
    Entry(
        code="julia-nsys-not-found",
        severity="error",
        blame="job",
        cause="CUDA.jl cannot find the nsys that it runs under.",
        caught="Prevented by setting JULIA_CUDA_NSYS, which doctor probes on Windows and WSL. Also the message.",
        fix='Set JULIA_CUDA_NSYS to the full path of nsys, or start Julia with "gpuprof exec".',
    ),
    Entry(
        code="julia-profile-refused",
        severity="error",
        blame="job",
        cause="CUDA.@profile and nsys disagree about who starts the recording.",
        caught="Prevented by options that suit the CUDA.jl version. Also the message.",
        fix="Use CUDA.jl 5.7 or later, with nsys profile --start-later=true --capture-range=cudaProfilerApi "
        "--capture-range-end=stop.",
    ),
    Entry(
        code="julia-system-library",
        severity="warning",
        blame="job",
        cause="CUDA.jl loaded a library such as cuBLAS from a CUDA module in place of its own.",
        caught="The message.",
        fix="Do not load the CUDA module. Give the full path of nsys in the site's nsys or GPUPROF_NSYS.",
    ),
)
