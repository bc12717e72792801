//! A kernel's parameters, as the driver takes them.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{from_ref, without_provenance_mut};

use cudarc::driver::sys::{
    self, CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use smallvec::SmallVec;

use super::driver::failure;
use crate::base::Result;
use crate::ir::COPY_BYTES;
use crate::plan::TensorMap;

pub struct Parameters<'a> {
    words: &'a [u64],
    /// Each is passed in place of the word at its position.
    maps: Vec<(usize, CUtensorMap)>,
}

impl<'a> Parameters<'a> {
    /// Each of `maps` describes the memory whose address is the word at its position.
    pub fn new(words: &'a [u64], maps: &[(usize, TensorMap)]) -> Result<Self> {
        let encoded = maps.iter().map(|(at, map)| Ok((*at, encode(map, words[*at])?)));
        Ok(Self { words, maps: encoded.collect::<Result<_>>()? })
    }

    /// The driver only reads through them.
    pub fn pointers(&self) -> SmallVec<[*mut c_void; 16]> {
        // A bundle's one parameter is all the words.
        let words = (0..self.words.len()).map(|at| self.words[at..].as_ptr().cast_mut().cast());
        let mut pointers = SmallVec::from_iter(words);
        for (at, map) in &self.maps {
            pointers[*at] = from_ref(map).cast_mut().cast();
        }
        pointers
    }
}

fn encode(map: &TensorMap, address: u64) -> Result<CUtensorMap> {
    let swizzle = match map.panels.width {
        16 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        32 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        _ => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
    };
    // The driver refuses an empty axis, along which nothing would be copied anyway.
    let extents = map.extents.map(|extent| extent.max(1) as u64);
    let strides = [map.line_stride * size_of::<u16>(), COPY_BYTES].map(|bytes| bytes as u64);
    let (lengths, steps) = ([map.panels.width, map.panels.lines, 1].map(|it| it as u32), [1; 3]);
    let mut encoded = CUtensorMap { opaque: [0; 16] };
    // SAFETY: each list has an entry for each axis, but `strides` none for the first. The address is only recorded.
    let status = unsafe {
        sys::cuTensorMapEncodeTiled(
            &mut encoded,
            CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            extents.len() as u32,
            without_provenance_mut(address as usize),
            extents.as_ptr(),
            strides.as_ptr(),
            lengths.as_ptr(),
            steps.as_ptr(),
            CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    status
        .result()
        .map(|()| encoded)
        .map_err(|error| failure("describe a tensor to the GPU", error))
}
