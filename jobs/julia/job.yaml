# Real kernels from Julia, with no package: 1 fill and 24 axpy on each rank.
name: julia-axpy
workload:
  kind: julia
  script: axpy.jl
  args: [24]
resources:
  gpus_per_node: 1
  time: "00:05:00"
# modules: [julia]
# profile: {capture: cuda-api}    # record the 24 and leave out the set-up
