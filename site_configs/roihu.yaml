# Roihu-GPU, at CSC. Its nodes are ARM: install gpuprof and submit on roihu-gpu.csc.fi.
# This config has not been run there. It was written on 2026-12-25 from these sources:
#   CSCfi/csc-user-guide: docs/apps/nsys.md, docs/apps/julia.md, docs/computing/roihu-disk.md,
#   docs/computing/running/batch-job-partitions.md and example-job-scripts-roihu.md
# Not verified: the MPI family and its flags, DCGM.
name: roihu
description: CSC Roihu-GPU, 4 GH200 a node (not run there)
detect:
  hostname: roihu-gpu-login\d+(\..*)?

# Give your project in the job's resources.account, and /scratch/PROJECT in its output.dir.
partition: gpumedium          # 4 GPUs a job; gputest has 15 minutes on 2 nodes, gpularge up to 10 nodes
gpus_per_node: 4
gpu_request: gres
gpu_type: gh200
cpus_per_rank: 72
srun: [--argos=no]            # CSC requires this for nsys

modules: [cuda]               # gives nsys; Julia jobs add julia, julia-cuda and julia-mpi
