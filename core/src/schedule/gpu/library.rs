//! Gives a kernel's lone product to the BLAS, with a launch before it for each operand that the library
//! cannot read as it is, and one after it for what the library cannot do to the result.

use super::Gpu;
use super::gemm::{Classes, Gemm, Matrix};
use super::layout::first_step;
use super::packed::Packed;
use super::parts::Part;
use super::product::{exact_type, operand_type};
use crate::base::{BinaryOp, DType, IdVec, Result};
use crate::fuse::{Contraction, Kernel};
use crate::index::{Action, ArrayId, Expr, Formula, Node, VarSet};
use crate::schedule::tiling::Survey;
use crate::schedule::{Binding, Machine, Schedule};

/// With this many rows and columns, the library's speed pays for a copy of an operand.
const WORTH_PACKING: i32 = 128;

pub struct Call {
    kernel: Kernel,
    packed: Vec<Packed>,
    gemm: Gemm,
    /// Those of the matrices, and then that of any bias.
    arrays: Vec<ArrayId>,
    /// The statements that the call computes.
    done: Vec<usize>,
}

/// A map that is all that reads a product, and that adds at most a bias before it stores it.
struct Finish {
    position: usize,
    /// In terms of the product's variables.
    bias: Option<Expr>,
}

impl Call {
    pub fn new(survey: &Survey<'_>) -> Option<Self> {
        let (position, product) = survey.lone_product()?;
        let mut kernel = Kernel { formula: survey.formula.clone(), ..survey.kernel.clone() };
        let formula = &mut kernel.formula;
        let statement = formula.statements[position].clone();
        let classes = Classes::new(formula, &statement, product);
        let scale = formula.exprs.as_const(product.scale)?.float() as f32;
        if !formula.exprs.is(product.guard, true) || !reads_only_inputs(formula, &statement.roots())
        {
            return None;
        }
        let dtype = operand_type(&formula.exprs, [product.left, product.right], kernel.rounds_to);
        let ([batch, rows, columns, depth], mut packed) = (classes.sizes()?, Vec::new());
        let may_pack =
            rows.min(columns) >= WORTH_PACKING && formula.exprs.is(product.term_guard, true);
        let mut operand = |value: Expr, sides: [VarSet; 2]| {
            let plain = classes.matrix(formula, value, sides);
            plain.filter(|(matrix, _)| matrix.dtype == dtype).or_else(|| {
                let axes = packed_axes(formula, &classes, value, sides).filter(|_| may_pack)?;
                let load = packed.push_mut(Packed::new(formula, value, &axes, dtype)).load;
                classes.matrix(formula, load, sides)
            })
        };
        let left = operand(product.left, [product.rows, product.depth])?;
        let right = operand(product.right, [product.depth, product.columns])?;
        let sum = formula.load_in_place(statement.target);
        let (result, _) = classes.matrix(formula, sum, [product.rows, product.columns])?;
        let matrices = [left.0, right.0, result];
        let mut call = Self {
            kernel,
            packed,
            gemm: Gemm { batch, rows, columns, depth, scale, matrices, has_bias: false },
            arrays: vec![left.1, right.1, statement.target],
            done: vec![position],
        };
        if let Some(finish) = call.finish(position, product) {
            call.take(finish, &classes, product);
        }
        (!result.transposed && !call.overwrites(call.arrays[2])).then_some(call)
    }

    /// Such a write must first look whether the step has failed.
    fn overwrites(&self, array: ArrayId) -> bool {
        self.kernel.in_place.iter().any(|&(output, _)| output == array)
    }

    fn finish(&mut self, position: usize, product: &Contraction) -> Option<Finish> {
        let formula = &mut self.kernel.formula;
        let sum = formula.statements[position].clone();
        let reads =
            |&at: &usize| formula.statements[at].reads(&formula.exprs).contains(&sum.target);
        let [reader] = Vec::from_iter((0..formula.statements.len()).filter(reads))[..] else {
            return None;
        };
        let map = formula.statements[reader].clone();
        let stored = formula.arrays[map.target].dtype;
        let value = match *formula.exprs.node(map.value) {
            Node::Convert(dtype, value) if dtype == stored => value,
            _ => map.value,
        };
        let (load, bias) = match *formula.exprs.node(value) {
            Node::Binary(BinaryOp::Add, load, bias) => (load, Some(bias)),
            _ => (value, None),
        };
        let Node::Load { array, indices, .. } = formula.exprs.node(load).clone() else {
            return None;
        };
        let (vars, sum_vars) = (formula.vars(&map.axes), formula.vars(&sum.axes));
        let [from, to] = [(&indices[..], sum.target), (&vars[..], map.target)]
            .map(|(indices, array)| formula.exprs.flatten(indices, &formula.shape(array)));
        let inside = formula.inside(sum.target, &indices);
        let is_copy = map.action == Action::Define
            && (array, from) == (sum.target, to)
            && formula.elements(sum.target) == formula.elements(map.target)
            && formula.exprs.is(inside, true)
            && !formula.outputs.contains(&sum.target)
            && [DType::F32, self.gemm.matrices[0].dtype].contains(&stored);
        let Some(bias) = bias else {
            return (is_copy && !self.overwrites(map.target))
                .then_some(Finish { position: reader, bias: None });
        };

        let axis_of = |var| indices.iter().position(|&it| formula.exprs.as_var(it) == Some(var));
        let axes = Vec::from_iter((0..vars.len()).map(axis_of));
        let is_column = |var: usize| axes[var].is_some_and(|axis| product.columns.contains(axis));
        let fits = is_copy
            && formula.exprs.vars(bias).iter().all(is_column)
            && reads_only_inputs(formula, &[bias])
            && stored == self.gemm.matrices[0].dtype
            && [DType::F32, exact_type(&formula.exprs, bias)].contains(&stored)
            && self.gemm.batch == 1
            && self.gemm.matrices.iter().all(Matrix::is_in_vectors);
        let bias = formula.exprs.substitute_with(bias, |var| Some(sum_vars[axes[var]?]));
        (fits && !self.overwrites(map.target))
            .then_some(Finish { position: reader, bias: Some(bias) })
    }

    /// Makes the call do the work of `finish` too.
    fn take(&mut self, finish: Finish, classes: &Classes, product: &Contraction) {
        let formula = &mut self.kernel.formula;
        let target = formula.statements[finish.position].target;
        let dtype = formula.arrays[target].dtype;
        (self.arrays[2], self.gemm.matrices[2].dtype) = (target, dtype);
        self.done.push(finish.position);
        let Some(bias) = finish.bias else { return };
        let axes = classes.extents(product.columns);
        let vars = Vec::from_iter(axes.iter().map(|&(at, extent)| formula.exprs.index(at, extent)));
        let is_plain = matches!(
            formula.exprs.node(bias),
            Node::Load { array, dtype: own, indices } if *own == dtype
                && indices[..] == vars[..]
                && formula.elements(*array) == self.gemm.columns as usize
        );
        let load = match is_plain {
            true => bias,
            false => self.packed.push_mut(Packed::new(formula, bias, &axes, dtype)).load,
        };
        self.arrays.push(formula.exprs.loads(&[load])[0].0);
        self.gemm.has_bias = true;
    }

    pub fn write(
        self,
        schedule: &mut Schedule,
        name: &str,
        mut bindings: IdVec<ArrayId, Binding>,
        gpu: Gpu,
    ) -> Result<()> {
        let (formula, result) = (&self.kernel.formula, self.arrays[2]);
        for packed in &self.packed {
            packed.launch(schedule, name, &mut bindings, gpu)?;
        }
        if !formula.outputs.contains(&result) {
            bindings[result] = schedule.workspace(formula.type_of(result).bytes());
        }
        schedule.call(self.gemm, self.arrays.iter().map(|&array| bindings[array]).collect());
        let rest =
            Vec::from_iter((0..formula.statements.len()).filter(|at| !self.done.contains(at)));
        if rest.is_empty() {
            return Ok(());
        }
        let rest = Part::new(&self.kernel, rest);
        let rest = rest.kernel(&self.kernel, |array| formula.outputs.contains(&array));
        schedule.add(&format!("{name}_rest"), &rest, Machine::Cuda(gpu), bindings)
    }
}

fn reads_only_inputs(formula: &Formula, roots: &[Expr]) -> bool {
    formula.exprs.loads(roots).iter().all(|(array, _)| formula.inputs.contains(array))
}

/// The axes of a copy of an operand, in the order that its source has in memory. There are none if the
/// copy would be larger than what it is made from, as a convolution's windows are.
fn packed_axes(
    formula: &mut Formula,
    classes: &Classes,
    value: Expr,
    mut sides: [VarSet; 2],
) -> Option<Vec<(usize, usize)>> {
    let loads = formula.exprs.loads(&[value]);
    let (array, indices) = loads.into_iter().max_by_key(|(array, _)| formula.elements(*array))?;
    let offset = formula.exprs.flatten(&indices, &formula.shape(array));
    sides.sort_by_cached_key(|side| {
        let step = |axis| first_step(&mut formula.exprs, offset, axis).wrapping_sub(1);
        std::cmp::Reverse(side.iter().next_back().map(step))
    });
    let is_batched = formula.exprs.vars(value).meets(classes.batch);
    let all = is_batched.then_some(classes.batch).into_iter().chain(sides);
    let axes = Vec::from_iter(all.flat_map(|class| classes.extents(class)));
    let size: usize = axes.iter().map(|&(_, extent)| extent).product();
    (size <= formula.elements(array)).then_some(axes)
}
