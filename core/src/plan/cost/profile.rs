//! What the cost model knows of one statement: its axes, its arithmetic, and how it moves through memory.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use smallvec::SmallVec;

use crate::base::Shape;
use crate::index::{
    Action, ArrayId, Carry, Contraction, Expr, Formula, Node, Statement, VarSet, exact_type,
    first_step, step_along, usual_stride, wide_parts,
};
use crate::plan::nest::Role;

/// One read or write.
#[derive(Clone)]
pub struct Access {
    pub array: ArrayId,
    pub elements: usize,
    /// The bytes of one element.
    pub size: usize,
    /// For each axis of the array, the statement's axis that runs along all of it, if one does.
    pub axes: SmallVec<[Option<usize>; 6]>,
    /// For each axis of the statement, how far the offset moves with it.
    pub steps: SmallVec<[i64; 6]>,
    /// The axes whose step is only a guess, and those on which it depends whether the element exists.
    pub irregular: VarSet,
    pub tested: VarSet,
    /// Pairs of axes where a step along the first may be a whole turn of the second, but not at every size.
    near_turns: Vec<[usize; 2]>,
    /// The axes that move it, by the length of their steps.
    order: SmallVec<[usize; 6]>,
}

/// What an access touches in one tile: runs of adjacent elements, gaps of less than a line included.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub runs: f64,
    pub run_bytes: f64,
}

impl Access {
    fn new(formula: &mut Formula, statement: &Statement, array: ArrayId, indices: &[Expr]) -> Self {
        let shape = formula.shape(array);
        let offset = match (indices, &shape[..]) {
            // A tile touches as much of its panels as it would of an operand that runs along the depth.
            (&[batch, panel, step, lane], &[batches, panels, depth, width])
                if formula.arrays[array].is_packed && array != statement.target =>
            {
                let order = [batches, panels, width, depth];
                formula.exprs.flatten(&[batch, panel, lane, step], &order)
            }
            _ => formula.exprs.flatten(indices, &formula.arrays[array].extents),
        };
        let inside = formula.inside(array, indices);
        let (exprs, mut irregular) = (&mut formula.exprs, VarSet::default());
        let steps = SmallVec::<[_; 6]>::from_iter((0..statement.axes.len()).map(|axis| {
            usual_stride(exprs, offset, axis).unwrap_or_else(|| {
                irregular = irregular | VarSet::of(axis);
                first_step(exprs, offset, axis).clamp(1, 1 << 56) as i64
            })
        }));
        let mut order =
            SmallVec::<[_; 6]>::from_iter((0..steps.len()).filter(|&it| steps[it] != 0));
        order.sort_by_key(|&axis| steps[axis].unsigned_abs());
        let mut near_turns = Vec::new();
        for pair in order.windows(2).filter(|_| exprs.is_symbolic(offset)).collect::<Vec<_>>() {
            let (inner, outer, extent) = (pair[0], pair[1], statement.axes[pair[0]].extent);
            let turn = step_along(exprs, offset, inner).map(|step| exprs.mul(step, extent));
            near_turns.extend((turn != step_along(exprs, offset, outer)).then_some([outer, inner]));
        }
        let along = |(&index, &extent)| {
            exprs.as_var(index).filter(|&it| statement.axes[it].extent == extent)
        };
        Self {
            array,
            elements: shape.iter().product(),
            size: formula.arrays[array].dtype.size(),
            axes: indices.iter().zip(&formula.arrays[array].extents).map(along).collect(),
            steps,
            irregular,
            tested: exprs.vars(inside),
            near_turns,
            order,
        }
    }

    pub fn bytes(&self) -> f64 {
        self.elements as f64 * self.size as f64
    }

    /// The array's axis along which the statement's `axis` runs.
    pub fn position_of(&self, axis: usize) -> Option<usize> {
        self.axes.iter().position(|&found| found == Some(axis))
    }

    /// Whether a step along `outer` is a whole turn of `inner`, which has `extent` points.
    pub fn continues(&self, outer: usize, inner: usize, extent: usize) -> bool {
        self.steps[inner].checked_mul(extent as i64) == Some(self.steps[outer])
            && !self.near_turns.contains(&[outer, inner])
            && !self.irregular.contains(outer)
            && !(self.irregular | self.tested).contains(inner)
    }

    /// In a tile with `lens` points along the statement's axes, for cache lines of `line` bytes.
    pub fn footprint(&self, lens: &[f64], line: f64) -> Footprint {
        let (size, mut span, mut run, mut runs) = (self.size as f64, 1.0, 1.0, 1.0f64);
        for &axis in &self.order {
            let (step, len) = (self.steps[axis].unsigned_abs() as f64, lens[axis]);
            let wider = span + (len - 1.0) * step;
            if runs == 1.0 && (step - span) * size < line {
                run = wider;
            } else if step < span && !self.irregular.contains(axis) {
                // Windows overlap.
                runs *= len.min(wider / span);
            } else {
                runs *= len;
            }
            span = wider;
        }
        let run = run.min(self.elements as f64);
        Footprint {
            runs: runs.min((self.elements as f64 / run).max(1.0)),
            run_bytes: (run * size).max(line),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Map,
    Reduction,
    Product,
    Recurrence,
    Scatter,
    Sort,
    /// An update, a check, a native task, a walk or a tally.
    Other,
}

/// One operand of a matrix product.
#[derive(Clone, Copy, Default, Hash)]
pub struct Factor {
    /// The simple operations that make one element.
    pub work: usize,
    /// The position of its largest read.
    pub read: Option<usize>,
    /// Whether it is an array of full precision as it lies in memory.
    pub is_plain: bool,
    pub is_16_bit: bool,
    /// Whether its read is of panels, which need no transposing.
    pub is_packed: bool,
}

pub struct Profile {
    pub kind: Kind,
    pub domain: Shape,
    pub roles: SmallVec<[Role; 6]>,
    /// The ordered axes along which vectors can run all the same.
    pub abreast: VarSet,
    /// Whether a GPU keeps its state in registers, and whether threads can then share its steps.
    pub is_scan: bool,
    pub is_regrouped: bool,
    /// The simple operations at each point. What varies along only some axes counts that much less.
    pub work: f64,
    /// Whether a mask hides much of the domain.
    pub is_masked: bool,
    /// A product over groups of rows skips all terms but one in so many.
    pub groups: usize,
    /// The folded axis along which it skips them.
    pub skipping: Option<usize>,
    /// Whether its last extent is known only at launch.
    pub has_open_rows: bool,
    /// The axes of an update that data cut short.
    pub limited: VarSet,
    pub reads: Vec<Access>,
    pub write: Access,
    /// The left and the right operand, if it is a product.
    pub factors: [Factor; 2],
    /// For each axis, another that can be counted with it as one longer loop.
    pub outer: SmallVec<[Option<usize>; 6]>,
    /// The same for statements that differ only in their arrays, and so cost the same.
    pub fingerprint: u64,
}

impl Profile {
    pub fn of(formula: &mut Formula, position: usize) -> Self {
        let product = Contraction::of(formula, position);
        Self::with_product(formula, position, product.as_ref())
    }

    /// `product` is what the statement is as a contraction.
    pub fn with_product(
        formula: &mut Formula,
        position: usize,
        product: Option<&Contraction>,
    ) -> Self {
        let statement = &formula.statements[position].clone();
        let (mut domain, roots) = (formula.domain(statement), statement.roots());
        if formula.arrays[statement.target].is_repair {
            domain[formula.rank(statement.target)..].fill(1);
        }
        let mut loads = formula.exprs.loads(&roots);
        loads.retain(|(array, _)| *array != statement.target);
        loads.extend(statement.needs_whole().iter().map(|&array| (array, SmallVec::new())));
        let reads = loads.iter().map(|(array, at)| Access::new(formula, statement, *array, at));
        let reads = Vec::from_iter(reads);
        let written = match &statement.action {
            Action::Scatter { indices, .. } | Action::Update { indices, .. } => indices.to_vec(),
            Action::Check(_) | Action::Await(_) | Action::Walk { .. } => Vec::new(),
            Action::Tally => formula.vars(&statement.axes),
            Action::Sort { .. } => {
                let rows = formula.vars(&statement.axes[..statement.axes.len() - 1]);
                [rows, vec![formula.exprs.int(0)]].concat()
            }
            _ => formula.vars(&formula.axes_of(statement.target)),
        };
        let write = Access::new(formula, statement, statement.target, &written);
        let roles = (0..domain.len()).map(|axis| role(formula, statement, product, axis));
        let roles = SmallVec::<[_; 6]>::from_iter(roles);
        let is_masked = product.is_some_and(|product| {
            let condition = formula.exprs.and(product.guard, product.term_guard);
            let wide = wide_parts(&mut formula.exprs, condition);
            !formula.exprs.is(wide, true)
        });

        let (exprs, points) = (&formula.exprs, formula.points(statement).max(1) as f64);
        let share = |node| formula.points_of(statement, exprs.vars(node)) as f64 / points;
        let nodes = exprs.reachable(&roots).into_iter().filter(|&node| exprs.cost(node) > 0);
        let work = nodes.map(|node| exprs.cost(node) as f64 * share(node)).sum::<f64>();
        let factor = |value: Expr| {
            let own = exprs.loads(&[value]);
            let read = (0..loads.len()).filter(|&at| own.contains(&loads[at]));
            let read = read.max_by_key(|&at| reads[at].elements);
            let is_regular = |at: usize| (reads[at].irregular | reads[at].tested).is_empty();
            Factor {
                work: exprs.work(&[value]),
                read,
                is_plain: exprs.is_full_load(value) && read.is_some_and(is_regular),
                is_packed: read.is_some_and(|at| formula.arrays[reads[at].array].is_packed),
                is_16_bit: exact_type(exprs, value).size() == 2,
            }
        };
        let factors = product.map_or_else(Default::default, |it| [it.left, it.right].map(factor));
        let outer = (0..domain.len()).map(|inner| {
            let continues = |outer| {
                reads.iter().chain([&write]).all(|it| it.continues(outer, inner, domain[inner]))
            };
            (0..inner).rfind(|&outer| {
                domain[outer] > 1 && roles[outer] == roles[inner] && continues(outer)
            })
        });
        let groups = product.and_then(|it| it.groups).map_or(1, |it| domain[it.groups]);
        let skipping = product.and_then(|it| {
            [it.groups?.groups, it.groups?.rows].into_iter().find(|&axis| it.depth.contains(axis))
        });
        let (outer, kind) = (outer.collect(), kind(statement, product));

        let has_open_rows =
            statement.axes.last().is_some_and(|axis| exprs.is_symbolic(axis.extent));

        let limited = match (&statement.action, exprs.node(statement.value)) {
            (Action::Update { .. }, &Node::Select { condition, .. }) => {
                let mut tests = exprs.conjuncts(condition);
                tests.retain(|&test| exprs.reads_memory(test));
                exprs.vars_of(&tests)
            }
            _ => VarSet::default(),
        };

        let (abreast, mut hasher) = (formula.abreast(statement), FxHasher::default());
        (kind, &domain, &roles, abreast, work.to_bits(), is_masked, groups, has_open_rows, factors)
            .hash(&mut hasher);
        let carry = formula.carry_of(statement);
        let (is_scan, is_regrouped) =
            (carry.is_some(), carry.is_some_and(|it| it != Carry::InOrder));
        (limited, is_scan, is_regrouped).hash(&mut hasher);
        for access in reads.iter().chain([&write]) {
            (
                access.elements,
                access.size,
                &access.steps,
                access.irregular,
                access.tested,
                &access.near_turns,
            )
                .hash(&mut hasher);
        }
        let fingerprint = hasher.finish();
        Self {
            kind,
            domain,
            roles,
            abreast,
            is_scan,
            is_regrouped,
            work,
            is_masked,
            groups,
            skipping,
            has_open_rows,
            limited,
            reads,
            write,
            factors,
            outer,
            fingerprint,
        }
    }

    pub fn points(&self) -> usize {
        self.domain.iter().product()
    }

    /// How many different places `access` is evaluated at. With a window that is more than its array has.
    pub fn places(&self, access: &Access) -> usize {
        access
            .steps
            .iter()
            .zip(&self.domain)
            .filter(|(step, _)| **step != 0)
            .map(|(_, extent)| extent)
            .product()
    }

    /// Whether it reads some element from several places, as a convolution does.
    pub fn has_windows(&self) -> bool {
        self.reads.iter().any(|read| self.places(read) > read.elements)
    }

    /// The reads, and then the write.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> + Clone {
        self.reads.iter().chain([&self.write])
    }

    /// The points along the axes that have `role`, of a tile with `lens` points along each axis.
    pub fn along(&self, lens: &[f64], role: Role) -> f64 {
        lens.iter().zip(&self.roles).filter(|&(_, &own)| own == role).map(|(len, _)| len).product()
    }
}

fn kind(statement: &Statement, product: Option<&Contraction>) -> Kind {
    match statement.action {
        Action::Define => Kind::Map,
        Action::Reduce(_) if product.is_some() => Kind::Product,
        Action::Reduce(_) => Kind::Reduction,
        Action::Recur => Kind::Recurrence,
        Action::Scatter { .. } => Kind::Scatter,
        Action::Sort { .. } => Kind::Sort,
        Action::Update { .. }
        | Action::Check(_)
        | Action::Await(_)
        | Action::Walk { .. }
        | Action::Tally => Kind::Other,
    }
}

fn role(
    formula: &Formula,
    statement: &Statement,
    product: Option<&Contraction>,
    axis: usize,
) -> Role {
    let is_index =
        |indices: &[Expr]| indices.iter().any(|&it| formula.exprs.as_var(it) == Some(axis));
    match (&statement.action, product) {
        (Action::Reduce(_), _) if axis >= formula.rank(statement.target) => Role::Folded,
        (_, Some(product)) if product.rows.contains(axis) => Role::Row,
        (_, Some(product)) if product.columns.contains(axis) => Role::Column,
        (_, Some(_)) => Role::Batch,
        (Action::Scatter { indices, .. }, _) if !is_index(indices) => Role::Ordered,
        (Action::Recur, _) if formula.sweep(statement, axis).is_some() => Role::Ordered,
        (Action::Sort { .. }, _) if axis + 1 == statement.axes.len() => Role::Ordered,
        (Action::Tally, _) if axis == 0 => Role::Ordered,
        _ => Role::Kept,
    }
}
