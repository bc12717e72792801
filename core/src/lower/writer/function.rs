//! Writes the parameters, loops and branches of a kernel.

use rustc_hash::FxHashMap;

use crate::base::{BinaryOp, DType};
use crate::graph::LARGEST_SMALL;
use crate::index::{ArrayId, Expr, Exprs, Interval, Monomial, Size, VarSet};
use crate::ir::{Builder, Function, Launch, LoopKind, Scope, Space, Stmt, Type, Var};
use crate::lower::MOST_BLOCKS;
use crate::plan::nest::{Loop, Role, position};
use crate::plan::stages::stage::{Storage, Tiled};
use crate::plan::tiling::Cut;
use crate::plan::{Binding, Bindings, TensorMap};

/// The function of one launch.
pub struct Written {
    pub function: Function,
    pub callees: Vec<Function>,
    pub blocks: Size,
    /// What to pass for each parameter.
    pub bindings: Vec<Binding>,
    pub maps: Vec<(usize, TensorMap<Size>)>,
    /// The bytes of each tile in a CPU thread's scratch.
    pub scratch: Vec<Size>,
}

/// A kernel function under construction, and the IR value of each expression that is in scope.
pub struct Writer {
    pub ir: Builder,
    pub exprs: Exprs,
    blocks: Size,
    /// What to pass for each parameter so far.
    pub bindings: Vec<Binding>,
    maps: Vec<(usize, TensorMap<Size>)>,
    pub buffers: FxHashMap<ArrayId, Var>,
    /// The variable of the enclosing vector loop. What depends on it is kept to 32 bits if it fits.
    pub lane: Option<usize>,
    /// The type of loop counters. If it is i32, all integers are kept to 32 bits where they fit.
    pub(super) index_type: DType,
    /// The inputs whose offsets fit 32 bits.
    pub(super) short_inputs: Vec<ArrayId>,
    /// The variables in scope, outermost first.
    pub(super) bound: Vec<(usize, Var)>,
    pub(super) known: FxHashMap<Expr, Var>,
    /// The keys of `known`, oldest first.
    pub(super) learned: Vec<Expr>,
}

impl Writer {
    /// Starts a kernel function for `tiled`, with no parameters yet but its sizes.
    pub fn new(
        name: &str,
        tiled: &Tiled,
        blocks: Size,
        threads: [u32; 3],
        index_type: DType,
    ) -> Self {
        let most = blocks.most().min(MOST_BLOCKS);
        let is_short = |&array: &ArrayId| {
            matches!(tiled.storage[array], Storage::Input)
                && tiled.formula.elements(array) < 1 << 30
        };
        let mut writer = Self {
            short_inputs: tiled.storage.ids().filter(is_short).collect(),
            ir: Builder::new(name, Some(Launch::new(most as u32, threads))),
            exprs: tiled.formula.exprs.clone(),
            blocks,
            bindings: Vec::new(),
            maps: Vec::new(),
            buffers: FxHashMap::default(),
            lane: None,
            index_type,
            bound: Vec::new(),
            known: FxHashMap::default(),
            learned: Vec::new(),
        };
        tiled.formula.exprs.parameters().for_each(|(index, size)| writer.declare_size(index, size));
        writer
    }

    /// Clamping it changes nothing, but tells the passes its bounds. Those are loose, so that neighbouring classes
    /// with equal plans have equal source.
    fn declare_size(&mut self, index: usize, size: Expr) {
        const USUAL: i64 = 1 << 10;
        let Interval { min, max } = self.exprs.bounds(size);
        self.bindings.push(Binding::Size(index));
        // A GPU would wait for a load, and would keep all that follows from it in each thread's registers.
        let mut value = if self.is_for_gpu() {
            self.ir.param("size", Type::scalar(DType::I64))
        } else {
            let (pointer, first) = (self.ir.global_param("size", DType::I64, false), self.int(0));
            self.ir.load(pointer, first, None)
        };
        value = self.ir.binary_int(BinaryOp::Max, value, min.min(LARGEST_SMALL as i64 + 1));
        value = self.ir.binary_int(BinaryOp::Min, value, max.max(USUAL));
        let value = self.ir.cast(self.index_type, value);
        self.known.insert(size, value);
    }

    pub fn param(&mut self, name: &str, dtype: DType, writable: bool, binding: Binding) -> Var {
        self.bindings.push(binding);
        self.ir.global_param(name, dtype, writable)
    }

    /// A parameter that takes `map` of the memory at `binding`.
    pub fn map_param(&mut self, dtype: DType, binding: Binding, map: TensorMap<Size>) -> Var {
        self.maps.push((self.bindings.len(), map));
        self.bindings.push(binding);
        self.ir.param("map", Type::Pointer { dtype, scope: Scope::tensor_map(), writable: false })
    }

    /// Declares a parameter for every buffer but the tiles.
    pub fn declare_arrays(&mut self, tiled: &Tiled, bindings: &Bindings, streamed: &[ArrayId]) {
        for (buffer, &storage) in tiled.storage.iter() {
            if let Storage::Overwritten(_) | Storage::Tile(_) | Storage::None = storage {
                continue;
            }
            let (array, binding) = (&tiled.formula.arrays[buffer], bindings[buffer]);
            let scope =
                if streamed.contains(&buffer) { Scope::streaming() } else { Space::Global.into() };
            let ty =
                Type::Pointer { dtype: array.dtype, scope, writable: storage != Storage::Input };
            self.bindings.push(binding);
            let pointer = self.ir.param(&array.name, ty);
            self.buffers.insert(buffer, pointer);
        }
        for (buffer, &storage) in tiled.storage.iter() {
            if let Storage::Overwritten(by) = storage {
                self.buffers.insert(buffer, self.buffers[&by]);
            }
        }
    }

    pub fn finish(self) -> Written {
        Written {
            function: self.ir.finish(),
            callees: Vec::new(),
            blocks: self.blocks,
            bindings: self.bindings,
            maps: self.maps,
            scratch: Vec::new(),
        }
    }

    /// Runs `body` for each tile of the block numbered `block`. If it `interleaves`, blocks take turns along
    /// the sequence.
    pub fn for_each_tile(
        &mut self,
        Tiled { tiling, cuts, .. }: &Tiled,
        interleaves: bool,
        mut block: Var,
        body: impl FnOnce(&mut Self),
    ) {
        block = self.ir.cast(self.index_type, block);
        for dim in (0..tiling.dims.len()).rev().filter(|&dim| tiling.joined() != Some(dim)) {
            let count = self.value_as(self.index_type, cuts[dim].blocks);
            let own = self.ir.binary(BinaryOp::Rem, block, count);
            block = self.ir.binary(BinaryOp::Div, block, count);
            self.bound.extend([(position::BLOCK + dim, own), (position::TILE + dim, own)]);
        }
        let Some((dim, each)) = tiling.sequence.filter(|&(_, each)| each > 1) else {
            return body(self);
        };
        let (exprs, Cut { tiles, blocks, .. }) = (&mut self.exprs, cuts[dim].clone());
        let owners = Loop::fixed(exprs, position::BLOCK + dim, blocks, Role::Kept);
        let (block, step) = (owners.var(exprs), exprs.index(position::STEP, each));
        assert!(interleaves || !tiling.is_joined, "joined parts take tiles in turn");
        let (len, tile) = if interleaves {
            let (left, passed) = (exprs.sub(tiles, block), exprs.mul(step, blocks));
            (exprs.parts(left, blocks), exprs.add(passed, block))
        } else {
            let (first, len) = cuts[dim].run_of_tiles(exprs, block, each);
            (len, exprs.add(first, step))
        };
        let steps = owners.with_open_len(exprs, position::STEP, len, each, Monomial::constant(1));
        let take_steps = |writer: &mut Self| {
            writer.repeat("step", &steps, |writer| {
                let tile = writer.index(tile);
                writer.bind(position::TILE + dim, tile);
                body(writer);
            })
        };
        if tiling.is_joined { self.repeat("part", &owners, take_steps) } else { take_steps(self) }
    }

    /// Gives a variable its value until the end of the current scope.
    pub fn bind(&mut self, position: usize, value: Var) {
        self.bound.push((position, value));
    }

    /// Forgets, afterwards, the variables and values that `body` introduces.
    pub fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (bound, learned, lane) = (self.bound.len(), self.learned.len(), self.lane);
        let result = body(self);
        self.bound.truncate(bound);
        self.learned.drain(learned..).for_each(|expr| _ = self.known.remove(&expr));
        self.lane = lane;
        result
    }

    /// A loop whose counter has the type of `end`.
    pub fn count(
        &mut self,
        hint: &str,
        kind: LoopKind,
        start: Var,
        end: Var,
        body: impl FnOnce(&mut Self, Var),
    ) {
        let var = self.ir.declare(hint, self.ir.type_of(end).clone());
        self.ir.open_block();
        self.scoped(|writer| body(writer, var));
        let body = self.ir.close_block();
        self.ir.push(Stmt::For { var, start, end, kind, body });
    }

    /// A loop from 0 to a constant.
    pub fn count_to(
        &mut self,
        hint: &str,
        kind: LoopKind,
        end: usize,
        body: impl FnOnce(&mut Self, Var),
    ) {
        let dtype = if kind == LoopKind::Vector { DType::I32 } else { self.index_type };
        let (start, end) = (self.ir.int(dtype, 0), self.ir.int(dtype, end as i64));
        self.count(hint, kind, start, end, body);
    }

    /// A serial loop that binds the variable of `range`.
    pub fn repeat(&mut self, hint: &str, range: &Loop, body: impl FnOnce(&mut Self)) {
        self.repeat_as(hint, LoopKind::Serial, range, body);
    }

    /// The same of any `kind`.
    pub fn repeat_as(
        &mut self,
        hint: &str,
        kind: LoopKind,
        range: &Loop,
        body: impl FnOnce(&mut Self),
    ) {
        let end = self.index(range.len);
        let start = self.ir.int_like(end, 0);
        self.count(hint, kind, start, end, |writer, var| {
            writer.bind(range.position, var);
            body(writer);
        });
    }

    /// Serial loops, outermost first.
    pub fn repeat_all(&mut self, hint: &str, loops: &[Loop], body: &mut dyn FnMut(&mut Self)) {
        match loops.split_first() {
            Some((range, inner)) => {
                self.repeat(hint, range, |writer| writer.repeat_all(hint, inner, body));
            }
            None => body(self),
        }
    }

    pub fn when(&mut self, condition: Var, body: impl FnOnce(&mut Self)) {
        self.either(condition, body, |_| {});
    }

    pub fn either(
        &mut self,
        condition: Var,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let (then, otherwise) = (self.branch(then), self.branch(otherwise));
        self.ir.push(Stmt::If { condition, then, otherwise });
    }

    fn branch(&mut self, body: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        self.ir.open_block();
        self.scoped(body);
        self.ir.close_block()
    }

    /// Runs `body` where `condition` holds.
    pub fn provided(&mut self, condition: Expr, body: impl FnOnce(&mut Self)) {
        match self.mask(condition) {
            Some(condition) => self.when(condition, body),
            None => body(self),
        }
    }

    pub(super) fn mask(&mut self, condition: Expr) -> Option<Var> {
        (!self.exprs.is(condition, true)).then(|| self.value(condition))
    }

    /// Computes now whatever under `roots` needs no further variable. The passes cannot move a load
    /// from a tile out of a loop, since they do not know that the loop leaves it alone.
    pub fn hoist(&mut self, roots: &[Expr]) {
        let bound: VarSet = self.bound.iter().map(|&(position, _)| position).collect();
        for expr in self.exprs.reachable(roots) {
            if self.exprs.reads_memory(expr) && self.exprs.vars(expr).without(bound).is_empty() {
                self.value(expr);
            }
        }
    }

    /// Declares the parameters that a check needs: the status, and its code.
    pub fn declare_check(&mut self) -> (Var, Var) {
        let status = self.param("status", DType::I64, true, Binding::Status);
        let (code, first) =
            (self.param("check", DType::I64, false, Binding::CheckCode), self.int(0));
        (status, self.ir.load(code, first, None))
    }

    pub fn report(&mut self, (status, code): (Var, Var), (failed, offender): (Expr, Expr)) {
        self.provided(failed, |writer| {
            let value = writer.value_as(DType::I64, offender);
            writer.ir.push(Stmt::Report { status, code, value });
        });
    }
}
