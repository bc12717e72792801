// Conversions, named `to_RESULT_OPERAND`. The printer goes through f32 or i32 for the other pairs.

//# to_f32_f16 if avx2
INLINE f32 to_f32_f16(f16 x) { return to_f32_f16x8((f16x8){x})[0]; }

//# to_f16_f32 if avx2
INLINE f16 to_f16_f32(f32 x) { return to_f16_f32x8((f32x8){x})[0]; }

//# to_f32_f16
INLINE f32 to_f32_f16(f16 x) { return to_f32_f16x4((f16x4){x})[0]; }

//# to_f32_bf16
INLINE f32 to_f32_bf16(bf16 x) { return from_bits_f32((u32)x << 16); }

//# to_OP_f32 for f16 bf16
INLINE OP to_OP_f32(f32 x) { return to_OP_f32x4((f32x4){x})[0]; }

//# to_i32_f32
INLINE i32 to_i32_f32(f32 x) {
  return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : x < -0x1p31f ? -0x7fffffff - 1 : (i32)x;
}

//# to_i64_T
INLINE i64 to_i64_T(T x) {
  const i64 most = 0x7fffffffffffffffLL;
  return x != x ? 0 : x >= 0x1p63f ? most : x < -0x1p63f ? -most - 1 : (i64)x;
}

//# to_u8_T
INLINE u8 to_u8_T(T x) { return (u8)min_i32(max_i32(to_i32_T(x), 0), 255); }

//# to_i8_T
INLINE i8 to_i8_T(T x) { return (i8)min_i32(max_i32(to_i32_T(x), -128), 127); }

//# to_f32_f16xN if avx512 16
INLINE f32xN to_f32_f16xN(f16xN x) { f32xN y; __asm__("vcvtph2ps %1, %0" : "=v"(y) : "v"(x)); return y; }

//# to_f32_f16xN if avx2 8
INLINE f32xN to_f32_f16xN(f16xN x) { f32xN y; __asm__("vcvtph2ps %1, %0" : "=x"(y) : "x"(x)); return y; }

//# to_f32_f16xN if neon 4
INLINE f32xN to_f32_f16xN(f16xN x) { f32xN y; __asm__("fcvtl %0.4s, %1.4h" : "=w"(y) : "w"(x)); return y; }

//# to_f32_f16xN
// Moving the bits into place leaves the exponent 112 short, which a product mends even for subnormals.
INLINE f32xN to_f32_f16xN(f16xN x) {
  i32xN bits = __builtin_convertvector(x, i32xN), size = bits & 0x7fff;
  i32xN scaled = (i32xN)((f32xN)(size << 13) * 0x1p112f);
  return with_sign_f32xN((f32xN)(scaled | ((size >= 0x7c00) & 0x7f800000)), (f32xN)((u32xN)bits << 16));
}

//# to_f16_f32xN if avx512 16
INLINE f16xN to_f16_f32xN(f32xN x) { f16xN y; __asm__("vcvtps2ph $0, %1, %0" : "=v"(y) : "v"(x)); return y; }

//# to_f16_f32xN if avx2 8
INLINE f16xN to_f16_f32xN(f32xN x) { f16xN y; __asm__("vcvtps2ph $0, %1, %0" : "=x"(y) : "x"(x)); return y; }

//# to_f16_f32xN if neon 4
INLINE f16xN to_f16_f32xN(f32xN x) { f16xN y; __asm__("fcvtn %0.4h, %1.4s" : "=w"(y) : "w"(x)); return y; }

//# to_f16_f32xN
// Beside 0.5, floats are as far apart as 16-bit subnormals, so the sum does their rounding.
INLINE f16xN to_f16_f32xN(f32xN x) {
  i32xN size = (i32xN)abs_f32xN(x);
  i32xN subnormal = (i32xN)((f32xN)size + 0.5f) - 0x3f000000;
  i32xN normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  i32xN y = select_i32xN(size < (113 << 23), subnormal, min_i32xN(normal, splat_i32xN(0x7c00)));
  return __builtin_convertvector(y | ((x != x) & 0x200) | ((i32xN)x >> 16 & 0x8000), f16xN);
}

//# to_f32_bf16xN if avx2 8
INLINE f32xN to_f32_bf16xN(bf16xN x) {
#ifdef __clang__
  return (f32xN)(__builtin_convertvector(x, u32xN) << 16);
#else
  // GCC would widen each half by itself.
  typedef short words __attribute__((vector_size(16)));
  return (f32xN)((u32xN)__builtin_ia32_pmovzxwd256((words)x) << 16);
#endif
}

//# to_f32_bf16xN
INLINE f32xN to_f32_bf16xN(bf16xN x) { return (f32xN)(__builtin_convertvector(x, u32xN) << 16); }

//# to_bf16_f32xN
INLINE bf16xN to_bf16_f32xN(f32xN x) {
  i32xN bits = (i32xN)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector((u32xN)select_i32xN(x != x, bits | 0x400000, rounded) >> 16, bf16xN);
}

//# to_i32_f32xN
INLINE i32xN to_i32_f32xN(f32xN x) {
  i32xN inside = __builtin_convertvector((f32xN)((i32xN)x & (abs_f32xN(x) < 0x1p31f)), i32xN);
  return inside | ((x >= 0x1p31f) & 0x7fffffff) | ((x <= -0x1p31f) & (-0x7fffffff - 1));
}

//# large_to_i64_f32xN
OUTLINE i64xN large_to_i64_f32xN(f32xN x) {
  i64xN y;
  for (int i = 0; i < N; i++) y[i] = to_i64_f32(x[i]);
  return y;
}

//# to_i64_f32xN
INLINE i64xN to_i64_f32xN(f32xN x) {
  if (!fold_min_boolxN(abs_f32xN(x) < 0x1p31f)) return large_to_i64_f32xN(x);
  return __builtin_convertvector(__builtin_convertvector(x, i32xN), i64xN);
}

//# to_u8_f32xN
INLINE u8xN to_u8_f32xN(f32xN x) {
  x = min_or_second_f32xN(max_or_second_f32xN(x, (f32xN){0}), splat_f32xN(255));
  return to_u8_i32xN(__builtin_convertvector(x, i32xN));
}

//# to_u8_i32xN
// GCC changes a width by more than a factor of two lane by lane, so bytes go through 16 bits.
INLINE u8xN to_u8_i32xN(i32xN x) { return __builtin_convertvector(__builtin_convertvector(x, f16xN), u8xN); }

//# to_i32_u8xN if avx2 8
INLINE i32xN to_i32_u8xN(u8xN x) {
#ifdef __clang__
  return __builtin_convertvector(x, i32xN);
#else
  // GCC would widen each half by itself.
  typedef char bytes __attribute__((vector_size(16)));
  return __builtin_ia32_pmovzxbd256((bytes)(i64x2){(i64)x});
#endif
}

//# to_i32_u8xN
INLINE i32xN to_i32_u8xN(u8xN x) { return __builtin_convertvector(__builtin_convertvector(x, f16xN), i32xN); }

//# to_i8_f32xN
INLINE i8xN to_i8_f32xN(f32xN x) {
  return to_i8_i32xN(min_i32xN(max_i32xN(to_i32_f32xN(x), splat_i32xN(-128)), splat_i32xN(127)));
}

//# to_i8_i32xN
INLINE i8xN to_i8_i32xN(i32xN x) { return (i8xN)to_u8_i32xN(x); }

//# to_i32_i8xN if avx2 8
INLINE i32xN to_i32_i8xN(i8xN x) {
#ifdef __clang__
  return __builtin_convertvector(x, i32xN);
#else
  typedef char bytes __attribute__((vector_size(16)));
  return __builtin_ia32_pmovsxbd256((bytes)(i64x2){(i64)x});
#endif
}

//# to_i32_i8xN
INLINE i32xN to_i32_i8xN(i8xN x) { return (to_i32_u8xN((u8xN)x) ^ 128) - 128; }

//# to_i32_boolxN
INLINE i32xN to_i32_boolxN(boolxN x) { return -x; }

//# to_bool_i64xN
INLINE boolxN to_bool_i64xN(i64xN x) { return ne_i64xN(x, (i64xN){0}); }

//# to_bool_TxN
INLINE boolxN to_bool_TxN(TxN x) { return x != (TxN){0}; }

//# to_OP_TxN for f32 f64 i32 i64
#define to_OP_TxN(x) __builtin_convertvector(x, OPxN)
