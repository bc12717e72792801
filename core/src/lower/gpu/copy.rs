//! Copies from an input to shared memory with no register between, so that a thread can have all of
//! its reads under way at once.

use crate::base::DType;
use crate::index::{ArrayId, Expr, Node, stride_along};
use crate::ir::{Builder, COPY_BYTES, Function, Op, Space, Stmt, Type};
use crate::lower::writer::Writer;
use crate::plan::gpu::layout::{LANE, Layout};
use crate::plan::nest::Write;

/// The copy of one thread's vector.
pub struct VectorCopy {
    /// The buffer and offset of the target, and of the source.
    places: [(ArrayId, Expr); 2],
    exists: Expr,
}

impl VectorCopy {
    /// The writes of a nest, if each is such a copy.
    pub fn all(writer: &mut Writer, layout: &Layout) -> Option<Vec<Self>> {
        let writes = Some(&layout.nest.writes).filter(|writes| !writes.is_empty())?;
        writes.iter().map(|write| Self::new(writer, write, layout.width)).collect()
    }

    fn new(writer: &mut Writer, write: &Write, width: usize) -> Option<Self> {
        let Node::Load { array, dtype, indices } = writer.exprs.node(write.value).clone() else {
            return None;
        };
        let [to, from] =
            [write.buffer, array].map(|buffer| writer.ir.type_of(writer.buffers[&buffer]));
        let (exprs, places) =
            (&mut writer.exprs, [(write.buffer, write.offset), (array, indices[0])]);
        let is_copy = (to.space(), to.dtype()) == (Some(Space::Shared), dtype)
            && from.is_read_only()
            && width * dtype.size() == COPY_BYTES
            && (write.fold, write.merge) == (None, None)
            && exprs.is(write.valid, true)
            && !exprs.vars(indices[1]).contains(LANE)
            && places.iter().all(|&(_, offset)| stride_along(exprs, offset, LANE) == Some(1));
        let zero = exprs.int(0);
        let places = places.map(|(buffer, offset)| {
            (buffer, exprs.substitute_with(offset, |position| (position == LANE).then_some(zero)))
        });
        is_copy.then_some(Self { places, exists: indices[1] })
    }

    pub fn start(&self, writer: &mut Writer) {
        let [to, from] = self.places.map(|(buffer, offset)| writer.pointer(buffer, offset));
        let mask = writer.value(self.exists);
        writer.ir.push(Stmt::StartCopy { to, from, mask });
    }
}

/// Makes each copy of `function` a load and a store, as if it were done as soon as it has started.
pub fn through_registers(function: &mut Function) {
    Builder::expand(function, |ir, stmt| match stmt {
        Stmt::StartCopy { to, from, mask } => {
            let (dtype, index) = (ir.dtype_of(from), ir.int(DType::I32, 0));
            let ty = Type::Value { dtype, lanes: (COPY_BYTES / dtype.size()) as u16 };
            let value = ir.define(ty, Op::Load { pointer: from, index, mask: Some(mask) });
            ir.store(to, index, value);
        }
        Stmt::AwaitCopies { .. } => {}
        other => ir.push(other),
    });
}
