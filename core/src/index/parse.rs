//! Reads the exact text of a formula, which `{:#}` prints.
//!
//! ```text
//! input x: f32[4, 8];
//! let top: f32[4] |i: 4, j: 8| max x[i, j] where j <= i;
//! output y: f32[4, 8] |i: 4, j: 8| with t.0 = x[i, j] - top[i], define t.0 * t.0;
//! ```
//!
//! A statement has its target, its axes, any names for repeated values, its action, its value and any guard. The
//! actions are `define`, `recur`, a reduction, `scatter [INDICES] onto BASE`, `update` and `increase` with the same,
//! `check`, `tally`, and `await onto A onto B`. A formula that computes in f64 starts with `precision f64;`.

use std::str::FromStr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Action, ArrayId, Axis, Expr, Fault, Formula, Statement};
use crate::base::{BinaryOp, DType, ReduceOp, TensorType, UnaryOp};

type Parsed<T> = Result<T, String>;

/// The operators, from the loosest to the tightest.
const LEVELS: [&[(&str, BinaryOp)]; 5] = [
    &[("||", BinaryOp::Or)],
    &[("&&", BinaryOp::And)],
    &[("<=", BinaryOp::Le), ("<", BinaryOp::Lt), ("==", BinaryOp::Eq), ("!=", BinaryOp::Ne)],
    &[("+", BinaryOp::Add), ("-", BinaryOp::Sub)],
    &[("*", BinaryOp::Mul), ("/", BinaryOp::Div), ("%", BinaryOp::Rem)],
];

impl FromStr for Formula {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let mut parser = Parser { rest: text, ..Parser::default() };
        if parser.eat("precision f64;") {
            parser.formula = Self::computed_in(DType::F64);
        }
        while !parser.rest.trim().is_empty() {
            let line =
                text[..text.len() - parser.rest.trim_start().len()].matches('\n').count() + 1;
            parser.declaration().map_err(|fault| format!("line {line}: {fault}"))?;
        }
        parser.formula.verify().map(|()| parser.formula)
    }
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    formula: Formula,
    arrays: FxHashMap<&'a str, ArrayId>,
    /// The variables and repeated values of the current statement.
    locals: FxHashMap<&'a str, Expr>,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        let is_word = |text: &str| text.starts_with(|it: char| it.is_alphanumeric() || it == '_');
        rest.filter(|rest| !is_word(token) || !is_word(rest)).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn unexpected(&self, wanted: &str) -> String {
        format!(
            "expected {wanted} before `{}`",
            String::from_iter(self.rest.trim_start().chars().take(12))
        )
    }

    /// A name or a number.
    fn word(&mut self) -> Parsed<&'a str> {
        let rest = self.rest.trim_start();
        let is_number = rest.starts_with(|it: char| it.is_ascii_digit());
        let ends = |&(at, it): &(usize, char)| {
            !(it.is_alphanumeric()
                || "_.".contains(it)
                || is_number && it == '-' && rest[..at].ends_with('e'))
        };
        let (word, after) =
            rest.split_at(rest.char_indices().find(ends).map_or(rest.len(), |it| it.0));
        self.rest = after;
        if word.is_empty() { Err(self.unexpected("a name or a number")) } else { Ok(word) }
    }

    fn extent(&mut self) -> Parsed<usize> {
        self.word().and_then(|word| word.parse().map_err(|_| format!("`{word}` is not an extent")))
    }

    fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn array(&self, name: &str) -> Parsed<ArrayId> {
        self.arrays.get(name).copied().ok_or_else(|| format!("`{name}` is not defined"))
    }

    fn declaration(&mut self) -> Parsed<()> {
        let (keyword, name) = (self.word()?, self.word()?);
        self.expect(":")?;
        let dtype: DType = self.word()?.parse().map_err(|error| format!("{error}"))?;
        self.expect("[")?;
        let shape = self.list("]", Self::extent)?;
        let target = self.formula.declare_tensor(name, &TensorType::new(dtype, &shape));
        self.arrays.insert(name, target);
        match keyword {
            "input" => self.formula.inputs.push(target),
            "let" | "output" => {
                self.formula.outputs.extend((keyword == "output").then_some(target));
                let statement = self.statement(target)?;
                self.formula.statements.push(statement);
            }
            _ => return Err(format!("`{keyword}` is none of `input`, `let` and `output`")),
        }
        self.expect(";")
    }

    fn statement(&mut self, target: ArrayId) -> Parsed<Statement> {
        self.locals.clear();
        self.expect("|")?;
        let mut positions = 0..;
        let axes = self.list("|", |parser| {
            let name = parser.word()?;
            parser.expect(":")?;
            let (extent, exprs) = (parser.extent()?, &mut parser.formula.exprs);
            parser.locals.insert(name, exprs.index(positions.next().unwrap_or(0), extent));
            // Only tests, tools and probes parse formulas, and only a few.
            Ok(Axis { name: name.to_owned().leak(), extent: exprs.int(extent as i64) })
        })?;
        while self.eat("with") {
            let name = self.word()?;
            let value = self.expect("=").and_then(|()| self.expression(0))?;
            self.locals.insert(name, value);
            self.expect(",")?;
        }
        let (action, value) = (self.action()?, self.expression(0)?);
        let guard =
            if self.eat("where") { self.expression(0)? } else { self.formula.exprs.bool(true) };
        Ok(Statement { target, axes, action, guard, value })
    }

    fn action(&mut self) -> Parsed<Action> {
        let (name, mut bases) = (self.word()?, Vec::new());
        let indices =
            if self.eat("[") { self.list("]", |it| it.expression(0))? } else { Vec::new() }.into();
        while self.eat("onto") {
            bases.push(self.word().and_then(|name| self.array(name))?);
        }
        Ok(match (name, bases.first().copied()) {
            ("define", None) => Action::Define,
            ("recur", None) => Action::Recur,
            ("scatter", base) => Action::Scatter { op: ReduceOp::Sum, base, indices },
            ("raise", base) => Action::Scatter { op: ReduceOp::Max, base, indices },
            ("lower", base) => Action::Scatter { op: ReduceOp::Min, base, indices },
            ("update" | "increase", Some(base)) => {
                Action::Update { base, indices, adds: name == "increase" }
            }
            ("check", None) => Action::Check(Arc::new(Fault::new("", ""))),
            ("argsort" | "argsort_descending", None) => {
                Action::Sort { descending: name != "argsort" }
            }
            ("tally", None) => Action::Tally,
            ("await", _) => Action::Await(bases),
            _ => match ReduceOp::ALL.iter().find(|op| op.name() == name) {
                Some(&op) => Action::Reduce(op),
                None => return Err(format!("`{name}` is no action here")),
            },
        })
    }

    fn expression(&mut self, level: usize) -> Parsed<Expr> {
        let Some(operators) = LEVELS.get(level) else { return self.operand() };
        let mut left = self.expression(level + 1)?;
        while let Some(&(_, op)) = operators.iter().find(|(sign, _)| self.eat(sign)) {
            let right = self.expression(level + 1)?;
            left = self.binary(op, left, right)?;
        }
        Ok(left)
    }

    fn binary(&mut self, op: BinaryOp, left: Expr, right: Expr) -> Parsed<Expr> {
        let exprs = &mut self.formula.exprs;
        match exprs.kind(left) == exprs.kind(right) {
            true => Ok(exprs.binary(op, left, right)),
            false => Err(format!("the operands of `{}` are of different kinds", op.name())),
        }
    }

    fn block(&mut self) -> Parsed<Expr> {
        let value = self.expect("{").and_then(|()| self.expression(0))?;
        self.expect("}").map(|()| value)
    }

    fn operand(&mut self) -> Parsed<Expr> {
        if let Some(&(_, op)) =
            [("-", UnaryOp::Neg), ("!", UnaryOp::Not)].iter().find(|it| self.eat(it.0))
        {
            return self.operand().map(|value| self.formula.exprs.unary(op, value));
        }
        if self.eat("(") {
            let value = self.expression(0)?;
            return self.expect(")").map(|()| value);
        }
        if self.eat("if") {
            let (condition, then) = (self.expression(0)?, self.block()?);
            self.expect("else")?;
            let otherwise = if self.rest.trim_start().starts_with('{') {
                self.block()
            } else {
                self.operand()
            }?;
            return Ok(self.formula.exprs.select(condition, then, otherwise));
        }
        let word = self.word()?;
        if self.eat("(") {
            let arguments = self.list(")", |it| it.expression(0))?;
            return self.call(word, &arguments);
        }
        let (indices, exprs) = (self.eat("["), &mut self.formula.exprs);
        match (word, self.locals.get(word)) {
            (_, Some(&value)) if !indices => Ok(value),
            ("true" | "false", _) => Ok(exprs.bool(word == "true")),
            ("INFINITY", _) => Ok(exprs.float(f64::INFINITY)),
            _ if let Ok(value) = word.parse() => Ok(exprs.int(value)),
            _ if !self.arrays.contains_key(word)
                && let (Ok(single), Ok(double)) = (word.parse::<f32>(), word.parse()) =>
            {
                Ok(exprs.float(if exprs.precision() == DType::F64 {
                    double
                } else {
                    single.into()
                }))
            }
            _ => {
                let indices =
                    if indices { self.list("]", |it| it.expression(0))? } else { Vec::new() };
                // Any read outside its array gives zero.
                if self.eat(".or(") {
                    self.list(")", Self::word)?;
                }
                Ok(self.formula.load(self.array(word)?, &indices))
            }
        }
    }

    fn call(&mut self, name: &str, arguments: &[Expr]) -> Parsed<Expr> {
        let exprs = &mut self.formula.exprs;
        match (name, arguments) {
            ("detach", &[value]) => Ok(exprs.detach(value)),
            ("float", &[value]) => Ok(exprs.as_float(value)),
            ("int", &[value]) => Ok(exprs.convert(DType::I64, value)),
            (_, &[value]) if let Ok(dtype) = name.parse() => Ok(exprs.convert(dtype, value)),
            (_, &[value]) if let Some(&op) = UnaryOp::ALL.iter().find(|op| op.name() == name) => {
                Ok(exprs.unary(op, value))
            }
            (_, &[left, right])
                if let Some(&op) = BinaryOp::ALL.iter().find(|op| op.name() == name) =>
            {
                self.binary(op, left, right)
            }
            _ => Err(format!("`{name}` is no function of {} values", arguments.len())),
        }
    }
}
