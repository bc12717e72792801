/* Uses an exported `Filter` and `LookUp` as a C program would. With an argument, it runs on a GPU. */
#undef NDEBUG
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fused.h"

static void *driver;
static optask_call usual;

#define CUDA(name, types, ...) assert(((int(*) types)dlsym(driver, #name))(__VA_ARGS__) == 0)

static void *allocate(size_t bytes) {
  void *data = driver ? NULL : malloc(bytes + 1);
  if (driver) CUDA(cuMemAlloc_v2, (void **, size_t), &data, bytes + 1);
  return data;
}

static void *upload(void *values, size_t bytes) {
  void *data = driver ? allocate(bytes) : values;
  if (driver) CUDA(cuMemcpyHtoD_v2, (void *, void *, size_t), data, values, bytes);
  return data;
}

static float *download(const optask_tensor *tensor, size_t count) {
  if (!driver) return tensor->data;
  float *values = malloc(4 * count);
  CUDA(cuStreamSynchronize, (void *), usual.stream);
  CUDA(cuMemcpyDtoH_v2, (void *, void *, size_t), values, tensor->data, 4 * count);
  return values;
}

static int fails(int status, int expected, const char *words) {
  return status == expected && strstr(fused_message(), words);
}

/* y[t] = x[t] - 2 x[t + 1] + 3 x[t + 2], and the gradients of its sum. */
static void *filter(void *length) {
  int64_t count = (intptr_t)length;
  float *signal = malloc(4 * count), *ones = malloc(4 * count), taps[] = {1, -2, 3}, total = 0;
  for (int t = 0; t < count; t++) signal[t] = t % 7, ones[t] = 1;
  optask_tensor x = {upload(signal, 4 * count), OPTASK_F32, 1, {count}};
  optask_tensor w = {upload(taps, sizeof taps), OPTASK_F32, 1, {3}}, y = {0};

  optask_call call = usual;
  optask_needs needs;
  assert(fused_filter_plan(&call, &x, &w, 1, &y, &needs) == OPTASK_OK && y.shape[0] == count - 2);
  call.scratch_bytes = needs.scratch > needs.backward_scratch ? needs.scratch : needs.backward_scratch;
  call.scratch = allocate(call.scratch_bytes);
  call.saved = allocate(call.saved_bytes = needs.saved);
  optask_tensor dy = y, dx = x, dw = w;
  y.data = allocate(4 * count), dy.data = upload(ones, 4 * count);
  dx.data = allocate(4 * count), dw.data = allocate(sizeof taps);
  for (int round = 0; round < (driver ? 1 : 50); round++) {
    assert(fused_filter(&call, &x, &w, 1, &y) == OPTASK_OK);
    assert(fused_filter_backward(&call, &x, &w, 1, &y, &dy, &dx, &dw) == OPTASK_OK);
  }
  float *results = download(&y, count - 2);
  for (int t = 0; t < count - 2; total += signal[t++])
    assert(results[t] == signal[t] - 2 * signal[t + 1] + 3 * signal[t + 2]);
  assert(download(&dx, count)[count - 1] == 3 && download(&dw, 3)[0] == total);

  assert(fails(fused_filter(&call, &x, &w, 2, &y), OPTASK_NOT_EXPORTED, "stride=2\nbut for"));
  assert(fails(fused_filter(&call, &x, &w, 1, &x), OPTASK_INVALID, "`y` must be f32["));
  assert(fails(fused_filter(&call, &x, &w, 1, NULL), OPTASK_INVALID, "`y` is missing"));
  call.scratch = NULL;
  assert(fails(fused_filter(&call, &x, &w, 1, &y), OPTASK_NO_ROOM, "`scratch` has 0 bytes"));
  return NULL;
}

static void look_up(void) {
  float values[] = {1, 2, 3, 4, 5, 6};
  int64_t good[] = {2, 0}, bad[] = {2, 3};
  optask_tensor table = {upload(values, sizeof values), OPTASK_F32, 2, {3, 2}}, bias = table;
  optask_tensor ids = {upload(good, sizeof good), OPTASK_I64, 1, {2}}, rows, logs, counts;
  optask_call call = usual;
  optask_needs needs;
  assert(fused_look_up_plan(&call, &table, &ids, NULL, 10, &rows, &logs, &counts, &needs) == OPTASK_OK);
  call.scratch = allocate(call.scratch_bytes = needs.scratch);
  rows.data = allocate(16), logs.data = allocate(16), counts.data = allocate(24);
  assert(fused_look_up(&call, &table, &ids, NULL, 10, &rows, &logs, &counts) == OPTASK_OK);
  assert(!memcmp(download(&rows, 4), (float[]){50, 60, 10, 20}, 16));

  assert(fails(fused_look_up(&call, &table, &ids, NULL, -1, &rows, &logs, &counts), OPTASK_INVALID,
               "the scale must be \"100% positive\": `scale > 0.0` fails with scale = -1"));
  ids.data = upload(bad, sizeof bad);
  assert(fails(fused_look_up(&call, &table, &ids, NULL, 1, &rows, &logs, &counts), OPTASK_OUT_OF_RANGE,
               "LookUp: index 3 is out of range for axis 0 of `"));
  bias.rank = 1;
  assert(fails(fused_look_up(&call, &table, &ids, &bias, 1, &rows, &logs, &counts), OPTASK_NOT_EXPORTED, "bias=f32[_]"));
}

int main(int count, char **arguments) {
  if (count > 1) {
    void *context;
    assert((driver = dlopen("libcuda.so", RTLD_NOW)));
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    CUDA(cuCtxSetCurrent, (void *), context);
    CUDA(cuStreamCreate, (void **, unsigned), &usual.stream, 0);
    usual.device = OPTASK_CUDA;
  }
  usual.threads = 3;
  look_up();
  filter((void *)3);
  filter((void *)1001);
  if (driver) return 0;

  /* The fork comes while other threads are in the library, and its own have started. */
  pthread_t threads[4];
  filter((void *)200000);
  for (intptr_t at = 0; at < 4; at++) pthread_create(&threads[at], NULL, filter, (void *)(200000 + at));
  pid_t child = fork();
  if (child == 0) alarm(60), filter((void *)300000), _exit(0);
  for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL);
  int status;
  assert(waitpid(child, &status, 0) == child && status == 0);
  (void)arguments;
}
