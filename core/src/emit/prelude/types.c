// Scalar and vector types. 16-bit floats are their bits. A lane of a bool vector is 0 or -1.

//# f32
typedef float f32;

//# f64
typedef double f64;

//# OP for f16 bf16
typedef unsigned short OP;

//# i8
typedef signed char i8;

//# i32
typedef int i32;

//# i64
typedef long long i64;

//# u8
typedef unsigned char u8;

//# u32
typedef unsigned u32;

//# u64
typedef unsigned long long u64;

//# bool if cpu
typedef _Bool bool;

//# unsigned_OP for i32 f32 bool
typedef u32 unsigned_OP;

//# unsigned_OP for i64 f64
typedef u64 unsigned_OP;

//# unsigned_T
typedef T unsigned_T;

//# boolxN if cpu
typedef i32 boolxN __attribute__((vector_size(4 * N)));

//# TxN if cpu
typedef T TxN __attribute__((vector_size(sizeof(T) * N)));

//# TxN if cuda
struct __align__(sizeof(T) * N < 16 ? sizeof(T) * N : 16) TxN { T lane[N]; };

//# unsigned_TxN
typedef unsigned_T unsigned_TxN __attribute__((vector_size(sizeof(unsigned_T) * N)));

//# unaligned_TxN
typedef T unaligned_TxN __attribute__((vector_size(sizeof(T) * N), aligned(sizeof(T))));
