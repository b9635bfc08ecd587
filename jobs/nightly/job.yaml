# A nightly benchmark of the MPI + CUDA example: two sizes, five repeats of each, and a gate.
#   gpuprof submit jobs/nightly/job.yaml --site slurm --wait
#   gpuprof schedule jobs/nightly/job.yaml --site slurm --at 02:30 --update "git pull --ff-only"
#   gpuprof history stencil-nightly --site slurm
name: stencil-nightly
workload:
  workdir: ../cuda-mpi
  build: make                 # each cell builds in its own copy of the folder
  command: [./stencil, --steps, 200]
resources:
  ranks_per_node: 1
  gpus_per_node: 1
  time: 10m
matrix:
  resources.nodes: [1, 2]
repeats: 5
warmup: 1
sweep:
  max_parallel: 2
  scaling: weak               # every rank has the same number of cells
  unprofiled: true            # one more run, to measure the profiler's overhead
gate:
  threshold: 5%
output:
  keep_reports: on-problem    # history needs no reports
# notify:
#   mail: team@example.org
