/* Stands in for libcuda with one GPU, whose memory is the host's and whose every kernel stores ANSWER. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef ANSWER
#define ANSWER 42
#endif
#ifndef INIT
#define INIT 0
#endif
#ifndef LAUNCH
#define LAUNCH 0
#endif

int cuInit(unsigned flags) { return INIT; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Stand-in H100", size); return 0; }
int cuDeviceGetAttribute(int *value, int key, int device) { *value = key == 75 ? 9 : 0; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuModuleLoadData(void **module, const char *ptx) { *module = strdup(ptx); return 0; }
int cuModuleGetFunction(void **kernel, void *module, const char *name) { return strstr(module, name) ? 0 : 500; }
int cuMemAlloc_v2(void **pointer, size_t bytes) { *pointer = malloc(bytes); return 0; }
int cuMemsetD32_v2(uint32_t *pointer, unsigned value, size_t count) { *pointer = value; return 0; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); return 0; }

int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    **(uint32_t **)parameters[0] = ANSWER;
    return LAUNCH;
}
