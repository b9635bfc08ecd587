# Vista, at TACC.
# This config has not been run there. It was written on 2026-12-25 from these sources:
#   TACC/TACC-Docs: docs/hpc/vista.md
# Not verified: the module that gives nsys, whether plain srun starts MPI, DCGM.
name: vista
description: TACC Vista, 1 GH200 a node (not run there)
detect:
  hostname: .*\.vista\.tacc\.utexas\.edu

partition: gh                 # or gh-dev: 2 hours, 8 nodes
gpus_per_node: 1
gpu_request: none             # Vista rejects --gres and --gpus-per-task
launcher: [ibrun]

scratch_dir: $SCRATCH/gpuprof-runs
tmp_dir: /tmp
