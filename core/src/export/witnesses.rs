//! Finds several calls near a given one, at sizes that have nothing in common by chance.
//!
//! Nothing says which shapes a composite takes, or which meet a requirement. So sizes are moved, alone or together,
//! until the operator accepts the call.

use super::interface::{Interface, Point};
use super::trust::{Order, is_in_order};
use crate::base::{Scalar, mix_bits};
use crate::graph::{Graph, LARGEST_SMALL};
use crate::index::Monomial;

/// No more variables than this are tried in every combination.
const MOST_COMBINED: usize = 6;

/// How often the graph may change as one variable moves, before it is taken to do so always.
const MOST_CHANGES: usize = 3;

/// The greatest factor between the steps of two sizes, unless one size is a multiple of the other.
const STEEPEST: i64 = 8;

/// Which sizes, and which numbers, may differ between calls.
#[derive(Clone, PartialEq)]
pub struct Freedom {
    pub sizes: Vec<bool>,
    pub numbers: Vec<bool>,
    /// How some variables must compare.
    pub orders: Vec<Order>,
}

pub struct Walk<'a> {
    interface: &'a Interface,
    free: Freedom,
    pub point: Point,
    graph: Graph,
    /// How often the graph has changed with each variable.
    changes: Vec<usize>,
    rounds: u64,
    /// Whether each step multiplies the sizes, where it would add a little.
    strides: bool,
}

impl<'a> Walk<'a> {
    /// There is none if the operator refuses `seed`.
    pub fn new(
        interface: &'a Interface,
        seed: &Point,
        free: &Freedom,
        strides: bool,
    ) -> Option<Self> {
        let (graph, changes) = (interface.forward(seed)?.traced.graph, vec![0; seed.sizes.len()]);
        Some(Self {
            interface,
            free: free.clone(),
            point: seed.clone(),
            graph,
            changes,
            rounds: 0,
            strides,
        })
    }

    /// Moves all that can move. The error is a variable with which the graph keeps changing.
    pub fn step(&mut self) -> Result<(), usize> {
        self.rounds += 1;
        let mut order =
            Vec::from_iter((0..self.point.sizes.len()).filter(|&it| self.free.sizes[it]));
        // A window must not outgrow its input.
        order.sort_by_key(|&it| -self.point.sizes[it]);
        let start = self.point.sizes.clone();
        for variable in order {
            let mut moves = self.moves(variable);
            moves.sort_by_key(|sizes| self.catches_up(variable, &start, sizes));
            let moves = moves.into_iter().map(|sizes| Point { sizes, ..self.point.clone() });
            let mut accepted =
                moves.filter_map(|point| Some((self.interface.forward(&point)?, point)));
            let Some((forward, point)) = accepted.next() else { continue };
            let is_changed = self.rounds > 1 && !forward.traced.graph.has_structure_of(&self.graph);
            (self.point, self.graph) = (point, forward.traced.graph);
            self.changes[variable] += usize::from(is_changed);
            if self.changes[variable] == MOST_CHANGES {
                return Err(variable);
            }
        }
        for number in (0..self.point.numbers.len()).filter(|&it| self.free.numbers[it]) {
            let moved = self.other_numbers(number).into_iter().map(|value| {
                let mut point = self.point.clone();
                point.numbers[number] = value;
                point
            });
            let is_alike = |point: &Point| {
                self.interface
                    .forward(point)
                    .is_some_and(|it| it.traced.graph.has_structure_of(&self.graph))
            };
            if let Some(point) = moved.into_iter().find(is_alike) {
                self.point = point;
            }
        }
        Ok(())
    }

    /// Whether moving `variable` to `sizes` restores its ratio at the `start` to one that has moved without it. The two
    /// would then seem tied.
    fn catches_up(&self, variable: usize, start: &[i64], sizes: &[i64]) -> bool {
        let product = |a: i64, b: i64| i128::from(a) * i128::from(b);
        (0..sizes.len()).any(|other| {
            other != variable
                && sizes[other] != start[other]
                && sizes[other] == self.point.sizes[other]
                && product(sizes[variable], start[other]) == product(sizes[other], start[variable])
        })
    }

    fn draw(&self, what: usize, below: i64) -> i64 {
        (mix_bits(self.rounds, what as u64) % below as u64) as i64
    }

    /// The sizes to try, in order. Each has `variable` larger.
    fn moves(&self, variable: usize) -> Vec<Vec<i64>> {
        let (sizes, own) = (&self.point.sizes, self.point.sizes[variable]);
        let far = if self.strides { 2 * own } else { 0 };
        let distance = LARGEST_SMALL as i64 + 2 + self.draw(variable, 12 + own / 4) + far;
        // Odd and even sizes take turns.
        let distance = distance + (own + distance + self.rounds as i64) % 2;
        let arguments = self.interface.arguments.iter().flatten().filter_map(|it| match *it {
            Scalar::Int(value) => Some(value),
            Scalar::Float(_) | Scalar::Bool(_) => None,
        });
        let mut units = Vec::from_iter(
            (0..=8).map(|bits| 1 << bits).chain(sizes.iter().copied()).chain(arguments),
        );
        units.retain(|&unit| unit > 0 && unit <= own.max(1));
        units.sort_unstable();
        units.dedup();
        let mut moves = Vec::new();
        for group in self.groups(variable) {
            let moved = |to: &dyn Fn(i64) -> i64| {
                let size = |(at, &size)| if group.contains(&at) { to(size) } else { size };
                Vec::from_iter(sizes.iter().enumerate().map(size))
            };
            for &unit in &units {
                // The quotient of the two must not stay small.
                let steps =
                    ((distance + unit - 1) / unit).max(LARGEST_SMALL as i64 + 1 - own / unit);
                // Landing on another size would tie the two.
                let is_new = |&steps: &i64| !sizes.contains(&(own + steps * unit));
                let steps = (steps + (steps + own / unit + self.rounds as i64) % 2..)
                    .find(is_new)
                    .unwrap_or(steps);
                moves.push(moved(&|size| size + steps * unit));
            }
            let common = group
                .iter()
                .fold(Monomial::constant(0), |all, &at| all.common(&Monomial::constant(sizes[at])));
            if common.coefficient > 0 && group.iter().any(|&at| sizes[at] != own) {
                let (common, steps) =
                    (common.coefficient, 1 + distance * common.coefficient / own.max(1));
                moves.push(moved(&|size| size / common * (common + steps)));
            }
        }
        // Two sizes may lie on a line that misses the origin, as under `S == 2 * L + 1`.
        for other in (0..sizes.len()).filter(|&it| it != variable && self.free.sizes[it]) {
            let pair = if own < sizes[other] { [variable, other] } else { [other, variable] };
            for slope in 2..=STEEPEST {
                let mut moved = sizes.clone();
                moved[pair[0]] += distance;
                moved[pair[1]] += slope * distance;
                moves.push(moved);
            }
        }
        moves.retain(|sizes| self.free.orders.iter().all(|order| is_in_order(order, sizes)));
        moves
    }

    /// The sets of variables with which `variable` may have to move, likeliest first.
    fn groups(&self, variable: usize) -> Vec<Vec<usize>> {
        let sizes = &self.point.sizes;
        let free = Vec::from_iter((0..sizes.len()).filter(|&it| self.free.sizes[it]));
        let with_size = |size| Vec::from_iter(free.iter().copied().filter(|&it| sizes[it] == size));
        let equal = with_size(sizes[variable]);
        let others = Vec::from_iter(equal.iter().filter(|&&it| it != variable).take(MOST_COMBINED));
        let mut groups = Vec::from_iter((0..1usize << others.len()).map(|members| {
            let chosen = others.iter().enumerate().filter(|it| members >> it.0 & 1 == 1);
            Vec::from_iter(chosen.map(|it| **it.1).chain([variable]))
        }));
        groups.extend((others.len() == MOST_COMBINED).then(|| equal.clone()));
        groups.sort_by_key(Vec::len);
        // Alone, an axis of 1 would seem free wherever the others of its kind broadcast.
        if sizes[variable] == 1 && !self.interface.variables[variable].is_declared {
            groups.reverse();
        }
        let unequal = free.iter().filter(|&&it| sizes[it] != sizes[variable]);
        groups.extend(unequal.map(|&other| [equal.clone(), with_size(sizes[other])].concat()));
        groups.push(free.clone());
        groups
    }

    /// Each is exactly an f32.
    fn other_numbers(&self, number: usize) -> Vec<Scalar> {
        let chance = 1 + self.draw(self.point.sizes.len() + number, 97);
        match self.point.numbers[number] {
            Scalar::Float(own) => {
                let part = chance as f64 / 331.0;
                let others = [own * (1.0 - part), own * (1.0 + part), part, -part, part * 1e-30];
                let others = others.map(|it| f64::from(it as f32)).into_iter();
                others.filter(|&it| it != own && it.is_finite()).map(Scalar::Float).collect()
            }
            Scalar::Int(own) => [chance, 1, -1].map(|by| Scalar::Int(own.wrapping_add(by))).into(),
            Scalar::Bool(_) => Vec::new(),
        }
    }
}
