/* Adds two vectors with the Neural Networks API.
 *
 *   nnapy capi build build/nnapi
 *   export PKG_CONFIG_PATH=build/nnapi/lib/pkgconfig
 *   cc examples/add.c -o build/add $(pkg-config --cflags --libs neuralnetworks)
 */
#include <android/NeuralNetworks.h>
#include <stdio.h>
#include <stdlib.h>

/* The library has already written the reason to standard error. */
#define CHECK(call) \
    if ((call) != ANEURALNETWORKS_NO_ERROR) exit(EXIT_FAILURE)

int main(void) {
    const uint32_t shape[] = {4};
    const ANeuralNetworksOperandType vector = {ANEURALNETWORKS_TENSOR_FLOAT32, 1, shape, 0, 0};
    const ANeuralNetworksOperandType integer = {ANEURALNETWORKS_INT32, 0, NULL, 0, 0};
    const int32_t relu = ANEURALNETWORKS_FUSED_RELU;
    const uint32_t inputs[] = {0, 1, 2}, outputs[] = {3};

    ANeuralNetworksModel* model;
    CHECK(ANeuralNetworksModel_create(&model));
    CHECK(ANeuralNetworksModel_addOperand(model, &vector));
    CHECK(ANeuralNetworksModel_addOperand(model, &vector));
    CHECK(ANeuralNetworksModel_addOperand(model, &integer));
    CHECK(ANeuralNetworksModel_addOperand(model, &vector));
    CHECK(ANeuralNetworksModel_setOperandValue(model, 2, &relu, sizeof relu));
    CHECK(ANeuralNetworksModel_addOperation(model, ANEURALNETWORKS_ADD, 3, inputs, 1, outputs));
    CHECK(ANeuralNetworksModel_identifyInputsAndOutputs(model, 2, inputs, 1, outputs));
    CHECK(ANeuralNetworksModel_finish(model));

    ANeuralNetworksCompilation* compilation;
    CHECK(ANeuralNetworksCompilation_create(model, &compilation));
    CHECK(ANeuralNetworksCompilation_finish(compilation));

    const float a[] = {1, 2, 3, 4}, b[] = {10, 20, -30, 40};
    float sum[4];
    ANeuralNetworksExecution* execution;
    CHECK(ANeuralNetworksExecution_create(compilation, &execution));
    CHECK(ANeuralNetworksExecution_setInput(execution, 0, NULL, a, sizeof a));
    CHECK(ANeuralNetworksExecution_setInput(execution, 1, NULL, b, sizeof b));
    CHECK(ANeuralNetworksExecution_setOutput(execution, 0, NULL, sum, sizeof sum));
    CHECK(ANeuralNetworksExecution_compute(execution));
    printf("%g %g %g %g\n", sum[0], sum[1], sum[2], sum[3]);

    ANeuralNetworksExecution_free(execution);
    ANeuralNetworksCompilation_free(compilation);
    ANeuralNetworksModel_free(model);
    return EXIT_SUCCESS;
}
