/* A mock of the CUDA driver, on which Legate starts with GPU processors.
 *
 * Its devices' memory is the host's, and each call is done when it returns. Of kernels it runs only
 * Realm's copies and fills. MOCK_GPUS is the number of devices. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NO_DEVICE = 100, NOT_SUPPORTED = 801 };
enum { PROCESSORS = 16, CLOCK = 36, BUS_WIDTH = 37, UNIFIED = 41, COMPUTE_MAJOR = 75, SAME_ADDRESSES = 91 };
static const int ATTRIBUTES[256] = {
    [PROCESSORS] = 132, [CLOCK] = 2000000, [BUS_WIDTH] = 5120, [UNIFIED] = 1, [COMPUTE_MAJOR] = 9, [SAME_ADDRESSES] = 1,
};
static const size_t DEVICE_BYTES = 4UL << 30;

/* For tests to read, and the error with which a faulty kernel spoils the context. */
long context_waits, bytes_copied, bytes_allocated;
int sticky_error;
#define COUNT(counter, amount) __atomic_fetch_add(&counter, amount, __ATOMIC_RELAXED)

/* A context is its device's number plus one. */
static __thread long contexts[64];
static __thread int depth;

static int succeed(void) { return SUCCESS; }
static int refuse(void) { return NOT_SUPPORTED; }
static int report_fault(void) { return sticky_error; }
static int wait_for_context(void) { COUNT(context_waits, 1); return sticky_error; }
static int make_handle(void **handle) { *handle = malloc(1); return SUCCESS; }

int cuInit(void) { return *(getenv("CUDA_VISIBLE_DEVICES") ?: "all") ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int *version) { *version = 13000; return SUCCESS; }
int cuGetErrorName(int error, char **name) { return asprintf(name, "CUDA error %d", error) < 0; }
int cuGetErrorString(int error, const char **text) { *text = "in the mock"; return SUCCESS; }

int cuDeviceGetCount(int *count) { *count = atoi(getenv("MOCK_GPUS")); return SUCCESS; }
int cuDeviceGet(int *device, int number) { *device = number; return SUCCESS; }
int cuDeviceGetName(char *name) { strcpy(name, "Mock"); return SUCCESS; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device, 16); return SUCCESS; }
int cuDeviceTotalMem(size_t *bytes) { *bytes = DEVICE_BYTES; return SUCCESS; }
int cuDeviceCanAccessPeer(int *can) { *can = 1; return SUCCESS; }
int cuDeviceGetAttribute(int *value, int which) { *value = ATTRIBUTES[which]; return SUCCESS; }

int cuDevicePrimaryCtxRetain(long *context, int device) { *context = device + 1; return SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(void) { return SUCCESS; }
int cuCtxPushCurrent_v2(long context) { contexts[++depth] = context; return SUCCESS; }
int cuCtxPopCurrent_v2(long *context) { *context = contexts[depth--]; return SUCCESS; }
int cuCtxGetCurrent(long *context) { *context = contexts[depth]; return SUCCESS; }
int cuCtxGetDevice(int *device) { *device = contexts[depth] - 1; return SUCCESS; }
int cuCtxGetStreamPriorityRange(int *least, int *most) { *least = *most = 0; return SUCCESS; }
int cuLaunchHostFunc(void *stream, void (*call)(void *), void *data) { call(data); return SUCCESS; }

int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = DEVICE_BYTES; return SUCCESS; }
int cuMemHostAlloc(void **start, size_t size) { return posix_memalign(start, 512, size); }
int cuMemAlloc_v2(void **start, size_t size) { COUNT(bytes_allocated, size); return cuMemHostAlloc(start, size); }
int cuMemGetAllocationGranularity(size_t *bytes) { *bytes = 2 << 20; return SUCCESS; }
int cuMemFreeHost(void *start) { free(start); return SUCCESS; }
int cuMemFree_v2(void *start) { free(start); return SUCCESS; }
int cuMemHostGetDevicePointer(void **device, void *host) { *device = host; return SUCCESS; }

static int copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
    COUNT(bytes_copied, size);
    return SUCCESS;
}

/* One side of a copy. Realm gives unified addresses. */
struct side2 { size_t x, y; int kind; char *host, *device; void *array; size_t pitch; };
struct side3 { size_t x, y, z, level; int kind; char *host, *device; void *array, *unused; size_t pitch, height; };
struct copy2 { struct side2 from, to; size_t width, height; };
struct copy3 { struct side3 from, to; size_t width, height, depth; };
#define ROW2(side) (side.device + (side.y + y) * side.pitch + side.x)
#define ROW3(side) (ROW2(side) + (side.z + z) * side.height * side.pitch)

int cuMemcpy2DAsync(const struct copy2 *c)
{
    for (size_t y = 0; y < c->height; y++)
        copy(ROW2(c->to), ROW2(c->from), c->width);
    return SUCCESS;
}

int cuMemcpy3DAsync(const struct copy3 *c)
{
    for (size_t z = 0; z < c->depth; z++)
        for (size_t y = 0; y < c->height; y++)
            copy(ROW3(c->to), ROW3(c->from), c->width);
    return SUCCESS;
}

/* A function is its name. */
int cuModuleGetFunction(char **function, void *module, const char *name) { *function = strdup(name); return SUCCESS; }
int cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads) { *blocks = *threads = 256; return SUCCESS; }

/* The arguments of Realm's kernels. Their extents count elements, and a stride counts those before it. */
struct place { size_t strides[2]; char *start; };
struct copies { struct { struct place from, to; size_t extents[3], volume; } boxes[51]; unsigned short count; };
struct fills { char value[16]; unsigned short count; struct { size_t stride, volume, extents[2]; char *start; } boxes[]; };
#define PLACE(p) (p.start + (z * p.strides[1] + y) * p.strides[0] * size)

int cuLaunchKernel(const char *name, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **arguments)
{
    size_t bits;
    if (sscanf(name, "memcpy_affine_batch3D_%zu", &bits)) {
        const struct copies *all = *arguments;
        for (size_t size = bits / 8, n = 0; n < all->count; n++)
            for (size_t z = 0, *extents = (size_t *)all->boxes[n].extents; z < extents[2]; z++)
                for (size_t y = 0; y < extents[1]; y++)
                    copy(PLACE(all->boxes[n].to), PLACE(all->boxes[n].from), extents[0] * size);
    } else if (sscanf(name, "fill_affine_batch2D_%zu", &bits)) {
        const struct fills *all = *arguments;
        for (size_t size = bits / 8, n = 0; n < all->count; n++)
            for (size_t at = 0, width = all->boxes[n].extents[0]; at < all->boxes[n].volume; at++)
                memcpy(all->boxes[n].start + (at / width * all->boxes[n].stride + at % width) * size, all->value, size);
    } else {
        fprintf(stderr, "The mock driver cannot run %s.\n", name);
        return NOT_SUPPORTED;
    }
    return SUCCESS;
}

static const struct { int (*function)(); const char *names; } SHARED[] = {
    {succeed, " cuDevicePrimaryCtxSetFlags cuCtxEnablePeerAccess cuMemHostRegister cuMemHostUnregister"
              " cuIpcGetMemHandle cuStreamDestroy cuStreamWaitEvent cuEventDestroy cuEventRecord cuLibraryUnload "},
    {make_handle, " cuStreamCreate cuStreamCreateWithPriority cuEventCreate cuModuleLoadDataEx"
                  " cuLibraryLoadData cuLibraryGetKernel cuKernelGetFunction "},
    {report_fault, " cuStreamSynchronize cuStreamQuery cuEventQuery cuEventSynchronize "},
    {wait_for_context, " cuCtxSynchronize cuCtxRecordEvent "},
    {copy, " cuMemcpyAsync cuMemcpyDtoH cuMemcpyHtoD cuMemcpyDtoHAsync cuMemcpyHtoDAsync cuMemcpyDtoDAsync "},
};

/* Realm asserts that each function exists, so those that are not here refuse when called. */
int cuGetProcAddress(const char *name, void **function)
{
    char word[128];
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    snprintf(word, sizeof word, "%s_v2", name);
    *function = dlsym(self, word) ?: dlsym(self, name) ?: (void *)refuse;
    snprintf(word, sizeof word, " %s ", name);
    for (size_t n = 0; n < sizeof SHARED / sizeof *SHARED; n++)
        if (strstr(SHARED[n].names, word))
            *function = (void *)SHARED[n].function;
    return SUCCESS;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, size_t flags, int *status)
{
    if (status)
        *status = SUCCESS;
    return cuGetProcAddress(name, function);
}
