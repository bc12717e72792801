// Signals, bulk copies and the operands of a group's product, which only sm_90a has.

//# map_T if cuda
struct __align__(64) map_T { u64 opaque[16]; };

//# shared_T if cuda
INLINE u32 shared_T(const T *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

//# described_T if cuda
INLINE u64 described_T(const T *panel) { return shared_T(panel) >> 4 & 0x3fff; }

//# open_signal_i64 if cuda
INLINE void open_signal_i64(i64 *signal) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;"
               :: "r"(shared_i64(signal)) : "memory");
}

//# expect_i64 if cuda
INLINE void expect_i64(i64 *signal, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(shared_i64(signal)), "r"(bytes) : "memory");
}

//# start_bulk_copy_T if cuda
INLINE void start_bulk_copy_T(T *to, const map_T *map, i64 *signal, i32 x, i32 y, i32 z) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3, %4, %5}], [%2];"
               :: "r"(shared_T(to)), "l"(map), "r"(shared_i64(signal)), "r"(x), "r"(y), "r"(z) : "memory");
}

//# await_signal_i64 if cuda
INLINE void await_signal_i64(i64 *signal, i32 parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               :: "r"(shared_i64(signal)), "r"(parity) : "memory");
}
