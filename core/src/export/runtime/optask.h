#ifndef OPTASK_TYPES
#define OPTASK_TYPES

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What every function returns. After a failure, the outputs hold nothing of use. */
enum optask_status {
  OPTASK_OK,
  OPTASK_INVALID,      /* A shape, a pointer or a requirement is wrong. */
  OPTASK_OUT_OF_RANGE, /* An id, or another index, is outside its axis. */
  OPTASK_NOT_EXPORTED, /* The library has no code for these types, ranks, arguments or sizes. */
  OPTASK_NO_ROOM,      /* `scratch` or `saved` is too small. */
  OPTASK_DEVICE_FAILED
};

enum optask_type {
  OPTASK_F32,
  OPTASK_F64,
  OPTASK_F16,
  OPTASK_BF16,
  OPTASK_I8,
  OPTASK_I32,
  OPTASK_I64,
  OPTASK_U8,
  OPTASK_BOOL
};

enum optask_device { OPTASK_CPU, OPTASK_CUDA };

/* Elements in row-major order, with no gaps. On a GPU they start at a multiple of 16 bytes.
 * What a call writes must not overlap anything else that it is given. */
typedef struct {
  void *data;
  int32_t type;
  int32_t rank;
  int64_t shape[16];
} optask_tensor;

/* Runs `work(data)` on the calling thread and up to `threads - 1` others, and returns when all
 * have. OpenMP's `GOMP_parallel` is such a function. */
typedef void optask_parallel(void (*work)(void *), void *data, unsigned threads, unsigned flags);

/* How one call runs. All zeros mean the CPU, with a thread for each core. */
typedef struct {
  int32_t device;
  /* The GPU whose primary context is used, if the calling thread has no current context. */
  int32_t gpu;
  /* A CUstream or a cudaStream_t. */
  void *stream;
  /* Memory of the device, which calls that overlap in time must not share. */
  void *scratch;
  size_t scratch_bytes;
  /* If it is not null, a forward leaves here what its backward needs. It starts at a multiple of
   * 16 bytes. */
  void *saved;
  size_t saved_bytes;
  /* The same seed gives the same random numbers. A backward must get that of its forward. */
  uint64_t seed;
  /* A bit for each input tensor, in order, whose gradient may be left unfinished. */
  uint64_t unwanted;
  int64_t threads;
  /* If it is not null, the library starts no threads of its own. */
  optask_parallel *parallel;
} optask_call;

/* The bytes that a call needs, at these shapes and with this many threads. */
typedef struct {
  size_t scratch, backward_scratch, saved;
} optask_needs;

#endif
