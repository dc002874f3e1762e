"""The layouts that Python and generated code share. Each number is the index of a 64-bit word."""

NEVER = 2**63 - 1


class Block:
    """What one run needs. A kernel is `void kernel(Block *, CallWords *)`."""

    STAGES = 0  # the first of the records that `StageWords` describes
    CODE = 1
    POOL = 2
    HELPERS = 3  # how many workers would be of use
    DEADLINE = 4  # nanoseconds on the monotonic clock, or 0
    TIMINGS = 5  # null, or nanoseconds for each job, to which the calling thread's calls are added
    STATUS = 6
    CURSOR = 7  # the stage that `resume` starts from
    SLICE = 8  # nanoseconds after which to pause, or 0
    PAUSE_AT = 9  # when that is; 0 until the run has done enough work to look at the clock
    FAULT = 10  # the words of a `Fault`
    LOOP_TIMEOUT = 15  # nanoseconds that a WHILE may take, or 0
    LOOP_EXPIRY = 16  # when that is: 0 as the loop starts, and NEVER outside it
    UNKNOWNS = 17  # where the value of each unknown is
    ROOMS = 18  # where the bytes that each slot holds are; if too few, minus the bytes that it needs
    MEASURE = 19  # which measure's requirement was unmet
    BASES = 20  # the address of each slot


class Slot:
    ARENA = 0
    # The inputs, then the outputs. After them come the ports of loops and the slots that grow, and last one
    # for each constant.
    ARGUMENTS = 1


class RunStatus:
    BAD_INDEX = 1
    LATE = 2
    PAUSED = 3
    CRAMPED = 4  # a slot must grow, and the stage then be run again
    UNMET = 5  # the sizes are not as the code requires
    LOOP_LATE = 6


class StageWords:
    TASKS = 0  # 0 ends the run
    CYCLES = 1  # an estimate, which decides only how often the clock is read
    STARTS = 2  # for each task, as words from the first stage


class CallWords:
    """A task is a list of these, ended by a length of 0."""

    LENGTH = 0
    KERNEL = 1  # bytes from the start of the code
    JOB = 2
    ROWS = 3  # the first, and one past the last
    TARGET = 3  # for a kernel that steers: the stage to jump to, or the number of its measure
    COLUMNS = 5
    POINTERS = 7  # a slot and an offset in bytes, for each


class Pool:
    SIZE = 0
    FUTEX_NUMBER = 1
    WORK = 2  # the function that a worker runs
    # The C library's functions of these names follow.
    FUNCTIONS = ("syscall", "sched_yield", "clock_gettime", "pthread_create")
    FIRST_FUNCTION = 3
    WORKERS = 16


class Worker:
    """The state shares a cache line with what a task needs. Who owns the worker has a line of its own."""

    STATE = 0
    BLOCK = 1
    TASK = 2
    POOL = 3
    HIRED = 16
    THREAD = 17
    WORDS = 32
