//! What a recipe says of the shapes of its operands and results, in terms of its sizes.

use std::panic::Location;

use super::recipe::{Change, LARGEST_SMALL, Recipe, Source, by_input};
use crate::base::{DType, remembered};
use crate::index::{Expr, Exprs, Formula, Interval, Memo, Node, Operand, Primitive};

/// The values of a size that is not small, and may vary.
pub const OPEN: Interval = Interval { min: LARGEST_SMALL as i64 + 1, max: 1 << 30 };

/// Its size parameters are the recipe's sizes.
#[derive(Clone)]
pub struct Signature {
    pub exprs: Exprs,
    pub inputs: Vec<(DType, Vec<Expr>)>,
    pub outputs: Vec<(DType, Vec<Expr>)>,
    pub relations: Vec<Relation>,
}

/// What is known of some sizes.
#[derive(Clone)]
pub enum Relation {
    Equal(Expr, Expr),
    /// Two shapes have as many elements.
    Reshape([Vec<Expr>; 2]),
    Window(Window),
    /// The user gave it as a number, for a tensor that is made from nothing.
    Given(Expr),
    /// It is the width of a weight.
    Fixed(Expr),
}

/// A part of an axis.
#[derive(Clone, Copy)]
pub struct Window {
    pub extent: Expr,
    /// There is none if it is data, or if the part has gaps.
    pub start: Option<Expr>,
    pub count: Expr,
    /// Whether it is the last of several.
    pub is_last_axis: bool,
}

impl Relation {
    pub fn map(&self, mut replace: impl FnMut(Expr) -> Expr) -> Self {
        match *self {
            Self::Equal(a, b) => Self::Equal(replace(a), replace(b)),
            Self::Reshape(ref shapes) => Self::Reshape(
                shapes.each_ref().map(|it| it.iter().map(|&it| replace(it)).collect()),
            ),
            Self::Window(window) => Self::Window(Window {
                extent: replace(window.extent),
                start: window.start.map(&mut replace),
                count: replace(window.count),
                ..window
            }),
            Self::Given(size) => Self::Given(replace(size)),
            Self::Fixed(size) => Self::Fixed(replace(size)),
        }
    }
}

impl Signature {
    fn of(formula: Formula, relations: Vec<Relation>) -> Self {
        let [inputs, outputs] = [&formula.inputs, &formula.outputs].map(|slots| {
            slots.iter().map(|&it| (formula.arrays[it].dtype, formula.extents(it))).collect()
        });
        Self { exprs: formula.exprs, inputs, outputs, relations }
    }

    /// Makes it that of a derivative, whose results are like `results`.
    fn derive(&mut self, operands: &[Operand], results: impl Iterator<Item = Operand>) {
        let slot = |operand| match operand {
            Operand::Input(at) | Operand::InputTangent(at) => self.inputs[at].clone(),
            Operand::Output(at) | Operand::OutputGradient(at) => self.outputs[at].clone(),
        };
        (self.inputs, self.outputs) =
            (operands.iter().copied().map(slot).collect(), results.map(slot).collect());
        self.relations.retain(|it| !matches!(it, Relation::Given(_)));
    }

    /// One of its expressions in `exprs`, which has the `sizes`.
    pub fn at(&self, expr: Expr, exprs: &mut Exprs, sizes: &[Expr]) -> Expr {
        match *self.exprs.node(expr) {
            Node::Parameter { index, .. } => sizes[index],
            Node::Const(value) => exprs.constant(value),
            _ => {
                exprs.import(&self.exprs, expr, &mut Memo::default(), &mut |_, node| match *node {
                    Node::Parameter { index, .. } => Some(sizes[index]),
                    _ => None,
                })
            }
        }
    }
}

impl Recipe {
    /// There is none if it works only at constant sizes.
    pub fn signature(&self) -> Option<&Signature> {
        remembered(&self.signature, || self.find_signature()).as_ref()
    }

    fn open_sizes(&self, exprs: &mut Exprs) -> Vec<Expr> {
        let size = |(index, small): (usize, &Option<usize>)| match *small {
            Some(size) => exprs.int(size as i64),
            None => exprs.parameter(index, OPEN),
        };
        self.small.iter().enumerate().map(size).collect()
    }

    fn find_signature(&self) -> Option<Signature> {
        let mut exprs = Exprs::default();
        let sizes = self.open_sizes(&mut exprs);
        Some(match &self.source {
            Source::Operator(form, _) => {
                let mut signature = Signature::of(
                    form.declare(exprs, &sizes, Location::caller()).ok()?,
                    Vec::new(),
                );
                let Signature { inputs, relations, .. } = &mut signature;
                // The rows of a table may be data, as the nodes of a graph are.
                let widths = form
                    .weights()
                    .map(|at| &inputs[at].1)
                    .map(|it| &it[usize::from(it.len() > 1)..]);
                relations.extend(widths.flatten().copied().map(Relation::Fixed));
                relations.extend(sizes[form.named_sizes()..].iter().copied().map(Relation::Given));
                signature
            }
            Source::Primitive(primitive, inputs) => {
                let (extents, own) = by_input(inputs, &sizes);
                let relations = relations(primitive, &exprs, &extents, own);
                Signature::of(self.formula(exprs, &sizes)?.formula, relations)
            }
            Source::Slots { .. } => Signature::of(self.formula(exprs, &sizes)?.formula, Vec::new()),
            Source::Changed(recipe, change) => {
                let mut signature = recipe.signature()?.clone();
                let Signature { exprs, inputs, outputs, .. } = &mut signature;
                let sizes = self.open_sizes(exprs);
                match change {
                    Change::Backward { request, operands, .. } => {
                        let wanted = (0..inputs.len()).filter(|&at| request.wanted[at]);
                        signature.derive(operands, wanted.map(Operand::Input));
                    }
                    Change::Tangent { operands, results, .. } => {
                        signature.derive(operands, results.iter().copied().map(Operand::Output));
                    }
                    Change::Widened { varying, sums } => {
                        let inputs = inputs.iter_mut().zip(varying).filter(|(_, varies)| **varies);
                        let outputs = outputs.iter_mut().filter(|_| !sums);
                        for (_, extents) in inputs.map(|(input, _)| input).chain(outputs) {
                            extents.insert(0, sizes[sizes.len() - 1]);
                        }
                    }
                    Change::Piece { .. }
                    | Change::Looped { .. }
                    | Change::Count(..)
                    | Change::Residuals { .. } => {
                        let formula = self.formula(std::mem::take(exprs), &sizes)?.formula;
                        signature = Signature::of(formula, signature.relations);
                    }
                    Change::UnfilledApart { position, .. } => {
                        inputs.extend([inputs[*position].clone(), (DType::I64, Vec::new())]);
                    }
                    Change::ScatteredGradient | Change::Floor(..) => {}
                }
                signature
            }
        })
    }
}

fn relations(
    primitive: &Primitive,
    exprs: &Exprs,
    inputs: &[Vec<Expr>],
    own: &[Expr],
) -> Vec<Relation> {
    let equal = |a: &[Expr], b: &[Expr], but: &[usize]| {
        let pairs = a.iter().zip(b).enumerate().filter(|(axis, _)| !but.contains(axis));
        Vec::from_iter(pairs.map(|(_, (&a, &b))| Relation::Equal(a, b)))
    };
    let window = |axis: usize, start, count| {
        let is_last_axis = axis > 0 && axis + 1 == inputs[0].len();
        Relation::Window(Window { extent: inputs[0][axis], start, count, is_last_axis })
    };
    let windows = |counts: &[Expr], moving: &[usize]| {
        let parts = moving.iter().map(|&axis| window(axis, None, counts[axis]));
        Vec::from_iter(parts.chain(equal(&inputs[0], counts, moving)))
    };
    match primitive {
        Primitive::Reshape(_) => vec![Relation::Reshape([inputs[0].clone(), own.to_vec()])],
        Primitive::Broadcast(_) => {
            let ones =
                (0..inputs[0].len()).filter(|&axis| exprs.as_int(inputs[0][axis]) == Some(1));
            equal(&inputs[0], &own[own.len() - inputs[0].len()..], &Vec::from_iter(ones))
        }
        &Primitive::Slice { axis, step, .. } => {
            vec![window(axis, (step == 1).then_some(own[0]), own[1])]
        }
        Primitive::DynamicSlice { moving, .. } => windows(own, moving),
        Primitive::DynamicUpdate { moving } | Primitive::Place { moving, .. } => {
            windows(&inputs[2], moving)
        }
        &Primitive::Concat { axis } => {
            inputs.iter().flat_map(|it| equal(&inputs[0], it, &[axis])).collect()
        }
        Primitive::Total => inputs.iter().flat_map(|it| equal(&inputs[0], it, &[])).collect(),
        Primitive::Zeros(_) | Primitive::Ones(_) | Primitive::Fill(_) | Primitive::Count(_) => {
            own.iter().copied().map(Relation::Given).collect()
        }
        Primitive::Permute(_)
        | Primitive::Flip(_)
        | Primitive::Pad { .. }
        | Primitive::Cast(_)
        | Primitive::Detach
        | Primitive::Rekey => Vec::new(),
    }
}
