//! Loop nests over plain buffers, and the ways to reshape their loops.
//!
//! In a nest's expressions a load has exactly two indices: its offset, and whether it is in range.

pub use super::range::{Loop, Role, points};
use crate::base::ReduceOp;
use crate::index::{ArrayId, Carry, Expr, Exprs, Extent, Memo, Node, VarSet};

/// Where each kind of variable lies. A statement's own axes come before all of these.
pub mod position {
    use crate::index::VarSet;

    const MOST_DIMS: usize = 8;

    /// The place within the current tile, for each dimension.
    pub const WITHIN: usize = VarSet::MAX_AXES;
    /// The current tile, for each dimension.
    pub const TILE: usize = WITHIN + MOST_DIMS;
    /// The current block, for each dimension.
    pub const BLOCK: usize = TILE + MOST_DIMS;
    /// How many tiles the block has done before this one.
    pub const STEP: usize = BLOCK + MOST_DIMS;
    /// The first that a target's own code may give a meaning.
    pub const FREE: usize = STEP + 1;
    /// The current stretch of a march. It comes after all of those.
    pub const STRETCH: usize = 120;
}

/// One thing that a nest stores.
#[derive(Clone, Debug)]
pub struct Write {
    pub buffer: ArrayId,
    pub offset: Expr,
    /// Nothing is stored where this is false.
    pub valid: Expr,
    pub value: Expr,
    /// If set, `value` is folded over the nest's folded loops, and stored after them.
    pub fold: Option<ReduceOp>,
    /// If set, the result is combined with what the buffer holds, where the condition is true.
    pub merge: Option<(ReduceOp, Expr)>,
    /// If set, the merge is a [compensated](crate::index::sum_and_residue) sum, with its residues in this buffer.
    pub residues: Option<ArrayId>,
}

impl Write {
    pub fn plain(exprs: &mut Exprs, buffer: ArrayId, offset: Expr, value: Expr) -> Self {
        let valid = exprs.bool(true);
        Self { buffer, offset, valid, value, fold: None, merge: None, residues: None }
    }
}

/// A recurrence along a nest's one ordered loop, which keeps its state in registers.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub carry: Carry,
    /// Whether it starts at the loop's end.
    pub is_down: bool,
    /// Loads that stand for the state before the current step, and after it. The nest's writes use the second.
    pub state: Expr,
    pub result: Expr,
    /// The second in terms of the first.
    pub value: Expr,
    /// If it goes in order and adds, a load that stands for the residue of the state, and the next residue.
    pub residue: Option<[Expr; 2]>,
}

impl Scan {
    /// Where it is along `steps` when it has `done` some.
    pub fn position_after(&self, exprs: &mut Exprs, steps: &Loop, done: Expr) -> Expr {
        if self.is_down { exprs.linear(&[(steps.len, 1), (done, -1)], -1) } else { done }
    }
}

/// Loops, outermost first, and what happens at each of their points. All values of a point are
/// computed before any is stored.
#[derive(Clone, Debug, Default)]
pub struct Nest {
    pub loops: Vec<Loop>,
    pub writes: Vec<Write>,
    /// Where the first is true, the kernel fails and reports the second.
    pub check: Option<(Expr, Expr)>,
    /// If set, the nest runs only where this is true, which is rare. It uses none of the nest's loops.
    pub only_if: Option<Expr>,
    /// Whether the order of its fold must follow from the folded loops alone.
    pub is_pinned: bool,
    /// The ordered loops whose points may run side by side, if they all finish before a loop around them goes on.
    pub abreast: VarSet,
    pub scan: Option<Scan>,
}

impl Nest {
    pub fn folds(&self) -> impl Iterator<Item = (ReduceOp, &Write)> {
        self.writes.iter().filter_map(|write| Some((write.fold?, write)))
    }

    pub fn roots(&self) -> Vec<Expr> {
        let mut roots = Vec::new();
        self.clone().map_roots(|root| {
            roots.push(root);
            root
        });
        roots
    }

    pub fn map_roots(&mut self, mut replace: impl FnMut(Expr) -> Expr) {
        let writes = self.writes.iter_mut().flat_map(|write| {
            [&mut write.value, &mut write.offset, &mut write.valid]
                .into_iter()
                .chain(write.merge.as_mut().map(|(_, when)| when))
        });
        let check = self.check.iter_mut().flat_map(|(failed, offender)| [failed, offender]);
        let scan = self.scan.iter_mut().flat_map(|scan| {
            [&mut scan.value].into_iter().chain(scan.residue.as_mut().map(|[_, next]| next))
        });
        writes.chain(check).chain(scan).for_each(|root| *root = replace(*root));
    }

    /// Replaces the variables at some positions, all at once.
    pub fn substitute(&mut self, exprs: &mut Exprs, values: &[(usize, Expr)]) {
        let mut memo = Memo::default();
        let mut replace = |_: &mut Exprs, node: &Node| match node {
            Node::Var { position, .. } => {
                values.iter().find(|(at, _)| at == position).map(|&(_, value)| value)
            }
            _ => None,
        };
        self.map_roots(|root| exprs.rewrite(root, &mut memo, &mut replace));
    }

    /// Cuts a loop into blocks of `size`, with a new loop at `position` around it.
    pub fn split(&mut self, exprs: &mut Exprs, which: usize, size: impl Extent, position: usize) {
        let size = size.expr(exprs);
        let (outer, inner, var) = self.loops[which].split(exprs, size, position);
        self.substitute(exprs, &[(inner.position, var)]);
        let size = exprs.most(size);
        let [blocks, within] = ["/", "%"].map(|sign| format!("{}{sign}{size}", inner.name));
        self.loops.splice(which..=which, [outer.named(&blocks), inner.named(&within)]);
    }

    /// The same nest with one loop in place of `outer` and `inner`, if they can be counted as one.
    pub fn coalesced(&self, exprs: &mut Exprs, outer: usize, inner: usize) -> Option<Self> {
        let pair = [self.loops[outer].clone(), self.loops[inner].clone()];
        if pair[0].role != pair[1].role
            || pair[0].role == Role::Ordered
            || !pair[1].is_steady(exprs)
        {
            return None;
        }
        let (flat, digits) = Loop::flatten(exprs, &pair, pair[1].position, pair[1].role);
        let mut nest = self.clone();
        nest.substitute(exprs, &[(pair[0].position, digits[0]), (pair[1].position, digits[1])]);
        nest.loops[inner] = flat;
        nest.loops.remove(outer);
        Some(nest)
    }

    /// The offset of each load.
    pub fn load_offsets(&self, exprs: &Exprs) -> Vec<Expr> {
        exprs.loads(&self.roots()).into_iter().map(|(_, indices)| indices[0]).collect()
    }
}
