/* A stand-in for libcuda.so.1, with one GPU whose memory is the host's. It insists on a current context. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NO_DEVICE = 100, NO_CONTEXT = 201, INVALID_VALUE = 1, UNKNOWN = 999 };
static int contexts, allocations;

int live_allocations(void) { return allocations; }

/* A function fails while the folder SIMULATED_ERRORS has a file of its name. No action's reads show that. */
static int error_of(const char *function) {
    char path[4096];
    if (!getenv("SIMULATED_ERRORS")) return 0;
    snprintf(path, sizeof path, "%s/%s", getenv("SIMULATED_ERRORS"), function);
    return access(path, F_OK) ? 0 : UNKNOWN;
}

int cuInit(unsigned flags) { return getenv("SIMULATED_SM") ? error_of("cuInit") : NO_DEVICE; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Simulated", size); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int sm = atoi(getenv("SIMULATED_SM"));
    *value = attribute == 75 ? sm / 10 : sm % 10;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &contexts;
    return error_of("cuDevicePrimaryCtxRetain");
}
int cuCtxPushCurrent_v2(void *context) { return context == &contexts ? (contexts++, 0) : NO_CONTEXT; }
int cuCtxPopCurrent_v2(void **context) { contexts--; return 0; }
int cuCtxSynchronize(void) { return contexts ? 0 : NO_CONTEXT; }
int cuStreamSynchronize(void *stream) { return cuCtxSynchronize(); }

int cuMemAlloc_v2(void **address, size_t size) {
    if (!contexts || !size) return contexts ? INVALID_VALUE : NO_CONTEXT;
    *address = malloc(size);
    allocations++;
    return 0;
}
int cuMemFree_v2(void *address) { return contexts ? (free(address), allocations--, 0) : NO_CONTEXT; }

static int copy(void *to, void *from, size_t size) { memcpy(to, from, size); return cuCtxSynchronize(); }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size, void *stream) { return copy(to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *stream) { return copy(to, from, size); }
