//! Writes a [sweep](crate::plan::gpu::sweep), whose scores stay in registers.

mod finish;
mod operands;
mod place;
mod products;
mod ring;
mod steps;
mod weights;

use crate::base::{DType, Result};
use crate::lower::writer::{Writer, Written};
use crate::plan::gpu::sweep::shape::Sweep;
use crate::plan::{Bindings, Flags};
use operands::OperandTile;
use place::Place;
use steps::Steps;

pub fn write(
    name: &str,
    sweep: &Sweep,
    bindings: &Bindings,
    flags: Option<&Flags>,
) -> Result<Written> {
    let Sweep { ref pass, shape, ref blocks, ref tiled, ref sources, ref stores } = *sweep;
    let threads = [shape.threads().x as u32, shape.threads().y as u32, 1];
    let mut writer = Writer::new(name, tiled, blocks.clone(), threads, DType::I32)?;
    writer.declare_arrays(tiled, bindings, &[]);
    let outputs = Vec::from_iter(stores.iter().map(|store| (store, writer.buffers[&store.target])));

    let place = Place { pass, shape };
    place.enter(&mut writer);
    let operands = pass.operands.iter().zip(sources);
    let tiles =
        Vec::from_iter(operands.map(|(&operand, source)| {
            OperandTile::new(&mut writer, place, operand, source, bindings)
        }));
    let steps = Steps::start(&mut writer, place, &tiles);
    steps.run(&mut writer);
    finish::write(&mut writer, place, &steps.totals, &outputs, flags);
    Ok(writer.finish())
}
