# Heat diffusion around a ring, with one segment on each rank's GPU.
# Usage: mpiexec -n 4 julia --project diffusion.jl [STEPS]

using CUDA
using MPI
using NVTX

const CELLS = 1 << 22
const THREADS = 256

function diffuse!(next, u)
    i = (blockIdx().x - 1) * blockDim().x + threadIdx().x + 1
    if i < length(u)
        @inbounds next[i] = u[i] + 0.25 * (u[i-1] - 2u[i] + u[i+1])
    end
    return nothing
end

"Fill the cell at each end from the neighbours. It goes through the host, so any MPI will do."
function exchange!(u, comm)
    rank, ranks = MPI.Comm_rank(comm), MPI.Comm_size(comm)
    left, right = mod(rank - 1, ranks), mod(rank + 1, ranks)
    sent, received = [0.0], [0.0]
    for (from, dest, into, source) in ((2, left, CELLS + 2, right), (CELLS + 1, right, 1, left))
        copyto!(sent, 1, u, from, 1)
        MPI.Sendrecv!(sent, received, comm; dest, source)
        copyto!(u, into, received, 1, 1)
    end
end

function advance!(u, next, steps, comm)
    for _ in 1:steps
        NVTX.@range "exchange" exchange!(u, comm)
        @cuda threads = THREADS blocks = cld(CELLS, THREADS) diffuse!(next, u)
        u .= next
    end
end

function main(steps)
    MPI.Init()
    comm = MPI.COMM_WORLD
    u = CUDA.fill(Float64(MPI.Comm_rank(comm)), CELLS + 2)
    next = copy(u)

    advance!(u, next, 1, comm)  # Compiles the kernels, outside the profile.
    # The region is not synchronised at its end, so without CUDA.@sync its last kernels would be lost.
    CUDA.@profile external = true CUDA.@sync advance!(u, next, steps, comm)

    heat = MPI.Allreduce(sum(@view u[2:end-1]), +, comm)
    MPI.Comm_rank(comm) == 0 && println("Heat for each cell: ", heat / (CELLS * MPI.Comm_size(comm)))
    MPI.Finalize()
end

main(parse(Int, get(ARGS, 1, "200")))
