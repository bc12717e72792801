//! Loads whose lanes lie at known places near each other, as in `x[2 * i]` and `x[i / 2]`.
//!
//! A few whole vectors and shuffles do in a cycle or two what a gather does in dozens.

use super::{Form, Vectorizer};
use crate::base::{BinaryOp, DType, Scalar};
use crate::ir::{Op, Var};

/// The most vectors that the lanes of one load may span, and the most lanes that may share an element.
const MOST_SPREAD: usize = 4;

impl Vectorizer<'_> {
    /// The integer in each lane of `var`, if all are known.
    fn constants(&self, var: Var) -> Option<Vec<i64>> {
        let (first, stride) = match self.form(var) {
            Form::Uniform => (self.bounds.constant(var)?, 0),
            Form::Affine { base, stride } => (self.bounds.constant(base)?, stride),
            Form::Vector(_) | Form::Address { .. } => return self.patterns.get(&var).cloned(),
        };
        (0..i64::from(self.lanes))
            .map(|lane| first.checked_add(lane.checked_mul(stride)?))
            .collect()
    }

    /// Remembers the lanes of `var`, if `op` computes small integers from known ones.
    pub(super) fn note_pattern(&mut self, var: Var, op: &Op) {
        let is_integer = |var| matches!(self.b.dtype_of(var), DType::I32 | DType::I64);
        let lanes = || match *op {
            Op::Cast(a) if is_integer(a) => self.constants(a),
            Op::Binary(op, a, b) if is_integer(a) => {
                let pairs = self.constants(a)?.into_iter().zip(self.constants(b)?);
                Some(pairs.map(|(a, b)| op.apply(Scalar::Int(a), Scalar::Int(b)).int()).collect())
            }
            _ => None,
        };
        let fit = |lanes: &Vec<i64>| lanes.iter().all(|&lane| i32::try_from(lane).is_ok());
        if let Some(lanes) = is_integer(var).then(lanes).flatten().filter(fit) {
            self.patterns.insert(var, lanes);
        }
    }

    /// Loads with shuffles, if the lanes of `index` allow. No element is touched that no lane which is
    /// on asks for.
    pub(super) fn shuffled_load(
        &mut self,
        pointer: Var,
        index: Var,
        mask: Option<Var>,
    ) -> Option<Var> {
        let (width, dtype) = (usize::from(self.lanes), self.b.dtype_of(pointer));
        if self.local_lens.is_none() || matches!(dtype, DType::I64 | DType::Bool) {
            return None;
        }
        let (base, offsets) = match self.form(index) {
            Form::Affine { stride: 1, .. } => return None,
            Form::Affine { base, stride } => {
                (Some(base), (0..width as i64).map(|lane| lane.saturating_mul(stride)).collect())
            }
            _ => (None, self.constants(index)?),
        };
        let lowest = *offsets.iter().min()?;
        let places = offsets.iter().map(|offset| usize::try_from(offset.checked_sub(lowest)?).ok());
        let places: Vec<_> = places.collect::<Option<_>>()?;
        let vectors = places.iter().max()? / width + 1;
        let takers = |place| Vec::from_iter((0..width).filter(|&lane| places[lane] == place));
        if vectors > MOST_SPREAD || places.iter().any(|&place| takers(place).len() > MOST_SPREAD) {
            return None;
        }

        let pointer = base.map_or(pointer, |base| self.b.offset(pointer, base));
        let [never, always] = [false, true].map(|truth| {
            let truth = self.b.constant(DType::Bool, Scalar::Bool(truth));
            self.b.splat(truth, self.lanes)
        });
        let on = match mask {
            Some(mask) if self.b.type_of(mask).lanes() == 1 => self.b.splat(mask, self.lanes),
            _ => mask.unwrap_or(always),
        };
        let mut result = None;
        for vector in 0..vectors {
            let takers: Vec<_> = (vector * width..(vector + 1) * width).map(takers).collect();
            let mut wanted = never;
            for nth in 0..takers.iter().map(Vec::len).max()? {
                let lanes = takers.iter().map(|lanes| *lanes.get(nth).unwrap_or(&width) as u16);
                let also = self.b.shuffle(on, never, lanes.collect());
                wanted = self.b.binary(BinaryOp::Or, wanted, also);
            }
            let index = self.b.int(DType::I64, lowest + (vector * width) as i64);
            let load = Op::Load { pointer, index, mask: Some(wanted) };
            let part = self.b.define(self.vector_type(dtype), load);
            let pick = |(lane, &place): (usize, &usize)| {
                (if place / width == vector { width + place % width } else { lane }) as u16
            };
            let lanes = places.iter().enumerate().map(pick).collect();
            result = Some(self.b.shuffle(result.unwrap_or(part), part, lanes));
        }
        result
    }
}
