//! Writes a [sweep](crate::plan::gpu::sweep), whose scores stay in registers.

mod chunks;
mod columns;
mod draws;
mod finish;
mod operands;
mod place;
mod products;
mod reach;
mod ring;
mod steps;
mod weights;

use crate::base::DType;
use crate::lower::writer::{Writer, Written};
use crate::plan::gpu::sweep::shape::Sweep;
use crate::plan::{Bindings, Flags};
use operands::OperandTile;
use place::Place;

pub fn write(name: &str, sweep: &Sweep, bindings: &Bindings, flags: Option<&Flags>) -> Written {
    let Sweep { ref pass, shape, ref blocks, ref tiled, ref sources, ref stores } = *sweep;
    let threads = [shape.threads().x as u32, shape.threads().y as u32, 1];
    let mut writer = Writer::new(name, tiled, blocks.clone(), threads, DType::I32);
    writer.declare_arrays(tiled, bindings, &[]);
    let outputs = Vec::from_iter(stores.iter().map(|store| (store, writer.buffers[&store.target])));

    let place = Place { pass, shape };
    place.enter(&mut writer);
    let operands = pass.operands.iter().zip(sources);
    let tiles =
        Vec::from_iter(operands.map(|(&operand, source)| {
            OperandTile::new(&mut writer, place, operand, source, bindings)
        }));
    let totals = steps::write(&mut writer, place, &tiles);
    finish::write(&mut writer, place, &totals, &outputs, flags);
    let mut written = writer.finish();
    written.function.launch.iter_mut().for_each(|it| it.resident = shape.resident as u32);
    written
}
