//! Makes a launch do nothing unless a sweep before it has raised a flag.

use crate::base::{BinaryOp, DType, ReduceOp, Scalar, UnaryOp};
use crate::ir::{Builder, Function, LoopKind, Op, Space, Stmt, Type, Var};
use crate::lower::writer::Written;
use crate::plan::Flags;
use crate::plan::gpu::sweep::shape::WARPS;

pub fn guard(written: &mut Written, flags: Flags, multiprocessors: usize) {
    let launch = written.function.launch.as_mut().expect("only kernels are launched");
    // Nearly always it only starts and stops, so a few blocks do the work of all.
    let (blocks, launched) = (launch.blocks, launch.blocks.min(multiprocessors as u32));
    launch.blocks = launched;
    written.blocks = crate::index::Size::fixed(launched as usize);
    written.bindings.push(flags.memory);
    wrap(flags, &mut written.function, blocks.into(), launched.into());
}

fn wrap(flags: Flags, function: &mut Function, blocks: i64, launched: i64) {
    let index = function.declare("block", Type::scalar(DType::I32));
    Builder::expand(function, |ir, stmt| match stmt {
        Stmt::Let { var, op: Op::BlockIndex } => ir.push(Stmt::Let { var, op: Op::Cast(index) }),
        _ => ir.push(stmt),
    });
    Builder::rebuild(function, |ir, body| {
        let is_raised = read(flags, ir);
        ir.when(is_raised, |ir| {
            let [start, end] =
                [0, (blocks + launched - 1) / launched].map(|it| ir.int(DType::I32, it));
            ir.for_loop("round", LoopKind::Serial, start, end, |ir, round| {
                let (done, own) = (ir.binary_int(BinaryOp::Mul, round, launched), ir.block_index());
                ir.push(Stmt::Let { var: index, op: Op::Binary(BinaryOp::Add, done, own) });
                let exists = ir.binary_int(BinaryOp::Lt, index, blocks);
                ir.when(exists, |ir| body.into_iter().for_each(|stmt| ir.push(stmt)));
            });
        });
    });
}

/// Tells all threads of the block whether a flag is raised.
fn read(flags: Flags, ir: &mut Builder) -> Var {
    let sums = ir.global_param("flags", DType::F32, false);
    let threads = ir.function().launch.map_or(1, |launch| launch.thread_count()) as usize;
    let found = ir.alloc("found", DType::I32, Space::Shared, 1);
    let own = ir.alloc("own", DType::F32, Space::Local, 1);
    let [zero, one, trips] =
        [0, 1, flags.count.div_ceil(threads * WARPS)].map(|it| ir.int(DType::I32, it as i64));
    let (nothing, rank) = (ir.constant(DType::F32, Scalar::Float(0.0)), ir.thread_rank());
    ir.store(found, zero, zero);
    ir.store(own, zero, nothing);
    ir.for_loop("trip", LoopKind::Serial, zero, trips, |ir, trip| {
        let done = ir.binary_int(BinaryOp::Mul, trip, threads as i64);
        let block = ir.binary(BinaryOp::Add, done, rank);
        let index = ir.binary_int(BinaryOp::Mul, block, WARPS as i64);
        let mask = Some(ir.binary_int(BinaryOp::Lt, index, flags.count as i64));
        let ty = Type::Value { dtype: DType::F32, lanes: WARPS as u16 };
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
