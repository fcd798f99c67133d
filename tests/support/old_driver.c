/* A mock of an installed CUDA driver of version VERSION, with one device. */

#include <stdint.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_SUPPORTED = 801 };

static int unsupported(void) { return NOT_SUPPORTED; }

int cuInit(unsigned flags) { return SUCCESS; }
int cuDriverGetVersion(int *version) { *version = VERSION; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = 1; return SUCCESS; }
int cuMemFreeHost(void *pointer) { return NOT_SUPPORTED; }
int cuMemFree_v2(uint64_t pointer) { return NOT_SUPPORTED; }
int cuGetErrorName(int error, const char **name) { *name = "CUDA_ERROR"; return SUCCESS; }
int cuGetErrorString(int error, const char **text) { *text = "in the mock"; return SUCCESS; }

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    *function = 0;
    if (version > VERSION)
        return INVALID_VALUE;
    *function = (void *)unsupported;
#define OFFER(f) if (strcmp(name, #f) == 0) *function = (void *)f
    OFFER(cuInit);
    OFFER(cuDriverGetVersion);
    OFFER(cuDeviceGetCount);
    OFFER(cuGetErrorName);
    OFFER(cuGetErrorString);
    return SUCCESS;
}

#if VERSION >= 12000
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status)
{
    if (status)
        *status = SUCCESS;
    return cuGetProcAddress(name, function, version, flags);
}
#endif
