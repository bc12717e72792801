//! Applies a program to tensors, through operator definitions such as `#[op_task]` would have made.

use std::ops::Range;

use optask::__private::{
    Argument, ArgumentValue, Arity, Assignment, Binder, Body, Definition, ElementRule, Intrinsic,
    Kind, Place, Role, Scalar, Subscript, TensorSlot, Term, apply,
};
use optask::{Result, Tensor};

use super::program::{Expr, Formula, INDEX_NAMES, Op, Program, SCALE, SHIFT, Source, View};

/// The results of `program`.
pub fn results(program: &Program, inputs: &[Tensor], fused: bool) -> Result<Vec<Tensor>> {
    let (mut inputs, mut tensors) = (inputs.iter(), Vec::<Option<Tensor>>::new());
    while let Some(value) = program.values.get(tensors.len()) {
        let first = tensors.len();
        match value.source {
            Source::Input { .. } => tensors.push(inputs.next().cloned()),
            Source::View(view, of) => {
                let (x, shape) = (tensors[of].as_ref().unwrap(), program.shape(&value.axes));
                tensors.push(Some(match view {
                    View::Cast => x.cast(value.dtype)?,
                    _ => viewed(view, x, &shape)?,
                }));
            }
            Source::Formula(_) => {
                let joined = program.values[first + 1..].iter().take_while(|next| {
                    matches!(next.source, Source::Formula(Formula { joined: true, .. }))
                });
                let own = first..first + 1 + joined.count();
                tensors.extend(Operator::new(program, own).apply(&tensors)?);
            }
        }
        if !fused {
            optask::eval(tensors[first..].iter().flatten())?;
        }
    }
    Ok(program.results.iter().map(|&result| tensors[result].clone().unwrap()).collect())
}

fn viewed(view: View, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    match view {
        View::Move(axis) => x.move_axis(axis as i64, -1),
        View::Flip(axis) => x.flip(&[axis as i64]),
        View::Delay(axis) => {
            let before = Vec::from_iter((0..x.rank()).map(|other| usize::from(other == axis)));
            x.pad(&before, &vec![0; x.rank()], 1.0)?.slice(axis as i64, 0..shape[axis])
        }
        View::Fold(axis) => {
            let both = Tensor::concat(&[x.clone(), x.flip(&[axis as i64])?], axis as i64)?;
            both.slice_step(axis as i64, 0..2 * shape[axis], 2)
        }
        View::Broadcast => x.broadcast(shape),
        View::Reshape | View::Cast => x.reshape(shape),
    }
}

/// A definition lives as long as the process, because its address identifies the operator.
fn leak<T>(items: impl IntoIterator<Item = T>) -> &'static [T] {
    Vec::from_iter(items).leak()
}

fn name(value: usize) -> &'static str {
    format!("v{value}").leak()
}

/// Some consecutive formulas.
struct Operator<'a> {
    program: &'a Program,
    own: Range<usize>,
    /// The earlier values that they read, and then those of their own that are used afterwards.
    slots: Vec<usize>,
}

impl<'a> Operator<'a> {
    fn new(program: &'a Program, own: Range<usize>) -> Self {
        let reads = |values: Range<usize>| values.flat_map(|value| program.values[value].reads());
        let later = reads(own.end..program.values.len()).chain(program.results.iter().copied());
        let inputs = reads(own.clone()).filter(|&value| value < own.start);
        let mut slots = Vec::from_iter(inputs.chain(later.filter(|value| own.contains(value))));
        slots.sort_unstable();
        slots.dedup();
        Self { program, own, slots }
    }

    /// A tensor for each of its formulas but the temporaries.
    fn apply(&self, earlier: &[Option<Tensor>]) -> Result<Vec<Option<Tensor>>> {
        let given = |&value: &usize| earlier.get(value).map_or(&[][..], Option::as_slice);
        let arguments = [Scalar::Float(SCALE.into()), Scalar::Int(SHIFT)];
        let mut outputs = apply(
            &leak([self.definition()])[0],
            &Vec::from_iter(self.slots.iter().map(given)),
            &arguments.map(|value| ArgumentValue::from_iter([value])),
        )?;
        Ok(self
            .own
            .clone()
            .map(|value| self.slots.contains(&value).then(|| outputs.one()))
            .collect())
    }

    fn definition(&self) -> Definition {
        let argument = |name, kind, type_name| Argument {
            name,
            docs: "",
            dynamic: true,
            kind,
            own_type: false,
            type_name,
            optional: false,
            list: false,
            default: None,
        };
        let forward = leak(self.own.clone().flat_map(|value| self.statements(value)));
        Definition {
            name: "Drawn",
            module: module_path!(),
            docs: "",
            tensors: leak(self.slots.iter().map(|&value| self.slot(value))),
            arguments: leak([
                argument("scale", Kind::Float, "f32"),
                argument("shift", Kind::Int, "i64"),
            ]),
            state: None,
            extents: &[],
            any_kinds: &[],
            requirements: &[],
            body: Body::Formula { forward, backward: &[], text: "" },
        }
    }

    fn slot(&self, position: usize) -> TensorSlot {
        let value = &self.program.values[position];
        let shape = self.program.shape(&value.axes);
        TensorSlot {
            name: name(position),
            docs: "",
            role: if self.own.contains(&position) { Role::Output } else { Role::Input },
            arity: Arity::One,
            element: ElementRule::Fixed(value.dtype),
            untrainable: false,
            broadcast: false,
            shape: Some(leak(shape.iter().map(|&extent| Subscript::At(Term::Int(extent as i64))))),
            axis_texts: leak(shape.iter().map(|_| "_")),
        }
    }

    fn place(&self, value: usize) -> Place {
        self.slots.binary_search(&value).map_or_else(|_| Place::Temporary(name(value)), Place::Slot)
    }

    fn statements(&self, position: usize) -> Vec<Assignment> {
        let value = &self.program.values[position];
        let Source::Formula(formula) = &value.source else {
            unreachable!("it holds only formulas")
        };
        let statement = |axes: &[usize], scatter, expr: &Expr| {
            let ranges = INDEX_NAMES.into_iter().zip(self.program.shape(axes));
            let binder = |(name, end)| Binder::Index {
                name,
                start: Term::Int(0),
                end: Term::Int(end as i64),
            };
            let recurs = expr.reads().any(|read| read == position);
            Assignment {
                place: self.place(position),
                binders: leak(ranges.map(binder)),
                scatter,
                recurrence: recurs.then_some(ElementRule::Fixed(value.dtype)),
                value: self.term(expr),
            }
        };
        let scatter = formula.scatter.iter().map(|scatter| {
            statement(&scatter.axes, Some(self.subscripts(&scatter.at)), &scatter.term)
        });
        [statement(&value.axes, None, &formula.element)].into_iter().chain(scatter).collect()
    }

    fn subscripts(&self, indices: &[Expr]) -> &'static [Subscript] {
        leak(indices.iter().map(|index| Subscript::At(self.term(index))))
    }

    fn term(&self, expr: &Expr) -> Term {
        if let Op::Read(value) = expr.op {
            return Term::Read {
                place: self.place(value),
                subscripts: self.subscripts(&expr.operands),
            };
        }
        let parts = leak(expr.operands.iter().map(|operand| self.term(operand)));
        match expr.op {
            Op::Int(value) => Term::Int(value),
            Op::Float(value) => Term::Float(value.into()),
            Op::Bool(value) => Term::Bool(value),
            Op::Scale => Term::Argument { argument: 0, element: None },
            Op::Shift => Term::Argument { argument: 1, element: None },
            Op::Extent(extent) => Term::Int(self.program.extents[extent] as i64),
            Op::Index(index) => Term::Index(INDEX_NAMES[index]),
            Op::Read(_) => unreachable!("its operands are subscripts"),
            Op::Or => Term::Or { value: &parts[0], fallback: &parts[1] },
            Op::Unary(op) => Term::Unary(op, &parts[0]),
            Op::Binary(op) => Term::Binary(op, &parts[0], &parts[1]),
            Op::Convert(Kind::Float) => Term::Call(Intrinsic::Float, parts),
            Op::Convert(_) => Term::Call(Intrinsic::Int, parts),
            Op::If => Term::If { condition: &parts[0], then: &parts[1], otherwise: &parts[2] },
            Op::Reduce(reduction, index) => {
                let binder =
                    Binder::Index { name: INDEX_NAMES[index], start: parts[0], end: parts[1] };
                Term::Reduce { reduction, binders: leak([binder]), body: &parts[2] }
            }
        }
    }
}
