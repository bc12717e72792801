//! How to make an operation's formula again, at other sizes.
//!
//! An operation is a recipe and some sizes. Calls that differ only in their sizes have equal recipes.

use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHasher};

use super::divisor::{only_count, with_floor};
use super::signature::Signature;
use crate::base::{DType, TensorType};
use crate::index::{
    Action, ArrayId, Cut, Expr, Exprs, Form, Formula, GradientRequest, Loop, Operand, Primitive,
    Residuals, Size, TangentRequest, differentiate, tangents,
};

/// Sizes up to this are part of a recipe. Formulas change with them: an axis of 1 broadcasts, and a sum over 3 is
/// written out.
pub const LARGEST_SMALL: usize = 4;

#[derive(Clone)]
pub struct Instance {
    pub recipe: Arc<Recipe>,
    pub sizes: Vec<usize>,
}

pub struct Recipe {
    pub(super) source: Source,
    /// Each size, if it is small.
    pub(super) small: Vec<Option<usize>>,
    hash: u64,
    pub(super) signature: OnceLock<Option<Signature>>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// With the number of reductions that it has at constant sizes.
    Operator(Form, usize),
    /// With the type and rank of each input. The extents of those come before its own sizes.
    Primitive(Primitive, Vec<(DType, usize)>),
    /// A formula with no statements, or one that copies each input. Each slot has the positions of its sizes.
    Slots {
        name: Name,
        slots: [Vec<(DType, Vec<usize>)>; 2],
        copies: bool,
    },
    Changed(Arc<Recipe>, Change),
}

/// With the address of its definition, if it has one, since operators may share a name.
type Name = (&'static str, usize);

/// What makes one formula of another.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Change {
    Backward {
        trainable: Vec<bool>,
        request: GradientRequest,
        operands: Vec<Operand>,
    },
    Tangent {
        trainable: Vec<bool>,
        request: TangentRequest,
        operands: Vec<Operand>,
        results: Vec<usize>,
    },
    /// One of the pieces of a formula that has this [outline], once its look-ups in some inputs are `apart`.
    Piece {
        position: usize,
        apart: Vec<ArrayId>,
        outline: Outline,
    },
    /// The part before a loop, one trip of it, or the part after, if they fit together like this.
    Looped {
        part: usize,
        wiring: Loop,
    },
    ScatteredGradient,
    Residuals {
        residuals: Residuals,
        are_given: bool,
    },
    /// For all trips of a loop, whose count is one more size.
    Widened {
        varying: Vec<bool>,
        sums: bool,
    },
    /// With the sums over the input at `position` split where a loop has filled it to.
    UnfilledApart {
        position: usize,
        axis: usize,
    },
    /// The two halves of a [`Divisor`](super::divisor::Divisor).
    Floor(ArrayId, Outline),
    Count(ArrayId, Outline),
}

/// Each statement's target, and what it reads.
type Outline = Vec<(ArrayId, Vec<ArrayId>)>;

pub(super) fn outline(formula: &Formula) -> Outline {
    formula.statements.iter().map(|it| (it.target, it.reads(&formula.exprs))).collect()
}

fn reductions(formula: &Formula) -> usize {
    formula.statements.iter().filter(|it| matches!(it.action, Action::Reduce(_))).count()
}

/// The formulas that others have been made from, each with its parts if it has been cut at a loop.
#[derive(Default)]
pub struct Earlier(FxHashMap<Arc<Recipe>, (Formula, Option<Arc<Cut>>)>);

/// A formula at other sizes.
pub struct Resized {
    pub formula: Formula,
    /// If it does not read all of the operation's operands, the positions of those that it does.
    pub operands: Option<Vec<usize>>,
}

impl Resized {
    /// A derivative that reads its `own` operands, if the operation has those among `all`.
    fn reading(formula: Formula, own: &[Operand], all: &[Operand]) -> Option<Self> {
        let position = |own| all.iter().position(|it| it == own);
        let read: Vec<_> = own.iter().map(position).collect::<Option<_>>()?;
        Some(Self { formula, operands: (own != all).then_some(read) })
    }
}

/// `sizes` as constants, in an arena of their own.
pub(super) fn constants(sizes: &[usize]) -> (Exprs, Vec<Expr>) {
    let mut exprs = Exprs::default();
    let sizes = sizes.iter().map(|&size| exprs.int(size as i64)).collect();
    (exprs, sizes)
}

impl Instance {
    fn new(source: Source, sizes: Vec<usize>) -> Self {
        let small =
            Vec::from_iter(sizes.iter().map(|&size| (size <= LARGEST_SMALL).then_some(size)));
        let mut hasher = FxHasher::default();
        (&source, &small).hash(&mut hasher);
        let recipe = Recipe { source, small, hash: hasher.finish(), signature: OnceLock::new() };
        Self { recipe: Arc::new(recipe), sizes }
    }

    /// `formula` is that of `form` at `sizes`.
    pub(super) fn of_operator(mut form: Form, sizes: Vec<usize>, formula: &Formula) -> Self {
        let mut statements = formula.statements.iter().chain(&formula.written.statements);
        form.checks_indices =
            statements.any(|it| it.is_check() && !formula.exprs.reads_memory(it.guard));
        form.loops = formula.needs_loop();
        Self::new(Source::Operator(form, reductions(formula)), sizes)
    }

    pub(super) fn of_primitive(mut primitive: Primitive, inputs: &[TensorType]) -> Self {
        let extents = inputs.iter().flat_map(|ty| ty.shape.iter().copied());
        let sizes = extents.chain(primitive.sizes_mut().into_iter().map(std::mem::take)).collect();
        let inputs = inputs.iter().map(|ty| (ty.dtype, ty.shape.len())).collect();
        Self::new(Source::Primitive(primitive, inputs), sizes)
    }

    /// `like` gives the input, if any, from which an output has an axis. The other axes are sizes of their own.
    pub(super) fn of_slots(
        name: Name,
        [inputs, outputs]: [&[TensorType]; 2],
        copies: bool,
        like: impl Fn(usize, usize) -> Option<usize>,
    ) -> Self {
        let mut sizes = Vec::new();
        let mut add = |size| {
            sizes.push(size);
            sizes.len() - 1
        };
        let inputs =
            inputs.iter().map(|ty| (ty.dtype, ty.shape.iter().map(|&it| add(it)).collect()));
        let inputs: Vec<(DType, Vec<usize>)> = inputs.collect();
        let outputs = outputs.iter().enumerate().map(|(output, ty)| {
            let axis = |(axis, &size)| {
                like(output, axis).map_or_else(|| add(size), |at| inputs[at].1[axis])
            };
            (ty.dtype, ty.shape.iter().enumerate().map(axis).collect())
        });
        let outputs = outputs.collect();
        Self::new(Source::Slots { name, slots: [inputs, outputs], copies }, sizes)
    }

    pub(super) fn changed(&self, change: Change, more: Option<usize>) -> Self {
        let sizes = self.sizes.iter().copied().chain(more).collect();
        Self::new(Source::Changed(self.recipe.clone(), change), sizes)
    }

    /// The formula at its own sizes, of a recipe that cannot fail.
    pub(super) fn formula(&self) -> Formula {
        let (exprs, sizes) = constants(&self.sizes);
        self.recipe.formula(exprs, &sizes).expect("primitives and slots take any sizes").formula
    }
}

impl Recipe {
    /// The recipe of the forward, if this is a derivative's. They have the same sizes.
    pub fn forward(&self) -> Option<&Arc<Self>> {
        match &self.source {
            Source::Changed(forward, Change::Backward { .. } | Change::Tangent { .. }) => {
                Some(forward)
            }
            Source::Changed(whole, Change::Residuals { .. }) => whole.forward(),
            _ => None,
        }
    }

    /// The form of the operator that it comes from, and how many of its sizes are that one's.
    pub fn form(&self) -> Option<(&Form, usize)> {
        match &self.source {
            Source::Operator(form, _) => Some((form, self.small.len())),
            Source::Changed(recipe, _) => recipe.form(),
            Source::Primitive(..) | Source::Slots { .. } => None,
        }
    }

    /// Whether the two would mean the same, were they given the same sizes.
    pub fn is_like(&self, other: &Self) -> bool {
        match (&self.source, &other.source) {
            (Source::Operator(a, _), Source::Operator(b, _)) => a.is_like(b),
            (Source::Changed(a, change), Source::Changed(b, also)) => {
                a.is_like(b) && change == also
            }
            (a, b) => a == b,
        }
    }

    /// The formula at `sizes`, which are in `exprs`. There is none if it would differ in kind from the operation's.
    pub fn formula(&self, exprs: Exprs, sizes: &[Expr]) -> Option<Resized> {
        self.formula_after(exprs, sizes, None)
    }

    /// The same. Recipes that are given equal `exprs` and `sizes` may share their `earlier` work.
    pub fn formula_after(
        &self,
        mut exprs: Exprs,
        sizes: &[Expr],
        mut earlier: Option<&mut Earlier>,
    ) -> Option<Resized> {
        let formula = match &self.source {
            // A mean that divides by a literal is found, and summed with care, only if that is its very count.
            Source::Operator(form, count) => form
                .lower(exprs, sizes, Location::caller())
                .ok()
                .filter(|it| reductions(it) >= *count && it.needs_loop() == form.loops)?,
            Source::Primitive(primitive, inputs) => {
                let (extents, own) = by_input(inputs, sizes);
                primitive.formula(
                    exprs,
                    &Vec::from_iter(inputs.iter().map(|it| it.0)),
                    &extents,
                    own,
                )
            }
            Source::Slots { name: (name, _), slots: [inputs, outputs], copies } => {
                let mut formula = Formula { exprs, ..Formula::default() };
                let dtypes = inputs.iter().chain(outputs).map(|&(dtype, _)| dtype);
                formula.exprs.set_precision(DType::precision_of(dtypes));
                let extents = |axes: &[usize]| axes.iter().map(|&at| sizes[at]).collect();
                inputs
                    .iter()
                    .for_each(|(dtype, axes)| _ = formula.input_over("x", *dtype, extents(axes)));
                for (position, (dtype, axes)) in outputs.iter().enumerate() {
                    let output = if *copies {
                        let x = formula.inputs[position];
                        let value = formula.load_in_place(x);
                        formula.define_as(name, *dtype, formula.axes_of(x), value)
                    } else {
                        formula.declare(name, *dtype, extents(axes))
                    };
                    formula.outputs.push(output);
                }
                formula
            }
            Source::Changed(recipe, change) => {
                let count = sizes.get(recipe.small.len()).map(|&count| Size::of(&exprs, count));
                let known = earlier.as_ref().and_then(|it| it.0.get(recipe)).cloned();
                let (before, mut cut) = match known {
                    Some(known) => known,
                    None => {
                        let own = &sizes[..recipe.small.len()];
                        let before = recipe.formula_after(
                            std::mem::take(&mut exprs),
                            own,
                            earlier.as_deref_mut(),
                        )?;
                        (recipe.with_all_operands(before, sizes)?, None)
                    }
                };
                if matches!(change, Change::Looped { .. }) && cut.is_none() {
                    cut = Some(Arc::new(before.cut_at_loop().ok()??));
                }
                if let Some(earlier) = earlier {
                    earlier.0.insert(recipe.clone(), (before.clone(), cut.clone()));
                }
                return change.apply(before, cut.as_deref(), count);
            }
        };
        Some(Resized { formula, operands: None })
    }

    /// Gives a derivative, as inputs that it does not read, the operands that it has only at constant sizes.
    fn with_all_operands(&self, resized: Resized, sizes: &[Expr]) -> Option<Formula> {
        let Resized { mut formula, operands: Some(read) } = resized else {
            return Some(resized.formula);
        };
        let (signature, own) = (self.signature()?, std::mem::take(&mut formula.inputs));
        for (position, (dtype, extents)) in signature.inputs.iter().enumerate() {
            let extents =
                extents.iter().map(|&it| signature.at(it, &mut formula.exprs, sizes)).collect();
            match read.iter().position(|&it| it == position) {
                Some(at) => formula.inputs.push(own[at]),
                None => _ = formula.input_over("unread", *dtype, extents),
            }
        }
        Some(formula)
    }
}

/// The extents of each of a primitive's inputs, and its own sizes.
pub(super) fn by_input<'a>(
    inputs: &[(DType, usize)],
    mut sizes: &'a [Expr],
) -> (Vec<Vec<Expr>>, &'a [Expr]) {
    let extents =
        inputs.iter().map(|&(_, rank)| sizes.split_off(..rank).unwrap_or_default().to_vec());
    (extents.collect(), sizes)
}

impl Change {
    fn apply(&self, before: Formula, cut: Option<&Cut>, count: Option<Size>) -> Option<Resized> {
        let formula = match self {
            Self::Backward { trainable, request, operands } => {
                let backward = differentiate(&before, trainable, request);
                return Resized::reading(backward.formula, &backward.operands, operands);
            }
            Self::Tangent { trainable, request, operands, results } => {
                let found = tangents(&before, trainable, request);
                (found.results == *results).then_some(())?;
                return Resized::reading(found.formula, &found.operands, operands);
            }
            Self::Floor(_, expected) | Self::Count(_, expected)
                if outline(&before) != *expected =>
            {
                return None;
            }
            Self::Piece { position, apart, outline: expected } => {
                let whole = before.with_lookups_apart(apart).with_unread_detached();
                (outline(&whole) == *expected).then_some(())?;
                whole.statement_by_statement()?.swap_remove(*position)
            }
            Self::Looped { part, wiring } => {
                let cut = cut.filter(|cut| cut.wiring == *wiring)?;
                [&cut.before, &cut.trip, &cut.after][*part].clone()
            }
            Self::Residuals { residuals, are_given } => {
                before.with_residuals(residuals, *are_given)?
            }
            Self::ScatteredGradient => before.with_scattered_gradient(),
            Self::Widened { varying, sums: false } => {
                before.has_room_for_axis().then_some(())?;
                before.batched(&count?, varying)
            }
            Self::Widened { varying, sums: true } => {
                (before.has_room_for_axis() && before.can_fold()).then_some(())?;
                before.folded(&count?, varying)
            }
            Self::UnfilledApart { position, axis } => {
                before.with_unfilled_rows_apart(*position, *axis)?
            }
            Self::Floor(count, _) => with_floor(&before, *count),
            Self::Count(count, _) => only_count(&before, *count).0,
        };
        Some(Resized { formula, operands: None })
    }
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        (self.hash, &self.small, &self.source) == (other.hash, &other.small, &other.source)
    }
}

impl Eq for Recipe {}

impl Hash for Recipe {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}
