# Leonardo Booster, at CINECA.
# This config has not been run there. It was written on 2026-12-25 from these sources:
#   WarpX: Tools/machines/leonardo-cineca/, Docs/source/install/hpc/leonardo.rst (third party)
#   ENCCS/vasp-best-practices (third party)
# Not verified: CINECA's own pages, the modules' versions, the Julia module, DCGM.
name: leonardo
description: CINECA Leonardo Booster, 4 A100 a node (not run there)
detect:
  hostname: .*\.leonardo\.local

# Give your project in the job's resources.account, and "qos: boost_qos_dbg" for a short test.
partition: boost_usr_prod
gpus_per_node: 4
gpu_request: gres
cpus_per_rank: 8

modules: [cuda]               # add the MPI that your program was built with, such as openmpi

scratch_dir: $CINECA_SCRATCH/gpuprof-runs     # purged after 40 days
