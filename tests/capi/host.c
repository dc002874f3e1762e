/* A C program that uses the library in the way that its argument names. */
#include <android/NeuralNetworks.h>
#include <android/sharedmem.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)
#define OK(call) EXPECT((call) == ANEURALNETWORKS_NO_ERROR)

enum { LENGTH = 64, THREADS = 4, ROUNDS = 40 };
enum Way { SYNCHRONOUS, ASYNCHRONOUS, FENCED, BURST, WAYS };

static ANeuralNetworksCompilation* compilation;
static pthread_barrier_t together;

/* output[i] = input[i] + i. What it is made from is freed as early as possible. */
static ANeuralNetworksCompilation* compile(void) {
    const uint32_t shape[] = {LENGTH}, inputs[] = {0, 1, 2}, outputs[] = {3};
    const ANeuralNetworksOperandType vector = {ANEURALNETWORKS_TENSOR_FLOAT32, 1, shape, 0, 0};
    const ANeuralNetworksOperandType integer = {ANEURALNETWORKS_INT32, 0, NULL, 0, 0};
    const int32_t activation = ANEURALNETWORKS_FUSED_NONE;
    const size_t size = LENGTH * sizeof(float);

    int fd = ASharedMemory_create("weights", size);
    EXPECT(fd >= 0 && ASharedMemory_getSize(fd) == size);
    float* weights = mmap(NULL, size, PROT_WRITE, MAP_SHARED, fd, 0);
    for (int i = 0; i < LENGTH; i++) weights[i] = i;
    munmap(weights, size);
    ANeuralNetworksMemory* memory;
    OK(ANeuralNetworksMemory_createFromFd(size, PROT_READ, fd, 0, &memory));
    close(fd);

    ANeuralNetworksModel* model;
    OK(ANeuralNetworksModel_create(&model));
    for (int i = 0; i < 4; i++) OK(ANeuralNetworksModel_addOperand(model, i == 2 ? &integer : &vector));
    OK(ANeuralNetworksModel_setOperandValueFromMemory(model, 1, memory, 0, size));
    ANeuralNetworksMemory_free(memory);
    OK(ANeuralNetworksModel_setOperandValue(model, 2, &activation, sizeof activation));
    OK(ANeuralNetworksModel_addOperation(model, ANEURALNETWORKS_ADD, 3, inputs, 1, outputs));
    OK(ANeuralNetworksModel_identifyInputsAndOutputs(model, 1, inputs, 1, outputs));
    OK(ANeuralNetworksModel_finish(model));

    ANeuralNetworksCompilation* made;
    OK(ANeuralNetworksCompilation_create(model, &made));
    ANeuralNetworksModel_free(model);
    OK(ANeuralNetworksCompilation_finish(made));
    return made;
}

static void run(enum Way way, float value) {
    float input[LENGTH], output[LENGTH] = {0};
    for (int i = 0; i < LENGTH; i++) input[i] = way == FENCED ? -1 : value;
    ANeuralNetworksExecution* execution;
    ANeuralNetworksEvent *gate = NULL, *done = NULL;
    ANeuralNetworksBurst* burst = NULL;
    OK(ANeuralNetworksExecution_create(compilation, &execution));
    OK(ANeuralNetworksExecution_setInput(execution, 0, NULL, input, sizeof input));
    OK(ANeuralNetworksExecution_setOutput(execution, 0, NULL, output, sizeof output));
    if (way == SYNCHRONOUS) {
        OK(ANeuralNetworksExecution_compute(execution));
    } else if (way == BURST) {
        OK(ANeuralNetworksBurst_create(compilation, &burst));
        OK(ANeuralNetworksExecution_burstCompute(execution, burst));
    } else if (way == ASYNCHRONOUS) {
        OK(ANeuralNetworksExecution_startCompute(execution, &done));
    } else {
        /* The input is written only after the start, so a run that does not wait is wrong. */
        int fence = eventfd(0, 0);
        OK(ANeuralNetworksEvent_createFromSyncFenceFd(fence, &gate));
        const ANeuralNetworksEvent* dependencies[] = {gate};
        OK(ANeuralNetworksExecution_startComputeWithDependencies(execution, dependencies, 1, 0, &done));
        usleep(1000);
        for (int i = 0; i < LENGTH; i++) input[i] = value;
        eventfd_write(fence, 1);
        close(fence);
    }
    ANeuralNetworksExecution_free(execution);
    if (done) OK(ANeuralNetworksEvent_wait(done));
    for (int i = 0; i < LENGTH; i++) EXPECT(output[i] == value + i);
    ANeuralNetworksEvent_free(done);
    ANeuralNetworksEvent_free(gate);
    ANeuralNetworksBurst_free(burst);
}

/* The threads race to make the first call, and then share one compilation. */
static void* work(void* number) {
    pthread_barrier_wait(&together);
    ANeuralNetworksCompilation* own = compile();
    if (number) ANeuralNetworksCompilation_free(own);
    else compilation = own;
    pthread_barrier_wait(&together);
    for (int round = 0; round < ROUNDS; round++) run(round % WAYS, (intptr_t)number * 1000 + round);
    return NULL;
}

static void threads(void) {
    pthread_t started[THREADS];
    pthread_barrier_init(&together, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++) pthread_create(&started[i], NULL, work, (void*)i);
    for (int i = 0; i < THREADS; i++) pthread_join(started[i], NULL);
    run(SYNCHRONOUS, 1);
    ANeuralNetworksCompilation_free(compilation);
}

static void* keep_busy(void* unused) {
    for (uint32_t count; ANeuralNetworks_getDeviceCount(&count) == ANEURALNETWORKS_NO_ERROR;) continue;
    return unused;
}

static void forks(void) {
    pthread_t busy;
    compilation = compile();
    pthread_create(&busy, NULL, keep_busy, NULL);
    for (int i = 0, status; i < 8; i++) {
        if (fork() == 0) {
            alarm(100);
            run(i % WAYS, i);
            exit(0);
        }
        EXPECT(wait(&status) > 0 && status == 0);
    }
}

static void late_calls(void) {
    ANeuralNetworksExecution* execution = (void*)1;
    EXPECT(ANeuralNetworksExecution_create(compilation, &execution) == ANEURALNETWORKS_DEAD_OBJECT);
    EXPECT(execution == NULL);
    ANeuralNetworksCompilation_free(compilation);
}

static void exits(void) {
    atexit(late_calls);
    compilation = compile();
}

static void keeps_settings(void) {
    struct sigaction action;
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    compilation = compile();
    EXPECT(sigaction(SIGINT, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    EXPECT(sigaction(SIGPIPE, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    EXPECT(strcmp(setlocale(LC_ALL, NULL), "C") == 0);
}

int main(int count, char** arguments) {
    EXPECT(count == 2);
    if (strcmp(arguments[1], "threads") == 0) threads();
    else if (strcmp(arguments[1], "forks") == 0) forks();
    else if (strcmp(arguments[1], "exits") == 0) exits();
    else keeps_settings();
    puts("done");
}
