"""Everything that gpuprof stores, and the run folder that holds it."""
