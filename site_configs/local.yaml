name: local
description: This machine, with mpiexec for several ranks
scheduler: local
