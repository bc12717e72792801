// Math functions on the CPU. No lane depends on another. Polynomials are weighted minimax fits on the
// intervals that their comments give.

//# horner_f32xN
#define horner_f32xN(p, x, c) mul_add_f32xN(p, x, splat_f32xN(c))

//# clamp_f32xN
#define clamp_f32xN(x, low, high) \
  min_or_second_f32xN(splat_f32xN(high), max_or_second_f32xN(splat_f32xN(low), x))

//# round_f32xN
// From 2^23 on every float is whole, so adding that much does the rounding.
INLINE f32xN round_f32xN(f32xN x) {
  f32xN size = abs_f32xN(x);
  return select_f32xN(size < 0x1p23f, with_sign_f32xN(size + 0x1p23f - 0x1p23f, x), x);
}

//# floor_f32xN
INLINE f32xN floor_f32xN(f32xN x) {
  f32xN whole = round_f32xN(x);
  return select_f32xN(whole > x, whole - 1.0f, whole);
}

//# ceil_f32xN
INLINE f32xN ceil_f32xN(f32xN x) { return -floor_f32xN(-x); }

//# rsqrt_f32xN
INLINE f32xN rsqrt_f32xN(f32xN x) { return 1.0f / sqrt_f32xN(x); }

//# twos_f32xN
// The whole number nearest to x / ln 2.
INLINE f32xN twos_f32xN(f32xN x) {
  return horner_f32xN(x, splat_f32xN(1.442695f), 0x1.8p23f) - 0x1.8p23f;
}

//# less_twos_f32xN
// x - n ln 2. The first part of ln 2 is short, so its product is exact.
INLINE f32xN less_twos_f32xN(f32xN x, f32xN n) {
  x = mul_add_f32xN(n, splat_f32xN(-0.693145751953125f), x);
  return mul_add_f32xN(n, splat_f32xN(-1.4286068e-6f), x);
}

//# near_expm1_f32xN
// e^r - 1 for |r| <= ln 2 / 2.
INLINE f32xN near_expm1_f32xN(f32xN r) {
  f32xN p = horner_f32xN(splat_f32xN(0.0013882515f), r, 0.008366538f);
  p = horner_f32xN(p, r, 0.0416672f);
  p = horner_f32xN(p, r, 0.16666543f);
  p = horner_f32xN(p, r, 0.49999997f);
  return mul_add_f32xN(p, r * r, r);
}

//# exp2_whole_f32xN
// 2^n for a whole n from -126 to 127.
INLINE f32xN exp2_whole_f32xN(f32xN n) { return (f32xN)((u32xN)(n + (0x1.8p23f + 127)) << 23); }

//# scale_f32xN if avx512 16
INLINE f32xN scale_f32xN(f32xN x, f32xN n) {
  return __builtin_ia32_scalefps512_mask(x, n, x, -1, 4);
}

//# scale_f32xN
// x 2^n in two steps, of which only the second can round.
INLINE f32xN scale_f32xN(f32xN x, f32xN n) {
  i32xN twos = (i32xN)(n + 0x1.8p23f) - 0x4b400000, half = twos >> 1;
  return x * (f32xN)((u32xN)(half + 127) << 23) * (f32xN)((u32xN)(twos - half + 127) << 23);
}

//# bounded_exp_f32xN if avx512 16
INLINE f32xN bounded_exp_f32xN(f32xN x) {
  unsigned short counts = __builtin_ia32_cmpps512_mask(x, splat_f32xN(-104), 5, -1, 4);
  f32xN n = twos_f32xN(x), near = near_expm1_f32xN(less_twos_f32xN(x, n)) + 1.0f;
  return __builtin_ia32_scalefps512_mask(near, n, splat_f32xN(0), counts, 4);
}

//# bounded_exp_f32xN
// e^x for x <= 89. Below -104, as for a masked score, 0 is chosen and not computed: an underflow costs
// Intel's processors hundreds of cycles.
INLINE f32xN bounded_exp_f32xN(f32xN x) {
  boolxN vanishes = x < -104.0f;
  x = (f32xN)(~vanishes & (i32xN)x);
  // 2^n is applied in two halves. The low bits of `biased` are the sum of their exponent fields.
  f32xN biased = horner_f32xN(x, splat_f32xN(1.442695f), 0x1.8p23f + 254), n = biased - (0x1.8p23f + 254);
  u32xN both = (u32xN)biased << 23, first = both >> 1 & 0x7f800000;
  f32xN half = (f32xN)(~(u32xN)vanishes & first);
  return mul_add_f32xN(near_expm1_f32xN(less_twos_f32xN(x, n)), half, half) * (f32xN)(both - first);
}

//# exp_f32xN
INLINE f32xN exp_f32xN(f32xN x) { return bounded_exp_f32xN(min_or_second_f32xN(splat_f32xN(89), x)); }

//# expm1_f32xN
// Works on half of the result, because 2^n itself may overflow.
INLINE f32xN expm1_f32xN(f32xN x) {
  x = clamp_f32xN(x, -20, 89);
  f32xN n = twos_f32xN(x), near = near_expm1_f32xN(less_twos_f32xN(x, n));
  f32xN half = exp2_whole_f32xN(n - 1.0f), far = mul_add_f32xN(near, half, half - 0.5f) * 2.0f;
  return with_sign_f32xN(select_f32xN(n == 0.0f, near, far), x);
}

//# exp2_f32xN
INLINE f32xN exp2_f32xN(f32xN x) {
  x = clamp_f32xN(x, -151, 129);
  f32xN n = x + 0x1.8p23f - 0x1.8p23f;
  return scale_f32xN(near_expm1_f32xN((x - n) * 0.6931472f) + 1.0f, n);
}

//# half_exp_f32xN
// e^|x| / 2, which is finite for a little longer than e^|x|.
INLINE f32xN half_exp_f32xN(f32xN x) {
  x = min_or_second_f32xN(splat_f32xN(90), abs_f32xN(x));
  f32xN n = twos_f32xN(x);
  return scale_f32xN(near_expm1_f32xN(less_twos_f32xN(x, n)) + 1.0f, n - 1.0f);
}

//# cosh_f32xN
INLINE f32xN cosh_f32xN(f32xN x) { f32xN half = half_exp_f32xN(x); return half + 0.25f / half; }

//# sinh_f32xN
// Below 1, where the two halves cancel, it is the Taylor series.
INLINE f32xN sinh_f32xN(f32xN x) {
  f32xN size = abs_f32xN(x), z = x * x, half = half_exp_f32xN(x);
  f32xN p = horner_f32xN(splat_f32xN(1.0f / 362880), z, 1.0f / 5040);
  p = horner_f32xN(horner_f32xN(p, z, 1.0f / 120), z, 1.0f / 6);
  return with_sign_f32xN(select_f32xN(z < 1.0f, mul_add_f32xN(p, z * size, size), half - 0.25f / half), x);
}

//# tanh_f32xN
INLINE f32xN tanh_f32xN(f32xN x) {
  f32xN twice = min_or_second_f32xN(splat_f32xN(20), abs_f32xN(x + x));
  f32xN n = twos_f32xN(twice), power = exp2_whole_f32xN(n);
  f32xN e = mul_add_f32xN(near_expm1_f32xN(less_twos_f32xN(twice, n)), power, power - 1.0f);
  return with_sign_f32xN(e / (e + 2.0f), x);
}

//# sigmoid_f32xN
INLINE f32xN sigmoid_f32xN(f32xN x) {
  f32xN small = bounded_exp_f32xN(-abs_f32xN(x));
  return select_f32xN(x < 0.0f, small, splat_f32xN(1)) / (small + 1.0f);
}

//# erf_f32xN
// Below 1, a polynomial in x^2. From 1 to 4, the fourth root of erfc is a polynomial in |x| - 1.
// That polynomial is least at 4.2, where the result rounds to 1.
INLINE f32xN erf_f32xN(f32xN x) {
  f32xN size = min_or_second_f32xN(splat_f32xN(4.2f), abs_f32xN(x)), z = size * size, t = size - 1.0f;
  f32xN p = horner_f32xN(splat_f32xN(-0.0005660153f), z, 0.004924789f);
  p = horner_f32xN(p, z, -0.026717708f);
  p = horner_f32xN(p, z, 0.112804115f);
  p = horner_f32xN(p, z, -0.37612355f);
  p = horner_f32xN(p, z, 0.12837912f);
  f32xN q = horner_f32xN(splat_f32xN(-0.00015709322f), t, 0.0018282898f);
  q = horner_f32xN(q, t, -0.0061913035f);
  q = horner_f32xN(q, t, -0.0032093723f);
  q = horner_f32xN(q, t, 0.05060884f);
  q = horner_f32xN(q, t, 0.0043611433f);
  q = horner_f32xN(q, t, -0.41548797f);
  q = horner_f32xN(q, t, 0.62976956f);
  q *= q;
  return with_sign_f32xN(select_f32xN(t < 0.0f, mul_add_f32xN(p, size, size), horner_f32xN(-q, q, 1)), x);
}

//# split_f32xN
// Gives m between the roots of 1/2 and 2, with |x| = m 2^twos. For 0, infinity and NaN, twos is their logarithm.
INLINE f32xN split_f32xN(f32xN x, f32xN *twos) {
  x = abs_f32xN(x);
  boolxN tiny = x < 0x1p-126f;
  i32xN bits = (i32xN)select_f32xN(tiny, x * 0x1p23f, x) - 0x3f3504f3;
  f32xN whole = __builtin_convertvector((bits >> 23) - (tiny & 23), f32xN);
  whole = select_f32xN(x == 0.0f, splat_f32xN(-__builtin_inff()), whole);
  *twos = select_f32xN(x < __builtin_inff(), whole, x);
  return (f32xN)((bits & 0x7fffff) + 0x3f3504f3);
}

//# ln_tail_f32xN
// (ln(1 + f) - f) / f^2, for 1 + f between the roots of 1/2 and 2.
INLINE f32xN ln_tail_f32xN(f32xN f) {
  f32xN p = horner_f32xN(splat_f32xN(-0.076247886f), f, 0.12907688f);
  p = horner_f32xN(p, f, -0.13243394f);
  p = horner_f32xN(p, f, 0.14181344f);
  p = horner_f32xN(p, f, -0.16608976f);
  p = horner_f32xN(p, f, 0.20001996f);
  p = horner_f32xN(p, f, -0.25001588f);
  p = horner_f32xN(p, f, 0.33333325f);
  return horner_f32xN(p, f, -0.49999988f);
}

//# log2_f32xN
INLINE f32xN log2_f32xN(f32xN x) {
  f32xN twos, f = split_f32xN(x, &twos) - 1.0f, rest = mul_add_f32xN(ln_tail_f32xN(f), f * f, f);
  return (f32xN)((i32xN)mul_add_f32xN(rest, splat_f32xN(1.442695f), twos) | (x < 0.0f));
}

//# ln_f32xN
INLINE f32xN ln_f32xN(f32xN x) {
  f32xN twos, f = split_f32xN(x, &twos) - 1.0f;
  f32xN low = mul_add_f32xN(ln_tail_f32xN(f), f * f, twos * 1.4286068e-6f) + f;
  return (f32xN)((i32xN)mul_add_f32xN(twos, splat_f32xN(0.693145751953125f), low) | (x < 0.0f));
}

//# ln1p_f32xN
// Adds back, to first order, what rounding 1 + x lost.
INLINE f32xN ln1p_f32xN(f32xN x) {
  f32xN sum = x + 1.0f, lost = (x - (sum - 1.0f)) / sum;
  return with_sign_f32xN(ln_f32xN(sum) + (f32xN)((i32xN)lost & (lost == lost)), x);
}

//# powf_f32xN
// y ln|x| needs more digits than the result, so it is worked out in double precision.
static inline f32xN powf_f32xN(f32xN x, f32xN y) {
  f32xN twos, one = splat_f32xN(1);
  f64xN m = __builtin_convertvector(split_f32xN(x, &twos), f64xN), s = (m - 1.0) / (m + 1.0), z = s * s;
  f64xN series = 2.0 + z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9 + z * (2.0 / 11 + z * (2.0 / 13))))));
  f64xN power = s * series + __builtin_convertvector(twos, f64xN) * 0.6931471805599453;
  power *= __builtin_convertvector(y, f64xN);
  f32xN rough = __builtin_convertvector(power, f32xN), n = twos_f32xN(clamp_f32xN(rough, -150, 150));
  f32xN r = __builtin_convertvector(power - __builtin_convertvector(n, f64xN) * 0.6931471805599453, f32xN);
  f32xN size = scale_f32xN(near_expm1_f32xN(clamp_f32xN(r, -1, 1)) + 1.0f, n);
  boolxN whole = round_f32xN(y) == y, odd = whole & (round_f32xN(y * 0.5f) != y * 0.5f);
  size = select_f32xN((y == 0.0f) | (x == 1.0f) | ((x == -1.0f) & whole), one, size);
  boolxN undefined = (x < 0.0f) & (x > -__builtin_inff()) & ~whole;
  return (f32xN)((i32xN)with_sign_f32xN(size, (f32xN)((i32xN)x & odd)) | undefined);
}

//# far_quadrant_f32
// Reduces a finite x >= 2^20 with the 96 bits of 2 / pi that matter at its exponent.
OUTLINE i32 far_quadrant_f32(u32 bits, f32 *rest) {
  static const u32 digits[] = {
    0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
  u32 skip = (bits >> 23) - 120;
  u64 mantissa = (bits & 0x7fffff) | 0x800000, part[3];
  for (int i = 0; i < 3; i++) {
    u64 pair = (u64)digits[skip / 32 + i] << 32 | digits[skip / 32 + i + 1];
    part[i] = mantissa * (u32)(pair >> (32 - skip % 32));
  }
  u64 turns = (part[0] << 32) + part[1] + (part[2] >> 32), quadrant = (turns + (1ULL << 61)) >> 62;
  *rest = (f32)((f64)(i64)(turns - (quadrant << 62)) * (1.5707963267948966 * 0x1p-62));
  return (i32)quadrant;
}

//# quadrant_f32xN
// The multiple of pi / 2 that is nearest to x >= 0, and what is left of x.
INLINE i32xN quadrant_f32xN(f32xN x, f32xN *left) {
  f64xN wide = __builtin_convertvector(x, f64xN), shifted = wide * 0.6366197723675814 + 0x1.8p52;
  f64xN n = shifted - 0x1.8p52;
  f32xN r = __builtin_convertvector(wide - n * 0x1.921fb544p0 - n * 6.077100506506192e-11, f32xN);
  i32xN quadrant = __builtin_convertvector((i64xN)shifted, i32xN);
  boolxN far = (x >= 0x1p20f) & (x < __builtin_inff());
  if (fold_max_boolxN(far)) {
    for (int i = 0; i < N; i++) {
      f32 rest;
      if (far[i]) quadrant[i] = far_quadrant_f32(((u32xN)x)[i], &rest), r[i] = rest;
    }
  }
  *left = r;
  return quadrant;
}

//# turned_sin_f32xN
// sin(x + turn pi / 2) for x >= 0. The polynomials hold up to pi / 4.
static inline f32xN turned_sin_f32xN(f32xN x, i32 turn) {
  f32xN r;
  i32xN quadrant = quadrant_f32xN(x, &r) + turn;
  f32xN z = r * r;
  f32xN odd = horner_f32xN(horner_f32xN(splat_f32xN(-0.00019515656f), z, 0.008332167f), z, -0.16666655f);
  f32xN even = horner_f32xN(horner_f32xN(splat_f32xN(2.4388366e-5f), z, -0.0013886743f), z, 0.041666623f);
  even = horner_f32xN(horner_f32xN(even, z, -0.5f), z, 1);
  f32xN y = select_f32xN((quadrant & 1) == 0, mul_add_f32xN(odd, z * r, r), even);
  return (f32xN)((u32xN)y ^ (u32xN)(quadrant & 2) << 30);
}

//# sin_f32xN
INLINE f32xN sin_f32xN(f32xN x) {
  return (f32xN)((u32xN)turned_sin_f32xN(abs_f32xN(x), 0) ^ ((u32xN)x & 0x80000000));
}

//# cos_f32xN
INLINE f32xN cos_f32xN(f32xN x) { return turned_sin_f32xN(abs_f32xN(x), 1); }

//# tan_f32xN
// Lambert's continued fraction, to five terms.
static inline f32xN tan_f32xN(f32xN x) {
  f32xN r;
  boolxN even = (quadrant_f32xN(abs_f32xN(x), &r) & 1) == 0;
  f32xN z = r * r, below = horner_f32xN(horner_f32xN(splat_f32xN(15), z, -420), z, 945);
  f32xN t = mul_add_f32xN(horner_f32xN(splat_f32xN(-14), z, 315) / below, z * r, r);
  return (f32xN)((u32xN)select_f32xN(even, t, -1.0f / t) ^ ((u32xN)x & 0x80000000));
}

//# atan2_f32xN
// The polynomial holds for slopes up to 1. Steeper ones are mirrored.
INLINE f32xN atan2_f32xN(f32xN y, f32xN x) {
  f32xN rise = abs_f32xN(y), run = abs_f32xN(x);
  boolxN steep = rise > run;
  f32xN t = select_f32xN(steep, run, rise) / select_f32xN(steep, rise, run);
  t = select_f32xN(rise == run, select_f32xN(run == 0.0f, run, splat_f32xN(1)), t);
  f32xN z = t * t, p = horner_f32xN(splat_f32xN(0.0029206807f), z, -0.016367884f);
  p = horner_f32xN(p, z, 0.043211795f);
  p = horner_f32xN(p, z, -0.07552209f);
  p = horner_f32xN(p, z, 0.10666002f);
  p = horner_f32xN(p, z, -0.14211054f);
  p = horner_f32xN(p, z, 0.19993773f);
  p = horner_f32xN(p, z, -0.33333153f);
  f32xN angle = mul_add_f32xN(p, z * t, t);
  angle = select_f32xN(steep, 1.5707964f - angle, angle);
  return with_sign_f32xN(select_f32xN((i32xN)x < 0, 3.1415927f - angle, angle), y);
}

//# atan_f32xN
INLINE f32xN atan_f32xN(f32xN x) { return atan2_f32xN(x, splat_f32xN(1)); }

//# near_asin_f32xN
// asin |x| up to 1/2, which is where the polynomial holds, and half of acos |x| beyond.
INLINE f32xN near_asin_f32xN(f32xN x) {
  f32xN size = abs_f32xN(x), z = select_f32xN(size > 0.5f, (1.0f - size) * 0.5f, x * x);
  f32xN s = select_f32xN(size > 0.5f, sqrt_f32xN(z), size);
  f32xN p = horner_f32xN(horner_f32xN(splat_f32xN(0.042218618f), z, 0.024147572f), z, 0.045477103f);
  return mul_add_f32xN(horner_f32xN(horner_f32xN(p, z, 0.074952416f), z, 0.16666754f), z * s, s);
}

//# asin_f32xN
INLINE f32xN asin_f32xN(f32xN x) {
  f32xN near = near_asin_f32xN(x);
  return with_sign_f32xN(select_f32xN(abs_f32xN(x) > 0.5f, 1.5707964f - (near + near), near), x);
}

//# acos_f32xN
INLINE f32xN acos_f32xN(f32xN x) {
  f32xN near = near_asin_f32xN(x), far = select_f32xN(x < 0.0f, 3.1415927f - (near + near), near + near);
  return select_f32xN(abs_f32xN(x) > 0.5f, far, 1.5707964f - with_sign_f32xN(near, x));
}
