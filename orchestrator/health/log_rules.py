"""Messages that name a cause. A new diagnosis is one rule here and one test with the real message."""

from dataclasses import dataclass

from orchestrator.records.finding import Blame, Severity


@dataclass(frozen=True)
class Rule:
    code: str
    pattern: str
    """The stable part of one line, valid for both Python and RE2. The evidence starts where it matches."""
    meaning: str = ""
    severity: Severity | None = None
    blame: Blame | None = None
    fix: str | None = None
    after: str | None = None
    """A pattern that some line of the log must match too, for a message that has other causes."""


_NEWER_NSYS = 'Run "gpuprof nsys install", or load a newer module.'
_TOO_OLD = "This nsys is too old for the driver."
_NO_CUDA = (
    'Run "gpuprof doctor" on that machine to tell it from the program. The usual causes are WSL2 (set '
    'CuptiUseRawGpuTimestamps=false in the file that "nsys -z" names), an old nsys ("gpuprof nsys install"), '
    "and CUDA work in a forked child (pass --trace-fork-before-exec=true)."
)

RULES = (
    # Kernels are missing.
    Rule("kernels-not-traced", r"Unknown (driver|runtime) API function index", _TOO_OLD, fix=_NEWER_NSYS),
    Rule("kernels-not-traced", r"Could not parse \d+ CUPTI activity records", _TOO_OLD, fix=_NEWER_NSYS),
    Rule("kernels-not-traced", r"CUDA injection initialization failed", fix=_NEWER_NSYS),
    Rule("kernels-not-traced", r"Could not locate CUPTI binary", fix=_NEWER_NSYS),
    Rule("nsys-older-than-driver", r"Installed CUDA driver version \([\d.]+\) is not supported"),
    Rule("no-cuda-activity", r"CUDA trace data was not collected", blame="unknown", fix=_NO_CUDA),
    Rule("no-cuda-activity", r"does not contain CUDA (kernel|trace) data", blame="unknown", fix=_NO_CUDA),
    Rule("no-cuda-activity", r"Failed to connect to the application\. Has it", blame="unknown", fix=_NO_CUDA),
    Rule(
        "no-cuda-activity",
        r"(No|Zero) CUDA events (were )?collected|CUDA profiling might have not been started correctly",
        "Healthy reports say this too, of every helper process that does not use CUDA.",
        severity="info",
        blame="unknown",
        fix='Run "gpuprof explain" on the report itself.',
    ),
    Rule("trace-incomplete", r"Number of incomplete CUPTI events dropped: [1-9]"),
    Rule("trace-incomplete", r"Reached the size limit on recording trace events"),
    Rule("trace-incomplete", r"Couldn't allocate CUPTI buff?er"),
    Rule("second-profiler", r"CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"),
    # PyTorch adds "If you see CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, refer to" to every CUPTI error.
    Rule("cupti-refused", r"CUPTI_ERROR_INSUFFICIENT_PRIVILEGES($|[^,]|,[^ ]|, [^r])"),
    Rule("cupti-refused", r"CUPTI_ERROR_VIRTUALIZED_DEVICE_(INSUFFICIENT_PRIVILEGES|NOT_SUPPORTED)"),
    Rule("cupti-refused", r"CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED"),
    Rule("gpu-mode", r"CUDA hardware tracing is not supported on this system", "That is harmless."),
    Rule("driver-broken", r"Failed to initialize NVML: Driver/library version mismatch", severity="warning"),
    # Permissions and counters.
    Rule("counters-refused", r"Insufficient privilege, see \S+ERR_NVGPUCTRPERM"),
    Rule("counters-refused", r"PCI\[[^\]]*\] - Unsupported architecture"),
    Rule("counters-held", r"Already under profiling"),
    Rule("cpu-sampling-blocked", r"Unable to (collect CPU kernel|configure the collection of CPU) IP/backtrace"),
    Rule("cpu-sampling-blocked", r"Failed to create perf event"),
    # Files.
    Rule(
        "shared-tmp-blocked",
        r'Failed to create directory "\S*/nvidia\S*": Permission denied',
        severity="error",
    ),
    Rule("tmpdir-unusable", r'Could not check the validity of the ".*" directory used to store temporary'),
    Rule("tmpdir-unusable", r"boost::filesystem::temp_directory_path"),
    Rule(
        "output-unusable",
        r"std::exception::what: database is locked",
        "That file system lacks the locks that SQLite needs.",
        fix='Export on a local disk and copy the file, or run "gpuprof merge REPORT", which does so.',
    ),
    Rule("report-misplaced", r"Failed to create '.*\.(nsys-rep|qdrep)': (File exists|No such file)"),
    Rule("report-misplaced", r"Substitution error in '.*': Environment variable"),
    # Import, export and stats.
    Rule("importer-broken", r"QdstrmImporter: error while loading shared libraries"),
    Rule("importer-broken", r"The importer binary and its dependencies were not found"),
    Rule("importer-broken", r"Unable to retrieve the importer version"),
    Rule(
        "importer-broken",
        r"Qdstrm version \S+ (is )?not supported",
        fix='Only its own version imports a stream. Run "gpuprof nsys install VERSION", then "gpuprof merge".',
    ),
    Rule("nsys-event-order", r"Wrong event order has been detected", severity="error"),
    Rule(
        "report-unreadable",
        r"Report was created in Nsight Systems version|Exportation error: Version not supported"
        r"""|Can't parse message of type "QuadD""",
        "The report is newer than this nsys.",
        fix='Delete any .sqlite that was left, and export with the nsys that recorded, or "gpuprof nsys install".',
    ),
    Rule("stale-export", r"File is older than input file"),
    Rule("stats-unavailable", r"Report '\w+' could not be found|no such function: median"),
    # Lifetime.
    Rule("killed-while-writing", r"Qdstrm file is incomplete|QuadDCommon::IncompleteFileException"),
    Rule("killed-while-writing", r"Section Table Reference magic number mismatch"),
    Rule("killed-while-writing", r"Exportation error: Cannot read from stream"),
    Rule(
        "killed-while-writing",
        r"srun: forcing job termination",
        "Any nsys that was still writing was killed.",
        severity="warning",
    ),
    Rule(
        "nsys-ended-program",
        r"task[s\d ,-]+: Exited with exit code 143",
        after=r"^\s*(\d+: )?Generated:",
    ),
    Rule("nsys-waits-for-children", r"Waiting for termination of re-parented processes"),
    Rule("capture-never-started", r"No reports were generated"),
    Rule("preload-conflict", r"Failed to probe the process \(sync\)", severity="error"),
    Rule("nsys-internal-error", r"Connection to Agent lost|ConvertGpuTicksToSyncNs"),
    Rule("nsys-missing", r"nsys: (command )?not found|execve\(\): (\S*/)?nsys: No such file", blame="unknown"),
    Rule("nsys-options-rejected", r"unrecognised option '--", after=r"usage: nsys |Try 'nsys "),
    # Julia.
    Rule("julia-library-clash", r"PCRE compilation error: unrecognised compile-time option bit"),
    Rule("julia-nvtx-crash", r"EXCEPTION_ACCESS_VIOLATION.*(nvtx|nvToolsExt)"),
    Rule("julia-nvtx-crash", r"nvtxNameOsThreadA at ", after=r"Segmentation fault"),
    Rule("julia-nsys-not-found", r"Running under Nsight Systems, but could not find the `nsys` binary"),
    Rule("julia-nsys-not-found", r'KeyError: key "_" not found'),
    Rule("julia-profile-refused", r"Configuring is not allowed in this state"),
    Rule("julia-profile-refused", r"The request is not applicable in this state: StopRequest"),
    Rule("julia-profile-refused", r"running under a delayed profiling session which CUDA\.jl cannot activate"),
    Rule("julia-profile-refused", r"The application is already being profiled", severity="warning"),
    Rule("julia-system-library", r"CUDA runtime library \S+ was loaded from a system path"),
)
