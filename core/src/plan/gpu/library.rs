//! Gives a kernel's lone product to the BLAS, with a launch before it for each operand that the library
//! cannot read as it is, and one after it for what the library cannot do to the result.

use super::gemm::{Classes, Gemm, OpenGemm};
use super::packed::Packed;
use super::panels::VECTOR;
use super::parts::Part;
use super::product::operand_type;
use crate::base::{BinaryOp, DType, Result};
use crate::index::{
    Action, ArrayId, Contraction, Expr, Exprs, Formula, Node, VarSet, exact_type, first_step,
};
use crate::plan::analysis::Analysis;
use crate::plan::draft::Draft;
use crate::plan::kernel::Kernel;
use crate::plan::machine::ProductLibrary;
use crate::plan::schedule::Method;

/// With this many rows and columns, the library's speed pays for a copy of an operand.
const WORTH_PACKING: usize = 128;

pub struct Call {
    kernel: Kernel,
    packed: Vec<Packed>,
    gemm: Gemm<Expr, Expr>,
    operands: [ArrayId; 2],
    result: ArrayId,
    bias: Option<ArrayId>,
    /// The statements that the call computes.
    done: Vec<usize>,
}

/// A map that is all that reads a product, and that adds at most a bias before it stores it.
struct Finish {
    position: usize,
    /// In terms of the product's variables.
    bias: Option<Expr>,
}

impl Finish {
    /// That of the product at `position`, if its elements keep their order.
    fn find(formula: &mut Formula, position: usize, is_scaled: bool) -> Option<Self> {
        let sum = formula.statements[position].clone();
        let reads =
            |&at: &usize| formula.statements[at].reads(&formula.exprs).contains(&sum.target);
        let [reader] = Vec::from_iter((0..formula.statements.len()).filter(reads))[..] else {
            return None;
        };
        let map = formula.statements[reader].clone();
        let value = match *formula.exprs.node(map.value) {
            Node::Convert(dtype, value) if dtype == formula.arrays[map.target].dtype => value,
            _ => map.value,
        };
        let zero = formula.exprs.float(0.0);
        let (load, bias) = match *formula.exprs.node(value) {
            // The library's sums start from 0, so this is added already.
            Node::Binary(BinaryOp::Add, load, bias) if bias == zero && !is_scaled => (load, None),
            Node::Binary(BinaryOp::Add, load, bias) => (load, Some(bias)),
            _ => (value, None),
        };
        let Node::Load { array, indices, .. } = formula.exprs.node(load).clone() else {
            return None;
        };
        let (vars, sum_vars) = (formula.vars(&map.axes), formula.vars(&sum.axes));
        let [from, to] = [(&indices[..], sum.target), (&vars[..], map.target)]
            .map(|(indices, array)| formula.exprs.flatten(indices, &formula.arrays[array].extents));
        let counts = [sum.target, map.target].map(|array| formula.count(array));
        let (inside, exprs) = (formula.inside(sum.target, &indices), &formula.exprs);
        let axis_of = |var| indices.iter().position(|&index| exprs.as_var(index) == Some(var));
        let renamed = Vec::from_iter((0..vars.len()).map(|var| Some(sum_vars[axis_of(var)?])));
        let is_copy = map.action == Action::Define
            && (array, from) == (sum.target, to)
            && counts[0] == counts[1]
            && exprs.is(inside, true)
            && !formula.outputs.contains(&sum.target)
            && exprs.vars_of(bias.as_slice()).iter().all(|var| renamed[var].is_some());
        let bias = bias.map(|bias| formula.exprs.substitute_with(bias, |var| renamed[var]));
        is_copy.then_some(Self { position: reader, bias })
    }
}

impl Call {
    pub fn new(analysis: &Analysis<'_>) -> Option<Self> {
        let (position, product) = analysis.lone_product()?;
        let mut kernel = Kernel { formula: analysis.formula.clone(), ..analysis.kernel.clone() };
        let formula = &mut kernel.formula;
        let statement = formula.statements[position].clone();
        let classes = Classes::new(formula, &statement, product);
        // The host computes the scale, which may depend on sizes, as that of a mean does.
        let scale = Some(product.scale)
            .filter(|&it| formula.exprs.vars(it).is_empty() && !formula.exprs.reads_memory(it))?;
        if !formula.exprs.is(product.guard, true) || !reads_only_inputs(formula, &statement.roots())
        {
            return None;
        }
        let dtype = operand_type(&formula.exprs, [product.left, product.right], kernel.rounds_to);
        let ([batch, rows, columns, depth], mut packed) =
            (classes.sizes(&mut formula.exprs)?, Vec::new());
        let may_pack =
            [rows, columns].iter().all(|&size| formula.exprs.most(size) >= WORTH_PACKING)
                && formula.exprs.is(product.term_guard, true);
        let mut operand = |value: Expr, sides: [VarSet; 2]| {
            let plain =
                classes.matrix(formula, value, sides).filter(|(matrix, _)| matrix.dtype == dtype);
            if plain.is_some_and(|(matrix, _)| !is_odd(&formula.exprs, matrix.leading, dtype)) {
                return plain;
            }
            let Some(axes) = packed_axes(formula, &classes, value, sides).filter(|_| may_pack)
            else {
                return plain;
            };
            let copy = match axes[..] {
                [.., (var, extent)]
                    if sides.contains(&VarSet::of(var))
                        && is_odd(&formula.exprs, extent, dtype) =>
                {
                    Packed::padded(formula, value, &axes, dtype)
                }
                _ if plain.is_some() => return plain,
                _ => Packed::new(formula, value, &axes, dtype),
            };
            classes.matrix(formula, packed.push_mut(copy).load, sides)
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
            operands: [left.1, right.1],
            result: statement.target,
            bias: None,
            done: vec![position],
        };
        let is_scaled = scale != call.kernel.formula.exprs.float(1.0);
        let finish = Finish::find(&mut call.kernel.formula, position, is_scaled);
        if let Some(finish) = finish.filter(|finish| call.can_take(finish, product)) {
            call.take(finish, &classes, product);
        }
        (!result.transposed && !call.overwrites(call.result)).then_some(call)
    }

    /// Whether it is large, and the rows of its result keep the library from its fast kernels.
    pub fn is_hindered(&self) -> bool {
        let (exprs, gemm) = (&self.kernel.formula.exprs, &self.gemm);
        [gemm.rows, gemm.columns].iter().all(|&size| exprs.most(size) >= WORTH_PACKING)
            && is_odd(exprs, gemm.matrices[2].leading, gemm.matrices[0].dtype)
    }

    pub fn has_bias(&self) -> bool {
        self.gemm.has_bias
    }

    /// Whether `library` has an algorithm for it, at the least sizes and at the greatest.
    pub fn suits(&self, library: &dyn ProductLibrary) -> Result<bool> {
        let exprs = &self.kernel.formula.exprs;
        let takes = |end: fn(&Exprs, Expr) -> usize| {
            library.takes(&self.gemm.with_numbers(1.0, |size| end(exprs, size) as i64))
        };
        Ok(takes(Exprs::least)? && takes(Exprs::most)?)
    }

    /// Such a write must first look whether the step has failed.
    fn overwrites(&self, array: ArrayId) -> bool {
        self.kernel.in_place.iter().any(|&(output, _)| output == array)
    }

    /// Whether the library can do `finish`.
    fn can_take(&mut self, finish: &Finish, product: &Contraction) -> bool {
        let may_have_bias = self.gemm.may_have_bias(&mut self.kernel.formula.exprs);
        let (formula, gemm) = (&self.kernel.formula, &self.gemm);
        let target = formula.statements[finish.position].target;
        let (stored, operands) = (formula.arrays[target].dtype, gemm.matrices[0].dtype);
        let can_add = |bias| {
            formula.exprs.vars(bias).without(product.columns).is_empty()
                && reads_only_inputs(formula, &[bias])
                && stored == operands
                && [DType::F32, exact_type(&formula.exprs, bias)].contains(&stored)
                && may_have_bias
        };
        [DType::F32, operands].contains(&stored)
            && !self.overwrites(target)
            && finish.bias.is_none_or(can_add)
    }

    /// Makes the call do the work of `finish` too.
    fn take(&mut self, finish: Finish, classes: &Classes, product: &Contraction) {
        let formula = &mut self.kernel.formula;
        let target = formula.statements[finish.position].target;
        let dtype = formula.arrays[target].dtype;
        (self.result, self.gemm.matrices[2].dtype) = (target, dtype);
        self.done.push(finish.position);
        let Some(bias) = finish.bias else { return };
        let axes = classes.extents(product.columns);
        let vars = Vec::from_iter(axes.iter().map(|&(at, extent)| formula.exprs.var(at, extent)));
        let is_plain = matches!(
            formula.exprs.node(bias).clone(),
            Node::Load { array, dtype: own, indices } if own == dtype
                && indices[..] == vars[..]
                && formula.count(array) == self.gemm.columns
        );
        let load = match is_plain {
            true => bias,
            false => self.packed.push_mut(Packed::new(formula, bias, &axes, dtype)).load,
        };
        self.bias = formula.exprs.loads(&[load]).pop().map(|(array, _)| array);
        self.gemm.has_bias = true;
    }

    pub fn add_to(self, draft: &mut Draft<'_, '_>) {
        let (formula, result, mut bindings) =
            (&self.kernel.formula, self.result, draft.job.bindings.clone());
        self.packed.into_iter().for_each(|packed| packed.launch(draft, &mut bindings));
        if !formula.outputs.contains(&result) {
            bindings[result] = draft.workspace(formula.bytes(result));
        }
        let arrays = self.operands.into_iter().chain([result]).chain(self.bias);
        let gemm = OpenGemm { exprs: formula.exprs.clone(), gemm: self.gemm };
        draft.launch(Method::Library(Box::new(gemm), arrays.collect()), bindings.clone());
        let rest =
            Vec::from_iter((0..formula.statements.len()).filter(|at| !self.done.contains(at)));
        if !rest.is_empty() {
            let rest = Part::new(&self.kernel, rest);
            draft.then(
                "rest",
                rest.kernel(&self.kernel, |array| formula.outputs.contains(&array)),
                bindings,
            );
        }
    }
}

/// Whether lines of a 16-bit product that are so far apart are known not to start on whole vectors.
fn is_odd(exprs: &Exprs, leading: Expr, dtype: DType) -> bool {
    dtype.size() == 2 && exprs.as_int(leading).is_some_and(|it| it % VECTOR as i64 != 0)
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
) -> Option<Vec<(usize, Expr)>> {
    let loads = formula.exprs.loads(&[value]);
    let (array, indices) = loads.into_iter().max_by_key(|(array, _)| formula.elements(*array))?;
    let offset = formula.exprs.flatten(&indices, &formula.arrays[array].extents);
    sides.sort_by_cached_key(|side| {
        let step = |axis| first_step(&mut formula.exprs, offset, axis).wrapping_sub(1);
        std::cmp::Reverse(side.iter().next_back().map(step))
    });
    let is_batched = formula.exprs.vars(value).meets(classes.batch);
    let all = is_batched.then_some(classes.batch).into_iter().chain(sides);
    let axes = Vec::from_iter(all.flat_map(|class| classes.extents(class)));
    let size: usize = axes.iter().map(|&(_, extent)| formula.exprs.most(extent)).product();
    (size <= formula.elements(array)).then_some(axes)
}
