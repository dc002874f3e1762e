/* A library whose thread calls ours without pause, and is joined only as the process exits. */
#include <android/NeuralNetworks.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_t worker;

static void* work(void* unused) {
    (void)unused;
    intptr_t status;
    ANeuralNetworksModel* model;
    while ((status = ANeuralNetworksModel_create(&model)) == 0) ANeuralNetworksModel_free(model);
    return (void*)status;
}

void start_worker(void) {
    pthread_create(&worker, NULL, work, NULL);
    usleep(20000);
}

__attribute__((destructor)) static void join_worker(void) {
    void* status;
    pthread_join(worker, &status);
    printf("the worker returned %d\n", (int)(intptr_t)status);
}
