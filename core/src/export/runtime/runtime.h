/* What the generated code of an exported library calls. */
#ifndef OPTASK_RUNTIME
#define OPTASK_RUNTIME

#include <math.h>

#include "optask.h"

#define OPTASK_PUBLIC __attribute__((visibility("default")))
#define OPTASK_FORMAT(at) __attribute__((format(printf, at, at + 1)))

#define TRY(attempt)                          \
  do {                                        \
    int outcome = (attempt);                  \
    if (outcome != OPTASK_OK) return outcome; \
  } while (0)

/* OPTASK_BACKWARD + 1 + i is the backward from output i alone. */
enum optask_task { OPTASK_MEASURE = -1, OPTASK_FORWARD, OPTASK_KEEPING, OPTASK_BACKWARD };

/* What an entry finds: three counts of bytes, and then the extents of all outputs. */
enum { OPTASK_SCRATCH, OPTASK_BACKWARD_SCRATCH, OPTASK_SAVED, OPTASK_EXTENTS };

/* A machine runs the code for its own level, and for those below. */
enum { OPTASK_ANY, OPTASK_AVX2 = 1, OPTASK_AVX512 = 2, OPTASK_HOPPER = 1 };

typedef union {
  double real;
  int64_t integer;
} optask_number;

/* One operator at some types. `data` has its inputs and outputs and, for a backward, the gradients
 * of its outputs and of its inputs. `extents` has those of all inputs, and `found` may be null. */
typedef int optask_entry(const optask_call *call, int task, void *const *data,
                         const optask_number *numbers, const int64_t *extents, int64_t *found);

typedef struct {
  const char *name;
  int rank;
} optask_input;

/* One call of an entry. */
typedef struct {
  const char *name;
  const optask_input *inputs;
  int input_count, output_count;
  const optask_call *call;
  int task;
  void *const *data;
  const optask_number *numbers;
  const int64_t *extents;
  int64_t *found;

  int level, threads;
  /* Whether a failure only means that the next variant is tried, and so needs no message. */
  bool is_trying;
  /* The most scratch that a program has asked for. */
  int64_t needed;
  /* The planned buffers, and each thread's tiles. */
  char *arena, *tiles;
  int64_t tile_stride;
  /* Tells the current context of a GPU from all others, and whether it takes cubins. */
  uint64_t context;
  bool needs_ptx;
  /* Whether the call has made a context current, where the thread had none. */
  bool has_entered;
} optask_run;

typedef int optask_program(optask_run *r, const int64_t *sizes);

/* run.c */
const char *optask_message(void);
OPTASK_FORMAT(3) int optask_fail(const optask_run *r, int status, const char *format, ...);
/* The same, followed by the shape of each input. */
OPTASK_FORMAT(3) int optask_refuse(const optask_run *r, int status, const char *format, ...);
/* The text lasts for the next three calls. */
const char *optask_show(const int64_t *shape, int rank);
const char *optask_shape(const optask_run *r, int input);
int optask_start(optask_run *r);
int optask_finish(optask_run *r, int status);
/* `programs` has one for each task, or null. */
int optask_perform(optask_run *r, const int64_t *sizes, optask_program *const *programs, int count);
int optask_begin(optask_run *r, int64_t arena_bytes, int64_t tile_bytes);
int optask_copy(optask_run *r, char *to, const char *from, int64_t bytes);
int optask_clear(optask_run *r, char *to, int64_t bytes);
int optask_read(optask_run *r, void *to, const char *from, int64_t bytes);
int optask_put_i64(optask_run *r, char *to, int64_t value);
int optask_put_f32(optask_run *r, char *to, float value);
int optask_put_f64(optask_run *r, char *to, double value);

/* threads.c. `kinds` has a letter for each argument, and `t` marks an offset among a thread's tiles. */
typedef void optask_block(void *const *arguments, long long block);
int optask_cores(void);
int optask_spread(optask_run *r, optask_block *kernel, int64_t blocks, void **arguments,
                  const char *kinds);

/* cuda.c. In `kinds`, `m` marks the address of a map. */
typedef struct optask_loaded optask_loaded;
typedef struct {
  const char *cubin, *ptx;
  optask_loaded *loaded;
} optask_module;
typedef struct {
  optask_module *module;
  const char *name;
  unsigned threads[3], shared_bytes;
  optask_loaded *loaded;
} optask_kernel;
typedef struct {
  _Alignas(128) char bytes[128];
} optask_map;
int optask_enter_gpu(optask_run *r);
void optask_leave_gpu(void);
int optask_launch(optask_run *r, optask_kernel *kernel, int64_t blocks, void **arguments,
                  const char *kinds);
int optask_describe(optask_run *r, optask_map *map, void *address, const int64_t extents[3],
                    int64_t line_stride, unsigned width, unsigned lines);
int optask_upload(optask_run *r, char *to, const void *from, int64_t bytes);
int optask_download(optask_run *r, void *to, const char *from, int64_t bytes);
int optask_copy_on_gpu(optask_run *r, char *to, const char *from, int64_t bytes);
int optask_clear_on_gpu(optask_run *r, char *to, int64_t bytes);
int optask_put_on_gpu(optask_run *r, char *to, const uint32_t *words, int count);

/* dispatch.c: from the functions of the header to an entry. */
typedef struct {
  const char *key;
  optask_entry *entry;
  /* For each axis of the inputs, the only extent that it takes, or -1. */
  const int64_t *extents;
  /* For each output: its slot, type and rank, and a letter. `r` and `p` pass a gradient, and `x`
   * and `-` do not. The backward reads `r` and `x`. A capital has a backward of its own. */
  int output_count;
  const int (*outputs)[4];
  /* A `t` for each input that gets a gradient. */
  const char *trained;
} optask_overload;
typedef struct {
  const char *name;
  const optask_tensor *tensors, *gradients;
  int count;
  bool is_list;
} optask_slot;
typedef struct {
  const char *name;
  /* `f` and `n` are floats and integers that stay free. `i`, `b` and `s` are fixed integers, bools
   * and a string. */
  char kind;
  const void *values;
  int count;
} optask_argument;
/* `needs` is null unless the task is to measure. The lists end with an entry of zeros. */
int optask_dispatch(const char *name, const optask_overload *overloads, const optask_call *call,
                    int task, const optask_slot *inputs, const optask_argument *arguments,
                    const optask_slot *outputs, optask_needs *needs);

static inline int64_t optask_aligned(int64_t bytes) { return (bytes + 255) / 256 * 256; }

/* A line of the cache follows each tile. */
static inline int64_t optask_tile(int64_t bytes) { return (bytes + 63) / 64 * 64 + 64; }

static inline void optask_raise(int64_t *most, int64_t value) {
  if (value > *most) *most = value;
}

static inline int optask_bits(int64_t value) { return value > 0 ? 64 - __builtin_clzll(value) : 0; }

/* The key that optask draws after `seed` and so many others. */
static inline int64_t optask_key(uint64_t seed, uint64_t draws) {
  uint64_t z = seed + (draws + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return (int64_t)(z ^ (z >> 31));
}

/* The arithmetic of a formula, where it is not C's. */
static inline int64_t optask_div_int(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return b * a;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
static inline int64_t optask_rem_int(int64_t a, int64_t b) {
  return b == 0 ? 0 : a - optask_div_int(a, b) * b;
}
static inline int64_t optask_min_int(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t optask_max_int(int64_t a, int64_t b) { return a > b ? a : b; }
static inline double optask_div_real(double a, double b) { return a / b; }
static inline double optask_rem_real(double a, double b) { return a - floor(a / b) * b; }
static inline double optask_min_real(double a, double b) { return a < b || a != a ? a : b; }
static inline double optask_max_real(double a, double b) { return a > b || a != a ? a : b; }

#define OPTASK_BY_KIND(name, a, b)                                                      \
  ({                                                                                    \
    __auto_type left = (a) + 0LL;                                                       \
    __auto_type right = (b) + 0LL;                                                      \
    (__typeof__(left + right))_Generic(left + right, float: name##_real,                \
                                       double: name##_real, default: name##_int)(left, right); \
  })
#define optask_div(a, b) OPTASK_BY_KIND(optask_div, a, b)
#define optask_rem(a, b) OPTASK_BY_KIND(optask_rem, a, b)
#define optask_min(a, b) OPTASK_BY_KIND(optask_min, a, b)
#define optask_max(a, b) OPTASK_BY_KIND(optask_max, a, b)

#endif
