//! A kernel, and all that planning has found out about it.

use std::rc::Rc;

use super::cost::profile::Profile;
use super::cost::sketch::Sketch;
use super::kernel::Kernel;
use super::nest::Role;
use super::walk::fills_tiles;
use crate::index::{Contraction, Formula};

#[derive(Clone)]
pub struct Analysis<'a> {
    pub kernel: &'a Kernel,
    /// A copy of the kernel's, to which planning adds expressions and buffers.
    pub formula: Formula,
    /// What each statement is as a matrix product.
    pub contractions: Vec<Option<Contraction>>,
    pub sketch: Rc<Sketch>,
}

impl<'a> Analysis<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let mut formula = kernel.formula.clone();
        let all = 0..formula.statements.len();
        let product = |position| {
            Contraction::of(&mut formula, position).filter(|it| fills_tiles(kernel, position, it))
        };
        let contractions = all.map(product).collect();
        Self::with_contractions(kernel, formula, contractions)
    }

    fn with_contractions(
        kernel: &'a Kernel,
        mut formula: Formula,
        contractions: Vec<Option<Contraction>>,
    ) -> Self {
        let profile = |(at, product): (usize, &Option<_>)| {
            Rc::new(Profile::with_product(&mut formula, at, product.as_ref()))
        };
        let profiles = contractions.iter().enumerate().map(profile).collect();
        let is_stored = |array| kernel.formula.outputs.contains(&array);
        let sketch = Sketch::new(
            profiles,
            kernel.shared.clone(),
            kernel.rounds_to.is_some(),
            |array| array,
            is_stored,
        );
        Self { kernel, formula, contractions, sketch: Rc::new(sketch) }
    }

    /// With the rows and the columns of the product at `statement` swapped.
    pub fn transposed(mut self, statement: usize) -> Self {
        self.contractions[statement] =
            self.contractions[statement].as_ref().map(Contraction::transposed);
        Self::with_contractions(self.kernel, self.formula, self.contractions)
    }

    /// With the product at `statement` as a plain sum.
    pub fn without_product(mut self, statement: usize) -> Self {
        self.contractions[statement] = None;
        Self::with_contractions(self.kernel, self.formula, self.contractions)
    }

    /// The role of a statement's own axis.
    pub fn role(&self, statement: usize, axis: usize) -> Role {
        self.sketch.statements[statement].roles[axis]
    }

    /// The contraction, if the kernel is one matrix product and maps over its whole result.
    pub fn lone_product(&self) -> Option<(usize, &Contraction)> {
        let position = self.sketch.lone_product?;
        Some((position, self.contractions[position].as_ref()?))
    }
}
