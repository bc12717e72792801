//! Accesses whose address, value or mask differs between lanes.

use super::{Form, Vectorizer, unsupported};
use crate::base::{BinaryOp, DType, ReduceOp, Result};
use crate::ir::{Op, Scope, Space, Stmt, Var};

/// Where the lanes of an access are.
struct Place {
    pointer: Var,
    /// A scalar if the lanes are consecutive.
    index: Var,
    /// All lanes lie in a private buffer, so those that are off may be read and written back. A
    /// masked access would take the buffer's address, and so keep it out of registers.
    private: bool,
}

impl Vectorizer<'_> {
    pub(super) fn alloc(&mut self, pointer: Var, mut len: usize) -> Result<()> {
        let local = self.b.type_of(pointer).space() == Some(Space::Local);
        if self.lane.is_some() {
            if !local {
                return Err(unsupported("an allocation that threads share"));
            }
            len *= usize::from(self.lanes);
            self.set_form(
                pointer,
                Form::Address { root: pointer, offset: None, interleaved: true },
            );
        }
        if let (true, Some(lens)) = (local, &mut self.local_lens) {
            lens.insert(pointer, len);
        }
        self.b.push(Stmt::Alloc { pointer, len });
        Ok(())
    }

    /// The buffer under `pointer`, `index` counted from its start, and whether it is interleaved.
    fn resolve(&mut self, pointer: Var, index: Var) -> Result<(Var, Var, bool)> {
        Ok(match self.form(pointer) {
            Form::Address { root, offset: Some(offset), interleaved } => {
                (root, self.index_op(BinaryOp::Add, offset, index)?, interleaved)
            }
            Form::Address { root, offset: None, interleaved } => (root, index, interleaved),
            Form::Uniform | Form::Affine { .. } | Form::Vector(_) => (pointer, index, false),
        })
    }

    pub(super) fn offset(&mut self, pointer: Var, index: Var) -> Result<Form> {
        let (root, offset, interleaved) = self.resolve(pointer, index)?;
        Ok(Form::Address { root, offset: Some(offset), interleaved })
    }

    fn element(&mut self, pointer: Var, index: Var) -> Result<(Var, Var)> {
        let (root, index, interleaved) = self.resolve(pointer, index)?;
        let Some(lane) = self.lane.filter(|_| interleaved) else { return Ok((root, index)) };
        let lanes = self.int(DType::I64, self.lanes.into())?;
        let row = self.index_op(BinaryOp::Mul, index, lanes)?;
        Ok((root, self.index_op(BinaryOp::Add, row, lane)?))
    }

    fn place(&mut self, pointer: Var, index: Var) -> Place {
        let lanes = i64::from(self.lanes);
        match self.form(index) {
            Form::Affine { base, stride: 1 } => {
                let first = self.bounds.get(base);
                let inside = |&len: &usize| first.min >= 0 && first.max <= len as i64 - lanes;
                Place {
                    pointer,
                    index: base,
                    private: self
                        .local_lens
                        .as_ref()
                        .and_then(|lens| lens.get(&pointer))
                        .is_some_and(inside),
                }
            }
            Form::Affine { base, stride }
                if i32::try_from(stride.saturating_mul(lanes)).is_ok() =>
            {
                let pointer = self.b.offset(pointer, base);
                Place { pointer, index: self.steps(DType::I32, stride), private: false }
            }
            _ => {
                Place { pointer, index: self.vector(index, self.narrowest(index)), private: false }
            }
        }
    }

    /// An access's own mask with that of the branches around it. It stays scalar if it can.
    fn access_mask(&mut self, own: Option<Var>) -> Option<Var> {
        match own {
            Some(own) if self.varies(own) || self.mask.is_some() => {
                let own = self.vector(own, DType::Bool);
                Some(self.restrict(own))
            }
            _ => own.or(self.mask),
        }
    }

    pub(super) fn load(&mut self, pointer: Var, index: Var, own_mask: Option<Var>) -> Result<Var> {
        let (pointer, index) = self.element(pointer, index)?;
        let (ty, mask) = (self.vector_type(self.b.dtype_of(pointer)), self.access_mask(own_mask));
        let unmasked = if !self.varies(index) {
            let any = mask.map(|mask| match self.b.type_of(mask).lanes() {
                1 => mask,
                _ => self.b.fold(ReduceOp::Max, mask),
            });
            let scalar = self.b.load(pointer, index, any);
            self.b.splat(scalar, self.lanes)
        } else if let Some(shuffled) = self.shuffled_load(pointer, index, mask) {
            shuffled
        } else {
            let Place { pointer, index, private } = self.place(pointer, index);
            if !private {
                return Ok(self.b.define(ty, Op::Load { pointer, index, mask }));
            }
            self.b.load_vector(pointer, index, self.lanes)
        };
        let Some(mask) = own_mask.and(mask) else { return Ok(unmasked) };
        let zero = self.b.int_like(unmasked, 0);
        Ok(self.b.select(mask, unmasked, zero))
    }

    pub(super) fn store(
        &mut self,
        pointer: Var,
        index: Var,
        value: Var,
        own_mask: Option<Var>,
    ) -> Result<()> {
        if self.b.type_of(value).lanes() > 1 {
            return Err(unsupported("a store of a vector that differs between lanes"));
        }
        let (pointer, index) = self.element(pointer, index)?;
        let Place { pointer, index, private } = self.place(pointer, index);
        let mut value = self.vector(value, self.b.dtype_of(value));
        let mut mask = self.access_mask(own_mask);
        // Some lane is on, so none is further from the buffer than its padding.
        let is_padded = self.blends
            && own_mask.is_none()
            && self.b.type_of(index).lanes() == 1
            && self.b.type_of(pointer).scope() == Some(&Scope::padded());
        if let Some(mask) = mask.take_if(|_| private || is_padded) {
            let old = self.b.load_vector(pointer, index, self.lanes);
            value = self.b.select(mask, value, old);
        }
        self.b.push(Stmt::Store { pointer, index, value, mask });
        Ok(())
    }
}
