#define INLINE static __device__ __forceinline__
#define OUTLINE static __device__ __noinline__
typedef float f32;
typedef double f64;
typedef unsigned short f16;
typedef unsigned short bf16;
typedef signed char i8;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
struct __align__(sizeof(f32) * 2 < 16 ? sizeof(f32) * 2 : 16) f32x2 { f32 lane[2]; };


extern "C" __global__ void __launch_bounds__(1, 1) twice(f32 *__restrict__ y_V0, const f32 *__restrict__ x_V1) {
  i32 block_V2 = (i32)blockIdx.x;
  i32 first_V3 = block_V2 * 2;
  f32x2 V4 = *(const f32x2 *)(x_V1 + first_V3);
  f32 V5 = V4.lane[0];
  f32 V6 = V4.lane[1];
  *(f32x2 *)(y_V0 + first_V3) = f32x2{{(f32)(V5 + V5), (f32)(V6 + V6)}};
}
