//! Writes a CPU kernel. A block is one task for one thread, and its tiles live in that thread's scratch.

mod lanes;
mod masked;
mod micro;
mod nest;
mod product;
mod transpose;

use super::sort;
use super::writer::Writer;
use super::writer::Written;
use crate::base::{BinaryOp, DType};
use crate::index::{ArrayId, Expr, Exprs, Size, Statement};
use crate::ir::{Scope, Space, Type, Var};
use crate::plan::cpu::work::{Tasks, Work};
use crate::plan::stages::stage::Storage;
use crate::plan::{Binding, Bindings};
use product::MicroKernels;

pub fn write(name: &str, tasks: &Tasks, bindings: &Bindings) -> Written {
    let (tiled, mut scratch) = (&tasks.tiled, Vec::new());
    let mut writer = Writer::new(name, tiled, tiled.blocks(), [1; 3], DType::I64);
    writer.declare_arrays(tiled, bindings, &tasks.streamed);
    let check =
        tiled.formula.statements.iter().any(Statement::is_check).then(|| writer.declare_check());
    for (buffer, storage) in tiled.storage.iter() {
        if let Storage::Tile(len) = *storage
            && tasks.aliases.iter().all(|&(tile, _)| tile != buffer)
        {
            let array = &tiled.formula.arrays[buffer];
            let ty = Type::Pointer { dtype: array.dtype, scope: Scope::padded(), writable: true };
            writer.bindings.push(Binding::Scratch(scratch.len()));
            let pointer = writer.ir.param(&array.name, ty);
            writer.buffers.insert(buffer, pointer);
            let len = used(tasks, &mut writer.exprs, buffer, len);
            scratch.push(Size::product(&writer.exprs, [len], array.dtype.size()));
        }
    }
    for &(tile, spent) in &tasks.aliases {
        writer.buffers.insert(tile, writer.buffers[&spent]);
    }
    let mut body =
        Body { tasks, check, kernels: MicroKernels { kernel: name, written: Vec::new() } };
    let block = writer.ir.block_index();
    writer.for_each_tile(tiled, tasks.interleaves, block, |writer| {
        writer.for_each_stage(&tiled.walks, &tasks.body, |writer, work| body.write(writer, work))
    });
    let callees = body.kernels.written.into_iter().map(|(_, function)| function).collect();
    Written { callees, scratch, ..writer.finish() }
}

/// The elements that are used of a `tile`, which has room for `len`, by itself or by one that takes its memory.
fn used(tasks: &Tasks, exprs: &mut Exprs, tile: ArrayId, len: usize) -> Expr {
    let own = tasks
        .tiled
        .used
        .iter()
        .find(|it| it.0 == tile)
        .map_or_else(|| exprs.int(len as i64), |it| it.1);
    tasks.aliases.iter().filter(|it| it.1 == tile).fold(own, |most, &(heir, _)| {
        let other = used(tasks, exprs, heir, len);
        exprs.binary(BinaryOp::Max, most, other)
    })
}

struct Body<'a> {
    tasks: &'a Tasks,
    check: Option<(Var, Var)>,
    kernels: MicroKernels<'a>,
}

impl Body<'_> {
    fn write(&mut self, writer: &mut Writer, body: &[Work]) {
        body.iter().for_each(|work| writer.scoped(|writer| self.write_one(writer, work)));
    }

    fn write_one(&mut self, writer: &mut Writer, work: &Work) {
        let width = self.tasks.width;
        match work {
            Work::Loops(loops, body) => {
                writer.repeat_all("i", loops, &mut |writer| self.write(writer, body))
            }
            Work::When(condition, body) => {
                writer.provided(*condition, |writer| self.write(writer, body))
            }
            Work::Nest(nest) => nest::write(writer, nest, self.check),
            Work::Transpose(square) => transpose::write(writer, square, width),
            Work::Multiply(multiply) => product::write(writer, multiply, width, &mut self.kernels),
            Work::Sort(sorting) => sort::write(writer, sorting, None),
            &Work::Register(buffer) => {
                let dtype = self.tasks.tiled.formula.arrays[buffer].dtype;
                let (register, zero) = (
                    writer.ir.alloc("previous", dtype, Space::Local, 1),
                    writer.exprs.zero(dtype.kind()),
                );
                writer.buffers.insert(buffer, register);
                let zero = writer.value_as(dtype, zero);
                writer.set(register, 0, zero);
            }
            Work::Steps { along, writes, previous } => writer.repeat("t", along, |writer| {
                let values = Vec::from_iter(writes.iter().map(|write| writer.stored_value(write)));
                writer.set(writer.buffers[previous], 0, values[0]);
                writes.iter().zip(values).for_each(|(write, value)| writer.store(write, value));
            }),
        }
    }
}
