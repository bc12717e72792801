//! A program of index notation and views, in a form that is easy to draw, to shrink and to print.

use std::fmt;

use optask::__private::{BinaryOp, Kind, ReduceOp, Reduction, Scalar, UnaryOp};
use optask::DType;

/// The values of the float argument and of the dynamic integer one.
pub const SCALE: f32 = 0.75;
pub const SHIFT: i64 = -2;

pub const INDEX_NAMES: [&str; 10] = ["i", "j", "k", "l", "m", "n", "p", "q", "r", "s"];
pub const EXTENT_NAMES: [&str; 4] = ["A", "B", "C", "D"];

#[derive(Clone, PartialEq)]
pub struct Program {
    /// Every axis has one of these extents, so a program stays valid when one shrinks.
    pub extents: [usize; 4],
    /// Which of them its operators name. The others they spell as numbers, which makes those constants.
    pub named: [bool; 4],
    /// Each reads only earlier ones, or itself in a recurrence.
    pub values: Vec<Value>,
    pub results: Vec<usize>,
    pub differentiated: bool,
    /// If it is differentiated, a bit for each input that also has a tangent.
    pub tangents: u8,
    /// If not, each operator and view is evaluated as soon as it is applied.
    pub fused: bool,
    /// The seed of its random plans, if it has any.
    pub plans: Option<u64>,
}

#[derive(Clone, PartialEq)]
pub struct Value {
    pub dtype: DType,
    /// Positions in [`Program::extents`].
    pub axes: Vec<usize>,
    pub source: Source,
}

#[derive(Clone, PartialEq)]
pub enum Source {
    Input { seed: u64 },
    View(View, usize),
    Formula(Formula),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    /// Moves an axis to the end.
    Move(usize),
    Flip(usize),
    /// Pads an axis with 1 at the start, and drops its last element.
    Delay(usize),
    /// Takes every other element of the value and its mirror image, laid end to end.
    Fold(usize),
    Reshape,
    /// Adds a first axis.
    Broadcast,
    Cast,
}

#[derive(Clone, PartialEq)]
pub struct Formula {
    /// Index `n` runs over axis `n`.
    pub element: Expr,
    pub scatter: Option<Scatter>,
    /// The axes along which a recurrence runs from the end.
    pub reversed: Vec<usize>,
    /// Whether a recurrence reads itself through a copy, which a later statement makes.
    pub coupled: bool,
    /// Whether it is in one operator with the value before, if that is a formula too.
    pub joined: bool,
    /// Whether only the next value may read it, since it is not finite elsewhere.
    pub private: bool,
}

/// `if guard { value[at] += term; }` or the like, over indices with the extents `axes`.
#[derive(Clone, PartialEq)]
pub struct Scatter {
    pub axes: Vec<usize>,
    pub at: Vec<Expr>,
    pub term: Expr,
    /// With none, it overwrites.
    pub fold: Option<ReduceOp>,
    pub guard: Expr,
}

#[derive(Clone, PartialEq)]
pub struct Expr {
    pub op: Op,
    pub operands: Vec<Expr>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Int(i64),
    Float(f32),
    Bool(bool),
    Scale,
    Shift,
    Extent(usize),
    Index(usize),
    /// Reads a value at its operands.
    Read(usize),
    /// A read and its fallback.
    Or,
    Unary(UnaryOp),
    Binary(BinaryOp),
    LogAddExp,
    Convert(Kind),
    If,
    /// The start and end of an index, and the body.
    Reduce(Reduction, usize),
    /// The same, and then the place. It tells whether it descends.
    Sort(bool, usize),
}

pub fn kind_of(dtype: DType) -> Kind {
    Scalar::Int(0).convert(dtype).kind()
}

impl Op {
    pub fn of(self, operands: impl IntoIterator<Item = Expr>) -> Expr {
        Expr { op: self, operands: operands.into_iter().collect() }
    }

    /// The index that it introduces for its third operand.
    pub fn index(self) -> Option<usize> {
        if let Self::Reduce(_, index) | Self::Sort(_, index) = self { Some(index) } else { None }
    }

    pub fn leaf(self) -> Expr {
        self.of([])
    }
}

impl Expr {
    /// This and all that is under it, parents first.
    pub fn nodes(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.operands.iter().flat_map(Self::nodes)).collect()
    }

    pub fn reads(&self) -> impl Iterator<Item = usize> {
        let nodes = self.nodes().into_iter();
        nodes.filter_map(|node| if let Op::Read(value) = node.op { Some(value) } else { None })
    }
}

impl Value {
    pub fn is_private(&self) -> bool {
        matches!(self.source, Source::Formula(Formula { private: true, .. }))
    }

    pub fn roots(&self) -> Vec<&Expr> {
        let Source::Formula(Formula { element, scatter, .. }) = &self.source else {
            return Vec::new();
        };
        let scattered = scatter
            .iter()
            .flat_map(|scatter| scatter.at.iter().chain([&scatter.term, &scatter.guard]));
        [element].into_iter().chain(scattered).collect()
    }

    pub fn roots_mut(&mut self) -> Vec<&mut Expr> {
        let Source::Formula(Formula { element, scatter, .. }) = &mut self.source else {
            return Vec::new();
        };
        let scattered = scatter
            .iter_mut()
            .flat_map(|own| own.at.iter_mut().chain([&mut own.term, &mut own.guard]));
        [element].into_iter().chain(scattered).collect()
    }

    /// The extents that it has or mentions.
    pub fn extents(&self) -> Vec<usize> {
        let nodes = self.roots().into_iter().flat_map(Expr::nodes);
        let mentioned =
            nodes.filter_map(|node| if let Op::Extent(it) = node.op { Some(it) } else { None });
        let scattered = match &self.source {
            Source::Formula(Formula { scatter: Some(scatter), .. }) => &scatter.axes[..],
            _ => &[],
        };
        self.axes.iter().chain(scattered).copied().chain(mentioned).collect()
    }

    pub fn reads(&self) -> Vec<usize> {
        match self.source {
            Source::View(_, of) => vec![of],
            _ => self.roots().into_iter().flat_map(Expr::reads).collect(),
        }
    }
}

impl Program {
    /// A fused one, with constant extents and the cost model's plans.
    pub fn new(
        extents: [usize; 4],
        values: Vec<Value>,
        results: Vec<usize>,
        differentiated: bool,
    ) -> Self {
        Self {
            extents,
            named: [false; 4],
            values,
            results,
            differentiated,
            tangents: 0,
            fused: true,
            plans: None,
        }
    }

    pub fn shape(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().map(|&axis| self.extents[axis]).collect()
    }

    pub fn kind(&self, expr: &Expr) -> Kind {
        match expr.op {
            Op::Float(_) | Op::Scale | Op::LogAddExp => Kind::Float,
            Op::Int(_) | Op::Shift | Op::Extent(_) | Op::Index(_) => Kind::Int,
            Op::Reduce(Reduction::ArgMax | Reduction::ArgMin, _) | Op::Sort(..) => Kind::Int,
            Op::Bool(_) => Kind::Bool,
            Op::Binary(op) if op.is_comparison() => Kind::Bool,
            Op::Read(value) => kind_of(self.values[value].dtype),
            Op::Convert(kind) => kind,
            Op::Or | Op::Unary(_) | Op::Binary(_) | Op::If | Op::Reduce(..) => {
                self.kind(&expr.operands[expr.operands.len() - 1])
            }
        }
    }

    /// The same program without the values that no result needs.
    pub fn pruned(mut self) -> Self {
        let mut live = self.results.clone();
        for position in (0..self.values.len()).rev() {
            if live.contains(&position) {
                live.extend(self.values[position].reads());
            }
        }
        let kept = Vec::from_iter((0..self.values.len()).filter(|value| live.contains(value)));
        let renumber = |value: &mut usize| *value = kept.binary_search(value).unwrap();
        fn in_reads(expr: &mut Expr, renumber: &impl Fn(&mut usize)) {
            if let Op::Read(value) = &mut expr.op {
                renumber(value);
            }
            expr.operands.iter_mut().for_each(|operand| in_reads(operand, renumber));
        }
        self.values = kept.iter().map(|&value| self.values[value].clone()).collect();
        for value in &mut self.values {
            value.roots_mut().into_iter().for_each(|root| in_reads(root, &renumber));
            if let Source::View(_, of) = &mut value.source {
                renumber(of);
            }
        }
        self.results.iter_mut().for_each(renumber);
        self
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use BinaryOp::*;
        const INFIX: [(BinaryOp, &str); 16] = [
            (Add, "+"),
            (Sub, "-"),
            (Mul, "*"),
            (Div, "/"),
            (Rem, "%"),
            (Lt, "<"),
            (Le, "<="),
            (Eq, "=="),
            (Ne, "!="),
            (And, "&&"),
            (Or, "||"),
            (BitAnd, "&"),
            (BitOr, "|"),
            (BitXor, "^"),
            (Shl, "<<"),
            (Shr, ">>"),
        ];
        let (parts, all) = (&self.operands, || listed(&self.operands));
        let lowercase = |name: &dyn fmt::Debug| format!("{name:?}").to_lowercase();
        match self.op {
            Op::Int(value) => write!(f, "{value}"),
            Op::Float(value) => write!(f, "{value:?}"),
            Op::Bool(value) => write!(f, "{value}"),
            Op::Scale => write!(f, "scale"),
            Op::Shift => write!(f, "shift"),
            Op::Extent(extent) => write!(f, "{}", EXTENT_NAMES[extent]),
            Op::Index(index) => write!(f, "{}", INDEX_NAMES[index]),
            Op::Read(value) => write!(f, "v{value}[{}]", all()),
            Op::Or => write!(f, "{}.or({})", parts[0], parts[1]),
            Op::Unary(UnaryOp::Neg) => write!(f, "-({})", all()),
            Op::Unary(UnaryOp::Not) => write!(f, "!({})", all()),
            Op::Unary(op) => write!(f, "{}({})", op.name(), all()),
            Op::Binary(op) => match INFIX.iter().find(|(infix, _)| *infix == op) {
                Some((_, symbol)) => write!(f, "({} {symbol} {})", parts[0], parts[1]),
                None => write!(f, "{}({})", op.name(), all()),
            },
            Op::LogAddExp => write!(f, "logaddexp({})", all()),
            Op::Convert(kind) => write!(f, "{}({})", lowercase(&kind), all()),
            Op::If => write!(f, "if {} {{ {} }} else {{ {} }}", parts[0], parts[1], parts[2]),
            Op::Reduce(reduction, index) => {
                let (name, index) = (lowercase(&reduction), INDEX_NAMES[index]);
                write!(f, "{name}(|{index}: {}..{}| {})", parts[0], parts[1], parts[2])
            }
            Op::Sort(descending, index) => {
                let (name, index) =
                    (if descending { "argsort_descending" } else { "argsort" }, INDEX_NAMES[index]);
                write!(
                    f,
                    "{name}(|{index}: {}..{}| {})[{}]",
                    parts[0], parts[1], parts[2], parts[3]
                )
            }
        }
    }
}

/// One line for each value, in the notation of `#[op_task]`.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = |axes: &[usize]| {
            let indices = INDEX_NAMES.iter().zip(axes);
            listed(indices.map(|(index, &axis)| format!("{index}: {}", EXTENT_NAMES[axis])))
        };
        let Self { extents, named, results, differentiated, tangents, fused, plans, .. } = self;
        writeln!(
            f,
            "[A, B, C, D] = {extents:?}, named: {named:?}, scale = {SCALE}, shift = {SHIFT}"
        )?;
        for (position, Value { dtype, axes, source }) in self.values.iter().enumerate() {
            write!(f, "{dtype} v{position}[{}] = ", ranges(axes))?;
            match source {
                Source::Input { seed } => writeln!(f, "input {seed}")?,
                Source::View(view, of) => writeln!(f, "{view:?} of v{of}")?,
                Source::Formula(Formula { element, scatter, joined, coupled, .. }) => {
                    f.write_str(if *coupled { "/* coupled */ " } else { "" })?;
                    writeln!(f, "{element};{}", if *joined { " // same operator" } else { "" })?;
                    if let Some(Scatter { axes, at, term, fold, guard }) = scatter {
                        let sign =
                            fold.map_or("", |op| if op == ReduceOp::Sum { "+" } else { op.name() });
                        writeln!(
                            f,
                            "    if {guard} {{ v{position}[{}] {sign}= {term}; }} // {}",
                            listed(at),
                            ranges(axes)
                        )?;
                    }
                }
            }
        }
        write!(
            f,
            "results: {results:?}, differentiated: {differentiated}, tangents: {tangents:#b}, fused: {fused}, plans: {plans:?}"
        )
    }
}
