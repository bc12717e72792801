//! Makes tensor maps.

use super::status::{Code, refuse};
use super::{Out, export, put};
use crate::tensor_map::TensorMap;

export! { with_driver(_):
    fn cuTensorMapEncodeTiled(
        out: Out<[u8; TensorMap::BYTES]>,
        data_type: u32,
        rank: u32,
        address: u64,
        extents: *const u64,
        strides: *const u64,
        box_extents: *const u32,
        steps: *const u32,
        interleave: u32,
        swizzle: u32,
        _l2_promotion: u32,
        fill: u32,
    ) {
        /// By `CUtensorMapDataType`, up to bf16. The later ones change the values that they move.
        const ELEMENT_BYTES: [u64; 10] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2];
        let is_aligned = out.as_ref().is_some_and(|out| out.as_ptr().addr().is_multiple_of(64));
        let are_given = !extents.is_null() && !box_extents.is_null() && !steps.is_null();
        if !is_aligned || !are_given || !(1..=5).contains(&rank) || rank > 1 && strides.is_null() {
            return refuse(Code::INVALID_VALUE, "a tensor map needs 64-byte alignment, 1 to 5 axes and their extents");
        }
        // SAFETY: the caller gives an entry for each axis, but none of `strides` for the first.
        let (extents, strides, box_extents, steps) = unsafe {
            (list(extents, rank), list(strides, rank - 1), list(box_extents, rank), list(steps, rank))
        };
        let is_plain = interleave == 0 && fill == 0 && swizzle <= 3 && steps.iter().all(|&step| step == 1);
        let Some(&element_bytes) = ELEMENT_BYTES.get(data_type as usize).filter(|_| is_plain) else {
            return refuse(Code::NOT_SUPPORTED, "only plain types, with steps of 1, no interleaving and a fill of zeros are implemented");
        };
        let swizzle_bytes = if swizzle == 0 { 0 } else { 16 << swizzle };
        put(out, TensorMap { address, element_bytes, extents, strides, box_extents, swizzle_bytes }.encode()?)
    }
}

/// # Safety
///
/// `first` must point to `count` numbers.
unsafe fn list<T: Copy + Into<u64>>(first: *const T, count: u32) -> Vec<u64> {
    // SAFETY: the caller's promise.
    (0..count as usize).map(|at| unsafe { *first.add(at) }.into()).collect()
}
