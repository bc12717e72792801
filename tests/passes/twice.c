#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
typedef float f32;
typedef double f64;
typedef unsigned short f16;
typedef unsigned short bf16;
typedef signed char i8;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef _Bool bool;
typedef i32 i32x8 __attribute__((vector_size(sizeof(i32) * 8)));
#define splat_i32x8(x) ((i32)(x) - (i32x8){0})
typedef i32 boolx8 __attribute__((vector_size(4 * 8)));
typedef f32 f32x8 __attribute__((vector_size(sizeof(f32) * 8)));
INLINE bool fold_max_boolx8(boolx8 m) { return __builtin_ia32_movmskps256((f32x8)m) != 0; }
INLINE f32x8 load_f32x8(const f32 *p, boolx8 m) {
  return (f32x8)__builtin_ia32_maskloadps256((const void *)p, m);
}
INLINE void store_f32x8(f32 *p, f32x8 x, boolx8 m) { __builtin_ia32_maskstoreps256((void *)p, m, (f32x8)x); }


INLINE void _twice_block(f32 *restrict y_V0, const f32 *restrict x_V1, i32 block) {
  i32 block_V2 = block;
  i32 first_V3 = block_V2 * 8;
  i32x8 V4 = splat_i32x8(first_V3) + ((i32x8){0, 1, 2, 3, 4, 5, 6, 7});
  boolx8 inside_V5 = V4 < splat_i32x8(21);
  if (fold_max_boolx8(inside_V5)) {
    f32x8 value_V6 = load_f32x8(x_V1 + first_V3, inside_V5);
    f32x8 sum_V7 = value_V6 + value_V6;
    store_f32x8(y_V0 + first_V3, sum_V7, inside_V5);
  }
}

void twice(void *const *args, long long block) {
  _twice_block(args[0], args[1], (i32)block);
}
