"""gpuprof: profile Julia and CUDA jobs through Slurm. The Python interface is `orchestrator.api`."""

__version__ = "0.1.0"
