//! Moves a tensor's bytes a piece at a time, so that the host never holds a second copy of them all.

use std::ops::Range;

use super::Tensor;
use super::construct::checked_elements;
use crate::base::{DType, Device, Result, TensorType};
use crate::runtime::backend;

/// A piece has whole elements of any type, and stays in the processor's cache.
const PIECE: usize = 1 << 20;

/// Even an empty tensor has one piece, so that reading it computes it.
fn pieces(ty: &TensorType) -> impl Iterator<Item = Range<usize>> + use<> {
    let bytes = ty.bytes();
    (0..bytes.max(1)).step_by(PIECE).map(move |start| start..bytes.min(start + PIECE))
}

/// A tensor on the current device, whose row-major bytes `fill` gives in order. Any byte but zero is true.
#[track_caller]
pub fn from_pieces(
    ty: TensorType,
    mut fill: impl FnMut(&mut [u8]) -> Result<()>,
) -> Result<Tensor> {
    checked_elements("from_pieces", &ty.shape)?;
    let device = Device::current()?;
    let backend = backend(device)?;
    let (mut buffer, mut memory) = (backend.allocate(ty.bytes())?, vec![0; ty.bytes().min(PIECE)]);
    for range in pieces(&ty) {
        let piece = &mut memory[..range.len()];
        fill(piece)?;
        if ty.dtype == DType::Bool {
            piece.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        backend.append(&mut buffer, ty.dtype, piece)?;
    }
    Ok(Tensor::of_buffer(ty, device, buffer))
}

/// Computes a tensor, and shows its row-major bytes to `take` in order.
pub fn for_each_piece(tensor: &Tensor, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    pieces(&tensor.0.ty).try_for_each(|range| tensor.read_range(range, &mut take)?)
}

/// Computes two tensors of one type and shape, and compares their bytes.
pub fn have_same_bytes(a: &Tensor, b: &Tensor) -> Result<bool> {
    for range in pieces(&a.0.ty) {
        let piece = a.read_range(range.clone(), <[u8]>::to_vec)?;
        if b.read_range(range, |other| piece != other)? {
            return Ok(false);
        }
    }
    Ok(true)
}
