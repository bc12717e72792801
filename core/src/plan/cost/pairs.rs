//! What a sum costs from its extents alone, for searches that cannot profile each statement that they try.

use super::arithmetic::STORE_AND_LOAD;
use super::model::Model;
use crate::index::Contraction;
use crate::plan::machine::Machine;

/// The cycles of one worker to sum the products of two operands, an element of which takes `work` to make.
/// If it `rounds`, they may have 16 bits.
pub fn pair(
    model: &Model,
    [batch, rows, columns, depth]: [f64; 4],
    work: [f64; 2],
    rounds: bool,
) -> f64 {
    let points = batch * rows * columns * depth;
    if rows.min(columns) < Contraction::FEWEST as f64 || depth == 1.0 {
        return simple(model, points * (2.0 + work[0] + work[1]));
    }
    let (rate, lanes) = match model.machine {
        Machine::Cpu(_) => (1.0, model.lanes),
        Machine::Cuda(_) => (if rounds { 16.0 } else { 0.5 }, 16.0),
    };
    let wide = rows.max(columns);
    let multiplying = points * (wide / lanes).ceil() * lanes / wide / rate;
    let packing = depth * (rows * (1.0 + work[0]) + columns * (1.0 + work[1]));
    simple(model, multiplying + batch * (packing + rows * columns * STORE_AND_LOAD))
}

/// The same for so many simple operations, in vectors.
pub fn simple(model: &Model, operations: f64) -> f64 {
    operations / model.lanes / model.issue
}

/// The same to pass so many `bytes` from a kernel of their own to another.
pub fn passing(model: &Model, bytes: f64) -> f64 {
    2.5 * model.stream(bytes, 3.0 * bytes) + model.launch_in_small_work()
}

/// How many rows or columns of a product share one packing of the other operand.
pub fn reuse_of_a_packing(model: &Model) -> f64 {
    match model.machine {
        Machine::Cpu(_) => 256.0,
        Machine::Cuda(_) => 128.0,
    }
}
