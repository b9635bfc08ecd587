# Install and precompile the active project. gpuprof runs this once, so that the ranks need not race to.

const NO_NETWORK = r"could not (download|resolve|connect)|failed to (clone|connect|resolve)|unable to (automatically )?(download|install)|network is unreachable|timed out|RequestError"i
const NEEDS_DOWNLOAD = Regex("no registries|to be registered|no known versions|" * NO_NETWORK.pattern, "i")

function stop(message)
    println(stderr, "gpuprof: ", message)
    exit(1)
end

has_registry(depot) = isdir(joinpath(depot, "registries")) && !isempty(readdir(joinpath(depot, "registries")))

"Call `f` without the network if it can be. With no registry, Pkg fetches one even when it needs none."
function sparing_the_network(f)
    any(has_registry, DEPOT_PATH) && return f()
    registries = copy(Pkg.Registry.DEFAULT_REGISTRIES)
    try
        empty!(Pkg.Registry.DEFAULT_REGISTRIES)
        return withenv(f, "JULIA_PKG_SERVER" => "")
    catch error
        occursin(NEEDS_DOWNLOAD, sprint(showerror, error)) || rethrow()
    finally
        append!(Pkg.Registry.DEFAULT_REGISTRIES, registries)
    end
    f()
end

function prepare(project)
    try
        sparing_the_network(() -> withenv(Pkg.instantiate, "JULIA_PKG_PRECOMPILE_AUTO" => "0"))
    catch error
        reason = sprint(showerror, error)
        println(stderr, reason)
        occursin(NO_NETWORK, reason) || stop("Julia could not instantiate $project; the reason is above.")
        install = Base.shell_escape_posixly("julia", "--project=$(dirname(project))", "-e", "using Pkg; Pkg.instantiate()")
        stop("""Julia has packages to download, and $(gethostname()) has no network to fetch them from.
                Install them on a login node, with the job's modules and depot, then submit again:
                  JULIA_PKG_PRECOMPILE_AUTO=0 $install""")
    end
    try
        sparing_the_network(Pkg.precompile)
    catch error
        println(stderr, sprint(showerror, error))
        stop("Julia could not precompile $project; the reason is above.")
    end
end

let project = Base.active_project()
    if project === nothing || !isfile(project)
        # Julia's default environment has no file until a package is added to it.
        Base.JLOptions().project == C_NULL || stop("There is no Project.toml for the job's project ($project).")
    elseif occursin(r"^\s*(\[deps\]|uuid\s*=)"m, read(project, String))
        "@stdlib" in LOAD_PATH || push!(LOAD_PATH, "@stdlib")
        @eval import Pkg  # Not at the top: it takes a second, and a project with no packages needs none of it.
        Base.invokelatest(prepare, project)
    end
end
