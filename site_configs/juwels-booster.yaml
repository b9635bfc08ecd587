# JUWELS Booster, at the Jülich Supercomputing Centre.
# This config has not been run there. It was written on 2026-12-25 from these sources:
#   FZJ-JSC/tutorial-multi-gpu: .etc/common-env/jsccourse-bashrc.sh, modules.sh and the Makefiles
#   https://apps.fz-juelich.de/jsc/hps/juwels/batchsystem.html (an excerpt)
# Not verified: the Julia module, the development partition, $SCRATCH, and overlapping steps under psslurm,
# which the nodes run in place of slurmd.
name: juwels-booster
description: JSC JUWELS Booster, 4 A100 a node (not run there)
detect:
  env: {SYSTEMNAME: juwelsbooster}

# Give your compute project in the job's resources.account.
partition: booster
gpus_per_node: 4
gpu_request: gres
sbatch: [--disable-dcgm]
srun: [--cpu-bind=sockets]

modules:
  - Stages/2025
  - GCC/13.3.0
  - CUDA/12
  - OpenMPI/5.0.5
  - MPI-settings/CUDA
  - Nsight-Systems/2025.3.1
mpi_impl: openmpi
