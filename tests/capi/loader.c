/* Opens the library privately, as PyTorch does, twice over, and prints what two calls return. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#ifdef POSE_AS_PYTHON
const char* Py_GetVersion(void) { return POSE_AS_PYTHON; }
#endif

int main(int count, char** arguments) {
    for (int round = 0; count == 2 && round < 2; round++) {
        void* library = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
        int (*create)(void**) = dlsym(library, "ANeuralNetworksModel_create");
        int64_t (*level)(void) = dlsym(library, "ANeuralNetworks_getRuntimeFeatureLevel");
        void* model;
        printf("%d %lld\n", create(&model), (long long)level());
        dlclose(library);
    }
}
