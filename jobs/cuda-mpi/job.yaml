# MPI + CUDA on two nodes. Each rank launches each of three kernels 50 times.
#   gpuprof submit jobs/cuda-mpi/job.yaml --site slurm --wait
#   gpuprof submit jobs/cuda-mpi/job.yaml --site local --set resources.nodes=1 --wait
name: stencil
workload:
  kind: cuda
  build: make                 # needs nvcc and mpicxx
  command: [./stencil, --steps, 50]
resources:
  nodes: 2
  ranks_per_node: 2
  gpus_per_node: 1
  time: "00:10:00"
# modules: [cuda, openmpi]    # whatever gives nvcc, MPI and nsys on your cluster
env: {OMP_NUM_THREADS: 1}
profile:
  trace: [cuda, nvtx, mpi]
