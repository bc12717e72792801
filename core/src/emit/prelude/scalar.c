// Scalar operations that C has no operator for.

//# from_bits_f32
INLINE f32 from_bits_f32(u32 bits) { return (union { u32 bits; f32 value; }){bits}.value; }

//# bits_of_f32
INLINE i32 bits_of_f32(f32 value) { return (union { f32 value; i32 bits; }){value}.bits; }

//# OP_f32 for floor ceil round rsqrt exp expm1 exp2 ln ln1p log2 sin cos tan asin acos atan sinh cosh tanh erf sigmoid
// One lane of the vector form, so a value has the same bits however its loop was scheduled.
INLINE f32 OP_f32(f32 x) { return OP_f32x4(splat_f32x4(x))[0]; }

//# OP_f32 for powf atan2
INLINE f32 OP_f32(f32 x, f32 y) { return OP_f32x4(splat_f32x4(x), splat_f32x4(y))[0]; }

//# sqrt_f32
INLINE f32 sqrt_f32(f32 x) { return __builtin_sqrtf(x); }

//# mul_add_f32 if fma
INLINE f32 mul_add_f32(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }

//# mul_add_f32
INLINE f32 mul_add_f32(f32 a, f32 b, f32 c) { return a * b + c; }

//# is_nan_T
INLINE bool is_nan_T(T x) { return x != x; }

//# abs_f32
INLINE f32 abs_f32(f32 x) { return __builtin_fabsf(x); }

//# neg_T
INLINE T neg_T(T x) { return (T)-(unsigned_T)x; }

//# abs_T
INLINE T abs_T(T x) { return x < 0 ? neg_T(x) : x; }

//# min_OP for f32 f64
INLINE OP min_OP(OP a, OP b) { OP least = a < b ? a : b; return a != a ? a : least; }

//# max_OP for f32 f64
INLINE OP max_OP(OP a, OP b) { OP most = a > b ? a : b; return a != a ? a : most; }

//# min_T
INLINE T min_T(T a, T b) { return a < b ? a : b; }

//# max_T
INLINE T max_T(T a, T b) { return a > b ? a : b; }

//# div_T
INLINE T div_T(T a, T b) {
  if (b == 0) return 0;
  if (b == -1) return neg_T(a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

//# truncated_rem_f32
// C's fmodf, with no library. A step takes away up to 2^25 multiples of b 2^n, which doubles do exactly.
INLINE f32 truncated_rem_f32(f32 a, f32 b) {
  f64 rest = abs_f32(a), size = abs_f32(b);
  if (!(rest < __builtin_inf() && size > 0)) return __builtin_nanf("");
  while (rest >= size) {
    f64 unit = size;
    while (rest > unit * 0x1p25) unit *= 0x1p24;
    rest -= (f64)(i32)(rest / unit) * unit;
  }
  return __builtin_copysignf((f32)rest, a);
}

//# with_sign_f32
INLINE f32 with_sign_f32(f32 x, f32 sign) { return __builtin_copysignf(x, sign); }

//# rem_OP for f32 f64
INLINE OP rem_OP(OP a, OP b) {
  OP rest = truncated_rem_OP(a, b);
  return with_sign_OP(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

//# rem_T
INLINE T rem_T(T a, T b) {
  if (b == 0 || b == -1) return 0;
  T rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

//# shl_T
INLINE T shl_T(T a, T b) { return (T)((unsigned_T)a << b); }

//# udiv_T
INLINE T udiv_T(T a, T b) { return (T)((unsigned_T)a / (unsigned_T)b); }

//# random_i64
INLINE f32 random_i64(i64 key, i64 index) {
  u64 z = (u64)key + ((u64)index + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return (f32)(i32)((z ^ (z >> 31)) >> 40) * (1.0f / 16777216.0f);
}

//# report_i64
INLINE void report_i64(i64 *status, i64 code, i64 value) {
  if (__sync_bool_compare_and_swap(status, 0, code)) status[1] = value;
}
