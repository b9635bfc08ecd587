"""Every number on which the steps, the causes, the waits or the advice depend, each with its reason.

A share is of the time of all the steps, unless its name or its reason says otherwise. Sizes that only bound a buffer or
lay out the bits of a key are beside their code.
"""

# Sorting events, on the node.
SMALL_COPY_BYTES = 64 << 10  # Up to this size a copy costs its latency, and pinned memory would not help.
SCALAR_BYTES = 16  # A copy of this size to the GPU stores one value, such as a complex double.
MOST_RANGE_VARIANTS = 4  # Up to this many recurring names, such as "phase 1" and "phase 2", are different places.
LEAST_SERIAL_RANGES = 3  # This many names that differ in a number and never recur carry a serial number.
MOST_UNFOLDED_RANGES = 2_000  # Later names lose their numbers at once, so that serial numbers cannot fill the memory.
MOST_RANGE_NAMES = 20_000  # Later names share one place, for the same reason.
LONGEST_RANGE_NAME = 120  # A name has to fit into a sentence.
NARROW_BLOCKS = 8  # A kernel with no more blocks leaves nine tenths of any recent data-centre GPU idle.
SIDE_STREAM_SHARE = 0.9  # A stream with this share of its time in such kernels runs beside the real work.
LEAST_DRIVER_CALLS = 0.1  # A thread with this share of the busiest one's calls may be the one that runs the loop.

# Choosing the main loop. A loop's weight is the mean of its shares of the run's time, launches and kernel time.
LEAST_LOOP_WEIGHT = 0.1  # A lighter loop is set-up or a side task.
RIVAL_LOOP_WEIGHT = 0.7  # Loops with this share of the heaviest one's weight are taken for levels of the same loop.
NEGLIGIBLE_LOOP_TIME = 0.25  # A loop with less of the time than this has no weight, however many launches it has,
NEGLIGIBLE_LOOP_WORK = 0.1  # if it also has less than this share of the launches or of the kernel time.
LEAST_REGULARITY = 0.75  # A loop must have this share of its time in steps that are like their neighbours.
IRREGULAR_STEP = 1.5  # What a step takes beyond this many times its neighbours' is time outside the loop.
NEIGHBOURING_STEPS = 8  # So few neighbours still follow a loop that slowly changes its pace.

# Setting the warm-up and the end apart.
SLOW_START = 1.25  # First steps that take this many times as long as later ones are still warming up.
STALL = 3  # A step that takes this many times as long as usual holds compilation, output or checks.
WARM_UP_STEPS = 5  # Compilation or tuning can come this many steps in.
JUST_COMPILED_NS = 10_000_000  # Loading compiled code and launching it takes a few samples.
STEPS_AFTER_WARM_UP = 32  # A step is compared with the median of this many later ones, so that drift cannot hide it.
HUGE_STALL = 0.25  # A later stall with this share of the time that follows it is set-up after a warm-up loop.
RECURRING_STALL = 0.6  # A later step with this share of a stall's extra time is the same stall, such as a checkpoint.
TRAILING_STEPS = 3  # A loop's kernel or range can appear this often again, after a pause for output or checks.

# Steps from NVTX ranges.
LEAST_RANGE_STEPS = 3  # Fewer repeats cannot show what is usual.
ENOUGH_RANGE_STEPS = 8  # With this many steps an outer loop shows what is steady, and is preferred to an inner one.
MOST_RANGE_CANDIDATES = 12  # Each costs a pass over the ranges, and the step is among those that are open longest.
MOST_RANGE_STAGES = 4  # A range that comes this often for each of another is a step, and the other a rare extra.
STEP_RANGE_COVERAGE = 0.8  # A range that is open for this share of its loop is a whole step, and not one phase.
PHASE_RANGE_COVERAGE = 0.5  # A lone phase that covers less says too little to be preferred to the kernels.
WHOLE_STEP_COVERAGE = 0.95  # A range that is open for this share of each step is too wide to be a place.
NAMED_STEP_COVERAGE = 0.5  # Less is enough for that if its name says "step", "iter", "cycle" or "batch".
WHOLE_STEP_CALLS = 0.9  # With less of the step's calls, the range is long only because it is the slow part.

# Steps from the order of kernels and MPI calls.
LEAST_MARKER_STEPS = 4  # Set-up code often launches a kernel two or three times.
MOST_KERNELS_IN_A_TRIAL = 4  # A convolution that XLA tries out can come with transposes and a reduction.
BURST_GAP = 1.5  # Gaps between a kernel's launches that are this many times the next shorter ones separate bursts.
MOST_MARKERS = 24  # Inner loops of varying length give many markers, and each costs a pass over the events.
MOST_INNER_MARKERS = 4  # This many of the most frequent markers are tried too, even if no other shares their count.
MOST_TURNS = 0.6  # What this share of a loop's turns have is usual, and the others have rare extras.
LEAST_PURITY = 0.2  # If the usual turns of a loop of MPI calls hold less of its calls, they are only a burst.
MOST_SUMS_IN_A_TEST = 10  # More global sums in a row are no test for convergence, but a loop of their own.
STRAY_SHARE = 0.1  # This share of a marker's occurrences, at either end, may belong to other code,
STRAY_TURN = 8  # from which a turn with this many times the usual events separates them.
VOTE_WEIGHT = 0.15  # Twice the markers with one count are worth this much more of the events in usual turns.
LEAST_PATTERNED_TURNS = 32  # Fewer turns can repeat a pattern of sizes by chance.
OUTER_LOOP_RATIO = 1.9  # An outer loop holds at least this many turns of an inner one.
IN_EVERY_STEP = 0.8  # An event that comes this often for each step belongs to the step, and is no rare extra.
FIXED_RATIO = 0.6  # If this share of the outer turns hold equally many inner ones, a counter decides,
RATIO_SLACK = 0.1  # give or take this share, since a rare extra can launch the inner marker too.
MOST_STAGES = 4.5  # Up to this many repeats inside a regular outer loop are stages of one step, as in Runge-Kutta,
LEAST_STEP_EXTRA = 0.1  # if the outer turn adds this share of a stage's events. Less is a variant of the same step.
MOST_SWEEPS = 8.5  # More repeats can be stages if the host does not wait for the GPU between them.
OWN_NAMES = 0.5  # An outer loop with this many kernels or calls of its own for each of the inner one's is a step,
CHEAP_EXTRA = 0.15  # unless a counter starts them, the inner turns wait, and they add less than this of the work.
HOLLOW_LOOP = 0.8  # An inner loop that leaves this share of the work to the outer one is never the step.
PAUSE_SHARE = 0.5  # An outer turn with more of its samples in files or a compiler only interrupts the steps.
FAR_LEVELS = 16  # What comes less often than once in this many steps is surely a rare extra.
MOST_OTHER_COUNTS = 2  # A sentence of doubt has room for this many.
WANTED_COUNT_SLACK = 0.1  # The user's count may leave out a warm-up, and set-up adds a few turns.
SAME_FIRST_KERNEL = 0.95  # An earlier kernel replaces the marker only if it begins this share of the steps.
STEPS_BEFORE_THE_END = 8  # The last step is expected to be as long as the median of this many before it.

# Several turns as one step.
MOST_PARTS = 32  # A step exchanges halos forwards and back with up to six neighbours, for a few fields.
MOST_EVENTS_IN_A_PART = 16  # A turn with more is a step already, and what differs between turns is its input.
ALIKE_NEIGHBOURS = 0.45  # If more of the turns equal the next, the unlike ones are steps with a rare extra.
LEAST_SAMPLES_OF_A_PART = 12  # So many samples of a stack do not fall into every second turn by chance.
OWN_STACK = 0.9  # A part has this share of its stacks' samples, and they are this share of its own.
LONG_PART = 5  # MPI calls with this many times less time between them belong to one exchange.
LONG_PART_QUANTILE = 0.9  # Longer turns are stalls, which would hide the usual long ones.

# Phases.
LEAST_PHASE_SHARE = 0.05  # A further loop with less of the time of the others hardly holds advice worth giving.
OTHER_KIND_OF_STEP = 1.25  # Steps with this many times the events of earlier or later ones are another loop's.
LEAST_PHASE_STEPS = 8  # A further loop with fewer steps is likelier to be a piece of the set-up.
LEAST_WORK_NS = 100_000  # Nor is one of collectives alone with less work in a step, which only keeps the books.
LEAST_NESTED_STEPS = 5  # A loop that comes back in each round shows itself with fewer.
LEAST_NESTED_MPI_STEPS = 16  # MPI has few names, so any exchange of several messages looks like a loop.
MOST_PHASES, MOST_SEARCHES = 8, 16  # These bound the size of a digest and the time to make it,
MOST_ROUNDS = 256  # as this does. With more rounds, the other loop counts as a rare extra of the first.

# The graph of sampled steps.
HANDOVER_CALLS = 3  # A thread that makes this many calls in a row, after as many of another, has taken over from it.
STREAM_WAIT_NS = 20_000  # Work that could have begun this long ago, and follows another stream's so soon, awaited it.
AWAITED_SHARE = 0.1  # A side stream with no more of its time on the critical path runs in the background.
LEAST_GRAPHS, MOST_GRAPHS = 3, 8  # A quick, a usual and a slow stretch are the least that can stand for a phase.
NODES_IN_A_MERGE = 1 << 20  # The ranks of a job share this many nodes, which bounds the time to read their digests.
LEAST_NODES, MOST_NODES = 256, 12_000  # A node takes under ten bytes of a digest, and some microseconds to build.
NODE_OVERRUN = 3  # Steps can be larger than the budget, so graphs are left out of a digest only at this many times it.
MOST_BUILT_NODES = 200_000  # A step with more would take seconds, and gets no graph.
GOOD_REPLAY = 0.03  # A replay that misses the measured step by more gets a caveat.

# Steps from call stacks alone.
LEAST_SAMPLED_STEPS = 6  # A function can come back to a line a few times without holding a loop.
MOST_SAMPLED_LOOPS = 6  # This many of the busiest functions are tried, each with this many of its busiest lines.
BUSY_LINE = 0.2  # A line with less of a step can fall between two samples.
ONE_LINE_LOOP = 0.8  # Beside a line with this share of a loop, the rest of a step can fall between two samples.
SAMPLES_IN_A_STEP = 4  # With fewer, the order of the lines is chance.
WHOLE_STEPS = 0.3  # A gap that is this close to a whole number of steps holds that many.

# The cause and the place of a moment.
TRIVIAL_NS = 10_000  # So little host time is the cost of making a call, and so short a kernel is mostly overhead.
LAUNCH_DISPATCH_NS = 50_000  # Python or Julia may spend this on getting from one launch or readback to the next.
LONGEST_SHORT_GAP_NS = 150_000  # A longer gap is the host's own work, whatever lies on either side of it.
SMALL_KERNEL_GAPS = 2  # A kernel that lasts no more than this many times the gap after it is too small to hide it.
PAGE_FAULT_NS = 50_000  # The driver needs about this long to serve a batch of faults, before their pages move.
EMPTY_KERNEL_NS = 1_000  # A kernel that does nothing takes about this long, which fusing it with another saves.
ENCLOSING_RANGE_EDGES = 3  # A range that holds this many edges of steps encloses the loop, and places nothing.
LEAST_SAMPLES = 3  # Fewer samples do not show how far apart they are.
NEAR_SAMPLE_PERIODS = 2  # A sample says what the thread does for at most this many periods on either side.
QUEUED_NS = 100_000  # Work that was launched longer ago has waited in a queue, and the host has moved on.
RUNNABLE_SHARE = 0.05  # A thread that shares its core is sampled for less of its time, but for at least this much.
AWAKE_SHARE = 1 / 3  # A sleeping thread is not sampled, so samples speak only for time that they cover this much of.

# What a digest keeps, so that its size does not depend on the length of the run.
MOST_POINTS = 256  # Longer runs are followed over time in groups of steps.
MOST_SEGMENTS = 64  # A chart of one step has room for no more.
MOST_COUNTED_ENTRIES = 4096  # Places that first appear after this many go to the rest of their cause.
MOST_KEPT_ENTRIES = 40  # Advice names only the largest few, and the others go to the rest of their cause.
LEAST_KEPT_SHARE = 0.002  # A place with less is a tenth of the least saving that is advised.
MOST_KEPT_STACKS = 8  # For each place. They bound the digest, and the call tree gets the rest as one.
LEAST_STACK_SHARE = 0.001  # A stack with less of the time is kept only if it is its place's largest.
LEAST_POINTS_FOR_OUTLIER = 5  # Among fewer points, the worst cannot be told from the others.
TREND_SHARE = 0.1  # A trend compares this share of the steps at each end of the run,
LEAST_TREND_POINTS = 3  # and at least this many points, so that their median ignores one stall.
QUICK_STEP_QUANTILE = 0.25  # Time beyond that of such a step varies, and so is not part of every step.
CALLS_IN_A_MERGE = 1 << 17  # The ranks of a job share this many logged calls, which bounds the time of the replay.
LEAST_CALLS, MOST_CALLS = 64, 4096  # Each rank still logs a few whole steps, and its digest stays small.
CALL_OVERRUN = 3  # Steps differ in their calls, so a log is cut only at this many times its budget.
OPERATIONS_PER_CALL = 4  # A log has room for this many, since one MPI_Startall can begin several messages.
WORK_PER_CALL = 2  # A log has room for this many pieces of own work, which is enough to place a delay.
MOST_WINDOWS = 8  # A long phase is logged in up to this many windows, so that no passing patch decides.
WINDOW_STEPS, LEAST_WINDOW_CALLS = 8, 256  # A delay takes some steps to spread, so there are fewer rather than shorter.
LEAST_WINDOW_STEPS = 4  # A lone window may overrun the budget to have this many.
UNSAMPLED_END = 0.125  # No window begins in this last part of a phase.
MOST_COLLECTIVES = 32  # A rank keeps the totals of this many kinds of collective, those with most time.
LEAST_LOGGED_HOST_WORK_NS = 10_000  # Shorter host work cannot hide a wait in a library that is not traced.
LOGGED_HOST_WORK_PER_STEP = 8  # Such a wait is among the longest few stretches of a step.
LEAST_LOGGED_WORK_SHARE = 0.005  # Work with less of a step than this is replayed as if it were spread evenly.

# Putting ranks side by side, in the merge.
MOST_LOST_KERNELS = 0.1  # The GPU of a rank that has lost a larger share of its kernels would seem idle.
COMPARABLE_TIME = 0.1  # Without steps a rank is timed with its set-up, so it joins others only if it is this close.
SAME_PHASE = 2.25  # Two ranks' phases are one if they agree in more than two of name, count, length and start.
COMPARABLE_STEP_COUNT = 1 / 3  # A rank whose count is further off runs another loop, and its time is not rescaled.
SAME_WORK = 0.6  # Two windows of a long run are of one kind if they spend this much of their time alike,
SAME_PACE = 1.5  # and the steps of one take no more than this many times as long. A short window is noisy.
MOST_KINDS_OF_WINDOW = 3  # Each kind is analysed on all ranks, so this bounds the merge.
LEAST_KIND_OF_WINDOW = 0.1  # A kind with less of the main kind's time could not change the advice.
MOST_LISTED_STACKS = 200  # The summary lists this many, which is more than a call tree can show.
MOST_PLACES = 20  # The table of time lists this many for each cause, and adds up the rest.

# Matching and replaying calls.
MOST_REPLAYED_CALLS = 1 << 20  # This bounds the replay even where every rank has logged the least that it can.
MESSAGE_LATENCY_NS = 50_000  # A message that takes longer than this and the next number allow was waited for,
SLOWEST_BYTES_PER_NS = 0.1  # even if every rank sees the same. These are the figures of TCP over gigabit Ethernet.
CLOCK_ERROR_NS = 100_000  # Clocks that have been aligned can still differ by this much.
CLOCK_LINKS = 8  # A node's clock is aligned by the steadiest of this many channels,
LEAST_CLOCK_OPERATIONS, CLOCK_OPERATIONS = 4, 64  # over this many of its operations.
CLOCK_FIT = 1.5  # A shift at which the times are within this factor as steady as at the best may be the true one.
LEAST_PAIRED_SHARE = 0.5  # If less of the time in calls is paired, the ranks' totals say more than a replay.
UNEXPLAINED_WAITING = 0.2  # Waiting that no late partner explains gets a caveat from this share.
LEAST_BLOCKED_SEND_NS = 50_000  # A send that waits for less has not waited for its receiver.
EAGER_LIMITS_BYTES = (0, 4096)  # MPI buffers sends up to a size that the trace does not give, so these are tried.
GOOD_FIT = 0.15  # A replay whose waits are within this share of the measured ones needs no further guess.
WHOLE_SAMPLE = 0.95  # A sample with less of the time gets a caveat.
LOCKSTEP = 1.1  # Ranks that wait for each other in every step have step times within this factor.
LEAST_MEETING_STEPS = 4  # In fewer steps, ranks can leave a place together by chance.
LEAST_MEETING_SHARE = 0.02  # The ranks' times in the place must differ by this share of a step for one to be waiting.
MEETING_SPREAD = 0.2  # On one clock, a meeting's ends are spread by less than this share of its starts.
MEETING_JITTER = 0.4  # Without one clock, its ends shift between steps by less than this share of its starts,
LEAST_JITTER_STEPS = 16  # which takes more steps to show.
LEAST_NAMED_WAIT = 0.1  # A call that can wait is taken to do so if the ranks' times in it differ by this share.
LONG_WAIT = 0.25  # A wait with this share of its step's longest can have made the rank late for its next call.
MAIN_SOURCE = 0.25  # A rank that causes this share of another's waiting, and waits less itself, began the delay.
LEAST_WAIT_SHARE = 0.002  # Smaller waits are jitter, and are not listed.
MOST_WAITS, MOST_WAITERS = 100, 64  # These keep the summary of a job of thousands small.

# Late ranks.
LEAST_LATE_SHARE = 0.01  # Equal ranks differ by about this much.
MOST_LATE_GROUPS = 4  # Each group costs a replay, and later ones gain little while the first are late.
RIVAL_LATENESS = 0.8  # A rank with this share of the latest one's excess, in another place, would hide the gain,
RIVAL_GAIN = 4  # so the two are advised together if that saves this many times as much.
EQUAL_RECORDINGS = 0.03  # Ranks whose phases differ by less only count a step more or less as warm-up.
IDLE_PEERS = 0.03  # Peers with this share of a late rank's work only pass messages, so it has the whole job's work,
ONE_TASK_SHARE = 0.9  # unless this share of its excess is in one function, which may be an extra task.
WORKLESS_PEERS = 0.01  # Beside peers with so little, even one function is the job's work.
LEAST_SAMPLED_TASK_NS = 50_000_000  # That is a dozen samples. A peer can seem to lack a shorter function by chance.
PEER_NOISE = 0.75  # Within this share of its peers' own variation, a rank has only had more of the bad steps.
SHARED_GPU_NOISE = 0.15  # Time slices stretch kernels by some percent, and not equally for all ranks on a GPU.
UNPLACED_EXCESS_WEIGHT = 0.1  # A place with a name says more than the rest, so it wins unless it is far smaller.
LEAST_ROTATING_SHARE = 0.04  # The slowest of several equal ranks is always a little behind the middle one.
LEAST_ROTATING_STEPS = 3  # Ranks take turns only if one is late in this many steps,
ROTATING_STEP_SHARE = 0.25  # and in this share of them, since rare stalls are chance,
MOST_TURNS_OF_ONE_RANK = 0.75  # and if no rank has more of the turns than this, which would make it a late rank.

# Collectives that are slower than their peers.
LEAST_BANDWIDTH_BYTES = 64 << 10  # A smaller collective costs its latency, and says nothing about a link.
LEAST_COMPARED_COLLECTIVES = 4  # The first few can include setting up the connections.
SLOW_COLLECTIVE = 0.4  # Different algorithms reach bandwidths within a factor of two or so of each other.
LEAST_SLOW_COLLECTIVE_SHARE = 0.01  # One that takes less time is not worth a finding.
MOST_LISTED_COLLECTIVES = 200  # This keeps the summary of a job of thousands small.

# Steps that differ from the others.
LEAST_RARE_STEPS = 3  # Fewer do not show how often they come.
RARE_STEP_SLACK = 0.25  # One that is further off the usual distance is of another kind.
LEAST_RARE_SHARE = 0.03  # What they add must be this share, or it is not worth a sentence.

# Steps that slow down.
LEAST_DRIFT_STEPS = 12  # Fewer steps do not have an early part and a late part to compare.
LEAST_DRIFT = 0.05  # Clocks and caches change a step by a few percent.
DRIFT_NOISE = 3  # The growth must be this many times the usual difference between neighbouring steps.
DRIFT_SMOOTHING_POINTS = 5  # A running median over this many points removes single stalls.
OPENING_SHARE, LEAST_OPENING_POINTS = 0.05, 5  # The early pace comes from so little that the drift has not begun.
CLOSING_SHARE, LEAST_CLOSING_POINTS = 1 / 6, 4  # All of this last part must be slower, or it was a passing patch.
LATER_DRIFT = 0.3  # Steady growth has half of itself in the later part of a run. With less than this, steps settle.
LASTING_DRIFT_NS = 2_000_000_000  # Another program can take a core for a second or so.
DRIFT_ONSET = 0.1  # The drift begins where steps last exceeded the early pace by less than this share of the growth.
OWN_DRIFT = 0.25  # A rank with this share of the growth outside its waits is slowing down itself.

# What is worth advice.
LEAST_SAVING = 0.02  # A smaller gain would be lost in the noise between runs.
LARGE_CAUSE = 0.2  # A cause with this share gets advice, or a sentence on why it has none.
LEAST_RUN_NS = 10_000_000  # Without steps, a shorter trace says little about a program.
LEAST_EVENTS_WITHOUT_STEPS = 50  # Every program allocates, copies and pauses a few times while it sets up.
LARGE_ONE_OFF = 0.1  # A single slow step is taken for chance unless it has this share.
MANY_IN_A_STEP = 3  # Fewer launches or readbacks in a step leave little to batch.
SHORT_STEPS_SHARE = 0.25  # Where they take this share, the steps are tiny and can be batched with each other,
LEFT_AFTER_BATCHING = 0.1  # which leaves at most this share of them.
LEAST_OUTPUT_SHARE = 0.05  # Every program on CPUs has to write something.
MOST_HOST_PLACES = 5  # Host work in further places is advised together.
LEAST_SCATTERED_SAVING = 0.1  # Many short gaps have no single fix, so they must add up to more.
RESTART_NS = 500_000  # A traced PyTorch or JAX needs some hundred microseconds to get an idle GPU going again.
FEW_KERNELS = 200  # In a step with fewer, torch.compile's own work in each call takes much of what it saves.
KERNELS_FOR_A_GRAPH = 10  # Launching a graph takes as long as launching a few kernels.
LEAST_OVERLAPPED_COPY_BYTES = 256 << 10  # A smaller copy is over before a second stream would gain anything.
BUSY_GPU_SHARE = 0.7  # With kernels running for this share, they are what is left to improve.

# What the advice names.
AFFECTED_RANK = 0.25  # A rank with this share of the worst rank's cost has the same problem.
NAMED_PLACES = 3  # A sentence has room for this many places,
NAMED_PLACE_SHARE = 0.1  # each with at least this share of the cost.
UNPLACED_COST_WEIGHT = 1e-3  # Advice must point somewhere, so almost any place with a name beats the rest.
ONLY_RANK_SHARE = 0.1  # A late rank is alone in a place if its peers spend less there than this share of its excess.
ONE_PLACE_SHARE = 0.7  # A delay with this share in one place is said to be in that place.
ONCE_A_STEP = (0.7, 1.5)  # A mean count within these limits is called "once a step".

# The gain without a profiler. An error is the least and the most that a fix saves, as multiples of what its model says.
TRACING_SLOWDOWN = 1.6  # Programs that are bound by their launches took about this many times as long under nsys,
TRACING_SLOWDOWN_RANGE = (1.25, 2.2)  # from a loop in C to PyTorch. docs/performance.md has the measurements.
IN_STEP_SHARE = 0.9  # A host that seems to work for this share of the time, beside a GPU as busy, is waiting for it.
USUAL_ERROR = (0.85, 1.25)  # Most planted slowdowns saved about this much of the time that the trace showed.
BATCHING_ERROR = (0.6, 1.25)  # A graph or a compiler seldom takes in every launch.
OVERLAP_ERROR = (0.5, 1.05)  # Some of the work depends on the data, and so cannot hide its transfer.
ADVICE_TOGETHER = 3  # The summary says what this many pieces of advice would gain together.

# Patterns. The figures of each one's model are in its module.
MORE_WORKERS, FIRST_WORKERS = 2, 8  # The fixes make a loader that has workers, or has none, this many times as fast.
LEAST_MODELLED_SAVING = 0.1  # A smaller gain in kernels is within the model's own error.
LEAST_TF32_PEAK = 4  # Where TF32's peak is fewer times that of single precision, real products gain little.
SMALL_PRODUCT_NS = 15_000  # A product this short is bound by latency, in any precision.
LEAST_CHAIN = 3  # Fewer elementwise kernels in a row move little more than one fused kernel would.
LEAST_OPTIMIZER_KERNELS = 24  # With fewer in a step, an optimizer has next to no tensors.
LONG_KERNEL_NS = 30_000  # A shorter kernel of a few blocks may have no more work to spread.
SMALL_GRID_SHARE = 1 / 3  # With blocks for more of the multiprocessors, a kernel may already fill the memory's bus.
ENOUGH_THREADS = 1024  # On a multiprocessor. Half of its places usually hide the waits for memory.
FEW_THREADS = 256  # With at most these, each of its four schedulers has two warps to choose from.
LIGHT_KERNEL_REGISTERS = 64  # A thread with no more than these can have few loads in flight.
FEW_BLOCKS = 4  # Where a multiprocessor holds more, a last wave adds under a tenth to the busiest one's blocks.
LEAST_HOST_COMPUTATION = 0.25  # Of the time of the copies beside it. Less may only be freeing their buffers.
LEAST_ROUND_TRIPS = 3  # Without steps, data that returns to the GPU less often may belong to separate problems.
SAME_ARRAY_SIZE = 1.05  # Copies whose sizes are within this factor can be of one array, with and without its edge.
FASTEST_BYTES_PER_NS = 50  # No message between hosts is quicker.

# NVML's readings of the whole job. These come from reasoning about the readings, and none from a real GPU's.
LEAST_WATCHED_S = 20  # A shorter job may have ended before it came to its GPUs.
LEAST_ANSWERED = 0.8  # With readings in fewer of its seconds, too much of a GPU's time is unknown.
LEAST_READINGS = 4  # A reading can cover as little as a sixth of its second, so fewer could be chance.
SHARED_READINGS = 0.1  # A second process in fewer readings may be a rank that the sampler did not know yet.
THROTTLED_SHARE = 0.1  # Of a GPU's busy readings. NVML also reports a slowdown for a moment whenever clocks change.
LOWER_CLOCK = 1.1  # Healthy GPUs of one model differ by some percent under the same power cap.
CLOCK_EXPLAINS = 0.5  # A low clock is the reason only if it makes up this much of the slowness, on a logarithmic scale.
LEAST_GROWTH_S = 60  # In a shorter job, memory that grows is still being set up.
GROWTH_PARTS = 5  # The peak of the memory has to rise in each of this many parts of the job's second half,
STEADY_GROWTH = 0.4  # by more than this share of the mean rise. A cache that levels off rises less and less.
FULL_WITHIN = 2  # Growth matters if it fills the GPU within this many more of the job's lengths.
FULL_MEMORY = 0.95  # A GPU with this share of its memory in use can refuse the next large array.
WINDOW_EDGE_S = 1  # nsys starts and stops within about this long of a window's ends, so those readings are mixed.
WINDOW_PAUSE_S = 2  # The program stands still for this long after each window.
BESIDE_WINDOW_S = 5  # A window is compared with this much on each side, which is near enough to be the same phase.
LEAST_DIP = 0.1  # In a dip, utilisation is lower than on both sides by this much,
DIP_SHARE = 0.25  # and by this share of theirs.
DIPPING_WINDOWS = 0.75  # If this share of the windows are dips, tracing is the cause and not the job's own rhythm.
LEAST_STRETCH_S = 16  # Over less time, utilisation shows single steps and not a phase of the job.
OTHER_UTILISATION = 0.25  # Stretches whose utilisation differs by this much do different things.
UNSEEN_SHARE = 0.25  # With this share of the job unlike any window, the advice may miss its largest cost.
