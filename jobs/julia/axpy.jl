# y += a * x on the GPU, through the CUDA driver alone, so that no package is needed.
# Usage: julia axpy.jl [STEPS]

const PTX = raw"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry fill(.param .u64 x, .param .f32 value) {
    .reg .b32 %block, %size, %i;
    .reg .b64 %at;
    .reg .f32 %v;
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %i, %tid.x;
    mad.lo.u32 %i, %block, %size, %i;
    ld.param.u64 %at, [x];
    mad.wide.u32 %at, %i, 4, %at;
    ld.param.f32 %v, [value];
    st.f32 [%at], %v;
    ret;
}

.visible .entry axpy(.param .u64 y, .param .f32 a, .param .u64 x) {
    .reg .b32 %block, %size, %i;
    .reg .b64 %atx, %aty;
    .reg .f32 %va, %vx, %vy;
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %i, %tid.x;
    mad.lo.u32 %i, %block, %size, %i;
    ld.param.u64 %atx, [x];
    ld.param.u64 %aty, [y];
    mad.wide.u32 %atx, %i, 4, %atx;
    mad.wide.u32 %aty, %i, 4, %aty;
    ld.param.f32 %va, [a];
    ld.f32 %vx, [%atx];
    ld.f32 %vy, [%aty];
    fma.rn.f32 %vy, %va, %vx, %vy;
    st.f32 [%aty], %vy;
    ret;
}
"""
const THREADS = 256
const BLOCKS = 16_384
const LENGTH = THREADS * BLOCKS
const Handle = Ptr{Cvoid}

"Call the driver, as in `@driver cuInit(0::Cuint)`, and throw if it fails."
macro driver(call)
    name, arguments = call.args[1], call.args[2:end]
    status = esc(:(@ccall "libcuda.so.1".$name($(arguments...))::Cint))
    :((code = $status) == 0 || error($(string(name)), " failed with CUDA error ", code))
end

function load_kernels(names...)
    device, context, code = Ref{Cint}(), Ref{Handle}(), Ref{Handle}()
    @driver cuInit(0::Cuint)
    @driver cuDeviceGet(device::Ref{Cint}, 0::Cint)
    @driver cuDevicePrimaryCtxRetain(context::Ref{Handle}, device[]::Cint)
    @driver cuCtxSetCurrent(context[]::Handle)
    @driver cuModuleLoadData(code::Ref{Handle}, PTX::Cstring)
    map(names) do name
        kernel = Ref{Handle}()
        @driver cuModuleGetFunction(kernel::Ref{Handle}, code[]::Handle, name::Cstring)
        kernel[]
    end
end

function zeros_on_gpu()
    address = Ref{UInt64}()
    @driver cuMemAlloc_v2(address::Ref{UInt64}, (4LENGTH)::Csize_t)
    @driver cuMemsetD32_v2(address[]::UInt64, 0::Cuint, LENGTH::Csize_t)
    address[]
end

function launch(kernel, arguments...)
    boxes = map(Ref, arguments)
    pointers = Handle[pointer_from_objref(box) for box in boxes]
    GC.@preserve boxes @driver cuLaunchKernel(
        kernel::Handle, BLOCKS::Cuint, 1::Cuint, 1::Cuint, THREADS::Cuint, 1::Cuint, 1::Cuint,
        0::Cuint, C_NULL::Handle, pointers::Ptr{Handle}, C_NULL::Handle,
    )
end

function main(steps)
    fill, axpy = load_kernels("fill", "axpy")
    x, y = zeros_on_gpu(), zeros_on_gpu()
    launch(fill, x, 1.0f0)
    @driver cuCtxSynchronize()

    @driver cuProfilerStart()  # What CUDA.@profile does.
    for _ in 1:steps
        launch(axpy, y, 2.0f0, x)
    end
    @driver cuCtxSynchronize()
    @driver cuProfilerStop()

    result = Vector{Float32}(undef, LENGTH)
    @driver cuMemcpyDtoH_v2(result::Ptr{Float32}, y::UInt64, sizeof(result)::Csize_t)
    all(==(2steps), result) || error("the result is wrong")
    println("Launched 1 fill and $steps axpy; the result is right.")
end

main(parse(Int, get(ARGS, 1, "24")))
