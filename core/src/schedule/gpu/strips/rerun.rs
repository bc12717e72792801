//! Makes launches do nothing unless a sweep before them has left a doubt.

use super::shape::WARPS;
use crate::base::{BinaryOp, DType, ReduceOp, Scalar, UnaryOp};
use crate::ir::{Builder, Function, LoopKind, Op, Space, Stmt, Type, Var};
use crate::schedule::gpu::Gpu;
use crate::schedule::{Binding, Schedule};

/// `count` f32s, of which any NaN is a doubt.
#[derive(Clone, Copy)]
pub struct Doubts {
    pub(super) sums: Binding,
    pub(super) count: usize,
}

impl Doubts {
    /// Guards the launches of `schedule` from number `first` on.
    pub fn guard(self, schedule: &mut Schedule, first: usize, gpu: Gpu) {
        for invocation in &mut schedule.invocations[first..] {
            let mut functions = schedule.module.functions.iter_mut();
            let function = functions.find(|function| function.name == invocation.function);
            let function = function.expect("a pass calls no library");
            // Nearly always they only start and stop, so a few blocks do the work of all.
            let blocks = invocation.launch.blocks;
            invocation.launch.blocks = blocks.min(gpu.multiprocessors as u32);
            invocation.bindings.push(self.sums);
            function.launch = Some(invocation.launch);
            self.wrap(function, blocks.into(), invocation.launch.blocks.into());
        }
    }

    fn wrap(self, function: &mut Function, blocks: i64, launched: i64) {
        let index = function.declare("block", Type::scalar(DType::I32));
        Builder::expand(function, |ir, stmt| match stmt {
            Stmt::Let { var, op: Op::BlockIndex } => {
                ir.push(Stmt::Let { var, op: Op::Cast(index) })
            }
            _ => ir.push(stmt),
        });
        Builder::rebuild(function, |ir, body| {
            let is_doubted = self.read(ir);
            ir.when(is_doubted, |ir| {
                let [start, end] =
                    [0, (blocks + launched - 1) / launched].map(|it| ir.int(DType::I32, it));
                ir.for_loop("round", LoopKind::Serial, start, end, |ir, round| {
                    let (done, own) =
                        (ir.binary_int(BinaryOp::Mul, round, launched), ir.block_index());
                    ir.push(Stmt::Let { var: index, op: Op::Binary(BinaryOp::Add, done, own) });
                    let exists = ir.binary_int(BinaryOp::Lt, index, blocks);
                    ir.when(exists, |ir| body.into_iter().for_each(|stmt| ir.push(stmt)));
                });
            });
        });
    }

    /// Tells all threads of the block whether there is a doubt.
    fn read(self, ir: &mut Builder) -> Var {
        let sums = ir.global_param("doubts", DType::F32, false);
        let threads = ir.function().launch.map_or(1, |launch| launch.thread_count()) as usize;
        let found = ir.alloc("found", DType::I32, Space::Shared, 1);
        let own = ir.alloc("own", DType::F32, Space::Local, 1);
        let [zero, one, trips] =
            [0, 1, self.count.div_ceil(threads * WARPS)].map(|it| ir.int(DType::I32, it as i64));
        let (nothing, rank) = (ir.constant(DType::F32, Scalar::Float(0.0)), ir.thread_rank());
        ir.store(found, zero, zero);
        ir.store(own, zero, nothing);
        ir.for_loop("trip", LoopKind::Serial, zero, trips, |ir, trip| {
            let done = ir.binary_int(BinaryOp::Mul, trip, threads as i64);
            let block = ir.binary(BinaryOp::Add, done, rank);
            let index = ir.binary_int(BinaryOp::Mul, block, WARPS as i64);
            let mask = Some(ir.binary_int(BinaryOp::Lt, index, self.count as i64));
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
}
