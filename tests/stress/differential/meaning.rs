//! Evaluates a program straight from its syntax, in f64.
//!
//! The reference interpreter runs what lowering and the simplifier made of a formula, so it cannot
//! show their faults. This shares nothing with them but the scalar operations.

use std::cmp::Ordering;

use optask::__private::{BinaryOp, Kind, ReduceOp, Reduction, Scalar};
use optask::DType;

use super::program::{Expr, Formula, Op, Program, SCALE, SHIFT, Source, View};

/// The elements of each value, given those of the inputs in order. There are none if the program is at
/// fault, as by reading out of range.
pub fn evaluate(program: &Program, inputs: &[Vec<Scalar>]) -> Option<Vec<Vec<Scalar>>> {
    let shapes = program.values.iter().map(|value| program.shape(&value.axes)).collect();
    let mut machine = Machine { program, shapes, memory: Vec::new(), indices: Vec::new() };
    let mut inputs = inputs.iter();
    for (position, value) in program.values.iter().enumerate() {
        match &value.source {
            Source::Input { .. } => machine.memory.push(inputs.next()?.clone()),
            &Source::View(view, of) => machine.view(view, of, position)?,
            Source::Formula(formula) => machine.formula(formula, position)?,
        }
    }
    Some(machine.memory)
}

/// The indices of each element, in row-major order.
fn points(shape: &[usize]) -> impl Iterator<Item = Vec<i64>> + use<> {
    let shape = shape.to_vec();
    (0..shape.iter().product()).map(move |mut rest: usize| {
        let mut point = vec![0; shape.len()];
        for (index, extent) in point.iter_mut().zip(&shape).rev() {
            (*index, rest) = ((rest % extent) as i64, rest / extent);
        }
        point
    })
}

struct Machine<'a> {
    program: &'a Program,
    shapes: Vec<Vec<usize>>,
    memory: Vec<Vec<Scalar>>,
    indices: Vec<i64>,
}

impl Machine<'_> {
    fn offset(&self, value: usize, at: &[i64]) -> Option<usize> {
        self.shapes[value].iter().zip(at).try_fold(0, |offset, (&extent, &index)| {
            (0..extent as i64).contains(&index).then(|| offset * extent + index as usize)
        })
    }

    fn view(&mut self, view: View, of: usize, position: usize) -> Option<()> {
        let dtype = self.program.values[position].dtype;
        let element = |(offset, mut at): (usize, Vec<i64>)| {
            let extent = |axis: usize| self.shapes[of][axis] as i64;
            match view {
                View::Reshape => return Some(self.memory[of][offset]),
                View::Cast if dtype.is_float() => {
                    return Some(self.memory[of][offset].convert(DType::F32));
                }
                View::Cast => return Some(self.memory[of][offset].convert(dtype)),
                View::Delay(axis) if at[axis] == 0 => return Some(Scalar::Int(1).convert(dtype)),
                View::Delay(axis) => at[axis] -= 1,
                View::Move(axis) => at[axis..].rotate_right(1),
                View::Flip(axis) => at[axis] = extent(axis) - 1 - at[axis],
                View::Fold(axis) => {
                    at[axis] = (2 * at[axis]).min(2 * extent(axis) - 1 - 2 * at[axis])
                }
                View::Broadcast => _ = at.remove(0),
            }
            Some(self.memory[of][self.offset(of, &at)?])
        };
        let elements = points(&self.shapes[position]).enumerate().map(element);
        self.memory.push(elements.collect::<Option<_>>()?);
        Some(())
    }

    fn formula(&mut self, formula: &Formula, position: usize) -> Option<()> {
        let shape = self.shapes[position].clone();
        self.memory.push(vec![Scalar::Float(f64::NAN); shape.iter().product()]);
        for mut at in points(&shape) {
            formula.reversed.iter().for_each(|&axis| at[axis] = shape[axis] as i64 - 1 - at[axis]);
            let offset = self.offset(position, &at)?;
            self.indices = at;
            self.memory[position][offset] = self.value(&formula.element)?;
        }
        let Some(scatter) = &formula.scatter else { return Some(()) };
        for point in points(&self.program.shape(&scatter.axes)) {
            self.indices = point;
            if !self.value(&scatter.guard)?.truth() {
                continue;
            }
            let offset = self.find(position, &scatter.at)??;
            let term = self.value(&scatter.term)?;
            let total = &mut self.memory[position][offset];
            *total = scatter.fold.map_or(term, |op| op.step().apply(*total, term));
        }
        Some(())
    }

    /// The offset at which `subscripts` point, if it is in range.
    fn find(&mut self, value: usize, subscripts: &[Expr]) -> Option<Option<usize>> {
        let at = subscripts.iter().map(|index| Some(self.value(index)?.int()));
        let at = at.collect::<Option<Vec<_>>>()?;
        Some(self.offset(value, &at))
    }

    fn value(&mut self, expr: &Expr) -> Option<Scalar> {
        let parts = &expr.operands;
        Some(match expr.op {
            Op::Int(value) => Scalar::Int(value),
            Op::Float(value) => Scalar::Float(value.into()),
            Op::Bool(value) => Scalar::Bool(value),
            Op::Scale => Scalar::Float(SCALE.into()),
            Op::Shift => Scalar::Int(SHIFT),
            Op::Extent(extent) => Scalar::Int(self.program.extents[extent] as i64),
            Op::Index(index) => Scalar::Int(*self.indices.get(index)?),
            Op::Read(value) => {
                let offset = self.find(value, parts)??;
                self.memory[value][offset]
            }
            Op::Or => {
                let Op::Read(value) = parts[0].op else { return None };
                match self.find(value, &parts[0].operands)? {
                    Some(offset) => self.memory[value][offset],
                    None => self.value(&parts[1])?,
                }
            }
            Op::Unary(op) => op.apply(self.value(&parts[0])?),
            Op::Binary(op) => {
                let left = self.value(&parts[0])?;
                if matches!((op, left.truth()), (BinaryOp::And, false) | (BinaryOp::Or, true)) {
                    return Some(left);
                }
                let right = self.value(&parts[1])?;
                let divides = matches!(op, BinaryOp::Div | BinaryOp::Rem);
                (!divides || right != Scalar::Int(0)).then(|| op.apply(left, right))?
            }
            Op::LogAddExp => {
                let terms =
                    parts.iter().map(|part| self.value(part)).collect::<Option<Vec<_>>>()?;
                reduce(Reduction::LogSumExp, Kind::Float, 0, &terms)?
            }
            Op::Convert(kind) => self.value(&parts[0])?.convert(kind.dtype(DType::F64)),
            Op::If => {
                let taken = if self.value(&parts[0])?.truth() { 1 } else { 2 };
                self.value(&parts[taken])?
            }
            Op::Reduce(reduction, index) => {
                let (start, terms) = self.terms(index, parts)?;
                reduce(reduction, self.program.kind(&parts[2]), start, &terms)?
            }
            Op::Sort(descending, index) => {
                let ((start, keys), place) =
                    (self.terms(index, parts)?, self.value(&parts[3])?.int());
                let key = |at: usize| (keys[at].float().is_nan(), keys[at].float());
                let mut order = Vec::from_iter(0..keys.len());
                order.sort_by(|&a, &b| {
                    let rising = key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal);
                    if descending { rising.reverse() } else { rising }
                });
                Scalar::Int(start + *order.get(usize::try_from(place).ok()?)? as i64)
            }
        })
    }

    /// The start of the range of `index`, and the body at each of its values.
    fn terms(&mut self, index: usize, parts: &[Expr]) -> Option<(i64, Vec<Scalar>)> {
        let (start, end) = (self.value(&parts[0])?.int(), self.value(&parts[1])?.int());
        let outer = self.indices.len();
        self.indices.resize(outer.max(index + 1), 0);
        let terms = (start..end).map(|at| {
            self.indices[index] = at;
            self.value(&parts[2])
        });
        let terms = terms.collect::<Option<Vec<_>>>()?;
        self.indices.truncate(outer);
        Some((start, terms))
    }
}

fn reduce(reduction: Reduction, kind: Kind, start: i64, terms: &[Scalar]) -> Option<Scalar> {
    let fold = |op: ReduceOp| terms.iter().fold(op.identity(kind), |a, &b| op.step().apply(a, b));
    let first = |best: Scalar| {
        let attains = |term: &Scalar| term.float() == best.float() || term.float().is_nan();
        Some(Scalar::Int(start + terms.iter().position(attains)? as i64))
    };
    match reduction {
        Reduction::Sum => Some(fold(ReduceOp::Sum)),
        Reduction::Mean => Some(Scalar::Float(fold(ReduceOp::Sum).float() / terms.len() as f64)),
        Reduction::Prod => Some(fold(ReduceOp::Prod)),
        Reduction::Max => Some(fold(ReduceOp::Max)),
        Reduction::Min => Some(fold(ReduceOp::Min)),
        Reduction::LogSumExp => {
            let shift = fold(ReduceOp::Max).float().clamp(f64::MIN, f64::MAX);
            let total: f64 = terms.iter().map(|term| (term.float() - shift).exp()).sum();
            Some(Scalar::Float(shift + total.ln()))
        }
        Reduction::Any => Some(Scalar::Bool(terms.iter().any(|term| term.truth()))),
        Reduction::All => Some(Scalar::Bool(terms.iter().all(|term| term.truth()))),
        Reduction::ArgMax => first(fold(ReduceOp::Max)),
        Reduction::ArgMin => first(fold(ReduceOp::Min)),
    }
}
