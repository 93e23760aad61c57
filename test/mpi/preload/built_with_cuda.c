// Claims CUDA support as a library that was built with it does, whether or not it is switched on.
// TEST_LIBRARY_VERSION replaces the library's description of itself.
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

bool opal_built_with_cuda_support = true;

int MPIX_Query_cuda_support(void) { return 1; }

int PMPIX_GPU_query_support(int kind, int *supported) {
    *supported = kind == 0;
    return 0;
}

int PMPI_Get_library_version(char *text, int *length) {
    const char *version = getenv("TEST_LIBRARY_VERSION");
    if (!version) {
        return ((int (*)(char *, int *))dlsym(RTLD_NEXT, "PMPI_Get_library_version"))(text, length);
    }
    *length = (int)strlen(strcpy(text, version));
    return 0;
}
