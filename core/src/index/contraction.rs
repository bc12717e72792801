//! Recognises a sum of products as a batch of matrix products, whatever its indices.

use super::{Action, ArrayId, Expr, Exprs, Formula, Groups, Node, Statement, VarSet};
use crate::base::{BinaryOp, DType, Kind, ReduceOp, UnaryOp};

/// What is left of a product stays whole once it has this many parts.
const MOST_PARTS: usize = 32;

/// A reduction that is `if guard { scale * sum(|depth| left * right) } else { 0 }`.
#[derive(Clone, Debug)]
pub struct Contraction {
    /// Depends on `rows`, `depth` and the batch, which is all other axes.
    pub left: Expr,
    /// Depends on `columns`, `depth` and the batch.
    pub right: Expr,
    pub scale: Expr,
    pub guard: Expr,
    /// Where this is false, terms are left out by zeroing an operand. That is exact unless the other
    /// operand is not finite there, in which case the sums must be computed term by term.
    pub term_guard: Expr,
    /// Whether that zeroes the left operand, and the right one.
    pub is_zeroed: [bool; 2],
    pub rows: VarSet,
    /// Vectors run along these. They hold the target's later axis, unless the product is transposed.
    pub columns: VarSet,
    pub depth: VarSet,
    /// If set, most terms lie outside of these ranges, and are skipped a block at a time.
    pub groups: Option<Groups>,
}

impl Contraction {
    /// With fewer rows or columns than this, a register tile reuses too little to pay for packing.
    pub const FEWEST: usize = 4;

    /// The statement at `position` as a contraction, if it is one.
    pub fn of(formula: &mut Formula, position: usize) -> Option<Self> {
        let statement = &formula.statements[position];
        let is_sum = statement.action == Action::Reduce(ReduceOp::Sum);
        is_sum.then(|| statement.clone()).and_then(|sum| Self::of_statement(formula, &sum))
    }

    pub fn of_statement(formula: &mut Formula, statement: &Statement) -> Option<Self> {
        if statement.action != Action::Reduce(ReduceOp::Sum)
            || formula.exprs.kind(statement.value) != Kind::Float
            || formula.arrays[statement.target].is_repair
        {
            return None;
        }
        let (rank, domain) = (formula.rank(statement.target), formula.domain(statement));
        let axes = |range: std::ops::Range<usize>| {
            range.filter(|&axis| domain[axis] > 1).collect::<VarSet>()
        };
        let (kept, depth) = (axes(0..rank), axes(rank..domain.len()));
        let size = |vars: VarSet| vars.iter().map(|axis| domain[axis]).product::<usize>();

        let exprs = &mut formula.exprs;
        let parts = factors(exprs, statement);
        let (inner, outer): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|&part| exprs.vars(part).meets(depth));
        // Each group that sums over its own rows is one of a batch.
        let groups = Groups::of(formula, statement, &inner);
        let is_batched = |it: &Groups| depth.contains(it.rows) && it.groups < rank;
        let kept = kept.without(groups.filter(is_batched).iter().map(|it| it.groups).collect());
        let exprs = &mut formula.exprs;
        let pairs = kept.iter().flat_map(|row| kept.iter().map(move |column| (row, column)));
        let splits = pairs.filter_map(|(row, column)| Split::new(exprs, &inner, kept, row, column));
        let split = splits
            .filter(|split| split.rows.iter().next_back() < split.columns.iter().next_back())
            .max_by_key(|split| size(split.rows).min(size(split.columns)))
            .filter(|split| size(split.rows).min(size(split.columns)) >= Self::FEWEST)?;

        let [left, right] = [&split.left, &split.right].map(|parts| {
            let (guard, product) = combine(exprs, parts);
            exprs.guarded(guard, product)
        });
        let is_zeroed = [&split.left, &split.right]
            .map(|parts| parts.iter().any(|&part| exprs.kind(part) == Kind::Bool));
        let (guard, scale) = combine(exprs, &outer);
        let Split { rows, columns, .. } = split;
        let (term_guard, _) = combine(exprs, &inner);
        let groups = groups.filter(|it| {
            is_batched(it)
                || (rows | columns).contains(it.rows) && depth.iter().next() == Some(it.groups)
        });
        Some(Self {
            left,
            right,
            scale,
            guard,
            term_guard,
            is_zeroed,
            rows,
            columns,
            depth,
            groups,
        })
    }

    /// Whether it reads `array`, if at all, only as the whole of an operand.
    pub fn only_multiplies(&self, exprs: &Exprs, array: ArrayId) -> bool {
        let reads = |root: Expr| exprs.loads(&[root]).iter().any(|(read, _)| *read == array);
        let is_bare =
            |side| matches!(*exprs.node(side), Node::Load { array: own, .. } if own == array);
        !reads(self.scale)
            && !reads(self.guard)
            && [self.left, self.right].iter().all(|&it| is_bare(it) || !reads(it))
    }

    /// The same sums, as the transposed product.
    pub fn transposed(&self) -> Self {
        let Self { left, right, rows, columns, is_zeroed: [first, second], .. } = *self;
        let is_zeroed = [second, first];
        Self { left: right, right: left, rows: columns, columns: rows, is_zeroed, ..*self }
    }
}

/// The conditions under which a sum counts a term, and the factors of that term.
pub fn factors(exprs: &mut Exprs, sum: &Statement) -> Vec<Expr> {
    let mut parts = [exprs.conjuncts(sum.guard), factors_of(exprs, sum.value)].concat();
    // A product under a condition that the whole term has needs no test of its own.
    let mut at = 0;
    while at < parts.len().min(MOST_PARTS) {
        match *exprs.node(parts[at]) {
            Node::Select { condition, then, .. }
                if matches!(exprs.node(then), Node::Binary(BinaryOp::Mul, ..))
                    && exprs.kind(then) == Kind::Float
                    && exprs.conjuncts(condition).iter().all(|it| parts.contains(it)) =>
            {
                parts.remove(at);
                collect_factors(exprs, then, &mut parts);
            }
            _ => at += 1,
        }
    }
    parts
}

/// The conditions outside of which `value` is zero, and its factors.
pub fn factors_of(exprs: &mut Exprs, value: Expr) -> Vec<Expr> {
    let zero = exprs.float(0.0);
    let (mut parts, term) = exprs.peeled_of(value, zero);
    collect_factors(exprs, term, &mut parts);
    // A finite constant leaves a zero as it is.
    let may_spoil = |&at: &usize| {
        exprs.kind(parts[at]) == Kind::Float
            && !exprs.as_const(parts[at]).is_some_and(|it| it.float().is_finite())
    };
    if let [only] = Vec::from_iter((0..parts.len()).filter(may_spoil))[..]
        && parts[only] != term
    {
        let inner = factors_of(exprs, parts[only]);
        parts.splice(only..=only, inner);
    }
    parts
}

impl Exprs {
    /// The conditions outside of which `value` is `identity`, and what it is within them.
    fn peeled_of(&mut self, mut value: Expr, identity: Expr) -> (Vec<Expr>, Expr) {
        let mut conditions = Vec::new();
        while let Node::Select { condition, then, otherwise } = *self.node(value)
            && (then == identity || otherwise == identity)
        {
            let counts = if otherwise == identity { condition } else { self.not(condition) };
            conditions.extend(self.conjuncts(counts));
            value = if otherwise == identity { then } else { otherwise };
        }
        (conditions, value)
    }

    /// The conditions outside of which a fold by `op` has no term, and its term within them.
    pub fn peeled(&mut self, fold: &Statement, op: ReduceOp) -> (Vec<Expr>, Expr) {
        let identity = self.constant(op.identity(self.kind(fold.value)));
        let guards = self.conjuncts(fold.guard);
        let (conditions, term) = self.peeled_of(fold.value, identity);
        ([guards, conditions].concat(), term)
    }
}

/// Adds the factors of one flat product to `parts`. A quotient is one factor.
pub fn collect_factors(exprs: &mut Exprs, value: Expr, parts: &mut Vec<Expr>) {
    match *exprs.node(value) {
        _ if parts.len() >= MOST_PARTS => parts.push(value),
        Node::Binary(BinaryOp::Mul, a, b) => {
            [a, b].into_iter().for_each(|factor| collect_factors(exprs, factor, parts))
        }
        Node::Unary(UnaryOp::Neg, product) => {
            collect_factors(exprs, product, parts);
            parts.push(exprs.float(-1.0));
        }
        _ => parts.push(value),
    }
}

/// The conjunction of the conditions among `parts`, and the product of the rest.
pub fn combine(exprs: &mut Exprs, parts: &[Expr]) -> (Expr, Expr) {
    let (conditions, factors): (Vec<_>, Vec<_>) =
        parts.iter().partition(|&&part| exprs.kind(part) == Kind::Bool);
    let one = exprs.float(1.0);
    (
        exprs.all(conditions),
        factors.into_iter().fold(one, |product, factor| exprs.mul(product, factor)),
    )
}

/// One way to deal the parts out to two operands.
struct Split {
    left: Vec<Expr>,
    right: Vec<Expr>,
    rows: VarSet,
    columns: VarSet,
}

impl Split {
    /// The split in which only the left operand sees `row`, and only the right one `column`.
    fn new(exprs: &Exprs, parts: &[Expr], kept: VarSet, row: usize, column: usize) -> Option<Self> {
        let (mut right, others): (Vec<_>, Vec<_>) =
            parts.iter().partition(|&&part| exprs.vars(part).contains(column));
        let seen_right = exprs.vars_of(&right) & kept;
        let (mut left, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|&part| exprs.vars(part).contains(row));
        // A bf16 operand stays exact, if the other must be rounded anyway. In f16 the factor could take that out of range.
        let spares_right = is_bf16(exprs, &right) && !is_bf16(exprs, &left);
        for part in others {
            let fits = |side| (exprs.vars(part) & kept).without(side).is_empty();
            let spares = spares_right && exprs.kind(part) == Kind::Float;
            let goes_right = fits(seen_right) && !(spares && fits(exprs.vars_of(&left)));
            if goes_right { right.push(part) } else { left.push(part) }
        }
        let seen_left = exprs.vars_of(&left) & kept;
        let (rows, columns) = (seen_left.without(seen_right), seen_right.without(seen_left));
        // A condition that both operands can test zeroes both: either may be unwritten where it fails.
        let is_common = |part: &Expr| {
            exprs.kind(*part) == Kind::Bool && !exprs.vars(*part).meets(rows | columns)
        };
        let [from_left, from_right] =
            [&left, &right].map(|parts| Vec::from_iter(parts.iter().copied().filter(is_common)));
        left.extend(from_right);
        right.extend(from_left);
        (rows.contains(row) && columns.contains(column)).then_some(Self {
            left,
            right,
            rows,
            columns,
        })
    }
}

fn is_bf16(exprs: &Exprs, parts: &[Expr]) -> bool {
    let floats = Vec::from_iter(parts.iter().filter(|&&part| exprs.kind(part) == Kind::Float));
    matches!(floats[..], [&only] if exact_type(exprs, only) == DType::BF16)
}

/// A type that holds every value of `value` exactly.
pub fn exact_type(exprs: &Exprs, value: Expr) -> DType {
    match *exprs.node(value) {
        Node::Load { dtype, .. } | Node::Convert(dtype, _) => dtype,
        Node::Select { then, otherwise, .. }
            if exprs.as_const(otherwise).is_some_and(|constant| constant.float() == 0.0) =>
        {
            exact_type(exprs, then)
        }
        _ => exprs.precision(),
    }
}
