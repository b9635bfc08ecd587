"""Starting processes inside an allocation: one on each node, or one for each rank."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.spec.job import Resources
from orchestrator.spec.site import Site

_FOR_EACH_TASK = (
    *("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK"),
    *("SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_NTASKS_PER_GPU"),
)
_TASK_FLAGS = ("--gpus-per-task=", "--gpu-bind=", "--cpus-per-task=", "--label", "--output=", "--input=")
_OPEN_MPI_HERE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # nsys's threads would share the rank's one core.
    "OMPI_MCA_plm": "isolated",  # Needs no ssh.
    "OMPI_MCA_ras": "^slurm",
}


@dataclass(frozen=True)
class Allocation:
    site: Site
    resources: Resources

    @property
    def uses_srun(self) -> bool:
        """Whether srun starts the ranks."""
        return self.site.scheduler == "slurm" and not self.site.launcher

    def node_step(self, command: Sequence[str]) -> list[str]:
        """One process on each node, beside other steps, that sees all of the node's share of the job."""
        if self.site.scheduler == "local":
            return list(command)
        flags = [flag for flag in self._user_flags() if not flag.startswith(_TASK_FLAGS)]
        return [*self._srun(1), *flags, "--mpi=none", "--cpu-bind=none", *command]

    def node_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if name not in _FOR_EACH_TASK}

    def rank_step(
        self, command: Sequence[str], mpi: str | None = None, env: Mapping[str, str] | None = None
    ) -> list[str]:
        """The launch line of the ranks. `mpi` is srun's plugin, where the site names none."""
        resources = self.resources
        if self.site.launcher:
            sizes = {
                "ranks": resources.ranks,
                "nodes": resources.nodes,
                "ranks_per_node": resources.ranks_per_node,
            }
            return [*(_filled(word, sizes) for word in self.site.launcher), *command]
        if self.site.scheduler == "local":
            return [*self._local_launcher(os.environ if env is None else env), *command]
        plugin = self.site.mpi or mpi
        cpus = resources.cpus_per_rank or self.site.cpus_per_rank  # Since 22.05, srun does not inherit it.
        return [
            *self._srun(resources.ranks_per_node),
            *([f"--mpi={plugin}"] if plugin else []),
            *([f"--cpus-per-task={cpus}"] if cpus else []),
            *self._user_flags(),
            *command,
        ]

    def rank_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """The launcher's environment. The user's own settings win."""
        if self.site.scheduler == "local":
            return _OPEN_MPI_HERE | dict(env)
        return {"SLURM_OVERLAP": "1"} | dict(env)  # For the srun inside an mpirun.

    def _srun(self, tasks_per_node: int) -> list[str]:
        nodes = self.resources.nodes
        sizes = [
            f"--nodes={nodes}",
            f"--ntasks={nodes * tasks_per_node}",
            f"--ntasks-per-node={tasks_per_node}",
        ]
        # One task's end must not end the others, which may still be writing their reports.
        return ["srun", "--overlap", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", *sizes]

    def _user_flags(self) -> list[str]:
        return [*self.site.srun, *self.resources.srun]

    def _local_launcher(self, env: Mapping[str, str]) -> list[str]:
        ranks = self.resources.ranks
        if ranks == 1:
            return []
        # The mpich wheel puts its mpiexec beside this Python.
        folders = os.pathsep.join([env.get("PATH", os.defpath), str(Path(sys.executable).parent)])
        if mpiexec := shutil.which("mpiexec", path=folders):
            return [mpiexec, "-n", str(ranks)]
        loop = 'for rank in $(seq 0 $(($0 - 1))); do GPUPROF_PLAIN_RANK=$rank "$@" & done; wait'
        return ["sh", "-c", loop, str(ranks)]


def _filled(word: str, values: Mapping[str, int]) -> str:
    for name, value in values.items():
        word = word.replace(f"{{{name}}}", str(value))
    return word
