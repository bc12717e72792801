/* Runs kernels through NVIDIA's driver, which is loaded by the first call for a GPU. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

/* Values of the driver's enums. */
enum { MAJOR = 75, MINOR = 76, MOST_DYNAMIC_SHARED = 8, UINT16 = 1, PROMOTE_128_BYTES = 2 };

#define FUNCTIONS(X)                                                                               \
  X(cuInit, unsigned)                                                                              \
  X(cuGetErrorString, int, const char **)                                                          \
  X(cuDeviceGet, int *, int)                                                                       \
  X(cuDeviceGetAttribute, int *, int, int)                                                         \
  X(cuDevicePrimaryCtxRetain, void **, int)                                                        \
  X(cuCtxGetCurrent, void **)                                                                      \
  X(cuCtxSetCurrent, void *)                                                                       \
  X(cuCtxGetDevice, int *)                                                                         \
  X(cuModuleLoadData, void **, const void *)                                                       \
  X(cuModuleGetFunction, void **, void *, const char *)                                            \
  X(cuFuncSetAttribute, void *, int, int)                                                          \
  X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    void *, void **, void **)                                                                      \
  X(cuMemcpyHtoDAsync_v2, char *, const void *, size_t, void *)                                    \
  X(cuMemcpyDtoHAsync_v2, void *, const char *, size_t, void *)                                    \
  X(cuMemcpyDtoDAsync_v2, char *, const char *, size_t, void *)                                    \
  X(cuMemsetD8Async, char *, unsigned char, size_t, void *)                                        \
  X(cuMemsetD32Async, char *, unsigned, size_t, void *)                                            \
  X(cuStreamSynchronize, void *)                                                                   \
  X(cuTensorMapEncodeTiled, optask_map *, int, unsigned, void *, const uint64_t *,                 \
    const uint64_t *, const unsigned *, const unsigned *, int, int, int, int)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct {
  FUNCTIONS(DECLARE)
  /* Unlike its address, a context's id is never used again. */
  int (*cuCtxGetId)(void *, unsigned long long *);
  const char *lack;
} driver;

/* A module or a function, in one context. */
struct optask_loaded {
  uint64_t context;
  void *handle;
  optask_loaded *next;
};

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static void unlock_in_child(void) { loading = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

static void load_driver(void) {
  /* The one that has made the caller's context comes first. */
  void *library = NULL;
  for (int attempt = 0; attempt < 4 && !library; attempt++)
    library = dlopen(attempt % 2 ? "libcuda.so" : "libcuda.so.1", RTLD_NOW | (attempt < 2 ? RTLD_NOLOAD : 0));
  if (!library) {
    driver.lack = "libcuda.so.1";
    return;
  }
#define FIND(name, ...) \
  if (!(*(void **)&driver.name = dlsym(library, #name))) driver.lack = #name;
  FUNCTIONS(FIND)
  *(void **)&driver.cuCtxGetId = dlsym(library, "cuCtxGetId");
  pthread_atfork(NULL, NULL, unlock_in_child);
}

static int checked(const optask_run *r, const char *purpose, int code) {
  if (code == 0) return OPTASK_OK;
  const char *text = NULL;
  driver.cuGetErrorString(code, &text);
  return optask_fail(r, OPTASK_DEVICE_FAILED, "CUDA failed to %s: %s (%d)", purpose, text ? text : "unknown error", code);
}

/* Each is retained once, and for good, since it holds the loaded kernels. */
static int primary_context(const optask_run *r, void **context) {
  enum { MOST_GPUS = 64 };
  static void *known[MOST_GPUS];
  int gpu = r->call->gpu, device;
  if (gpu < 0 || gpu >= MOST_GPUS) return optask_fail(r, OPTASK_INVALID, "`gpu` is %d", gpu);
  if (!known[gpu]) {
    TRY(checked(r, "start", driver.cuInit(0)));
    TRY(checked(r, "find the GPU", driver.cuDeviceGet(&device, gpu)));
    TRY(checked(r, "make a context", driver.cuDevicePrimaryCtxRetain(&known[gpu], device)));
  }
  *context = known[gpu];
  return OPTASK_OK;
}

void optask_leave_gpu(void) { driver.cuCtxSetCurrent(NULL); }

int optask_enter_gpu(optask_run *r) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_driver);
  if (driver.lack)
    return optask_fail(r, OPTASK_DEVICE_FAILED, "it needs NVIDIA's driver for CUDA 12 or later, and %s is missing", driver.lack);
  void *context = NULL;
  int device, major, minor;
  if (driver.cuCtxGetCurrent(&context) != 0 || !context) {
    pthread_mutex_lock(&loading);
    int status = primary_context(r, &context);
    pthread_mutex_unlock(&loading);
    TRY(status);
    TRY(checked(r, "enter a context", driver.cuCtxSetCurrent(context)));
    r->has_entered = true;
  }
  unsigned long long id = (uintptr_t)context;
  if (driver.cuCtxGetId) TRY(checked(r, "name the context", driver.cuCtxGetId(context, &id)));
  TRY(checked(r, "find the GPU", driver.cuCtxGetDevice(&device)));
  TRY(checked(r, "ask about the GPU", driver.cuDeviceGetAttribute(&major, MAJOR, device)));
  TRY(checked(r, "ask about the GPU", driver.cuDeviceGetAttribute(&minor, MINOR, device)));
  if (major < 8)
    return optask_fail(r, OPTASK_DEVICE_FAILED, "the GPU has compute capability %d.%d, and needs 8.0 or later", major, minor);
  r->context = id;
  r->level = major == 9 && minor == 0 ? OPTASK_HOPPER : OPTASK_ANY;
  r->needs_ptx = major > 8 && r->level != OPTASK_HOPPER;
  return OPTASK_OK;
}

static void *find(const optask_run *r, const optask_loaded *list) {
  while (list && list->context != r->context) list = list->next;
  return list ? list->handle : NULL;
}

static int remember(const optask_run *r, optask_loaded **list, void *handle) {
  optask_loaded *own = malloc(sizeof *own);
  if (!own) return optask_fail(r, OPTASK_DEVICE_FAILED, "the host is out of memory");
  *own = (optask_loaded){r->context, handle, *list};
  *list = own;
  return OPTASK_OK;
}

static int load(const optask_run *r, optask_kernel *kernel, void **function) {
  if ((*function = find(r, kernel->loaded))) return OPTASK_OK;
  optask_module *code = kernel->module;
  void *module = find(r, code->loaded);
  if (!module) {
    TRY(checked(r, "load a kernel", driver.cuModuleLoadData(&module, r->needs_ptx ? code->ptx : code->cubin)));
    TRY(remember(r, &code->loaded, module));
  }
  TRY(checked(r, "find a kernel", driver.cuModuleGetFunction(function, module, kernel->name)));
  if (kernel->shared_bytes)
    TRY(checked(r, "give a kernel its shared memory", driver.cuFuncSetAttribute(*function, MOST_DYNAMIC_SHARED, (int)kernel->shared_bytes)));
  return remember(r, &kernel->loaded, *function);
}

int optask_launch(optask_run *r, optask_kernel *kernel, int64_t blocks, void **arguments, const char *kinds) {
  if (blocks > INT32_MAX) return optask_refuse(r, OPTASK_INVALID, "a kernel would need too many blocks");
  void *function, *pointers[strlen(kinds) + 1];
  pthread_mutex_lock(&loading);
  int status = load(r, kernel, &function);
  pthread_mutex_unlock(&loading);
  TRY(status);
  for (int at = 0; kinds[at]; at++) pointers[at] = kinds[at] == 'm' ? arguments[at] : &arguments[at];
  const unsigned *threads = kernel->threads;
  return checked(r, "launch a kernel",
                 driver.cuLaunchKernel(function, (unsigned)blocks, 1, 1, threads[0], threads[1], threads[2],
                                       kernel->shared_bytes, r->call->stream, pointers, NULL));
}

/* The axes are the place along a line, the line, and the vector at which a matrix starts. */
int optask_describe(optask_run *r, optask_map *map, void *address, const int64_t extents[3],
                    int64_t line_stride, unsigned width, unsigned lines) {
  uint64_t own[3], strides[] = {line_stride * sizeof(uint16_t), 16};
  for (int axis = 0; axis < 3; axis++) own[axis] = optask_max_int(extents[axis], 1);
  unsigned lengths[] = {width, lines, 1}, steps[] = {1, 1, 1};
  int swizzle = width == 16 ? 1 : width == 32 ? 2 : 3;
  return checked(r, "describe a tensor to the GPU",
                 driver.cuTensorMapEncodeTiled(map, UINT16, 3, address, own, strides, lengths, steps, 0,
                                               swizzle, PROMOTE_128_BYTES, 0));
}

int optask_upload(optask_run *r, char *to, const void *from, int64_t bytes) {
  return bytes ? checked(r, "copy a table", driver.cuMemcpyHtoDAsync_v2(to, from, bytes, r->call->stream)) : OPTASK_OK;
}

int optask_download(optask_run *r, void *to, const char *from, int64_t bytes) {
  TRY(checked(r, "read the outcome of its checks", driver.cuMemcpyDtoHAsync_v2(to, from, bytes, r->call->stream)));
  return checked(r, "run the kernels", driver.cuStreamSynchronize(r->call->stream));
}

int optask_copy_on_gpu(optask_run *r, char *to, const char *from, int64_t bytes) {
  return checked(r, "copy", driver.cuMemcpyDtoDAsync_v2(to, from, bytes, r->call->stream));
}

int optask_clear_on_gpu(optask_run *r, char *to, int64_t bytes) {
  return checked(r, "fill", driver.cuMemsetD8Async(to, 0, bytes, r->call->stream));
}

/* A fill holds its value, where a copy that the caller has captured would hold the address of one. */
int optask_put_on_gpu(optask_run *r, char *to, const uint32_t *words, int count) {
  for (int at = 0; at < count; at++)
    TRY(checked(r, "pass a number", driver.cuMemsetD32Async(to + 4 * at, words[at], 1, r->call->stream)));
  return OPTASK_OK;
}
