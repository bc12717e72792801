//! Writes a [sweep](crate::plan::gpu::sweep), whose scores stay in registers.

mod finish;
mod operands;
mod place;
mod steps;
mod weights;

use crate::base::{DType, Result};
use crate::lower::writer::{Writer, Written};
use crate::plan::gpu::sweep::shape::Sweep;
use crate::plan::{Bindings, Flags};
use operands::OperandTile;
use place::{Place, THREADS};
use steps::Steps;

pub fn write(
    name: &str,
    sweep: &Sweep,
    bindings: &Bindings,
    flags: Option<&Flags>,
) -> Result<Written> {
    let Sweep { ref pass, shape, ref blocks, ref tiled, ref sources } = *sweep;
    let threads = [THREADS.x as u32, THREADS.y as u32, 1];
    let mut writer = Writer::new(name, tiled, blocks.clone(), threads, DType::I32)?;
    writer.declare_arrays(tiled, bindings, &[]);
    let outputs =
        Vec::from_iter(pass.folds.iter().map(|fold| writer.buffers.get(&fold.target).copied()));
    let tiles = pass.operands.iter().zip(sources).map(|(&operand, &(tile, source))| OperandTile {
        operand,
        tile,
        source,
    });

    let place = Place { pass, shape };
    place.enter(&mut writer);
    let mut steps = Steps { place, tiles: tiles.collect(), totals: Vec::new(), held: Vec::new() };
    steps.start(&mut writer);
    steps.run(&mut writer);
    finish::write(&mut writer, place, &steps.totals, &outputs, flags);
    Ok(writer.finish())
}
