// Vector arithmetic on the CPU.

//# splat_boolxN
#define splat_boolxN(x) (-(i32)(x) - (boolxN){0})

//# splat_TxN
#define splat_TxN(x) ((T)(x) - (TxN){0})

//# shuffle_TxN
#ifdef __clang__
#define shuffle_TxN(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define shuffle_TxN(a, b, ...) __builtin_shuffle(a, b, (unsigned_TxN){__VA_ARGS__})
#endif

//# select_f32xN if avx2 8
INLINE f32xN select_f32xN(boolxN m, f32xN a, f32xN b) {
  return __builtin_ia32_blendvps256(b, a, (f32xN)m);
}

//# select_f32xN
INLINE f32xN select_f32xN(boolxN m, f32xN a, f32xN b) {
  return (f32xN)((m & (i32xN)a) | (~m & (i32xN)b));
}

//# select_TxN
INLINE TxN select_TxN(boolxN m, TxN a, TxN b) {
  TxN wide = __builtin_convertvector(m, TxN);
  return (wide & a) | (~wide & b);
}

//# lt_i64xN if avx2 8
INLINE boolxN lt_i64xN(i64xN a, i64xN b) {
  halves_i64xN x = {a}, y = {b};
  i32xN first = (i32xN)(x.half[0] < y.half[0]), second = (i32xN)(x.half[1] < y.half[1]);
  return shuffle_i32xN(first, second, 0, 2, 4, 6, 8, 10, 12, 14);
}

//# lt_i64xN
// GCC compares a vector that is wider than a register lane by lane, but splits arithmetic well.
INLINE boolxN lt_i64xN(i64xN a, i64xN b) {
  u64xN difference = (u64xN)a - (u64xN)b;
  u64xN sign = difference ^ ((u64xN)(a ^ b) & (difference ^ (u64xN)a));
  return __builtin_convertvector(sign >> 32, boolxN) >> 31;
}

//# le_i64xN
INLINE boolxN le_i64xN(i64xN a, i64xN b) { return ~lt_i64xN(b, a); }

//# eq_i64xN
INLINE boolxN eq_i64xN(i64xN a, i64xN b) {
  u64xN differing = (u64xN)(a ^ b);
  return __builtin_convertvector(differing | differing >> 32, boolxN) == 0;
}

//# ne_i64xN
INLINE boolxN ne_i64xN(i64xN a, i64xN b) { return ~eq_i64xN(a, b); }

//# lt_i32xN
INLINE boolxN lt_i32xN(i32xN a, i32xN b) { return a < b; }

//# is_nan_f32xN
INLINE boolxN is_nan_f32xN(f32xN x) { return x != x; }

//# abs_f32xN
INLINE f32xN abs_f32xN(f32xN x) { return (f32xN)((i32xN)x & 0x7fffffff); }

//# abs_TxN
INLINE TxN abs_TxN(TxN x) { return select_TxN(lt_TxN(x, (TxN){0}), -x, x); }

//# with_sign_f32xN
INLINE f32xN with_sign_f32xN(f32xN size, f32xN sign) {
  return (f32xN)((u32xN)size | ((u32xN)sign & 0x80000000));
}

//# OP_or_second_f32xN for min max if avx512 16
INLINE f32xN OP_or_second_f32xN(f32xN a, f32xN b) {
  f32xN y;
  __asm__("vOPps %2, %1, %0" : "=v"(y) : "v"(a), "v"(b));
  return y;
}

//# OP_or_second_f32xN for min max if avx2 8
INLINE f32xN OP_or_second_f32xN(f32xN a, f32xN b) { return __builtin_ia32_OPps256(a, b); }

//# min_or_second_f32xN
INLINE f32xN min_or_second_f32xN(f32xN a, f32xN b) { return select_f32xN(a < b, a, b); }

//# max_or_second_f32xN
INLINE f32xN max_or_second_f32xN(f32xN a, f32xN b) { return select_f32xN(a > b, a, b); }

//# OP_f32xN for min max if avx512 16
INLINE f32xN OP_f32xN(f32xN a, f32xN b) {
  unsigned short numbers = __builtin_ia32_cmpps512_mask(a, a, 7, -1, 4);
  __asm__("vOPps %1, %0, %0 %{%2%}" : "+v"(a) : "v"(b), "Yk"(numbers));
  return a;
}

//# OP_f32xN for min max
INLINE f32xN OP_f32xN(f32xN a, f32xN b) { return select_f32xN(a != a, a, OP_or_second_f32xN(a, b)); }

//# OP_i64xN for min max if avx2 8
INLINE i64xN OP_i64xN(i64xN a, i64xN b) {
  halves_i64xN x = {a}, y = {b};
  x.half[0] = OP_i64xH(x.half[0], y.half[0]);
  x.half[1] = OP_i64xH(x.half[1], y.half[1]);
  return x.whole;
}

//# min_i64xN if avx2 4
INLINE i64xN min_i64xN(i64xN a, i64xN b) { return b ^ ((a ^ b) & (a < b)); }

//# max_i64xN if avx2 4
INLINE i64xN max_i64xN(i64xN a, i64xN b) { return b ^ ((a ^ b) & (a > b)); }

//# min_TxN
INLINE TxN min_TxN(TxN a, TxN b) { return select_TxN(lt_TxN(a, b), a, b); }

//# max_TxN
INLINE TxN max_TxN(TxN a, TxN b) { return select_TxN(lt_TxN(b, a), a, b); }

//# div_i32xN
// A double holds the quotient of any two so nearly that it rounds to the right integer.
INLINE i32xN div_i32xN(i32xN a, i32xN b) {
  if (!fold_min_boolxN(b > 0)) return div_lanes_i32xN(a, b);
  f64xN exact = __builtin_convertvector(a, f64xN) / __builtin_convertvector(b, f64xN);
  i32xN toward_zero = __builtin_convertvector(exact, i32xN);
  return toward_zero + (toward_zero * b > a);
}

//# rem_i32xN
INLINE i32xN rem_i32xN(i32xN a, i32xN b) {
  if (!fold_min_boolxN(b > 0)) return rem_lanes_i32xN(a, b);
  return (i32xN)((u32xN)a - (u32xN)div_i32xN(a, b) * (u32xN)b);
}

//# OP_TxN for div rem
#define OP_TxN(a, b) OP_lanes_TxN(a, b)

//# OP_lanes_TxN for div rem
OUTLINE TxN OP_lanes_TxN(TxN a, TxN b) {
  for (int i = 0; i < N; i++) a[i] = OP_T(a[i], b[i]);
  return a;
}

//# shl_TxN
INLINE TxN shl_TxN(TxN a, TxN b) { return (TxN)((unsigned_TxN)a << (unsigned_TxN)b); }

//# udiv_i32xN
// The C compiler multiplies in place of dividing by a constant.
INLINE i32xN udiv_i32xN(i32xN a, i32xN b) {
  if (__builtin_constant_p(b[0]) || !fold_min_boolxN((a >= 0) & (b > 0))) return (i32xN)((u32xN)a / (u32xN)b);
  return __builtin_convertvector(__builtin_convertvector(a, f64xN) / __builtin_convertvector(b, f64xN), i32xN);
}

//# udiv_TxN
INLINE TxN udiv_TxN(TxN a, TxN b) { return (TxN)((unsigned_TxN)a / (unsigned_TxN)b); }

//# random_i64xN
INLINE f32xN random_i64xN(i64xN key, i64xN index) {
  u64xN z = (u64xN)key + ((u64xN)index + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  i32xN top = __builtin_convertvector((z ^ (z >> 31)) >> 40, i32xN);
  return __builtin_convertvector(top, f32xN) * (1.0f / 16777216.0f);
}

//# mul_add_f32xN if avx512 16
#define mul_add_f32xN(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)

//# mul_add_f32xN if fma
INLINE f32xN mul_add_f32xN(f32xN a, f32xN b, f32xN c) {
#if defined __clang__
#pragma clang fp contract(on)
  return a * b + c;
#elif defined __aarch64__ && N == 4
  return __builtin_aarch64_fmav4sf(a, b, c);
#elif defined __FMA__ && N == 4
  return __builtin_ia32_vfmaddps(a, b, c);
#elif defined __FMA__ && N == 8
  return __builtin_ia32_vfmaddps256(a, b, c);
#else
  for (int i = 0; i < N; i++) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
#endif
}

//# mul_add_f32xN
INLINE f32xN mul_add_f32xN(f32xN a, f32xN b, f32xN c) { return a * b + c; }

//# sqrt_f32xN if avx512 16
INLINE f32xN sqrt_f32xN(f32xN x) { __asm__("vsqrtps %0, %0" : "+v"(x)); return x; }

//# sqrt_f32xN if avx2 8
INLINE f32xN sqrt_f32xN(f32xN x) { __asm__("vsqrtps %0, %0" : "+x"(x)); return x; }

//# sqrt_f32xN if neon 4
INLINE f32xN sqrt_f32xN(f32xN x) { __asm__("fsqrt %0.4s, %0.4s" : "+w"(x)); return x; }

//# sqrt_f32xN
INLINE f32xN sqrt_f32xN(f32xN x) {
  for (int i = 0; i < N; i++) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

//# bits_boolxN if avx512 16
INLINE unsigned short bits_boolxN(boolxN m) { return __builtin_ia32_cvtd2mask512(m); }

//# fold_max_boolxN if avx512 16
INLINE bool fold_max_boolxN(boolxN m) { return bits_boolxN(m) != 0; }

//# fold_max_boolxN if avx2 8
INLINE bool fold_max_boolxN(boolxN m) { return __builtin_ia32_movmskps256((f32xN)m) != 0; }

//# fold_max_boolxN if avx2 4
INLINE bool fold_max_boolxN(boolxN m) { return __builtin_ia32_movmskps((f32xN)m) != 0; }

//# fold_max_boolxN
INLINE bool fold_max_boolxN(boolxN m) { return fold_sum_i32xN(m) != 0; }

//# fold_min_boolxN
INLINE bool fold_min_boolxN(boolxN m) { return !fold_max_boolxN(~m); }

//# halves_TxN
typedef union { TxN whole; TxH half[2]; } halves_TxN;

//# fold_OP_T for sum prod min max
#define fold_OP_T(x) (x)

//# fold_sum_TxN
INLINE T fold_sum_TxN(TxN x) { halves_TxN v = {x}; return fold_sum_TxH(v.half[0] + v.half[1]); }

//# fold_prod_TxN
INLINE T fold_prod_TxN(TxN x) { halves_TxN v = {x}; return fold_prod_TxH(v.half[0] * v.half[1]); }

//# fold_OP_TxN for min max
INLINE T fold_OP_TxN(TxN x) { halves_TxN v = {x}; return fold_OP_TxH(OP_TxH(v.half[0], v.half[1])); }
