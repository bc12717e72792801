// What CUDA C does in its own way. The math functions are NVRTC's accurate ones, or are built on them.

//# from_bits_f32 if cuda
INLINE f32 from_bits_f32(u32 bits) { return __uint_as_float(bits); }

//# bits_of_f32 if cuda
INLINE i32 bits_of_f32(f32 value) { return __float_as_int(value); }

//# OP_f32 for floor ceil sqrt rsqrt exp expm1 exp2 log2 sin cos tan asin acos atan sinh cosh tanh erf if cuda
INLINE f32 OP_f32(f32 x) { return OPf(x); }

//# abs_f32 if cuda
INLINE f32 abs_f32(f32 x) { return fabsf(x); }

//# round_f32 if cuda
INLINE f32 round_f32(f32 x) { return rintf(x); }

//# ln_f32 if cuda
INLINE f32 ln_f32(f32 x) { return logf(x); }

//# ln1p_f32 if cuda
INLINE f32 ln1p_f32(f32 x) { return log1pf(x); }

//# powf_f32 if cuda
INLINE f32 powf_f32(f32 x, f32 y) { return powf(x, y); }

//# atan2_f32 if cuda
INLINE f32 atan2_f32(f32 y, f32 x) { return atan2f(y, x); }

//# truncated_rem_f32 if cuda
INLINE f32 truncated_rem_f32(f32 a, f32 b) { return fmodf(a, b); }

//# with_sign_f32 if cuda
INLINE f32 with_sign_f32(f32 x, f32 sign) { return copysignf(x, sign); }

//# sigmoid_f32 if cuda
// The divisor is between 1 and 2, so one correction of a rough quotient does for a whole division.
INLINE f32 sigmoid_f32(f32 x) {
  f32 small = expf(-fabsf(x)), above = x < 0.0f ? small : 1.0f, below = 1.0f + small, inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(below));
  f32 rough = above * inverse;
  return fmaf(fmaf(-below, rough, above), inverse, rough);
}

//# from_bits_f64 if cuda
INLINE f64 from_bits_f64(u64 bits) { return __longlong_as_double(bits); }

//# bits_of_f64 if cuda
INLINE i64 bits_of_f64(f64 value) { return __double_as_longlong(value); }

//# OP_f64 for floor ceil sqrt rsqrt exp expm1 exp2 log2 sin cos tan asin acos atan sinh cosh tanh erf if cuda
INLINE f64 OP_f64(f64 x) { return OP(x); }

//# abs_f64 if cuda
INLINE f64 abs_f64(f64 x) { return fabs(x); }

//# round_f64 if cuda
INLINE f64 round_f64(f64 x) { return rint(x); }

//# ln_f64 if cuda
INLINE f64 ln_f64(f64 x) { return log(x); }

//# ln1p_f64 if cuda
INLINE f64 ln1p_f64(f64 x) { return log1p(x); }

//# powf_f64 if cuda
INLINE f64 powf_f64(f64 x, f64 y) { return pow(x, y); }

//# atan2_f64 if cuda
INLINE f64 atan2_f64(f64 y, f64 x) { return atan2(y, x); }

//# truncated_rem_f64 if cuda
INLINE f64 truncated_rem_f64(f64 a, f64 b) { return fmod(a, b); }

//# with_sign_f64 if cuda
INLINE f64 with_sign_f64(f64 x, f64 sign) { return copysign(x, sign); }

//# sigmoid_f64 if cuda
INLINE f64 sigmoid_f64(f64 x) { f64 small = exp(-fabs(x)); return (x < 0.0 ? small : 1.0) / (1.0 + small); }

//# mul_add_f64 if cuda
INLINE f64 mul_add_f64(f64 a, f64 b, f64 c) { return fma(a, b, c); }

//# quick_exp_f32 if cuda
INLINE f32 quick_exp_f32(f32 x) {
  f32 y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * 1.44269504f));
  return y;
}

//# quick_max_f32 if cuda
INLINE f32 quick_max_f32(f32 a, f32 b) { f32 y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }

//# mul_add_f32 if cuda
INLINE f32 mul_add_f32(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }

//# add_T if cuda
// Signed overflow is undefined in CUDA C, so arithmetic that may wrap is unsigned.
INLINE T add_T(T a, T b) { return (T)((unsigned_T)a + (unsigned_T)b); }

//# sub_T if cuda
INLINE T sub_T(T a, T b) { return (T)((unsigned_T)a - (unsigned_T)b); }

//# mul_T if cuda
INLINE T mul_T(T a, T b) { return (T)((unsigned_T)a * (unsigned_T)b); }

//# to_f32_f16 if cuda
INLINE f32 to_f32_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }

//# to_f32_bf16 if cuda
INLINE f32 to_f32_bf16(bf16 x) { f32 y; asm("mov.b32 %0, {0, %1};" : "=f"(y) : "h"(x)); return y; }

//# through_bf16 if cuda
// Converting a pair is several times as fast as converting one value, and leaves this one in place.
INLINE f32 through_bf16(f32 x) { return from_bits_f32(pair_bf16(0.0f, x)); }

//# to_OP_f32 for f16 bf16 if cuda
INLINE OP to_OP_f32(f32 x) { OP y; asm("cvt.rn.OP.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

//# pair_OP for f16 bf16 if cuda
INLINE i32 pair_OP(f32 low, f32 high) {
  i32 both;
  asm("cvt.rn.OPx2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

//# to_i32_f32 if cuda
INLINE i32 to_i32_f32(f32 x) { return __float2int_rz(x); }

//# to_i64_f32 if cuda
INLINE i64 to_i64_f32(f32 x) { return x != x ? 0 : __float2ll_rz(x); }

//# report_i64 if cuda
INLINE void report_i64(i64 *status, i64 code, i64 value) {
  if (atomicCAS((u64 *)status, 0ULL, (u64)code) == 0) status[1] = value;
}

//# start_copy_T if cuda
INLINE void start_copy_T(T *to, const T *from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"((u32)__cvta_generic_to_shared(to)), "l"(from), "r"(wanted ? 16 : 0) : "memory");
}

//# load_rows_T if cuda
INLINE void load_rows_T(i32 *to, const T *line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"((u32)__cvta_generic_to_shared(line)) : "memory");
}

//# load_columns_T if cuda
INLINE void load_columns_T(i32 *to, const T *line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"((u32)__cvta_generic_to_shared(line)) : "memory");
}

//# matrix_mul_add_OP for f16 bf16 if cuda
// One instruction makes 8 of the 16 columns. Given a loop that moves `sums` on, NVRTC 13.0 can lose
// the results.
INLINE void matrix_mul_add_OP(f32 *sums, const i32 *left, const i32 *right) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.OP.OP.f32 "
               "{%0, %1, %2, %3}, {%8, %9, %10, %11}, {%12, %13}, {%0, %1, %2, %3};"
               "mma.sync.aligned.m16n8k16.row.col.f32.OP.OP.f32 "
               "{%4, %5, %6, %7}, {%8, %9, %10, %11}, {%14, %15}, {%4, %5, %6, %7};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]),
                 "+f"(sums[4]), "+f"(sums[5]), "+f"(sums[6]), "+f"(sums[7])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),
                 "r"(right[0]), "r"(right[1]), "r"(right[2]), "r"(right[3]));
}

//# splat_TxN if cuda
INLINE TxN splat_TxN(T x) {
  TxN all;
  for (int lane = 0; lane < N; lane++) all.lane[lane] = x;
  return all;
}
