"""How many kernels survive a time limit and an MPI abort, under gpuprof and under plain nsys.

Run it on a Slurm login node with nvcc and Open MPI, in an empty folder that the nodes share:

    python benchmarks/endings.py --nsys PATH [--repeats 3] [--disable-fixes abort-delay]
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KERNELS = 160_000
RANKS = 2
GPUPROF = [sys.executable, "-m", "orchestrator"]


def kernels_by_rank(summary: str) -> list[int]:
    counts = [rank["kernel_count"] or 0 for rank in json.loads(summary)["ranks"]] if summary else []
    return counts + [0] * (RANKS - len(counts))


def with_gpuprof(ending: str, name: str, nsys: str, disabled: str) -> list[int]:
    spec = {
        "workload": {"command": ["./launches", KERNELS, ending]},
        "resources": {"nodes": RANKS, "exclusive": True, "time": "1m" if ending == "hang" else "5m"},
        "disable_fixes": disabled,
    }
    Path(f"{name}.yaml").write_text(json.dumps(spec))
    Path("site.yaml").write_text(json.dumps({"mpi": "pmix", "nsys": nsys}))
    submit = ["submit", f"{name}.yaml", "--site", "site.yaml", "--out", name, "--wait", "--json"]
    done = subprocess.run([*GPUPROF, *submit], capture_output=True, text=True)
    return kernels_by_rank(done.stdout or sys.exit(f"{name} gave no summary: {done.stderr}"))


def with_plain_nsys(ending: str, name: str, nsys: str, _: str) -> list[int]:
    Path(name).mkdir()
    profile = [nsys, "profile", "-t", "cuda,nvtx,mpi", "-s", "none", "-o", f"{name}/rank%q{{SLURM_PROCID}}"]
    line = shlex.join(["srun", "--mpi=pmix", "-K0", *profile, "./launches", str(KERNELS), ending])
    sizes = [f"--nodes={RANKS}", "--ntasks-per-node=1", "--gpus-per-node=1", "--exclusive", "--time=1"]
    sbatch = ["sbatch", "--wait", *sizes, f"--output={name}/log", f"--wrap={line}"]
    done = subprocess.run(sbatch, capture_output=True, text=True)
    if not Path(name, "log").exists():  # Keeping nothing must not be mistaken for running nothing.
        sys.exit(f"{name} never ran: {done.stderr}")
    reports = map(str, Path(name).glob("*.nsys-rep"))
    return kernels_by_rank(
        subprocess.run([*GPUPROF, "merge", *reports, "--json"], capture_output=True, text=True).stdout
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nsys", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--endings", nargs="+", default=["hang", "abort"], help="hang runs into the time limit")
    parser.add_argument("--disable-fixes", default="", help="for gpuprof's runs")
    options = parser.parse_args()
    source = Path(__file__).with_name("launches.cu")
    subprocess.run(["nvcc", "-arch=native", "-ccbin", "mpicxx", source, "-o", "launches"], check=True)

    def measure(ending: str, tool: str) -> str:
        run = with_gpuprof if tool == "gpuprof" else with_plain_nsys
        repeats = range(options.repeats if ending == "abort" else 1)
        counts = [run(ending, f"{tool}-{ending}-{n}", options.nsys, options.disable_fixes) for n in repeats]
        kept = statistics.median(map(min, counts))
        return f"{ending:6}{tool:8} worst rank keeps {kept:,.0f} of {KERNELS:,} ({kept / KERNELS:.0%}); runs: {counts}"

    cases = [(ending, tool) for ending in options.endings for tool in ("gpuprof", "nsys")]
    with ThreadPoolExecutor(len(cases)) as pool:
        print(*pool.map(lambda case: measure(*case), cases), sep="\n")


if __name__ == "__main__":
    main()
