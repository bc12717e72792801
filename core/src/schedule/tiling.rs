//! How a kernel's shared axes are cut into tiles, and the tiles dealt out to blocks.

use std::cmp::Reverse;

use super::nest::{position, stride_along};
use crate::fuse::{Contraction, Kernel};
use crate::index::{Action, Expr, Exprs, Formula};

/// The most dimensions that a tiling may have. Each takes some variables.
pub const MOST_DIMS: usize = 8;

/// Shared axes that are counted as one, in row-major order.
#[derive(Clone, Debug)]
pub struct TiledDim {
    /// Positions in [`Kernel::shared`]. Each has the same role as the others in every statement.
    pub axes: Vec<usize>,
    pub extent: usize,
    pub tile: usize,
}

impl TiledDim {
    pub fn tiles(&self) -> usize {
        self.extent.div_ceil(self.tile)
    }
}

/// Shared axes that are in no dimension are left to each statement's own loops.
#[derive(Clone, Debug, Default)]
pub struct Tiling {
    pub dims: Vec<TiledDim>,
    /// A dimension along which one block takes several tiles in turn, and how many. Reductions over
    /// it then need that many times fewer partial results.
    pub sequence: Option<(usize, usize)>,
    /// Whether one task runs all blocks along that dimension, in order. Sums are split in the same
    /// places, but their parts need not travel through memory.
    pub is_joined: bool,
}

impl Tiling {
    /// How many blocks there are along a dimension.
    pub fn blocks_along(&self, dim: usize) -> usize {
        let each = self.sequence.filter(|&(along, _)| along == dim).map_or(1, |(_, tiles)| tiles);
        self.dims[dim].tiles().div_ceil(each)
    }

    /// The blocks that are launched, which count joined ones as one.
    pub fn blocks(&self) -> usize {
        let apart = (0..self.dims.len()).filter(|&dim| self.joined() != Some(dim));
        apart.map(|dim| self.blocks_along(dim)).product()
    }

    pub fn joined(&self) -> Option<usize> {
        self.sequence.filter(|_| self.is_joined).map(|(dim, _)| dim)
    }

    /// Where a task that has several tiles is at its first one.
    pub fn is_first_tile(&self, exprs: &mut Exprs) -> Option<Expr> {
        let (dim, each) = self.sequence.filter(|&(_, each)| each > 1)?;
        let done = match self.is_joined {
            true => exprs.index(position::TILE + dim, self.dims[dim].tiles()),
            false => exprs.index(position::STEP, each),
        };
        let zero = exprs.int(0);
        Some(exprs.equal(done, zero))
    }
}

/// What an axis is to one statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Points along it are independent.
    Kept,
    /// A reduction folds over it.
    Folded,
    /// Points along it go in order: a scatter may hit one element from several of them, and a
    /// recurrence reads what earlier ones stored.
    Ordered,
    /// Kept, as one of the classes of a contraction.
    Batch,
    Row,
    Column,
}

/// A kernel, and the facts about it from which a tiling is chosen.
pub struct Survey<'a> {
    pub kernel: &'a Kernel,
    /// A copy of the kernel's, to which schedules add expressions and buffers.
    pub formula: Formula,
    pub contractions: Vec<Option<Contraction>>,
    /// For each shared axis, the distance in memory between neighbours along it, in the largest input
    /// or output that has one. Of equally large ones, any in which it is contiguous decides.
    strides: Vec<usize>,
    accesses: Vec<Access>,
}

/// A read or write of an input or output, in terms of one statement's axes.
struct Access {
    statement: usize,
    offset: Expr,
    is_inside: Expr,
}

impl<'a> Survey<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let mut formula = kernel.formula.clone();
        let contractions = (0..formula.statements.len())
            .map(|position| Contraction::of(&mut formula, position))
            .collect();
        let mut accesses = Vec::new();
        let mut largest = vec![(0, usize::MAX); kernel.shared.len()];
        for (position, statement) in kernel.formula.statements.iter().enumerate() {
            let written: Vec<Expr> = match &statement.action {
                Action::Scatter { indices, .. } | Action::Update { indices, .. } => {
                    indices.to_vec()
                }
                _ => formula.vars(&formula.axes_of(statement.target)),
            };
            let touched = formula
                .exprs
                .loads(&statement.roots())
                .into_iter()
                .chain([(statement.target, written.into())]);
            for (array, indices) in touched.filter(|(array, _)| {
                kernel.formula.inputs.contains(array) || kernel.formula.outputs.contains(array)
            }) {
                let offset = formula.exprs.flatten(&indices, &formula.shape(array));
                let is_inside = formula.inside(array, &indices);
                accesses.push(Access { statement: position, offset, is_inside });
                for (term, stride) in formula.exprs.as_sum(offset).terms {
                    let axis = kernel
                        .shared
                        .iter()
                        .position(|axis| formula.exprs.as_var(term) == Some(axis.axes[position]));
                    let (size, stride) = (formula.elements(array), stride.unsigned_abs() as usize);
                    let outranks = |&axis: &usize| {
                        size > largest[axis].0 || size == largest[axis].0 && stride == 1
                    };
                    axis.filter(outranks)
                        .into_iter()
                        .for_each(|axis| largest[axis] = (size, stride));
                }
            }
        }
        Self {
            kernel,
            formula,
            contractions,
            accesses,
            strides: largest.into_iter().map(|(_, stride)| stride).collect(),
        }
    }

    /// The role of a statement's own axis.
    pub fn role(&self, statement: usize, axis: usize) -> Role {
        let own = &self.formula.statements[statement];
        match (&own.action, &self.contractions[statement]) {
            (Action::Reduce(_), _) if axis >= self.formula.rank(own.target) => Role::Folded,
            (_, Some(product)) if product.rows.contains(axis) => Role::Row,
            (_, Some(product)) if product.columns.contains(axis) => Role::Column,
            (_, Some(_)) => Role::Batch,
            (Action::Scatter { indices, .. }, _)
                if indices.iter().all(|&index| self.formula.exprs.as_var(index) != Some(axis)) =>
            {
                Role::Ordered
            }
            (Action::Recur, _) if self.formula.sweep(own, axis).is_some() => Role::Ordered,
            _ => Role::Kept,
        }
    }

    /// The role of a shared axis in each statement.
    pub fn roles(&self, shared: usize) -> Vec<Role> {
        self.kernel.shared[shared]
            .axes
            .iter()
            .enumerate()
            .map(|(statement, &axis)| self.role(statement, axis))
            .collect()
    }

    pub fn is_folded(&self, dim: &TiledDim) -> bool {
        self.roles(dim.axes[0]).contains(&Role::Folded)
    }

    /// The elements of all results that are folded along `dim`.
    pub fn folded_elements(&self, dim: &TiledDim) -> usize {
        let statements = self.formula.statements.iter().zip(self.roles(dim.axes[0]));
        let folding = statements.filter(|(_, role)| *role == Role::Folded);
        folding.map(|(statement, _)| self.formula.elements(statement.target)).sum()
    }

    pub fn is_contiguous(&self, dim: &TiledDim) -> bool {
        dim.axes.iter().any(|&axis| self.strides[axis] == 1)
    }

    /// The points of the largest statement.
    pub fn points(&self) -> usize {
        self.formula
            .statements
            .iter()
            .map(|statement| self.formula.points(statement))
            .max()
            .unwrap_or(0)
    }

    /// The elements of all arrays that never leave the kernel.
    pub fn temporary_elements(&self) -> usize {
        let targets = self.formula.statements.iter().map(|statement| statement.target);
        targets
            .filter(|target| !self.formula.outputs.contains(target))
            .map(|target| self.formula.elements(target))
            .sum()
    }

    /// The contraction, if the kernel is one matrix product and maps over its whole result.
    pub fn lone_product(&self) -> Option<(usize, &Contraction)> {
        let mut reductions = self
            .formula
            .statements
            .iter()
            .enumerate()
            .filter(|(_, statement)| statement.action != Action::Define);
        let (Some((position, statement)), None) = (reductions.next(), reductions.next()) else {
            return None;
        };
        let kept = (0..self.kernel.shared.len()).filter(|&axis| {
            self.role(position, self.kernel.shared[axis].axes[position]) != Role::Folded
        });
        let is_whole = self.dim(kept.collect()).extent == self.formula.elements(statement.target);
        self.contractions[position].as_ref().filter(|_| is_whole).map(|product| (position, product))
    }

    /// A dimension with tiles of 1.
    pub fn dim(&self, axes: Vec<usize>) -> TiledDim {
        TiledDim {
            extent: axes.iter().map(|&axis| self.kernel.shared[axis].extent).product(),
            axes,
            tile: 1,
        }
    }

    /// The shared axes that have `role` in one statement, in that statement's order.
    pub fn dim_with_role(&self, statement: usize, role: Role) -> TiledDim {
        let own = |&shared: &usize| self.kernel.shared[shared].axes[statement];
        let mut axes: Vec<_> = (0..self.kernel.shared.len())
            .filter(|shared| self.role(statement, own(shared)) == role)
            .collect();
        axes.sort_by_key(own);
        self.dim(axes)
    }

    /// The same axes, in runs that can each be counted as one with no division in any index.
    pub fn runs(&self, statement: usize, role: Role) -> Vec<TiledDim> {
        let mut runs: Vec<Vec<usize>> = Vec::new();
        for axis in self.dim_with_role(statement, role).axes {
            match runs.last_mut().filter(|run| self.continues(run[run.len() - 1], axis)) {
                Some(run) => run.push(axis),
                None => runs.push(vec![axis]),
            }
        }
        runs.into_iter().map(|run| self.dim(run)).collect()
    }

    /// Whether, in every input and output, a step along `outer` is a whole turn of `inner`.
    fn continues(&self, outer: usize, inner: usize) -> bool {
        let (exprs, [outer, inner]) =
            (&self.formula.exprs, [outer, inner].map(|at| &self.kernel.shared[at]));
        self.accesses.iter().all(|access| {
            let [outer_axis, inner_axis] = [outer, inner].map(|axis| axis.axes[access.statement]);
            let turn = stride_along(exprs, access.offset, inner_axis)
                .and_then(|stride| stride.checked_mul(inner.extent as i64));
            turn.is_some()
                && turn == stride_along(exprs, access.offset, outer_axis)
                && !exprs.vars(access.is_inside).contains(inner_axis)
        })
    }

    /// Dimensions with tiles of 1, from the outermost shared axes inwards, until `is_enough` says so of
    /// those so far. Batch axes come first, and a contiguous axis stays on its own.
    pub fn leading_dims(&self, is_enough: impl Fn(&[TiledDim]) -> bool) -> Vec<TiledDim> {
        let mut order: Vec<_> = (0..self.kernel.shared.len()).collect();
        order.sort_by_key(|&axis| (!self.is_batch(axis), Reverse(self.strides[axis])));
        let mut dims: Vec<TiledDim> = Vec::new();
        for axis in order {
            if is_enough(&dims) {
                break;
            }
            let joins = |last: &mut TiledDim| {
                self.strides[axis] != 1 && self.roles(last.axes[0]) == self.roles(axis)
            };
            match dims.pop_if(joins) {
                Some(last) => dims.push(self.dim([last.axes, vec![axis]].concat())),
                None if dims.len() < MOST_DIMS => dims.push(self.dim(vec![axis])),
                None => break,
            }
        }
        dims
    }

    /// Whether a shared axis is a batch axis of every contraction, of which there is at least one.
    pub fn is_batch(&self, shared: usize) -> bool {
        let roles = self.roles(shared);
        roles.contains(&Role::Batch)
            && roles
                .iter()
                .zip(&self.contractions)
                .all(|(&role, product)| product.is_none() || role == Role::Batch)
    }

    /// Lets each block take several tiles along a folded dimension, so that there are about `blocks`
    /// blocks. That number must not follow the thread count, since it decides how sums are split.
    pub fn with_sequence(&self, dims: Vec<TiledDim>, blocks: usize) -> Tiling {
        /// More tiles than this in one running sum would cost accuracy.
        const LONGEST: usize = 256;
        /// Partial results may take at most this share of the work.
        const OVERHEAD: usize = 32;
        let folded = dims.iter().enumerate().filter(|(_, dim)| self.is_folded(dim));
        let sequence = folded.max_by_key(|(_, dim)| dim.tiles()).map(|(along, dim)| {
            let others = dims.iter().map(TiledDim::tiles).product::<usize>() / dim.tiles();
            let results = self.folded_elements(dim);
            let wanted = blocks.div_ceil(others).max(dim.tiles().div_ceil(LONGEST));
            (along, dim.tiles().div_ceil(wanted.min(self.points() / OVERHEAD / results).max(1)))
        });
        Tiling { dims, sequence, is_joined: false }
    }
}
