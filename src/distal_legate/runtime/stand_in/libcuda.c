/* A stand-in for libcuda.so.1 that reports no device.
 *
 * Legate's wheels link the CUDA driver, so they cannot be loaded on a machine without one. */

#include <stdint.h>
#include <string.h>

enum { SUCCESS = 0, NO_DEVICE = 100 };

static int no_device(void) { return NO_DEVICE; }

int cuInit(unsigned flags) { return NO_DEVICE; }
int cuMemFreeHost(void *pointer) { return NO_DEVICE; }
int cuMemFree_v2(uint64_t pointer) { return NO_DEVICE; }

int cuGetErrorName(int error, const char **name)
{
    *name = "CUDA_ERROR_NO_DEVICE";
    return SUCCESS;
}

int cuGetErrorString(int error, const char **text)
{
    *text = "no CUDA driver is installed";
    return SUCCESS;
}

/* Realm looks up every other function here, and asserts that each one exists. */
int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    if (strcmp(name, "cuGetErrorName") == 0)
        *function = (void *)cuGetErrorName;
    else if (strcmp(name, "cuGetErrorString") == 0)
        *function = (void *)cuGetErrorString;
    else
        *function = (void *)no_device;
    return SUCCESS;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status)
{
    if (status)
        *status = SUCCESS;
    return cuGetProcAddress(name, function, version, flags);
}
