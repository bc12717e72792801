// Math functions of f64 on the CPU, on the plan of those of f32. Polynomials are Chebyshev interpolants on the intervals
// that their comments give. Masks have the width of a lane.

//# polynomial_f64xN
INLINE f64xN with_terms_f64xN(f64xN x, const f64 *terms, int count) {
  f64xN p = splat_f64xN(terms[0]);
#pragma GCC unroll 32
  for (int i = 1; i < count; i++) p = mul_add_f64xN(p, x, splat_f64xN(terms[i]));
  return p;
}
#define polynomial_f64xN(x, terms) with_terms_f64xN(x, terms, sizeof terms / sizeof(f64))

//# clamp_f64xN
#define clamp_f64xN(x, low, high) \
  min_or_second_f64xN(splat_f64xN(high), max_or_second_f64xN(splat_f64xN(low), x))

//# round_f64xN
INLINE f64xN round_f64xN(f64xN x) {
  f64xN size = abs_f64xN(x);
  return pick_f64xN(size < 0x1p52, with_sign_f64xN(size + 0x1p52 - 0x1p52, x), x);
}

//# floor_f64xN
INLINE f64xN floor_f64xN(f64xN x) {
  f64xN whole = round_f64xN(x);
  return pick_f64xN(whole > x, whole - 1.0, whole);
}

//# ceil_f64xN
INLINE f64xN ceil_f64xN(f64xN x) { return -floor_f64xN(-x); }

//# rsqrt_f64xN
INLINE f64xN rsqrt_f64xN(f64xN x) { return 1.0 / sqrt_f64xN(x); }

//# nearest_f64xN
// The whole number nearest to x times a factor, if that is below 2^51.
#define nearest_f64xN(x, factor) (mul_add_f64xN(x, splat_f64xN(factor), splat_f64xN(0x1.8p52)) - 0x1.8p52)

//# less_twos_f64xN
// Gives x - n ln 2, for the nearest n. The first part of ln 2 is short, so its product is exact.
INLINE f64xN less_twos_f64xN(f64xN x, f64xN *n) {
  *n = nearest_f64xN(x, 1.4426950408889634);
  x = mul_add_f64xN(*n, splat_f64xN(-0x1.62e42fefa2p-1), x);
  return mul_add_f64xN(*n, splat_f64xN(-7.371002565167799e-13), x);
}

//# near_expm1_f64xN
// e^r - 1 for |r| <= ln 2 / 2.
INLINE f64xN near_expm1_f64xN(f64xN r) {
  static const f64 terms[] = {
    2.0914686968086876e-09, 2.5105217004720745e-08, 2.75572736431103e-07, 2.7557255400206422e-06,
    2.4801587325547743e-05, 0.00019841269874820627, 0.0013888888888883748, 0.008333333333326136,
    0.04166666666666667, 0.1666666666666667, 0.5};
  return mul_add_f64xN(polynomial_f64xN(r, terms), r * r, r);
}

//# exp2_whole_f64xN
// 2^n for a whole n from -1022 to 1023.
INLINE f64xN exp2_whole_f64xN(f64xN n) { return (f64xN)((u64xN)(n + (0x1.8p52 + 1023)) << 52); }

//# scale_f64xN
// x 2^n in two steps, of which only the second can round.
INLINE f64xN scale_f64xN(f64xN x, f64xN n) {
  u64xN both = (u64xN)(n + (0x1.8p52 + 2046)) << 52, first = both >> 1 & 0x7ff0000000000000;
  return x * (f64xN)first * (f64xN)(both - first);
}

//# bounded_exp_f64xN
// e^x for x <= 710. Below -746, as for a masked score, 0 is chosen and not computed.
INLINE f64xN bounded_exp_f64xN(f64xN x) {
  u64xN counts = ~(u64xN)(x < -746.0);
  f64xN n, near = near_expm1_f64xN(less_twos_f64xN((f64xN)(counts & (u64xN)x), &n));
  return scale_f64xN((f64xN)(counts & (u64xN)(near + 1.0)), n);
}

//# exp_f64xN
INLINE f64xN exp_f64xN(f64xN x) { return bounded_exp_f64xN(min_or_second_f64xN(splat_f64xN(710), x)); }

//# expm1_f64xN
// Works on half of the result, because 2^n itself may overflow.
INLINE f64xN expm1_f64xN(f64xN x) {
  f64xN n, near = near_expm1_f64xN(less_twos_f64xN(clamp_f64xN(x, -40, 710), &n));
  f64xN half = exp2_whole_f64xN(n - 1.0), far = mul_add_f64xN(near, half, half - 0.5) * 2.0;
  return with_sign_f64xN(pick_f64xN(n == 0.0, near, far), x);
}

//# exp2_f64xN
INLINE f64xN exp2_f64xN(f64xN x) {
  x = clamp_f64xN(x, -1076, 1025);
  f64xN n = x + 0x1.8p52 - 0x1.8p52;
  return scale_f64xN(near_expm1_f64xN((x - n) * 0.6931471805599453) + 1.0, n);
}

//# half_exp_f64xN
// e^|x| / 2, which is finite for a little longer than e^|x|.
INLINE f64xN half_exp_f64xN(f64xN x) {
  f64xN n, r = less_twos_f64xN(min_or_second_f64xN(splat_f64xN(711), abs_f64xN(x)), &n);
  return scale_f64xN(near_expm1_f64xN(r) + 1.0, n - 1.0);
}

//# cosh_f64xN
INLINE f64xN cosh_f64xN(f64xN x) { f64xN half = half_exp_f64xN(x); return half + 0.25 / half; }

//# sinh_f64xN
// Below 1, where the two halves cancel, it is a polynomial.
INLINE f64xN sinh_f64xN(f64xN x) {
  static const f64 terms[] = {
    2.8445264169895285e-15, 7.646625361656657e-13, 1.6059048396350562e-10, 2.505210836405804e-08,
    2.755731922404034e-06, 0.00019841269841269773, 0.008333333333333333, 0.16666666666666666};
  f64xN size = abs_f64xN(x), z = x * x, half = half_exp_f64xN(x);
  f64xN near = mul_add_f64xN(polynomial_f64xN(z, terms), z * size, size);
  return with_sign_f64xN(pick_f64xN(z < 1.0, near, half - 0.25 / half), x);
}

//# tanh_f64xN
INLINE f64xN tanh_f64xN(f64xN x) {
  f64xN n, r = less_twos_f64xN(min_or_second_f64xN(splat_f64xN(40), abs_f64xN(x + x)), &n);
  f64xN power = exp2_whole_f64xN(n), e = mul_add_f64xN(near_expm1_f64xN(r), power, power - 1.0);
  return with_sign_f64xN(e / (e + 2.0), x);
}

//# sigmoid_f64xN
INLINE f64xN sigmoid_f64xN(f64xN x) {
  f64xN small = bounded_exp_f64xN(-abs_f64xN(x));
  return pick_f64xN(x < 0.0, small, splat_f64xN(1)) / (small + 1.0);
}

//# erf_f64xN
// Below 1, a polynomial in x^2. From 1 to 6, e^(x^2) erfc x is one in (x - 2.5) / (x + 2.5).
static inline f64xN erf_f64xN(f64xN x) {
  static const f64 inner[] = {
    5.957176147748911e-11, -1.1372848856791674e-09, 1.4659775274047436e-08, -1.6350312701054695e-07,
    1.6461000484121368e-06, -1.4925595266831182e-05, 0.0001205533111164271, -0.000854832698083379,
    0.0052239776248180145, -0.026866170645076792, 0.11283791670954879, -0.3761263890318375, 0.1283791670955126};
  static const f64 outer[] = {
    8.134380709229634e-08, -1.5625258507743158e-06, -2.2842173094341345e-06, 7.48480117852628e-06,
    1.8609712314617464e-05, -3.4172229273553035e-05, -0.00012887649615317198, 0.00022837955896605415,
    0.0008759154019168855, -0.002642365927759658, -0.0039937011641469865, 0.0399225390747838, -0.12503305237885554,
    0.251713193217456, -0.3717367339489732, 0.21080636406114356};
  f64xN size = min_or_second_f64xN(splat_f64xN(6), abs_f64xN(x)), z = size * size;
  f64xN near = mul_add_f64xN(polynomial_f64xN(z, inner), size, size);
  f64xN far = 1.0 - bounded_exp_f64xN(-z) * polynomial_f64xN((size - 2.5) / (size + 2.5), outer);
  return with_sign_f64xN(pick_f64xN(size < 1.0, near, far), x);
}

//# split_f64xN
// Gives m between the roots of 1/2 and 2, with |x| = m 2^twos. For 0, infinity and NaN, twos is their logarithm.
INLINE f64xN split_f64xN(f64xN x, f64xN *twos) {
  const u64 root = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
  x = abs_f64xN(x);
  u64xN bits = (u64xN)pick_f64xN(x < 0x1p-1022, x * 0x1p52, x) + (one - root);
  f64xN whole = (f64xN)(bits >> 52 | 0x4330000000000000) - (0x1p52 + 1023);
  whole = pick_f64xN(x == 0.0, splat_f64xN(-__builtin_inf()), pick_f64xN(x < 0x1p-1022, whole - 52.0, whole));
  *twos = pick_f64xN(x < __builtin_inf(), whole, x);
  return (f64xN)((bits & 0xfffffffffffff) + root);
}

//# ln_shortfall_f64xN
// f - ln(1 + f), for 1 + f between the roots of 1/2 and 2. That logarithm is 2 artanh s.
INLINE f64xN ln_shortfall_f64xN(f64xN f) {
  static const f64 terms[] = {
    0.1461703754879165, 0.1533167403016786, 0.18182890556695602, 0.2222221111514416, 0.2857142862609589,
    0.3999999999989924, 0.666666666666667};
  f64xN s = f / (f + 2.0), z = s * s, half_square = 0.5 * f * f;
  return mul_add_f64xN(-s, mul_add_f64xN(polynomial_f64xN(z, terms), z, half_square), half_square);
}

//# ln_f64xN
INLINE f64xN ln_f64xN(f64xN x) {
  f64xN twos, f = split_f64xN(x, &twos) - 1.0, low = twos * 7.371002565167799e-13 - ln_shortfall_f64xN(f) + f;
  return (f64xN)((u64xN)mul_add_f64xN(twos, splat_f64xN(0x1.62e42fefa2p-1), low) | (u64xN)(x < 0.0));
}

//# log2_f64xN
INLINE f64xN log2_f64xN(f64xN x) {
  f64xN twos, f = split_f64xN(x, &twos) - 1.0, rest = f - ln_shortfall_f64xN(f);
  return (f64xN)((u64xN)mul_add_f64xN(rest, splat_f64xN(1.4426950408889634), twos) | (u64xN)(x < 0.0));
}

//# ln1p_f64xN
// Adds back, to first order, what rounding 1 + x lost.
INLINE f64xN ln1p_f64xN(f64xN x) {
  f64xN sum = x + 1.0, lost = (x - (sum - 1.0)) / sum;
  return with_sign_f64xN(ln_f64xN(sum) + (f64xN)((u64xN)lost & (u64xN)(lost == lost)), x);
}

//# product_error_f64xN if fma
INLINE f64xN product_error_f64xN(f64xN a, f64xN b) { return mul_add_f64xN(a, b, -(a * b)); }

//# product_error_f64xN
// What rounding takes from a b. The products of their halves are exact.
INLINE f64xN product_error_f64xN(f64xN a, f64xN b) {
  f64xN c = (f64xN)((u64xN)a >> 27 << 27), d = (f64xN)((u64xN)b >> 27 << 27);
  return c * d - a * b + c * (b - d) + (a - c) * d + (a - c) * (b - d);
}

//# long_ln_f64xN
// ln|x| to 63 bits, as the result plus `low`. The first two terms of 2 artanh s are each kept in two parts.
INLINE f64xN long_ln_f64xN(f64xN x, f64xN *low) {
  static const f64 terms[] = {
    0.10762867423687777, 0.10456278375772632, 0.1176681530340637, 0.13333296483973284, 0.1538461576181261,
    0.18181818179652515, 0.22222222222228444, 0.28571428571428564, 0.4};
  f64xN twos, m = split_f64xN(x, &twos), above = m - 1.0, below = m + 1.0, s = above / below;
  f64xN s_low = (above - s * below - product_error_f64xN(s, below) - s * (m - (below - 1.0))) / below;
  f64xN z = s * s, cube = z * s, cube_low = product_error_f64xN(z, s) + product_error_f64xN(s, s) * s;
  f64xN factor = splat_f64xN(2.0 / 3), second = cube * factor, both = s + s + second;
  f64xN rest = product_error_f64xN(cube, factor) + cube_low * factor + cube * 3.700743415417188e-17;
  rest += s + s - both + second + 2.0 * s_low / (1.0 - z) + twos * 7.371002565167799e-13;
  f64xN whole = twos * 0x1.62e42fefa2p-1, all = whole + both;
  rest = whole - all + both + rest + cube * z * polynomial_f64xN(z, terms);
  f64xN high = all + rest;
  *low = all - high + rest;
  return pick_f64xN(abs_f64xN(twos) < __builtin_inf(), high, twos);
}

//# powf_f64xN
static inline f64xN powf_f64xN(f64xN x, f64xN y) {
  f64xN low, high = long_ln_f64xN(x, &low), power = y * high, n;
  low = pick_f64xN(abs_f64xN(power) < 750.0, product_error_f64xN(y, high) + y * low, splat_f64xN(0));
  f64xN near = near_expm1_f64xN(less_twos_f64xN(clamp_f64xN(power, -750, 750), &n) + low);
  u64xN whole = (u64xN)(round_f64xN(y) == y), odd = whole & (u64xN)(round_f64xN(y * 0.5) != y * 0.5);
  u64xN is_one = (u64xN)(y == 0.0) | (u64xN)(x == 1.0) | ((u64xN)(x == -1.0) & whole);
  f64xN size = pick_f64xN(is_one, splat_f64xN(1), scale_f64xN(near + 1.0, n));
  u64xN undefined = (u64xN)(x < 0.0) & (u64xN)(x > -__builtin_inf()) & ~whole;
  return (f64xN)((u64xN)with_sign_f64xN(size, (f64xN)((u64xN)x & odd)) | undefined);
}

//# far_quadrant_f64
// Reduces a finite x >= 2^20 with the 192 bits of 2 / pi that matter at its exponent.
OUTLINE u64 far_quadrant_f64(u64 bits, f64 *rest) {
  typedef unsigned __int128 wide;
  static const u64 digits[] = {
    0, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
    0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
    0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
  u64 skip = (bits >> 52) - 1013, mantissa = (bits & 0xfffffffffffff) | 1ULL << 52;
  wide part[3];
  for (int i = 0; i < 3; i++) {
    wide pair = (wide)digits[skip / 64 + i] << 64 | digits[skip / 64 + i + 1];
    part[i] = (wide)mantissa * (u64)(pair >> (64 - skip % 64));
  }
  wide turns = (part[0] << 64) + part[1] + (part[2] >> 64), quadrant = (turns + ((wide)1 << 125)) >> 126;
  __int128 left = (__int128)(turns - (quadrant << 126));
  wide size = left < 0 ? -left : left;
  int zeros = __builtin_clzll((u64)(size >> 64) | 1);
  f64 angle = (f64)(i64)((size << zeros >> 64) * 0xc90fdaa22168c235 >> 65) * from_bits_f64((u64)(963 - zeros) << 52);
  *rest = left < 0 ? -angle : angle;
  return (u64)quadrant;
}

//# quadrant_f64xN
// The multiple of pi / 2 that is nearest to x >= 0, and what is left of x. The products with three short parts of pi / 2
// are exact, and what their differences lose is added back.
INLINE u64xN quadrant_f64xN(f64xN x, f64xN *left) {
  f64xN n = nearest_f64xN(x, 0.6366197723675814), first = x - n * 0x1.921fb544p0;
  f64xN second = first - n * 0x1.0b4611a6p-34, third = second - n * 0x1.3198a2ep-69;
  f64xN lost = first - second - n * 0x1.0b4611a6p-34 + (second - third - n * 0x1.3198a2ep-69);
  f64xN r = third + (lost - n * 8.4784276603689e-32);
  u64xN quadrant = (u64xN)(n + 0x1.8p52);
  boolxN far = le_f64xN(splat_f64xN(0x1p20), x) & lt_f64xN(x, splat_f64xN(__builtin_inf()));
  if (fold_max_boolxN(far)) {
    for (int i = 0; i < N; i++) {
      f64 rest;
      if (far[i]) quadrant[i] = far_quadrant_f64(((u64xN)x)[i], &rest), r[i] = rest;
    }
  }
  *left = r;
  return quadrant;
}

//# near_sin_f64xN
// This and the cosine hold up to pi / 4.
INLINE f64xN near_sin_f64xN(f64xN r) {
  static const f64 terms[] = {
    -7.586685070091267e-13, 1.605853141458901e-10, -2.5052106231157904e-08, 2.7557319219335453e-06,
    -0.0001984126984126506, 0.008333333333333331, -0.16666666666666666};
  f64xN z = r * r;
  return mul_add_f64xN(polynomial_f64xN(z, terms), z * r, r);
}

//# near_cos_f64xN
INLINE f64xN near_cos_f64xN(f64xN r) {
  static const f64 terms[] = {
    -1.1382614868556325e-11, 2.0876146024689747e-09, -2.7557317270560326e-07, 2.4801587298763433e-05,
    -0.0013888888888887395, 0.041666666666666664};
  f64xN z = r * r;
  return mul_add_f64xN(mul_add_f64xN(polynomial_f64xN(z, terms), z, splat_f64xN(-0.5)), z, splat_f64xN(1));
}

//# is_odd_f64xN
#define is_odd_f64xN(quadrant) (-((quadrant) & 1))

//# turned_sin_f64xN
// sin(x + turn pi / 2) for x >= 0.
static inline f64xN turned_sin_f64xN(f64xN x, u64 turn) {
  f64xN r;
  u64xN quadrant = quadrant_f64xN(x, &r) + turn;
  f64xN y = pick_f64xN(is_odd_f64xN(quadrant), near_cos_f64xN(r), near_sin_f64xN(r));
  return (f64xN)((u64xN)y ^ (quadrant & 2) << 62);
}

//# sin_f64xN
INLINE f64xN sin_f64xN(f64xN x) {
  return (f64xN)((u64xN)turned_sin_f64xN(abs_f64xN(x), 0) ^ ((u64xN)x & 1ULL << 63));
}

//# cos_f64xN
INLINE f64xN cos_f64xN(f64xN x) { return turned_sin_f64xN(abs_f64xN(x), 1); }

//# tan_f64xN
static inline f64xN tan_f64xN(f64xN x) {
  f64xN r;
  u64xN odd = is_odd_f64xN(quadrant_f64xN(abs_f64xN(x), &r));
  f64xN rise = near_sin_f64xN(r), run = near_cos_f64xN(r);
  f64xN t = pick_f64xN(odd, -run, rise) / pick_f64xN(odd, rise, run);
  return (f64xN)((u64xN)t ^ ((u64xN)x & 1ULL << 63));
}

//# less_than_right_f64xN
// pi / 2 - angle.
#define less_than_right_f64xN(angle) (1.5707963267948966 - ((angle) - 6.123233995736766e-17))

//# atan2_f64xN
// The polynomial holds for slopes up to 1. Steeper ones are mirrored.
static inline f64xN atan2_f64xN(f64xN y, f64xN x) {
  static const f64 terms[] = {
    -1.1832505417555692e-05, 0.0001368724853148122, -0.0007518472526973822, 0.002622977891906089,
    -0.006575683344151699, 0.012756172907694298, -0.020238706986393514, 0.027567942297344678, -0.033750132001619734,
    0.03872640214042632, -0.04308119655330471, 0.04752086773576656, -0.05261265735709454, 0.05882074956371294,
    -0.06666636435777692, 0.07692305354678655, -0.09090908969557403, 0.11111111107234799, -0.14285714285648404,
    0.19999999999999554, -0.3333333333333333};
  f64xN rise = abs_f64xN(y), run = abs_f64xN(x);
  f64xN t = pick_f64xN(rise > run, run, rise) / pick_f64xN(rise > run, rise, run);
  t = pick_f64xN(rise == run, pick_f64xN(run == 0.0, run, splat_f64xN(1)), t);
  f64xN z = t * t, angle = mul_add_f64xN(polynomial_f64xN(z, terms), z * t, t);
  angle = pick_f64xN(rise > run, less_than_right_f64xN(angle), angle);
  return with_sign_f64xN(pick_f64xN(-((u64xN)x >> 63), 3.141592653589793 - angle, angle), y);
}

//# atan_f64xN
INLINE f64xN atan_f64xN(f64xN x) { return atan2_f64xN(x, splat_f64xN(1)); }

//# near_asin_f64xN
// asin |x| up to 1/2, which is where the polynomial holds, and half of acos |x| beyond.
INLINE f64xN near_asin_f64xN(f64xN x) {
  static const f64 terms[] = {
    0.028757851367421566, -0.014851887071247204, 0.01740087944269402, 0.005457506718640358, 0.01032281435018578,
    0.011479177415184906, 0.013971212973552933, 0.017352392720869973, 0.02237217294214989, 0.030381944138531247,
    0.04464285714635543, 0.07499999999998433, 0.16666666666666669};
  f64xN size = abs_f64xN(x), z = pick_f64xN(size > 0.5, (1.0 - size) * 0.5, x * x);
  f64xN s = pick_f64xN(size > 0.5, sqrt_f64xN(z), size);
  return mul_add_f64xN(polynomial_f64xN(z, terms), z * s, s);
}

//# asin_f64xN
INLINE f64xN asin_f64xN(f64xN x) {
  f64xN near = near_asin_f64xN(x), far = 1.5707963267948966 - (near + near) + 6.123233995736766e-17;
  return with_sign_f64xN(pick_f64xN(abs_f64xN(x) > 0.5, far, near), x);
}

//# acos_f64xN
INLINE f64xN acos_f64xN(f64xN x) {
  f64xN near = near_asin_f64xN(x), far = pick_f64xN(x < 0.0, 3.141592653589793 - (near + near), near + near);
  return pick_f64xN(abs_f64xN(x) > 0.5, far, less_than_right_f64xN(with_sign_f64xN(near, x)));
}
