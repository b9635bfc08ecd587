name: slurm
description: Any Slurm cluster, with its default partition and account
scheduler: slurm
