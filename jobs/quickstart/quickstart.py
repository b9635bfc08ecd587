"""A small MPI program to profile. It reaches CUDA through ctypes, so it needs no compiler."""

import ctypes
import os
import sys
import time

import nvtx

# nsys's MPI tracing crashes unless it can see MPI's symbols, and with MPICH mpi4py would keep them to itself.
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
from mpi4py import MPI  # noqa: E402

STEPS = 50
CELLS = 1 << 22
KERNEL = """
.visible .entry {name}(.param .u64 data) {{
    .reg .u32 %block, %thread; .reg .u64 %at, %offset; .reg .f32 %x;
    ld.param.u64 %at, [data];
    mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x;
    mad.lo.u32 %thread, %block, 256, %thread;
    mul.wide.u32 %offset, %thread, 4; add.u64 %at, %at, %offset;
    ld.global.f32 %x, [%at]; {operation}; st.global.f32 [%at], %x;
    ret;
}}"""
OPERATIONS = {"heat": "add.f32 %x, %x, 1.0", "relax": "sqrt.rn.f32 %x, %x"}


class Gpu:
    def __init__(self) -> None:
        """Raises OSError where there is no GPU."""
        self._cuda = ctypes.CDLL("libcuda.so.1")
        context, module, self._data = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._call("cuCtxSetCurrent", context)
        kernels = "".join(KERNEL.format(name=name, operation=text) for name, text in OPERATIONS.items())
        ptx = f".version 6.0\n.target sm_50\n.address_size 64\n{kernels}"
        self._call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
        self._kernels = [ctypes.c_void_p() for _ in OPERATIONS]
        for kernel, name in zip(self._kernels, OPERATIONS, strict=True):
            self._call("cuModuleGetFunction", ctypes.byref(kernel), module, name.encode())
        self._call("cuMemAlloc_v2", ctypes.byref(self._data), ctypes.c_size_t(4 * CELLS))
        self._call("cuMemsetD32_v2", self._data, 0, ctypes.c_size_t(CELLS))

    def step(self) -> None:
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(self._data))
        for kernel in self._kernels:
            self._call("cuLaunchKernel", kernel, CELLS // 256, 1, 1, 256, 1, 1, 0, None, arguments, None)
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._cuda, function)(*arguments):
            raise OSError(f"{function} returned {status}")


def main() -> None:
    try:
        gpu: Gpu | None = Gpu()
    except OSError:
        gpu = None
    world, total = MPI.COMM_WORLD, bytearray(8)
    for _ in range(STEPS):
        with nvtx.annotate("compute"):
            gpu.step() if gpu else time.sleep(0.002)
        with nvtx.annotate("exchange"):
            world.Barrier()
            world.Allreduce(MPI.IN_PLACE, [total, MPI.DOUBLE])
    print(f"rank {world.rank} of {world.size} launched {STEPS * len(OPERATIONS) if gpu else 0} kernels")


main()
