# Two MPI ranks that need no compiler. They launch kernels if there is a GPU, and mark NVTX ranges either way.
#   gpuprof submit jobs/quickstart/job.yaml --wait
name: quickstart
workload:
  command: [$GPUPROF_PYTHON, quickstart.py]   # gpuprof's own Python, which has mpi4py
resources:
  ranks_per_node: 2
  gpus_per_node: auto
  time: 5m
