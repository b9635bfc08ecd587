"""gpuprof for Python programs and notebooks."""
