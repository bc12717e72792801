/* What every call does around its kernels, on either device. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

enum { MOST_THREADS = 1024, TEXTS = 4 };

static _Thread_local char message[2048];

const char *optask_message(void) { return message; }

static void append(const char *format, va_list values) {
  size_t used = strlen(message);
  vsnprintf(message + used, sizeof message - used, format, values);
}

OPTASK_FORMAT(1) static void say(const char *format, ...) {
  va_list values;
  va_start(values, format);
  append(format, values);
  va_end(values);
}

int optask_fail(const optask_run *r, int status, const char *format, ...) {
  if (r->is_trying) return status;
  snprintf(message, sizeof message, "%s: ", r->name);
  va_list values;
  va_start(values, format);
  append(format, values);
  va_end(values);
  return status;
}

int optask_refuse(const optask_run *r, int status, const char *format, ...) {
  if (r->is_trying) return status;
  snprintf(message, sizeof message, "%s: ", r->name);
  va_list values;
  va_start(values, format);
  append(format, values);
  va_end(values);
  for (int input = 0; input < r->input_count; input++)
    say("; `%s` has shape %s", r->inputs[input].name, optask_shape(r, input));
  return status;
}

const char *optask_show(const int64_t *shape, int rank) {
  static _Thread_local char texts[TEXTS][16 * 22 + 3];
  static _Thread_local unsigned turn;
  char *text = texts[turn++ % TEXTS], *end = text;
  *end++ = '[';
  for (int axis = 0; axis < rank && axis < 16; axis++)
    end += sprintf(end, "%s%lld", axis ? ", " : "", (long long)shape[axis]);
  strcpy(end, "]");
  return text;
}

const char *optask_shape(const optask_run *r, int input) {
  const int64_t *shape = r->extents;
  for (int earlier = 0; earlier < input; earlier++) shape += r->inputs[earlier].rank;
  return optask_show(shape, r->inputs[input].rank);
}

static int vector_level;

/* OPTASK_VECTOR can ask for a narrower unit than the processor has. */
__attribute__((constructor)) static void find_vector_level(void) {
#ifdef __x86_64__
  unsigned a, b, features = 0, d;
  __builtin_cpu_init();
  __get_cpuid(1, &a, &b, &features, &d);
  const char *wanted = getenv("OPTASK_VECTOR");
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(features & bit_F16C) ||
      (wanted && !strcmp(wanted, "portable")))
    return;
  bool is_wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                 __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  vector_level = is_wide && !(wanted && !strcmp(wanted, "avx2")) ? OPTASK_AVX512 : OPTASK_AVX2;
#endif
}

static bool is_on_gpu(const optask_run *r) { return r->call->device == OPTASK_CUDA; }

int optask_start(optask_run *r) {
  const int64_t *extent = r->extents, threads = r->call->threads;
  for (int input = 0; input < r->input_count; input++) {
    double elements = 1;
    for (int axis = 0; axis < r->inputs[input].rank; axis++, extent++)
      elements *= *extent < 0 ? INFINITY : *extent > 0 ? (double)*extent : 1;
    if (elements > 0x1p56)
      return optask_fail(r, OPTASK_INVALID, "`%s` cannot have the shape %s", r->inputs[input].name,
                         optask_shape(r, input));
  }
  if (threads < 0) return optask_fail(r, OPTASK_INVALID, "`threads` is %lld", (long long)threads);
  r->level = vector_level;
  r->threads = is_on_gpu(r) ? 0 : (int)optask_min_int(threads ? threads : optask_cores(), MOST_THREADS);
  if (is_on_gpu(r)) TRY(optask_enter_gpu(r));
  return OPTASK_OK;
}

int optask_finish(optask_run *r, int status) {
  if (r->has_entered) optask_leave_gpu();
  return status;
}

int optask_perform(optask_run *r, const int64_t *sizes, optask_program *const *programs, int count) {
  const optask_call *call = r->call;
  r->is_trying = false;
  if (r->task == OPTASK_MEASURE) {
    r->found[OPTASK_SCRATCH] = r->found[OPTASK_BACKWARD_SCRATCH] = 0;
    for (int task = 0; task < count; task++) {
      r->needed = 0;
      if (programs[task]) TRY(programs[task](r, sizes));
      optask_raise(&r->found[task < OPTASK_BACKWARD ? OPTASK_SCRATCH : OPTASK_BACKWARD_SCRATCH], r->needed);
    }
    return OPTASK_OK;
  }
  if (r->task < 0 || r->task >= count || !programs[r->task])
    return optask_fail(r, OPTASK_NOT_EXPORTED, "it has no such backward");
  int64_t saved = r->task == OPTASK_FORWARD ? 0 : r->found[OPTASK_SAVED];
  size_t given = call->saved ? call->saved_bytes : 0;
  if (given < (size_t)saved)
    return optask_fail(r, OPTASK_NO_ROOM, "`saved` has %zu bytes, and needs %lld", given, (long long)saved);
  uintptr_t addresses = saved ? (uintptr_t)call->saved : 0;
  int tensors = (r->input_count + r->output_count) * (r->task < OPTASK_BACKWARD ? 1 : 2);
  for (int at = 0; at < tensors && is_on_gpu(r); at++) addresses |= (uintptr_t)r->data[at];
  if (addresses % 16)
    return optask_fail(r, OPTASK_INVALID, "%s must start at a multiple of 16 bytes",
                       is_on_gpu(r) ? "each tensor on a GPU, and `saved`," : "`saved`");
  return programs[r->task](r, sizes);
}

int optask_begin(optask_run *r, int64_t arena_bytes, int64_t tile_bytes) {
  const optask_call *call = r->call;
  if (arena_bytes == 0) return OPTASK_OK;
  r->tile_stride = optask_aligned(tile_bytes);
  /* The scratch may start anywhere. */
  r->needed = optask_aligned(1) + optask_aligned(arena_bytes) + r->threads * r->tile_stride;
  if (r->task == OPTASK_MEASURE) return OPTASK_OK;
  size_t given = call->scratch ? call->scratch_bytes : 0;
  if (given < (size_t)r->needed)
    return optask_fail(r, OPTASK_NO_ROOM, "`scratch` has %zu bytes, and needs %lld", given, (long long)r->needed);
  r->arena = (char *)optask_aligned((intptr_t)call->scratch);
  r->tiles = r->arena + optask_aligned(arena_bytes);
  return OPTASK_OK;
}

int optask_copy(optask_run *r, char *to, const char *from, int64_t bytes) {
  if (bytes == 0) return OPTASK_OK;
  if (is_on_gpu(r)) return optask_copy_on_gpu(r, to, from, bytes);
  memcpy(to, from, bytes);
  return OPTASK_OK;
}

int optask_clear(optask_run *r, char *to, int64_t bytes) {
  if (bytes == 0) return OPTASK_OK;
  if (is_on_gpu(r)) return optask_clear_on_gpu(r, to, bytes);
  memset(to, 0, bytes);
  return OPTASK_OK;
}

int optask_read(optask_run *r, void *to, const char *from, int64_t bytes) {
  if (is_on_gpu(r)) return optask_download(r, to, from, bytes);
  memcpy(to, from, bytes);
  return OPTASK_OK;
}

static int put(optask_run *r, char *to, const void *value, int bytes) {
  uint32_t words[2];
  memcpy(is_on_gpu(r) ? (char *)words : to, value, bytes);
  return is_on_gpu(r) ? optask_put_on_gpu(r, to, words, bytes / 4) : OPTASK_OK;
}

int optask_put_i64(optask_run *r, char *to, int64_t value) { return put(r, to, &value, 8); }
int optask_put_f32(optask_run *r, char *to, float value) { return put(r, to, &value, 4); }
int optask_put_f64(optask_run *r, char *to, double value) { return put(r, to, &value, 8); }
