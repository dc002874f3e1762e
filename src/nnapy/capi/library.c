/* The C half of libneuralnetworks.so: it starts or joins Python, and keeps calls away from one that is unfit.
 *
 * cffi generates the callbacks, but its own start-up code is not used. That answers 0, which is NO_ERROR,
 * after a failure, and its lock spins for ever in another version of Python, or in 3.11 beside PyTorch.
 */
#define _CFFI_NO_LIMITED_API
#include "module.c"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "NeuralNetworksExtensions.h"
#include "settings.h"
#include "sharedmem.h"

#define EXPORTED __attribute__((visibility("default")))
#define BUILT_FOR Py_STRINGIFY(PY_MAJOR_VERSION) "." Py_STRINGIFY(PY_MINOR_VERSION)

#define PATIENCE_AT_EXIT_MS 1000

static _Atomic enum { UNSTARTED, RUNNING, EXITING, STOPPED, BROKEN } state;
static char why_broken[PATH_MAX + 256];
static bool loaded_into_python;
static pid_t starting_process; /* 0 unless the library started Python. */
static pthread_t exiting_thread;
static _Atomic int calls_in_python;

#define BREAK_DOWN(...) (snprintf(why_broken, sizeof why_broken, __VA_ARGS__), state = BROKEN)

/* A host's own Python comes first in the search for symbols, so this asks that one if there is one. */
__attribute__((constructor)) static void check_python(void) {
    const char* version = Py_GetVersion();
    loaded_into_python = Py_IsInitialized();
    if (strncmp(version, BUILT_FOR ".", strlen(BUILT_FOR ".")) != 0)
        BREAK_DOWN("the library was built for Python " BUILT_FOR ", but this process has Python %.*s: "
                   "run `nnapy capi build` with that one",
                   (int)strcspn(version, " "), version);
}

/* Lets other threads' calls end before what they use is destroyed. One may be waiting for ever. */
static void begin_exit(void) {
    exiting_thread = pthread_self();
    state = EXITING;
    for (int waited = 0; calls_in_python > 0 && waited < PATIENCE_AT_EXIT_MS; waited++) usleep(1000);
}

static PyObject* on_host_python_exit(PyObject* Py_UNUSED(self), PyObject* Py_UNUSED(arguments)) {
    PyThreadState* thread = PyEval_SaveThread();
    begin_exit();
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static void on_python_finalized(void) { state = STOPPED; }

/* Finalizing Python would fail the destructors that have yet to run, so only its exit handlers are run. */
static void on_process_exit(void) {
    if (state != RUNNING) return;
    begin_exit();
    if (getpid() != starting_process) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyRun_SimpleString("import atexit; atexit._run_exitfuncs()");
    PyGILState_Release(gil);
}

/* A child must not inherit a GIL that another thread holds. When Python itself forks, it sees to that. */
static _Thread_local bool forking_from_c;

static void before_fork(void) {
    forking_from_c = starting_process && state == RUNNING && !PyGILState_Check();
    if (!forking_from_c) return;
    PyGILState_Ensure();
    PyOS_BeforeFork();
}

static void after_fork_in_parent(void) {
    if (!forking_from_c) return;
    PyOS_AfterFork_Parent();
    PyGILState_Release(PyGILState_UNLOCKED);
}

static void after_fork_in_child(void) {
    calls_in_python = 0;
    if (!forking_from_c) return;
    PyOS_AfterFork_Child();
    PyEval_SaveThread(); /* Keeps this thread's state, which is now the interpreter's only one. */
}

/* The Python that built the library, whatever PATH and PYTHONHOME say, leaving the host's locale alone. */
static PyStatus initialize_python(void) {
    PyPreConfig preconfig;
    PyPreConfig_InitIsolatedConfig(&preconfig);
    preconfig.isolated = 0;
    preconfig.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&preconfig);
    if (PyStatus_Exception(status)) return status;

    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.isolated = 0;
    config.user_site_directory = 1;
    config.buffered_stdio = 0;
    status = PyConfig_SetBytesString(&config, &config.executable, PYTHON_EXECUTABLE);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

static void start_own_python(void) {
    if (access(PYTHON_EXECUTABLE, X_OK) != 0) {
        BREAK_DOWN("cannot start Python: %s: %s", PYTHON_EXECUTABLE, strerror(errno));
        return;
    }
    /* Extension modules expect libpython's symbols to be global, even if we were opened with RTLD_LOCAL. */
    dlopen(PYTHON_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    PyStatus status = initialize_python();
    if (PyStatus_Exception(status)) {
        BREAK_DOWN("cannot start Python (%s): %s", PYTHON_EXECUTABLE,
                   status.err_msg ? status.err_msg : "it exited");
        return;
    }
    /* The first import of this module takes Ctrl-C from the host, so get that over with and give it back. */
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    PyRun_SimpleString("import _signal");
    sigaction(SIGINT, &interrupt, NULL);
    PyEval_SaveThread();
    starting_process = getpid();
}

static PyObject* watch_host_python(void) {
    static PyMethodDef handler = {"stop_libneuralnetworks", on_host_python_exit, METH_NOARGS, NULL};
    PyObject* module = PyImport_ImportModule("atexit");
    return module ? PyObject_CallMethod(module, "register", "N", PyCFunction_New(&handler, NULL)) : NULL;
}

static void attach_callbacks(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject* module = PyInit__nnapy_capi();
    PyObject* callbacks = module ? PyImport_ImportModule("nnapy.capi.callbacks") : NULL;
    PyObject* done = callbacks ? PyObject_CallMethod(callbacks, "attach", "Ok", module, FINGERPRINT) : NULL;
    if (done && !starting_process) done = watch_host_python();
    if (!done) {
        PyObject *kind, *error, *traceback;
        PyErr_Fetch(&kind, &error, &traceback);
        PyObject* reason = PyUnicode_FromFormat("%s: %S", PyExceptionClass_Name(kind), error);
        const char* text = reason ? PyUnicode_AsUTF8(reason) : NULL;
        BREAK_DOWN("Python cannot load nnapy (%s); the library was built with %s", text ? text : "no reason",
                   PYTHON_EXECUTABLE);
        PyErr_Clear();
        if (PyErr_GivenExceptionMatches(kind, PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    }
    /* Nothing is released: this happens once, and the module must last as long as the process. */
    PyGILState_Release(gil);
}

static void start(void) {
    if (!Py_IsInitialized()) start_own_python();
    if (state != BROKEN) attach_callbacks();
    if (state == BROKEN) return;
    Py_AtExit(on_python_finalized);
    if (starting_process) atexit(on_process_exit);
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    state = RUNNING;
}

static void start_once(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!loaded_into_python) {
        pthread_once(&once, start);
    } else if (Py_IsInitialized()) {
        /* A caller that holds the GIL must not wait with it for another thread that is starting. */
        PyGILState_STATE gil = PyGILState_Ensure();
        PyThreadState* thread = PyEval_SaveThread();
        pthread_once(&once, start);
        PyEval_RestoreThread(thread);
        PyGILState_Release(gil);
    }
}

/* At exit, our own Python lives on, though not LLVM. A host's Python ends every thread but the exiting one. */
static bool is_open(bool winds_down) {
    if (state != EXITING) return state == RUNNING;
    return starting_process ? winds_down : pthread_equal(pthread_self(), exiting_thread);
}

/* NO_ERROR if the function may call into Python, in which case `concluded` must follow. Or else its result. */
static int admit(const char* function, bool winds_down) {
    if (state == UNSTARTED) start_once();
    if (state == BROKEN) {
        fprintf(stderr, "nnapy: %s: OP_FAILED: %s\n", function, why_broken);
        return ANEURALNETWORKS_OP_FAILED;
    }
    calls_in_python++;
    if (is_open(winds_down) && Py_IsInitialized()) return ANEURALNETWORKS_NO_ERROR;
    calls_in_python--;
    if (!winds_down) fprintf(stderr, "nnapy: %s: DEAD_OBJECT: the process is shutting down\n", function);
    return ANEURALNETWORKS_DEAD_OBJECT;
}

static int concluded(int status) {
    calls_in_python--;
    if (status != INTERRUPTED) return status;
    PyErr_SetInterrupt();
    return ANEURALNETWORKS_OP_FAILED;
}

static int negative_errno(int status) {
    if (status == ANEURALNETWORKS_NO_ERROR) return 0;
    return status == ANEURALNETWORKS_OUT_OF_MEMORY ? -ENOMEM : -EINVAL;
}

#define FORWARD(status, call) \
    if ((status = admit(__func__, false)) == ANEURALNETWORKS_NO_ERROR) status = concluded(call)

/* Destructors run while a Python host has an exception on its way up, which the callback must not disturb. */
#define FORWARD_WINDING_DOWN(status, call)                               \
    if ((status = admit(__func__, true)) == ANEURALNETWORKS_NO_ERROR) {  \
        PyObject *kind, *error, *traceback;                              \
        PyGILState_STATE gil = PyGILState_Ensure();                      \
        PyErr_Fetch(&kind, &error, &traceback);                          \
        status = call;                                                   \
        PyErr_Restore(kind, error, traceback);                           \
        PyGILState_Release(gil);                                         \
        status = concluded(status);                                      \
    }

#include "entry_points.c"
