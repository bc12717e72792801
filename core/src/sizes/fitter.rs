//! Finds the expression behind a number that some Rust code has worked out, from its values in several calls.

use crate::base::BinaryOp;
use crate::index::{Expr, Exprs, Interval};

/// The values of a size parameter before it has a class.
const ANY: Interval = Interval { min: 0, max: 1 << 40 };

const MOST_FACTORS: usize = 4;
const LARGEST_DIVISOR: i64 = 256;

/// How many of the latest sizes are tried in pairs.
const MOST_PAIRED: usize = 32;

#[derive(Clone)]
pub struct Fitter {
    pub exprs: Exprs,
    /// The size parameters of each call.
    calls: Vec<Vec<i64>>,
    /// The sizes so far that vary, with their values in each call.
    known: Vec<(Expr, Vec<i64>)>,
}

impl Fitter {
    pub fn new(calls: Vec<Vec<i64>>) -> Self {
        Self { exprs: Exprs::default(), calls, known: Vec::new() }
    }

    pub fn parameter(&mut self, index: usize) -> Expr {
        let parameter = self.exprs.parameter(index, ANY);
        self.note(parameter);
        parameter
    }

    pub fn values(&self, size: Expr) -> Vec<i64> {
        self.calls.iter().map(|call| self.exprs.evaluate(size, call)).collect()
    }

    pub fn known(&self) -> &[(Expr, Vec<i64>)] {
        &self.known
    }

    /// Lets later sizes be made of this one.
    pub fn note(&mut self, size: Expr) {
        let values = self.values(size);
        if constant(&values).is_none() && self.known.iter().all(|known| known.1 != values) {
            self.known.push((size, values));
        }
    }

    /// A constant, or a multiple of one known size plus a constant.
    pub fn fit_plainly(&mut self, values: &[i64]) -> Option<Expr> {
        if let Some(value) = constant(values) {
            return Some(self.exprs.int(value));
        }
        let lines = self.known.iter().filter_map(|(size, own)| Some((*size, line(own, values)?)));
        let (size, (factor, rest)) =
            lines.min_by_key(|&(_, (factor, rest))| (rest != 0, factor != 1))?;
        Some(self.exprs.linear(&[(size, factor)], rest))
    }

    /// The simplest expression that has these `values`.
    pub fn fit(&mut self, values: &[i64]) -> Option<Expr> {
        let size = self
            .fit_plainly(values)
            .or_else(|| self.product(values, MOST_FACTORS))
            .or_else(|| self.of_two(values))
            .or_else(|| self.rounded(values))?;
        self.note(size);
        Some(size)
    }

    fn product(&mut self, values: &[i64], factors: usize) -> Option<Expr> {
        if let Some(value) = constant(values) {
            return Some(self.exprs.int(value));
        }
        let left = factors.checked_sub(1)?;
        (0..self.known.len()).find_map(|at| {
            let (size, own) = self.known[at].clone();
            let exactly =
                |(&value, own): (&i64, i64)| (own > 0 && value % own == 0).then(|| value / own);
            let rest: Vec<_> = values.iter().zip(own).map(exactly).collect::<Option<_>>()?;
            let rest = self.product(&rest, left)?;
            Some(self.exprs.mul(rest, size))
        })
    }

    fn latest(&self) -> Vec<(Expr, Vec<i64>)> {
        self.known[self.known.len().saturating_sub(MOST_PAIRED)..].to_vec()
    }

    /// A sum, a difference or a quotient of two known sizes, plus a constant.
    fn of_two(&mut self, values: &[i64]) -> Option<Expr> {
        let known = self.latest();
        let pairs = known.iter().flat_map(|a| known.iter().map(move |b| (a, b)));
        let ways = [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Div, BinaryOp::Mul].into_iter();
        ways.flat_map(|op| pairs.clone().map(move |pair| (op, pair))).find_map(|(op, (a, b))| {
            let size = self.exprs.binary(op, a.0, b.0);
            self.shifted(size, values)
        })
    }

    /// A known size, divided by a constant or rounded to a multiple of it, plus a constant.
    fn rounded(&mut self, values: &[i64]) -> Option<Expr> {
        let known = self.latest();
        (2..=LARGEST_DIVISOR).find_map(|divisor| {
            let mut offsets =
                known.iter().flat_map(|it| [0, divisor - 1].map(|offset| (it, offset)));
            offsets.find_map(|((size, own), offset)| {
                let parts = Vec::from_iter(own.iter().map(|it| (it + offset).div_euclid(divisor)));
                // What is left over, or is missing, has the size itself as a term.
                let (whole, (factor, rest)) = [0, 1, -1].into_iter().find_map(|whole| {
                    let rest =
                        Vec::from_iter(values.iter().zip(own).map(|(it, own)| it - whole * own));
                    Some((whole, line(&parts, &rest)?))
                })?;
                let raised = self.exprs.linear(&[(*size, 1)], offset);
                let parts = self.exprs.quotient(raised, divisor);
                Some(self.exprs.linear(&[(parts, factor), (*size, whole)], rest))
            })
        })
    }

    fn shifted(&mut self, size: Expr, values: &[i64]) -> Option<Expr> {
        let rest = Vec::from_iter(values.iter().zip(self.values(size)).map(|(it, own)| it - own));
        Some(self.exprs.linear(&[(size, 1)], constant(&rest)?))
    }
}

fn constant(values: &[i64]) -> Option<i64> {
    values.iter().all(|&value| value == values[0]).then_some(values[0])
}

/// `(a, b)` such that each of `values` is `a * own + b`.
fn line(own: &[i64], values: &[i64]) -> Option<(i64, i64)> {
    let other = own.iter().position(|&it| it != own[0])?;
    let factor = (values[other] - values[0]) / (own[other] - own[0]);
    let rest = |(&value, &own): (&i64, &i64)| value.wrapping_sub(factor.wrapping_mul(own));
    Some((factor, constant(&Vec::from_iter(values.iter().zip(own).map(rest)))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_fits_a_few_calls_holds_in_others() {
        let calls = vec![vec![67, 13], vec![90, 22], vec![131, 31], vec![158, 44]];
        let rules: [fn(i64, i64) -> i64; 8] = [
            |_, _| 7,
            |n, _| 2 * n - 1,
            |n, d| 3 * n * d * d,
            |n, d| n - d + 1,
            |n, d| n / d,
            |n, _| n - n / 2,
            |n, _| (n + 15) / 16 * 16,
            |_, d| d % 4,
        ];
        for rule in rules {
            let mut fitter = Fitter::new(calls.clone());
            (0..2).for_each(|index| _ = fitter.parameter(index));
            let size =
                fitter.fit(&Vec::from_iter(calls.iter().map(|it| rule(it[0], it[1])))).unwrap();
            for [n, d] in [[1, 1], [1000, 7], [4097, 512]] {
                assert_eq!(fitter.exprs.evaluate(size, &[n, d]), rule(n, d));
            }
        }
    }
}
