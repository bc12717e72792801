//! Works out the shape that a reshape was given, which arrives as plain numbers.

use super::equations::Equations;
use super::unknowns::Origin;
use crate::index::{Expr, Monomial};

/// Tries to solve an equation between the products of two lists of resolved sizes, and says whether it got further.
type Method = fn(&mut Equations, [&[Expr]; 2], &[Monomial; 2]) -> bool;

impl Equations {
    /// Cuts both shapes wherever they have passed the same number of elements.
    pub(super) fn add_reshape(&mut self, shapes: [Vec<Expr>; 2]) {
        let unknowns = &mut self.unknowns;
        // Empty shapes have as many elements whatever their other extents are.
        if shapes[0].iter().any(|&extent| unknowns.value(extent) == 0) {
            return;
        }
        let long = |shape: Vec<Expr>| {
            shape.into_iter().map(|it| (it, unknowns.value(it))).filter(|it| it.1 > 1)
        };
        let mut shapes = shapes.map(|shape| Vec::from_iter(long(shape)).into_iter());
        let (mut group, mut counts) = ([Vec::new(), Vec::new()], [1; 2]);
        while let side = usize::from(counts[1] < counts[0])
            && let Some((extent, value)) = shapes[side].next()
        {
            group[side].push(extent);
            counts[side] *= value;
            if counts[0] == counts[1] {
                let group = std::mem::take(&mut group);
                if !self.attempt(&group, Self::by_cancelling) {
                    self.products.push(group);
                }
            }
        }
    }

    /// Applies `method` until it gets no further.
    pub(super) fn solve_products(&mut self, method: Method) {
        loop {
            let mut products = std::mem::take(&mut self.products);
            let count = products.len();
            products.retain(|lists| !self.attempt(lists, method));
            let is_stuck = products.len() == count;
            self.products.extend(products);
            if is_stuck {
                return;
            }
        }
    }

    /// Says whether the equation is solved.
    fn attempt(&mut self, lists: &[Vec<Expr>; 2], method: Method) -> bool {
        loop {
            let unknowns = &mut self.unknowns;
            let lists = lists
                .each_ref()
                .map(|list| Vec::from_iter(list.iter().map(|&it| unknowns.resolve(it))));
            let [a, b] = lists.each_ref().map(|list| {
                let product = unknowns.exprs.product(list);
                unknowns.exprs.as_monomial(product)
            });
            if a == b {
                return true;
            }
            let common = a.common(&b);
            let sides = [a, b].map(|side| side.over(&common).unwrap_or(side));
            if !method(self, [&lists[0], &lists[1]], &sides) {
                return false;
            }
        }
    }

    /// `sides` have no factor in common. One may be a constant, or a single size.
    pub(super) fn by_cancelling(&mut self, _: [&[Expr]; 2], sides: &[Monomial; 2]) -> bool {
        let [a, b] = sides.each_ref().map(|side| self.unknowns.exprs.monomial(side));
        let is_plain = sides.iter().any(|side| side.factors.is_empty())
            || sides.iter().all(|side| side.factors.len() == 1 && side.coefficient == 1)
            || [a, b].iter().any(|&side| self.unknowns.origin(side) == Some(Origin::Setting));
        is_plain && a != b && self.unknowns.equate(a, b)
    }

    /// A loose size is taken for a constant if it is a part of the constant at the same end of the other list, and
    /// otherwise for a factor of the other side that has its value.
    pub(super) fn by_matching(&mut self, lists: [&[Expr]; 2], sides: &[Monomial; 2]) -> bool {
        if self.by_cancelling(lists, sides) {
            return true;
        }
        let unknowns = &mut self.unknowns;
        for (own, other) in [(1, 0), (0, 1)] {
            let loose = || lists[own].iter().copied().filter(|it| sides[own].factors.contains(it));
            let loose = Vec::from_iter(loose().filter(|&size| unknowns.is_loose(size)));
            let is_in_constant =
                |&size: &Expr| sides[other].coefficient % unknowns.value(size) == 0;
            let ends_alike = |size: &Expr| {
                lists[own].last() == Some(size)
                    && lists[other].last().is_some_and(|&last| !unknowns.exprs.is_symbolic(last))
            };
            let twin = |&size: &Expr| {
                let mut factors = sides[other].factors.iter().copied();
                Some((size, factors.find(|&it| unknowns.value(it) == unknowns.value(size))?))
            };
            let mut constant = loose.iter().copied().filter(is_in_constant);
            match (
                constant.clone().rfind(ends_alike),
                loose.iter().find_map(twin),
                constant.next_back(),
            ) {
                (None, Some((size, twin)), _) => return unknowns.equate(size, twin),
                (Some(size), ..) | (.., Some(size)) => unknowns.fix(size),
                _ => continue,
            }
            return true;
        }
        false
    }

    /// The size of some data may turn out to be a product, or a multiple.
    pub(super) fn by_any_means(&mut self, lists: [&[Expr]; 2], sides: &[Monomial; 2]) -> bool {
        let [a, b] = sides.each_ref().map(|side| self.unknowns.exprs.monomial(side));
        self.by_matching(lists, sides)
            || self.unknowns.equate(a, b)
            || self.unknowns.assume_multiple(&[a, b])
    }
}
