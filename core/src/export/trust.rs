//! The calls for which the graph of a family is the operator's.

use std::cmp::Ordering;

use super::interface::{Interface, Point};
use super::text::constant;
use crate::base::{Kind, Scalar};
use crate::index::Interval;

pub const LARGEST_SIZE: i64 = 1 << 32;

#[derive(Clone)]
pub struct Trust {
    pub sizes: Vec<Interval>,
    /// Variables, each with a value within its range that it must not have.
    pub holes: Vec<(usize, i64)>,
    /// How two variables must not compare.
    pub orders: Vec<Order>,
    /// The least and the greatest value of each number, unless it may have any.
    pub numbers: Vec<[Option<Scalar>; 2]>,
    /// Calls just beyond, which the operator accepts.
    pub beyond: Vec<Point>,
}

pub type Order = ([usize; 2], Ordering);

pub fn is_in_order(&([a, b], order): &Order, sizes: &[i64]) -> bool {
    sizes[a].cmp(&sizes[b]) == order
}

impl Trust {
    pub fn full(like: &Point) -> Self {
        let sizes = vec![Interval { min: 1, max: LARGEST_SIZE }; like.sizes.len()];
        let (holes, orders, beyond) = Default::default();
        Self { sizes, holes, orders, numbers: vec![[None; 2]; like.numbers.len()], beyond }
    }

    /// Whether a hole or an order rules `sizes` out.
    pub fn excludes(&self, sizes: &[i64]) -> bool {
        self.holes.iter().any(|&(variable, size)| sizes[variable] == size)
            || self.orders.iter().any(|order| is_in_order(order, sizes))
    }

    /// Whether `point` meets all but the ranges of its sizes.
    pub fn takes(&self, point: &Point) -> bool {
        let is_within = |([min, max], value): (&[Option<Scalar>; 2], &Scalar)| {
            min.is_none_or(|it| it.float() <= value.float())
                && max.is_none_or(|it| value.float() <= it.float())
        };
        !self.excludes(&point.sizes) && self.numbers.iter().zip(&point.numbers).all(is_within)
    }

    /// The same as conditions in C.
    pub fn tests(&self, interface: &Interface) -> Vec<String> {
        let mut tests = Vec::from_iter(
            self.holes.iter().map(|(variable, size)| format!("s[{variable}] != {size}")),
        );
        for &([a, b], order) in &self.orders {
            tests.push(format!("s[{a}] {} s[{b}]", [">=", "!=", "<="][(order as i8 + 1) as usize]));
        }
        for (at, ends) in self.numbers.iter().enumerate() {
            for (end, sign) in
                ends.iter().zip([">=", "<="]).filter_map(|(end, sign)| Some(((*end)?, sign)))
            {
                // The ends were found among f32s.
                let cast = if end.kind() == Kind::Float { "(float)" } else { "" };
                tests.push(format!("{cast}{} {sign} {}", interface.number(at), constant(end)));
            }
        }
        tests
    }

    /// Grows with the ranges of its sizes.
    pub fn width(&self) -> f64 {
        self.sizes.iter().map(|it| (it.max as f64 / it.min as f64).log2()).sum()
    }
}
