// The kernels of TopK. `format` is 0 for f32, 1 for f16 and 2 for bf16.

constexpr int THREADS = 256;
constexpr long long LOWEST = -0x7fffffffffffffffLL - 1;

__device__ float load(const void* tensor, long long at, int format) {
    if (format == 0) return ((const float*)tensor)[at];
    unsigned short bits = ((const unsigned short*)tensor)[at];
    if (format == 2) return __uint_as_float((unsigned)bits << 16);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ void store(void* tensor, long long at, int format, float value) {
    if (format == 0) {
        ((float*)tensor)[at] = value;
        return;
    }
    unsigned short bits;
    if (format == 1) {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    } else {
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    }
    ((unsigned short*)tensor)[at] = bits;
}

// Larger the earlier an element belongs in the result. No two in a row are equal.
__device__ long long rank(float value, long long index) {
    int magnitude = __float_as_int(value) & 0x7fffffff;
    int order = value != value ? 0x7fffffff : value < 0.0f ? -magnitude : magnitude;
    return (long long)((unsigned long long)order << 32 | ~(unsigned)index);
}

// The largest of the block's values, for every thread.
__device__ long long block_max(long long value) {
    __shared__ long long of_warps[THREADS / 32];
    for (int distance = 16; distance > 0; distance /= 2) {
        value = max(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    for (int warp = 0; warp < THREADS / 32; warp++) value = max(value, of_warps[warp]);
    __syncthreads();
    return value;
}

// A block takes a row. Each thread offers the best of its own elements that is still unchosen, and
// only the winner of a round looks through its elements again.
extern "C" __global__ void top_k(const void* x, void* values, long long* indices, long long rows,
                                 long long width, long long k, int format) {
    for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
        long long offer = LOWEST, chosen = LOWEST;
        for (long long place = 0; place < k; place++) {
            if (offer == chosen) {
                offer = LOWEST;
                for (long long index = threadIdx.x; index < width; index += THREADS) {
                    long long candidate = rank(load(x, row * width + index, format), index);
                    if (place == 0 || candidate < chosen) offer = max(offer, candidate);
                }
            }
            chosen = block_max(offer);
            if (offer == chosen) {
                long long index = ~(unsigned)chosen;
                store(values, row * k + place, format, load(x, row * width + index, format));
                indices[row * k + place] = index;
            }
        }
    }
}

// The indices of a row are distinct, so no two threads add to one element.
extern "C" __global__ void top_k_backward(void* x_grad, const void* values_grad,
                                          const long long* indices, long long count,
                                          long long width, long long k, int format) {
    long long first = (long long)blockIdx.x * THREADS + threadIdx.x;
    for (long long place = first; place < count; place += (long long)gridDim.x * THREADS) {
        long long at = place / k * width + indices[place];
        store(x_grad, at, format, load(x_grad, at, format) + load(values_grad, place, format));
    }
}
