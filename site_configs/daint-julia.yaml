# Daint, on CSCS Alps, with the Julia uenv.
# This config has not been run there. It was written on 2026-12-25 from these sources:
#   eth-cscs/cscs-docs: docs/software/prgenv/julia.md, and those of daint.yaml
name: daint-julia
description: Daint with the Julia uenv (not run there)
extends: daint
uenv:
  image: julia/25.5:v1
  view: juliaup               # run "juliaup" in it once, to install Julia
