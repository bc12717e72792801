//! Applies a program to tensors, through operator definitions such as `#[op_task]` would have made.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use optask::__private::{
    Argument, ArgumentValue, Arity, Assignment, BinaryOp, Binder, Body, Definition, ElementRule,
    Intrinsic, Kind, Place, Reduction, Role, Scalar, Scatter, Subscript, TensorSlot, Term, apply,
};
use optask::{DType, Result, Tensor};

use super::draw::indices;
use super::program::{
    EXTENT_NAMES, Expr, Formula, INDEX_NAMES, Op, Program, SCALE, SHIFT, Source, Value, View,
};

/// The results of `program`.
pub fn results(program: &Program, inputs: &[Tensor], fused: bool) -> Result<Vec<Tensor>> {
    let (mut inputs, mut tensors) = (inputs.iter(), Vec::<Option<Tensor>>::new());
    let rulers =
        program.extents.iter().map(|&extent| Tensor::from_slice(&vec![false; extent], &[extent]));
    let rulers = rulers.collect::<Result<Vec<_>>>()?;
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
                tensors.extend(Operator::new(program, own).apply(&tensors, &rulers)?);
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

fn copy_of(value: usize) -> Place {
    Place::Temporary(format!("w{value}").leak())
}

/// Some consecutive formulas.
struct Operator<'a> {
    program: &'a Program,
    own: Range<usize>,
    /// The earlier values that they read, and then those of their own that are used afterwards.
    slots: Vec<usize>,
    /// The extents that it names.
    named: Vec<usize>,
    /// Those of them that no input has. Each is bound by one more input, which is never read.
    ruled: Vec<usize>,
    /// The recurrence that is being written, if it reads itself through a copy.
    coupled: Cell<Option<usize>>,
}

impl<'a> Operator<'a> {
    fn new(program: &'a Program, own: Range<usize>) -> Self {
        let reads = |values: Range<usize>| values.flat_map(|value| program.values[value].reads());
        let later = reads(own.end..program.values.len()).chain(program.results.iter().copied());
        let inputs = reads(own.clone()).filter(|&value| value < own.start);
        let mut slots = Vec::from_iter(inputs.chain(later.filter(|value| own.contains(value))));
        slots.sort_unstable();
        slots.dedup();
        let inputs = slots.iter().filter(|&&value| value < own.start);
        let bound = Vec::from_iter(inputs.flat_map(|&value| &program.values[value].axes).copied());
        let used = Vec::from_iter(
            program.values[own.clone()].iter().flat_map(Value::extents).chain(bound.clone()),
        );
        let named = Vec::from_iter((0..4).filter(|it| program.named[*it] && used.contains(it)));
        let ruled = named.iter().copied().filter(|it| !bound.contains(it)).collect();
        Self { program, own, slots, named, ruled, coupled: Cell::new(None) }
    }

    /// A tensor for each of its formulas but the temporaries.
    fn apply(&self, earlier: &[Option<Tensor>], rulers: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let given = |&value: &usize| earlier.get(value).map_or(&[][..], Option::as_slice);
        let arguments = [Scalar::Float(SCALE.into()), Scalar::Int(SHIFT)];
        let rulers = self.ruled.iter().map(|&extent| &rulers[extent..=extent]);
        let mut outputs = apply(
            self.shared_definition(),
            &Vec::from_iter(self.slots.iter().map(given).chain(rulers)),
            &arguments.map(|value| ArgumentValue::from_iter([value])),
        )?;
        Ok(self
            .own
            .clone()
            .map(|value| self.slots.contains(&value).then(|| outputs.one()))
            .collect())
    }

    /// The same for all values of the named extents, or no compiled program could serve two of them.
    fn shared_definition(&self) -> &'static Definition {
        type Definitions = BTreeMap<usize, &'static Definition>;
        thread_local!(static LATEST: RefCell<(Option<Program>, Definitions)> = RefCell::default());
        let Program { extents, named, .. } = *self.program;
        let extents = std::array::from_fn(|at| if named[at] { 0 } else { extents[at] });
        let general = Some(Program { extents, ..self.program.clone() });
        LATEST.with_borrow_mut(|latest| {
            if latest.0 != general {
                *latest = (general, Definitions::new());
            }
            *latest.1.entry(self.own.start).or_insert_with(|| &leak([self.definition()])[0])
        })
    }

    fn definition(&self) -> Definition {
        let argument = |name, kind, type_name| Argument {
            name,
            docs: "",
            dynamic: true,
            kind,
            is_double: false,
            own_type: false,
            type_name,
            optional: false,
            list: false,
            default: None,
        };
        let forward = leak(self.own.clone().flat_map(|value| self.statements(value)));
        let slots = self.slots.iter().map(|&position| {
            let Value { dtype, axes, .. } = &self.program.values[position];
            let role = if self.own.contains(&position) { Role::Output } else { Role::Input };
            self.slot(name(position), role, *dtype, axes)
        });
        let rulers = self
            .ruled
            .iter()
            .map(|&it| self.slot(EXTENT_NAMES[it], Role::Input, DType::Bool, &[it]));
        Definition {
            name: "Drawn",
            module: module_path!(),
            docs: "",
            tensors: leak(slots.chain(rulers)),
            arguments: leak([
                argument("scale", Kind::Float, "f32"),
                argument("shift", Kind::Int, "i64"),
            ]),
            state: None,
            extents: leak(self.named.iter().map(|&extent| EXTENT_NAMES[extent])),
            any_kinds: &[],
            requirements: &[],
            body: Body::Formula { forward, backward: &[], text: "" },
        }
    }

    fn extent(&self, extent: usize) -> Term {
        let number = Term::Int(self.program.extents[extent] as i64);
        self.named.binary_search(&extent).map_or(number, Term::Extent)
    }

    fn slot(&self, name: &'static str, role: Role, dtype: DType, axes: &[usize]) -> TensorSlot {
        TensorSlot {
            name,
            docs: "",
            role,
            arity: Arity::One,
            element: ElementRule::Fixed(dtype),
            untrainable: false,
            broadcast: false,
            shape: Some(leak(axes.iter().map(|&axis| Subscript::At(self.extent(axis))))),
            axis_texts: leak(axes.iter().map(|_| "_")),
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
            let ranges = INDEX_NAMES.into_iter().zip(axes.iter().copied());
            let binder =
                |(name, end)| Binder::Index { name, start: Term::Int(0), end: self.extent(end) };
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
            let (subscripts, guard) = (self.subscripts(&scatter.at), self.term(&scatter.guard));
            statement(
                &scatter.axes,
                Some(Scatter { subscripts, fold: scatter.fold, guard }),
                &scatter.term,
            )
        });
        self.coupled.set(formula.coupled.then_some(position));
        let own = statement(&value.axes, None, &formula.element);
        let copy = self.coupled.take().map(|_| {
            let element = Op::Read(position).of(indices(0..value.axes.len()));
            Assignment { place: copy_of(position), ..statement(&value.axes, None, &element) }
        });
        let own = Assignment { recurrence: own.recurrence.filter(|_| copy.is_none()), ..own };
        [own].into_iter().chain(copy).chain(scatter).collect()
    }

    fn subscripts(&self, indices: &[Expr]) -> &'static [Subscript] {
        leak(indices.iter().map(|index| Subscript::At(self.term(index))))
    }

    fn term(&self, expr: &Expr) -> Term {
        if let Op::Read(value) = expr.op {
            return Term::Read {
                place: if self.coupled.get() == Some(value) {
                    copy_of(value)
                } else {
                    self.place(value)
                },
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
            Op::Extent(extent) => self.extent(extent),
            Op::Index(index) => Term::Index(INDEX_NAMES[index]),
            Op::Read(_) => unreachable!("its operands are subscripts"),
            Op::Or => Term::Or { value: &parts[0], fallback: &parts[1] },
            Op::Unary(op) => Term::Unary(op, &parts[0]),
            // Each difference is a block, whose `let` names its left side.
            Op::Binary(op @ BinaryOp::Sub) => {
                let local = std::ptr::from_ref(expr).addr();
                let value = Term::Binary(op, &leak([Term::Local(local)])[0], &parts[1]);
                Term::Let { locals: leak([(local, parts[0])]), value: &leak([value])[0] }
            }
            Op::LogAddExp => Term::Call(Intrinsic::LogAddExp, parts),
            Op::Binary(op) => Term::Binary(op, &parts[0], &parts[1]),
            Op::Convert(Kind::Float) => Term::Call(Intrinsic::Float, parts),
            Op::Convert(_) => Term::Call(Intrinsic::Int, parts),
            Op::If => Term::If { condition: &parts[0], then: &parts[1], otherwise: &parts[2] },
            Op::Sort(descending, index) => {
                let binder =
                    Binder::Index { name: INDEX_NAMES[index], start: parts[0], end: parts[1] };
                Term::Sort {
                    descending,
                    binders: leak([binder]),
                    body: &parts[2],
                    place: &parts[3],
                }
            }
            Op::Reduce(reduction, index) => {
                let binder =
                    Binder::Index { name: INDEX_NAMES[index], start: parts[0], end: parts[1] };
                match (reduction, parts[2]) {
                    (Reduction::Sum, Term::Reduce { reduction: Reduction::Sum, binders, body }) => {
                        let binders = leak([binder].into_iter().chain(binders.iter().copied()));
                        Term::Reduce { reduction, binders, body }
                    }
                    _ => Term::Reduce { reduction, binders: leak([binder]), body: &parts[2] },
                }
            }
        }
    }
}
