// Masked and indexed accesses on the CPU. A lane that is masked off touches no memory.

//# load_OPxN for f32 i32 if avx512 16
INLINE OPxN load_OPxN(const OP *p, boolxN m) {
  return (OPxN)__builtin_ia32_loadups512_mask((const void *)p, (f32xN){0}, bits_boolxN(m));
}

//# store_OPxN for f32 i32 if avx512 16
INLINE void store_OPxN(OP *p, OPxN x, boolxN m) {
  __builtin_ia32_storeups512_mask((void *)p, (f32xN)x, bits_boolxN(m));
}

//# load_OPxN for f16 bf16 if avx512 16
INLINE OPxN load_OPxN(const OP *p, boolxN m) {
  typedef short words __attribute__((vector_size(32)));
  return (OPxN)__builtin_ia32_loaddquhi256_mask((const void *)p, (words){0}, bits_boolxN(m));
}

//# store_OPxN for f16 bf16 if avx512 16
INLINE void store_OPxN(OP *p, OPxN x, boolxN m) {
  typedef short words __attribute__((vector_size(32)));
  __builtin_ia32_storedquhi256_mask((void *)p, (words)x, bits_boolxN(m));
}

//# load_u8xN if avx512 16
INLINE u8xN load_u8xN(const u8 *p, boolxN m) {
  typedef char bytes __attribute__((vector_size(16)));
  return (u8xN)__builtin_ia32_loaddquqi128_mask((const void *)p, (bytes){0}, bits_boolxN(m));
}

//# store_u8xN if avx512 16
INLINE void store_u8xN(u8 *p, u8xN x, boolxN m) {
  typedef char bytes __attribute__((vector_size(16)));
  __builtin_ia32_storedquqi128_mask((void *)p, (bytes)x, bits_boolxN(m));
}

//# load_OPxN for f32 i32 if avx2 8
INLINE OPxN load_OPxN(const OP *p, boolxN m) {
  return (OPxN)__builtin_ia32_maskloadps256((const void *)p, m);
}

//# store_OPxN for f32 i32 if avx2 8
INLINE void store_OPxN(OP *p, OPxN x, boolxN m) { __builtin_ia32_maskstoreps256((void *)p, m, (f32xN)x); }

//# load_u8xN if avx2 8
// AVX2 has no masked access to bytes. Written out like this, a constant mask becomes a plain access.
INLINE u8xN load_u8xN(const u8 *p, boolxN m) {
  int on = __builtin_ia32_movmskps256((f32xN)m);
  u64 bytes = 0;
  // A mask that depends on a size is mostly one of these.
  if (on == 255) return *(const unaligned_u8xN *)p;
  if (on == 15) return (u8xN)((u64)p[0] | (u64)p[1] << 8 | (u64)p[2] << 16 | (u64)p[3] << 24);
#pragma GCC unroll 8
  for (int i = 0; i < N; i++) if (on >> i & 1) bytes |= (u64)p[i] << 8 * i;
  return (u8xN)bytes;
}

//# load_i8xN
INLINE i8xN load_i8xN(const i8 *p, boolxN m) { return (i8xN)load_u8xN((const u8 *)p, m); }

//# store_i8xN
INLINE void store_i8xN(i8 *p, i8xN x, boolxN m) { store_u8xN((u8 *)p, (u8xN)x, m); }

//# load_lanes_TxN
OUTLINE TxN load_lanes_TxN(const T *p, boolxN m) {
  TxN x = {0};
  for (int i = 0; i < N; i++) if (m[i]) x[i] = p[i];
  return x;
}

//# load_TxN
INLINE TxN load_TxN(const T *p, boolxN m) {
  return fold_min_boolxN(m) ? *(const unaligned_TxN *)p : load_lanes_TxN(p, m);
}

//# store_lanes_TxN
OUTLINE void store_lanes_TxN(T *p, TxN x, boolxN m) {
  for (int i = 0; i < N; i++) if (m[i]) p[i] = x[i];
}

//# store_TxN
INLINE void store_TxN(T *p, TxN x, boolxN m) {
  if (fold_min_boolxN(m)) *(unaligned_TxN *)p = x;
  else store_lanes_TxN(p, x, m);
}

//# gather_i32_OPxN for f32 i32 if avx512 16
INLINE OPxN gather_i32_OPxN(const OP *p, i32xN at, boolxN m) {
  return (OPxN)__builtin_ia32_gathersiv16sf((f32xN){0}, (const void *)p, at, bits_boolxN(m), 4);
}

//# gather_i32_OPxN for f32 i32 if avx2 8
INLINE OPxN gather_i32_OPxN(const OP *p, i32xN at, boolxN m) {
#ifdef __clang__
  return (OPxN)__builtin_ia32_gatherd_ps256((f32xN){0}, (const void *)p, at, (f32xN)m, 4);
#else
  return (OPxN)__builtin_ia32_gathersiv8sf((f32xN){0}, (const void *)p, at, (f32xN)m, 4);
#endif
}

//# gather_OP_TxN for i32 i64
static inline TxN gather_OP_TxN(const T *p, OPxN at, boolxN m) {
  TxN x = {0};
#pragma GCC unroll 4
  for (int i = 0; i < N; i++) if (m[i]) x[i] = p[at[i]];
  return x;
}

//# scatter_OP_TxN for i32 i64
static inline void scatter_OP_TxN(T *p, OPxN at, TxN x, boolxN m) {
#pragma GCC unroll 4
  for (int i = 0; i < N; i++) if (m[i]) p[at[i]] = x[i];
}

//# stream_pairs_f32xN
// Only stores from the general registers can bypass the caches at any alignment.
INLINE void stream_pairs_f32xN(f32 *p, f32xN x) {
  union { f32xN whole; i64 pair[N / 2]; } v = {x};
#pragma GCC unroll 8
  for (int i = 0; i < N / 2; i++) __asm__("movnti %1, %0" : "=m"(((i64 *)p)[i]) : "r"(v.pair[i]));
}

//# stream_f32xN if avx512 16
INLINE void stream_f32xN(f32 *p, f32xN x) {
  if ((u64)p % sizeof x) stream_pairs_f32xN(p, x);
  else __asm__("vmovntps %1, %0" : "=m"(*(f32xN *)p) : "v"(x));
}

//# stream_f32xN if avx2 8
INLINE void stream_f32xN(f32 *p, f32xN x) {
  if ((u64)p % sizeof x) stream_pairs_f32xN(p, x);
  else __asm__("vmovntps %1, %0" : "=m"(*(f32xN *)p) : "x"(x));
}

//# stream_TxN
INLINE void stream_TxN(T *p, TxN x) { *(unaligned_TxN *)p = x; }
