//! Prints formulas in index notation.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;

use super::{Action, ArrayId, Expr, Exprs, Formula, Interval, Node, Statement, Sum};
use crate::base::{BinaryOp, DType, IdVec, ReduceOp, Scalar, UnaryOp};

/// How tightly an expression binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Choice,
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Atom,
}

/// A subexpression that is used twice gets a `let` of its own once its text is longer than this.
const LONGEST_REPEAT: usize = 48;

/// With `{:#}`, it is the exact text that [`parse`](super::parse) reads.
impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.names();
        if f.alternate() {
            if self.precision() == DType::F64 {
                writeln!(f, "precision f64;")?;
            }
            return self.write_exactly(f, &names);
        }
        self.statements.iter().try_for_each(|statement| f.write_str(&self.show(statement, &names)))
    }
}

impl Formula {
    /// A distinct name for each array. Inputs and outputs have first choice.
    pub fn names(&self) -> IdVec<ArrayId, String> {
        let mut names = self.arrays.map(|array| array.name.to_string());
        let (mut named, mut taken) = (self.arrays.map(|_| false), FxHashMap::default());
        let targets = self.statements.iter().map(|statement| &statement.target);
        for &array in self.inputs.iter().chain(&self.outputs).chain(targets) {
            if !std::mem::replace(&mut named[array], true) {
                let count =
                    taken.entry(names[array].clone()).and_modify(|count| *count += 1).or_insert(1);
                if *count > 1 {
                    names[array] = format!("{}_{count}", names[array]);
                }
            }
        }
        names
    }

    /// The lines of one statement.
    pub fn show(&self, statement: &Statement, names: &IdVec<ArrayId, String>) -> String {
        let mut printer = Printer {
            formula: self,
            names,
            vars: self.var_names(statement),
            texts: FxHashMap::default(),
        };
        let mut lines = printer.name_subexpressions(statement, false);
        let (target, rank) = (&names[statement.target], self.rank(statement.target));
        let keyword = if self.outputs.contains(&statement.target) { "" } else { "let " };
        let (guard, value) = (
            printer.at(statement.guard, Binding::Or),
            printer.at(statement.value, Binding::Choice),
        );
        let guarded = |otherwise: Scalar| match self.exprs.is(statement.guard, true) {
            true => value.clone(),
            false => {
                format!("if {guard} {{ {value} }} else {{ {} }}", literal(&self.exprs, otherwise))
            }
        };
        let (vars, kind) = (&printer.vars, self.exprs.kind(statement.value));
        let defined = |vars: &[String]| match vars {
            [] if !keyword.is_empty() => target.clone(),
            _ => format!("{target}[{}]", vars.join(", ")),
        };
        let line = match &statement.action {
            Action::Define | Action::Recur => format!("{keyword}{} = {value}", defined(vars)),
            Action::Reduce(op) => {
                let (kept, folded) = (defined(&vars[..rank]), vars[rank..].join(", "));
                format!(
                    "{keyword}{kept} = {}(|{folded}| {})",
                    op.name(),
                    guarded(op.identity(kind))
                )
            }
            Action::Scatter { op, base, indices } => {
                let start = base.map(|base| format!("{keyword}{target} = {};\n", names[base]));
                format!(
                    "{}{target}[{}] {}= {}",
                    start.unwrap_or_default(),
                    printer.list(indices),
                    if *op == ReduceOp::Sum { "+" } else { op.name() },
                    guarded(op.identity(kind))
                )
            }
            Action::Update { base, indices, adds } => {
                let sign = if *adds { "+=" } else { "=" };
                let (base, indices) = (&names[*base], printer.list(indices));
                format!("{keyword}{target} = {base};\n{target}[{indices}] {sign} {value}")
            }
            Action::Await(arrays) => {
                let arrays: Vec<_> = arrays.iter().map(|&array| names[array].as_str()).collect();
                format!("{keyword}{target} = native({})", arrays.join(", "))
            }
            Action::Walk { end, .. } => {
                let (end, step) = (printer.at(*end, Binding::Choice), vars.len() - 1);
                let innermost = self.statements.iter().rfind(|it| it.is_walk());
                let length =
                    if innermost == Some(statement) { self.domain(statement)[step] } else { 1 };
                format!("for {} in steps({value}, {end}, {length})", defined(&vars[step..]))
            }
            &Action::Sort { descending } => {
                let (along, rows) = vars.split_last().expect("it has an axis to sort along");
                let target = defined(&[rows, &["_".to_owned()]].concat());
                let name = sort_name(descending);
                match self.exprs.is(statement.guard, true) {
                    true => format!("{keyword}{target} = {name}(|{along}| {value})"),
                    false => format!("{keyword}{target} = {name}(|{along}| {value} where {guard})"),
                }
            }
            Action::Tally => format!("{keyword}{target} = tally(|{}| {value})", vars.join(", ")),
            Action::Check(_) => format!("fail(|{}| {guard})", vars.join(", ")),
        };
        writeln!(lines, "{line};").expect("a string takes any text");
        lines
    }

    /// As in `f32[33..=64, 8]`, where the first extent is symbolic.
    pub fn show_type(&self, array: ArrayId) -> String {
        let extents = self.arrays[array].extents.iter().map(|&extent| self.show_extent(extent));
        format!("{}[{}]", self.arrays[array].dtype, Vec::from_iter(extents).join(", "))
    }

    fn show_extent(&self, extent: Expr) -> String {
        let Interval { min, max } = self.exprs.bounds(extent);
        if min == max { max.to_string() } else { format!("{min}..={max}") }
    }

    fn write_exactly(
        &self,
        f: &mut fmt::Formatter<'_>,
        names: &IdVec<ArrayId, String>,
    ) -> fmt::Result {
        self.inputs
            .iter()
            .try_for_each(|&it| writeln!(f, "input {}: {};", names[it], self.show_type(it)))?;
        for statement in &self.statements {
            let mut printer = Printer {
                formula: self,
                names,
                vars: self.var_names(statement),
                texts: FxHashMap::default(),
            };
            let lets = printer.name_subexpressions(statement, true);
            let base = |array: &ArrayId| format!(" onto {}", names[*array]);
            let action = match &statement.action {
                Action::Define => "define".to_owned(),
                Action::Recur => "recur".to_owned(),
                Action::Reduce(op) => op.name().to_owned(),
                Action::Scatter { op, base: start, indices } => {
                    let verb = match op {
                        ReduceOp::Max => "raise",
                        ReduceOp::Min => "lower",
                        _ => "scatter",
                    };
                    format!(
                        "{verb} [{}]{}",
                        printer.list(indices),
                        start.as_ref().map(base).unwrap_or_default()
                    )
                }
                Action::Update { base: start, indices, adds } => {
                    format!(
                        "{} [{}]{}",
                        if *adds { "increase" } else { "update" },
                        printer.list(indices),
                        base(start)
                    )
                }
                Action::Walk { end, .. } => format!("walk [{}]", printer.list(&[*end])),
                &Action::Sort { descending } => sort_name(descending).to_owned(),
                Action::Tally => "tally".to_owned(),
                Action::Check(_) => "check".to_owned(),
                Action::Await(arrays) => {
                    format!("await{}", String::from_iter(arrays.iter().map(base)))
                }
            };
            let axes = printer
                .vars
                .iter()
                .zip(&statement.axes)
                .map(|(var, axis)| format!("{var}: {}", self.show_extent(axis.extent)));
            let guard = match self.exprs.is(statement.guard, true) {
                true => String::new(),
                false => format!(" where {}", printer.at(statement.guard, Binding::Choice)),
            };
            let (target, value) = (statement.target, printer.at(statement.value, Binding::Choice));
            let keyword = if self.outputs.contains(&target) { "output" } else { "let" };
            let (ty, axes) = (self.show_type(target), Vec::from_iter(axes).join(", "));
            writeln!(
                f,
                "{keyword} {}: {ty} |{axes}| {lets}{action} {value}{guard};",
                names[target]
            )?;
        }
        Ok(())
    }

    /// Whether `extent` stands for all the axes under `..`, in a formula that is only printed.
    fn is_rest(&self, extent: Expr) -> bool {
        matches!(*self.exprs.node(extent), Node::Load { array, .. } if *self.arrays[array].name == *"..")
    }

    /// A distinct name for each axis of `statement`.
    pub fn var_names(&self, statement: &Statement) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        let mut spare =
            ('i'..='z').map(String::from).chain((0..).map(|number| format!("i{number}")));
        for axis in &statement.axes {
            let own = if self.is_rest(axis.extent) { ".." } else { axis.name };
            let usable = !own.is_empty() && !names.iter().any(|name| name == own);
            let is_free = |name: &String| {
                !names.contains(name) && statement.axes.iter().all(|axis| axis.name != name)
            };
            let name = if usable { Some(own.to_owned()) } else { spare.find(is_free) };
            names.extend(name);
        }
        names
    }
}

fn literal(exprs: &Exprs, value: Scalar) -> String {
    match value {
        Scalar::Float(x) if x.is_infinite() => {
            format!("{}INFINITY", if x < 0.0 { "-" } else { "" })
        }
        Scalar::Float(x) if exprs.precision() == DType::F64 => format!("{x:?}"),
        Scalar::Float(x) => format!("{:?}", x as f32),
        Scalar::Int(x) => x.to_string(),
        Scalar::Bool(x) => x.to_string(),
    }
}

struct Printer<'a> {
    formula: &'a Formula,
    names: &'a IdVec<ArrayId, String>,
    vars: Vec<String>,
    texts: FxHashMap<Expr, (String, Binding)>,
}

impl Printer<'_> {
    /// Works out the text of everything in `statement`, and returns the `let` lines that it needs. If
    /// they are to be `inline`, they are `with` clauses.
    fn name_subexpressions(&mut self, statement: &Statement, inline: bool) -> String {
        let exprs = &self.formula.exprs;
        let order = exprs.reachable(&statement.roots());
        let mut uses = FxHashMap::<Expr, usize>::default();
        order
            .iter()
            .flat_map(|&expr| exprs.node(expr).children())
            .for_each(|child| *uses.entry(child).or_default() += 1);
        let mut lines = String::new();
        for expr in order {
            let mut text = self.text(expr);
            let is_repeated = text.0.len() > LONGEST_REPEAT && uses.get(&expr) > Some(&1);
            if is_repeated && inline {
                let name = format!("t.{}", lines.matches("with ").count());
                lines += &format!("with {name} = {}, ", text.0);
                text = (name, Binding::Atom);
            } else if is_repeated {
                let vars: Vec<_> =
                    exprs.vars(expr).iter().map(|position| self.vars[position].as_str()).collect();
                let name = format!(
                    "{}.t{}[{}]",
                    self.names[statement.target],
                    lines.lines().count(),
                    vars.join(", ")
                );
                lines += &format!("let {name} = {};\n", text.0);
                text = (name, Binding::Atom);
            }
            self.texts.insert(expr, text);
        }
        lines
    }

    /// The text of `expr`, in brackets if it binds less tightly than its place needs.
    fn at(&self, expr: Expr, needed: Binding) -> String {
        let (text, binding) = &self.texts[&expr];
        if *binding < needed { format!("({text})") } else { text.clone() }
    }

    fn list(&self, exprs: &[Expr]) -> String {
        exprs.iter().map(|&expr| self.at(expr, Binding::Choice)).collect::<Vec<_>>().join(", ")
    }

    fn sum(&self, sum: &Sum) -> String {
        let mut terms: Vec<_> = sum
            .terms
            .iter()
            .map(|&(term, factor)| match factor.unsigned_abs() {
                1 => (factor < 0, self.at(term, Binding::Product)),
                size => (factor < 0, format!("{} * {size}", self.at(term, Binding::Product))),
            })
            .collect();
        if sum.constant != 0 || terms.is_empty() {
            terms.push((sum.constant < 0, sum.constant.unsigned_abs().to_string()));
        }
        terms.sort_by_key(|&(negative, _)| negative);
        let signed = terms.iter().enumerate().map(|(at, (negative, text))| match (at, negative) {
            (0, false) => text.clone(),
            (0, true) => format!("0 - {text}"),
            (_, false) => format!(" + {text}"),
            (_, true) => format!(" - {text}"),
        });
        signed.collect()
    }

    /// `0 <= slack`, with the negative terms moved to the left.
    fn ordering(&self, slack: Expr) -> String {
        let slack = self.formula.exprs.as_sum(slack);
        let strict = slack.constant < 0;
        let side = |sign: i64| Sum {
            terms: slack
                .terms
                .iter()
                .filter(|(_, factor)| factor.signum() == sign)
                .map(|&(term, factor)| (term, factor * sign))
                .collect(),
            constant: ((slack.constant + i64::from(strict)) * sign).max(0),
        };
        format!(
            "{} {} {}",
            self.sum(&side(-1)),
            if strict { "<" } else { "<=" },
            self.sum(&side(1))
        )
    }

    fn text(&self, expr: Expr) -> (String, Binding) {
        let exprs = &self.formula.exprs;
        let call = |name: &str, arguments: &[Expr]| {
            (format!("{name}({})", self.list(arguments)), Binding::Atom)
        };
        match *exprs.node(expr) {
            Node::Const(value) => (literal(exprs, value), Binding::Atom),
            Node::Parameter { index, .. } => (format!("N{index}"), Binding::Atom),
            Node::Var { position, .. } => (self.vars[position].clone(), Binding::Atom),
            Node::Load { .. } if self.formula.is_rest(expr) => {
                ("sum(|..| 1)".to_owned(), Binding::Atom)
            }
            Node::Load { array, ref indices, .. } if indices.is_empty() => {
                (self.names[array].clone(), Binding::Atom)
            }
            Node::Load { array, ref indices, dtype } => {
                let is_inside = |(&index, &extent): (&Expr, &Expr)| {
                    let bounds = exprs.bounds(index);
                    matches!(*exprs.node(index), Node::Var { extent: own, .. } if own == extent)
                        || bounds.min >= 0 && bounds.max < exprs.bounds(extent).min
                };
                let safe = indices.iter().zip(&self.formula.arrays[array].extents).all(is_inside);
                let fallback = if safe {
                    String::new()
                } else {
                    format!(".or({})", literal(exprs, Scalar::zero(dtype.kind())))
                };
                (format!("{}[{}]{fallback}", self.names[array], self.list(indices)), Binding::Atom)
            }
            Node::Sum(ref sum) => (self.sum(sum), Binding::Sum),
            Node::Unary(UnaryOp::Neg, value) => {
                (format!("-{}", self.at(value, Binding::Atom)), Binding::Product)
            }
            Node::Unary(UnaryOp::Not, value) => {
                (format!("!{}", self.at(value, Binding::Atom)), Binding::Atom)
            }
            Node::Unary(op, value) => call(op.name(), &[value]),
            Node::Binary(BinaryOp::Le, left, slack)
                if exprs.as_int(left) == Some(0) && exprs.bounds(slack).is_exact() =>
            {
                (self.ordering(slack), Binding::Comparison)
            }
            Node::Binary(op, left, right) => {
                let (symbol, binding, tighter) = match op {
                    BinaryOp::Add => ("+", Binding::Sum, Binding::Product),
                    BinaryOp::Sub => ("-", Binding::Sum, Binding::Product),
                    BinaryOp::Mul => ("*", Binding::Product, Binding::Atom),
                    BinaryOp::Div => ("/", Binding::Product, Binding::Atom),
                    BinaryOp::Rem => ("%", Binding::Product, Binding::Atom),
                    BinaryOp::Lt => ("<", Binding::Comparison, Binding::Sum),
                    BinaryOp::Le => ("<=", Binding::Comparison, Binding::Sum),
                    BinaryOp::Eq => ("==", Binding::Comparison, Binding::Sum),
                    BinaryOp::Ne => ("!=", Binding::Comparison, Binding::Sum),
                    BinaryOp::And => ("&&", Binding::And, Binding::And),
                    BinaryOp::Or => ("||", Binding::Or, Binding::Or),
                    _ => return call(op.name(), &[left, right]),
                };
                (
                    format!("{} {symbol} {}", self.at(left, binding), self.at(right, tighter)),
                    binding,
                )
            }
            Node::Select { condition, then, otherwise } => {
                let is_chain = self.texts[&otherwise].1 == Binding::Choice;
                let [condition, then, otherwise] =
                    [condition, then, otherwise].map(|part| self.at(part, Binding::Choice));
                let otherwise = if is_chain { otherwise } else { format!("{{ {otherwise} }}") };
                (format!("if {condition} {{ {then} }} else {otherwise}"), Binding::Choice)
            }
            Node::Convert(dtype, value) if dtype == exprs.precision() => call("float", &[value]),
            Node::Convert(DType::I64, value) => call("int", &[value]),
            Node::Convert(dtype, value) => call(dtype.name(), &[value]),
            Node::Detach(value) => call("detach", &[value]),
        }
    }
}

fn sort_name(descending: bool) -> &'static str {
    if descending { "argsort_descending" } else { "argsort" }
}
