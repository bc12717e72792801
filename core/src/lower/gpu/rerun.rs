//! Tells a launch whether a sweep before it has raised a flag.

use crate::base::{BinaryOp, DType, ReduceOp, Scalar, UnaryOp};
use crate::index::Expr;
use crate::ir::{LoopKind, Op, Space, Type, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::layout::Threads;
use crate::plan::{Binding, Flags};

/// Whether one of `count` flags in `memory` is. All threads of the block get the same answer.
pub fn is_raised(writer: &mut Writer, threads: Threads, (memory, count): (Binding, Expr)) -> Var {
    let (sums, threads) = (writer.param("flags", DType::F32, false, memory), threads.count());
    let trips = writer.exprs.parts(count, threads * Flags::VECTOR);
    let [count, trips] = [count, trips].map(|size| writer.value_as(DType::I32, size));
    let ir = &mut writer.ir;
    let found = ir.alloc("found", DType::I32, Space::Shared, 1);
    let own = ir.alloc("own", DType::F32, Space::Local, 1);
    let [zero, one] = [0, 1].map(|it| ir.int(DType::I32, it));
    let (nothing, rank) = (ir.constant(DType::F32, Scalar::Float(0.0)), ir.thread_rank());
    ir.store(found, zero, zero);
    ir.store(own, zero, nothing);
    ir.for_loop("trip", LoopKind::Serial, zero, trips, |ir, trip| {
        let done = ir.binary_int(BinaryOp::Mul, trip, threads as i64);
        let block = ir.binary(BinaryOp::Add, done, rank);
        let index = ir.binary_int(BinaryOp::Mul, block, Flags::VECTOR as i64);
        let mask = Some(ir.binary(BinaryOp::Lt, index, count));
        let ty = Type::Value { dtype: DType::F32, lanes: Flags::VECTOR as u16 };
        let values = ir.define(ty, Op::Load { pointer: sums, index, mask });
        let (more, so_far) = (ir.fold(ReduceOp::Sum, values), ir.load(own, zero, None));
        let sum = ir.binary(BinaryOp::Add, so_far, more);
        ir.store(own, zero, sum);
    });
    let sum = ir.load(own, zero, None);
    let is_nan = ir.unary(UnaryOp::IsNan, sum);
    ir.when(is_nan, |ir| ir.store(found, zero, one));
    let found = ir.load(found, zero, None);
    ir.binary(BinaryOp::Ne, found, zero)
}
