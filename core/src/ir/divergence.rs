//! Which values may differ between the threads of a block.

use std::ops::BitOr;

use super::{Bounds, Dim, Function, Launch, Op, Space, Stmt, Var, WARP_SIZE, for_each_stmt};
use crate::base::IdVec;

/// The thread axes along which a value may change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Axes(u8);

impl Axes {
    fn along(dim: Dim) -> Self {
        Self(1 << dim as u8)
    }

    /// Whether the whole block agrees on the value.
    pub fn is_uniform(self) -> bool {
        self.0 == 0
    }

    /// Whether the threads of each warp agree on the value.
    pub fn is_warp_uniform(self, launch: Launch) -> bool {
        let [x, y, _] = launch.threads;
        let run = match self.0.trailing_zeros() {
            0 => 1,
            1 => x,
            2 => x * y,
            _ => WARP_SIZE,
        };
        run.is_multiple_of(WARP_SIZE)
    }
}

impl BitOr for Axes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The axes of each variable of a function.
pub struct Divergence {
    axes: IdVec<Var, Axes>,
}

impl Divergence {
    pub fn of(function: &Function) -> Self {
        let bounds = Bounds::of(function);
        let threads = function.launch.map_or([u32::MAX; 3], |launch| launch.threads);
        let wide = Dim::ALL.into_iter().filter(|&dim| threads[dim as usize] > 1);
        let all = wide.map(Axes::along).fold(Axes::default(), Axes::bitor);
        let mut axes = function.vars.map(|_| Axes::default());
        if function.launch.is_none() {
            function.params.iter().for_each(|&param| axes[param] = all);
        }
        for_each_stmt(&function.body, &mut |stmt| {
            let mut read = Axes::default();
            stmt.uses(|&var| read = read | axes[var]);
            let own = match stmt {
                Stmt::Let { var, .. } if bounds.constant(*var).is_some() => Axes::default(),
                Stmt::Let { op: Op::ThreadIndex(dim), .. } => Axes::along(*dim),
                Stmt::Let { op: Op::WarpShuffle { .. }, .. }
                    if function.launch.is_none_or(|launch| !read.is_warp_uniform(launch)) =>
                {
                    all
                }
                Stmt::Alloc { pointer, .. } => match function.vars[*pointer].ty.space() {
                    Some(Space::Local | Space::Warp) => all,
                    _ => Axes::default(),
                },
                // Kept the same as what the reduction becomes, so lowering refuses nothing new.
                Stmt::ThreadReduce(_) => all,
                Stmt::For { start, .. } => axes[*start],
                _ => read,
            };
            stmt.definitions(|&var| axes[var] = own);
        });
        Self { axes }
    }

    pub fn get(&self, var: Var) -> Axes {
        self.axes[var]
    }

    /// Visits each statement with the axes along which threads may differ in reaching it.
    pub fn for_each_stmt(&self, body: &[Stmt], visit: &mut impl FnMut(&Stmt, Axes)) {
        self.visit_block(body, Axes::default(), visit);
    }

    fn visit_block(&self, block: &[Stmt], control: Axes, visit: &mut impl FnMut(&Stmt, Axes)) {
        for stmt in block {
            visit(stmt, control);
            stmt.blocks(|inner| self.visit_block(inner, control | self.of_control(stmt), visit));
        }
    }

    /// The axes along which threads may take different paths through `stmt`.
    pub fn of_control(&self, stmt: &Stmt) -> Axes {
        match *stmt {
            Stmt::If { condition, .. } => self.get(condition),
            Stmt::For { start, end, .. } => self.get(start) | self.get(end),
            _ => Axes::default(),
        }
    }
}
