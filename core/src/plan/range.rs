//! One loop, and the ways to cut it or to join several.

use std::sync::Arc;

use crate::base::BinaryOp;
use crate::index::{Expr, Exprs, Extent, Monomial};

/// What an axis is to one statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

#[derive(Clone, Debug)]
pub struct Loop {
    /// What a plan calls it.
    pub name: Arc<str>,
    pub position: usize,
    /// The trip count, which may be shorter in a last tile.
    pub len: Expr,
    lens: Lens,
    /// `Kept`, `Folded` or `Ordered`.
    pub role: Role,
}

/// The values that a trip count can have.
#[derive(Clone, Debug, PartialEq)]
enum Lens {
    /// Largest first.
    Listed(Vec<usize>),
    /// It depends on sizes.
    Open { shortest: usize, longest: usize, unit: Monomial },
}

/// Loops of different names can be the same loop.
impl PartialEq for Loop {
    fn eq(&self, other: &Self) -> bool {
        (self.position, self.len, &self.lens, self.role)
            == (other.position, other.len, &other.lens, other.role)
    }
}

pub fn points(loops: &[Loop]) -> usize {
    loops.iter().map(Loop::longest).product()
}

impl Loop {
    /// A loop with as many trips in every tile.
    pub fn fixed(exprs: &mut Exprs, position: usize, len: impl Extent, role: Role) -> Self {
        let len = len.expr(exprs);
        let (shortest, longest) = (exprs.least(len), exprs.most(len));
        let lens = match exprs.is_symbolic(len) {
            true => Lens::Open { shortest, longest, unit: exprs.as_monomial(len) },
            false => Lens::Listed(vec![longest]),
        };
        Self { name: "_".into(), position, len, lens, role }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn in_role(&self, role: Role) -> Self {
        Self { role, ..self.clone() }
    }

    pub fn longest(&self) -> usize {
        match self.lens {
            Lens::Listed(ref lens) => lens[0],
            Lens::Open { longest, .. } => longest,
        }
    }

    pub fn shortest(&self) -> usize {
        match self.lens {
            Lens::Listed(ref lens) => lens[lens.len() - 1],
            Lens::Open { shortest, .. } => shortest,
        }
    }

    /// Every value that `len` can have, unless that depends on sizes.
    pub fn lens(&self) -> Option<&[usize]> {
        if let Lens::Listed(lens) = &self.lens { Some(lens) } else { None }
    }

    /// What `len` is always a multiple of.
    pub fn unit(&self) -> Monomial {
        match &self.lens {
            Lens::Open { unit, .. } => unit.clone(),
            Lens::Listed(lens) => {
                let lens = lens.iter().map(|&len| Monomial::constant(len as i64));
                lens.fold(Monomial::constant(0), |unit, len| unit.common(&len))
            }
        }
    }

    /// Whether it has as many trips in every tile.
    pub fn is_steady(&self, exprs: &Exprs) -> bool {
        self.lens().map_or_else(|| exprs.is_size(self.len), |lens| lens.len() == 1)
    }

    /// A size that its variable stays below. That is the trip count, if it is steady.
    pub fn extent(&self, exprs: &mut Exprs) -> Expr {
        if exprs.is_open_size(self.len) { self.len } else { exprs.int(self.longest() as i64) }
    }

    pub fn var(&self, exprs: &mut Exprs) -> Expr {
        let extent = self.extent(exprs);
        exprs.var(self.position, extent)
    }

    pub fn is_multiple_of(&self, size: usize) -> bool {
        self.unit().coefficient % size as i64 == 0
    }

    pub fn has_whole_turns(&self, exprs: &mut Exprs, period: Expr) -> bool {
        self.unit().over(&exprs.as_monomial(period)).is_some()
    }

    /// A loop in the same role.
    pub fn with_lens(
        &self,
        position: usize,
        len: Expr,
        lens: impl IntoIterator<Item = usize>,
    ) -> Self {
        let mut lens: Vec<_> = lens.into_iter().filter(|&len| len > 0).collect();
        lens.sort_unstable_by(|a, b| b.cmp(a));
        lens.dedup();
        Self { name: self.name.clone(), position, len, lens: Lens::Listed(lens), role: self.role }
    }

    /// A loop in the same role, whose `len` is a multiple of `unit` that is at most `longest`.
    pub fn with_open_len(
        &self,
        exprs: &Exprs,
        position: usize,
        len: Expr,
        longest: usize,
        unit: Monomial,
    ) -> Self {
        let longest = longest.min(exprs.most(len));
        if longest == 1 && exprs.least(len) == 1 || exprs.as_int(len).is_some() {
            return self.with_lens(position, len, [longest]);
        }
        let lens = Lens::Open { shortest: exprs.least(len).clamp(1, longest), longest, unit };
        Self { name: self.name.clone(), position, len, lens, role: self.role }
    }

    /// The same loop, cut short to a `len` from data, which may be 0.
    pub fn of_any_len(&self, len: Expr) -> Self {
        let lens = Lens::Open { shortest: 0, longest: self.longest(), unit: Monomial::constant(1) };
        Self { len, lens, ..self.clone() }
    }

    /// A loop at `position` over blocks of `size` iterations, and the loop over one block, which keeps
    /// this loop's position. The third is this loop's variable in terms of theirs.
    pub fn split(
        &self,
        exprs: &mut Exprs,
        size: impl Extent,
        position: usize,
    ) -> (Self, Self, Expr) {
        let size = size.expr(exprs);
        let (least, most, step) = (exprs.least(size), exprs.most(size), exprs.as_monomial(size));
        let listed = self.lens().filter(|_| least == most);
        if listed.is_none() && self.longest() <= least {
            let one = exprs.int(1);
            return (self.with_lens(position, one, [1]), self.clone(), self.var(exprs));
        }
        let (blocks, turns) = (exprs.parts(self.len, size), self.unit().over(&step));
        let outer = match listed {
            Some(lens) => {
                self.with_lens(position, blocks, lens.iter().map(|len| len.div_ceil(most)))
            }
            None => {
                let unit = turns.clone().unwrap_or(Monomial::constant(1));
                self.with_open_len(exprs, position, blocks, self.longest().div_ceil(least), unit)
            }
        };
        let block = outer.var(exprs);
        let start = exprs.mul(block, size);
        let left = exprs.sub(self.len, start);
        let len = if turns.is_some() { size } else { exprs.binary(BinaryOp::Min, left, size) };
        let inner = match listed {
            Some(lens) => {
                let lens = lens.iter().flat_map(|&len| [len.min(most), len % most]);
                self.with_lens(self.position, len, lens)
            }
            None => self.with_open_len(
                exprs,
                self.position,
                len,
                self.longest(),
                self.unit().common(&step),
            ),
        };
        let within = inner.var(exprs);
        (outer, inner, exprs.add(start, within))
    }

    /// One loop at `position` over all points of `loops`, of which all but the first are steady, and each of their
    /// variables in terms of its own.
    pub fn flatten(
        exprs: &mut Exprs,
        loops: &[Self],
        position: usize,
        role: Role,
    ) -> (Self, Vec<Expr>) {
        let shape = Vec::from_iter(loops.iter().map(|range| range.extent(exprs)));
        let flat = match loops.first() {
            None => Self::fixed(exprs, position, 1, role),
            Some(first) => {
                debug_assert!(loops[1..].iter().all(|range| range.is_steady(exprs)));
                let inner = exprs.product(&shape[1..]);
                let (len, first) = (exprs.mul(first.len, inner), first.in_role(role));
                let flat = match first.lens().zip(exprs.as_int(inner)) {
                    Some((lens, inner)) => {
                        first.with_lens(position, len, lens.iter().map(|len| len * inner as usize))
                    }
                    None => {
                        let unit = first.unit().times(&exprs.as_monomial(inner));
                        first.with_open_len(exprs, position, len, points(loops), unit)
                    }
                };
                flat.named(&Vec::from_iter(loops.iter().map(|range| &*range.name)).join("*"))
            }
        };
        let var = flat.var(exprs);
        (flat, exprs.unflatten(var, &shape))
    }
}
