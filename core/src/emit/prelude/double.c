// Arithmetic, conversions and masked accesses of f64 on the CPU.

//# from_bits_f64
INLINE f64 from_bits_f64(u64 bits) { return (union { u64 bits; f64 value; }){bits}.value; }

//# bits_of_f64
INLINE i64 bits_of_f64(f64 value) { return (union { f64 value; i64 bits; }){value}.bits; }

//# OP_f64 for floor ceil round rsqrt exp expm1 exp2 ln ln1p log2 sin cos tan asin acos atan sinh cosh tanh erf sigmoid
INLINE f64 OP_f64(f64 x) { return OP_f64x2(splat_f64x2(x))[0]; }

//# OP_f64 for powf atan2
INLINE f64 OP_f64(f64 x, f64 y) { return OP_f64x2(splat_f64x2(x), splat_f64x2(y))[0]; }

//# sqrt_f64
INLINE f64 sqrt_f64(f64 x) { return __builtin_sqrt(x); }

//# abs_f64
INLINE f64 abs_f64(f64 x) { return __builtin_fabs(x); }

//# with_sign_f64
INLINE f64 with_sign_f64(f64 x, f64 sign) { return __builtin_copysign(x, sign); }

//# mul_add_f64 if fma
INLINE f64 mul_add_f64(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }

//# mul_add_f64
INLINE f64 mul_add_f64(f64 a, f64 b, f64 c) { return a * b + c; }

//# truncated_rem_f64
// C's fmod, with no library: a long division in base 2, whose every step is exact.
INLINE f64 truncated_rem_f64(f64 a, f64 b) {
  f64 rest = abs_f64(a), size = abs_f64(b), unit = size;
  if (!(rest < __builtin_inf() && size > 0)) return __builtin_nan("");
  while (rest - unit >= unit) unit += unit;
  for (; rest >= size; unit *= 0.5) rest -= rest >= unit ? unit : 0;
  return with_sign_f64(rest, a);
}

//# to_odd_f64
// x, or its neighbour in f32 whose last bit is set. That rounds to 16 bits as x itself does.
INLINE f32 to_odd_f64(f64 x) {
  union { f32 value; u32 bits; } near = {(f32)x};
  if (near.value != x && x == x) near.bits = (near.bits - (abs_f64(near.value) > abs_f64(x))) | 1;
  return near.value;
}

//# to_odd_f64xN
INLINE f32xN to_odd_f64xN(f64xN x) {
  f32xN near = __builtin_convertvector(x, f32xN);
  f64xN size = abs_f64xN(x), rounded = abs_f64xN(__builtin_convertvector(near, f64xN));
  boolxN grew = lt_f64xN(size, rounded), shrank = lt_f64xN(rounded, size);
  return (f32xN)(((i32xN)near + grew) | ((grew | shrank) & 1));
}

//# to_i32_f64
INLINE i32 to_i32_f64(f64 x) {
  return x != x ? 0 : x >= 0x1p31 ? 0x7fffffff : x < -0x1p31 ? -0x7fffffff - 1 : (i32)x;
}

//# to_OP_f64xN for i8 i32 i64 u8
OUTLINE OPxN to_OP_f64xN(f64xN x) {
  OPxN y;
  for (int i = 0; i < N; i++) y[i] = to_OP_f64(x[i]);
  return y;
}

//# to_bool_f64xN
INLINE boolxN to_bool_f64xN(f64xN x) { return ne_f64xN(x, (f64xN){0}); }

//# pick_f64xN if avx2 4
#define pick_f64xN(m, a, b) __builtin_ia32_blendvpd256(b, a, (f64xN)(m))

//# pick_f64xN
// Selects by a mask with lanes of 64 bits, such as a comparison gives.
INLINE f64xN blend_f64xN(u64xN m, f64xN a, f64xN b) { return (f64xN)((m & (u64xN)a) | (~m & (u64xN)b)); }
#define pick_f64xN(m, a, b) blend_f64xN((u64xN)(m), a, b)

//# select_f64xN
INLINE f64xN select_f64xN(boolxN m, f64xN a, f64xN b) { return pick_f64xN(__builtin_convertvector(m, i64xN), a, b); }

//# lt_f64xN
INLINE boolxN lt_f64xN(f64xN a, f64xN b) { return __builtin_convertvector((i64xN)(a < b), boolxN); }

//# le_f64xN
INLINE boolxN le_f64xN(f64xN a, f64xN b) { return __builtin_convertvector((i64xN)(a <= b), boolxN); }

//# eq_f64xN
INLINE boolxN eq_f64xN(f64xN a, f64xN b) { return __builtin_convertvector((i64xN)(a == b), boolxN); }

//# ne_f64xN
INLINE boolxN ne_f64xN(f64xN a, f64xN b) { return ~eq_f64xN(a, b); }

//# is_nan_f64xN
INLINE boolxN is_nan_f64xN(f64xN x) { return ne_f64xN(x, x); }

//# abs_f64xN
INLINE f64xN abs_f64xN(f64xN x) { return (f64xN)((u64xN)x & ~(1ULL << 63)); }

//# with_sign_f64xN
INLINE f64xN with_sign_f64xN(f64xN size, f64xN sign) { return (f64xN)((u64xN)size | ((u64xN)sign & 1ULL << 63)); }

//# OP_or_second_f64xN for min max if avx512 8
INLINE f64xN OP_or_second_f64xN(f64xN a, f64xN b) {
  f64xN y;
  __asm__("vOPpd %2, %1, %0" : "=v"(y) : "v"(a), "v"(b));
  return y;
}

//# OP_or_second_f64xN for min max if avx2 4
INLINE f64xN OP_or_second_f64xN(f64xN a, f64xN b) { return __builtin_ia32_OPpd256(a, b); }

//# min_or_second_f64xN
INLINE f64xN min_or_second_f64xN(f64xN a, f64xN b) { return pick_f64xN(a < b, a, b); }

//# max_or_second_f64xN
INLINE f64xN max_or_second_f64xN(f64xN a, f64xN b) { return pick_f64xN(a > b, a, b); }

//# OP_f64xN for min max
INLINE f64xN OP_f64xN(f64xN a, f64xN b) { return pick_f64xN(a != a, a, OP_or_second_f64xN(a, b)); }

//# mul_add_f64xN if avx512 8
#define mul_add_f64xN(a, b, c) __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4)

//# mul_add_f64xN if fma
INLINE f64xN mul_add_f64xN(f64xN a, f64xN b, f64xN c) {
#if defined __clang__
#pragma clang fp contract(on)
  return a * b + c;
#elif defined __aarch64__ && N == 2
  return __builtin_aarch64_fmav2df(a, b, c);
#elif defined __FMA__ && N == 2
  return __builtin_ia32_vfmaddpd(a, b, c);
#elif defined __FMA__ && N == 4
  return __builtin_ia32_vfmaddpd256(a, b, c);
#else
  for (int i = 0; i < N; i++) c[i] = __builtin_fma(a[i], b[i], c[i]);
  return c;
#endif
}

//# mul_add_f64xN
INLINE f64xN mul_add_f64xN(f64xN a, f64xN b, f64xN c) { return a * b + c; }

//# sqrt_f64xN if avx512 8
INLINE f64xN sqrt_f64xN(f64xN x) { __asm__("vsqrtpd %0, %0" : "+v"(x)); return x; }

//# sqrt_f64xN if avx2 4
INLINE f64xN sqrt_f64xN(f64xN x) { __asm__("vsqrtpd %0, %0" : "+x"(x)); return x; }

//# sqrt_f64xN if neon 2
INLINE f64xN sqrt_f64xN(f64xN x) { __asm__("fsqrt %0.2d, %0.2d" : "+w"(x)); return x; }

//# sqrt_f64xN
INLINE f64xN sqrt_f64xN(f64xN x) {
  for (int i = 0; i < N; i++) x[i] = __builtin_sqrt(x[i]);
  return x;
}

//# load_f64xN if avx512 8
INLINE f64xN load_f64xN(const f64 *p, boolxN m) {
  return __builtin_ia32_loadupd512_mask((const void *)p, (f64xN){0}, __builtin_ia32_cvtd2mask256(m));
}

//# store_f64xN if avx512 8
INLINE void store_f64xN(f64 *p, f64xN x, boolxN m) {
  __builtin_ia32_storeupd512_mask((void *)p, x, __builtin_ia32_cvtd2mask256(m));
}

//# load_f64xN if avx2 4
INLINE f64xN load_f64xN(const f64 *p, boolxN m) {
  return __builtin_ia32_maskloadpd256((const void *)p, __builtin_convertvector(m, i64xN));
}

//# store_f64xN if avx2 4
INLINE void store_f64xN(f64 *p, f64xN x, boolxN m) {
  __builtin_ia32_maskstorepd256((void *)p, __builtin_convertvector(m, i64xN), x);
}

//# stream_f64xN if avx512 8
INLINE void stream_f64xN(f64 *p, f64xN x) { stream_f32x16((f32 *)p, (f32x16)x); }

//# stream_f64xN if avx2 4
INLINE void stream_f64xN(f64 *p, f64xN x) { stream_f32x8((f32 *)p, (f32x8)x); }
