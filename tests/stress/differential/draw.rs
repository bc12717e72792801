//! Draws programs: inputs, views, and formulas of each shape that the schedules treat apart.

use fastrand::Rng;
use optask::__private::BinaryOp::{Add, Div, Lt, Max, Min, Mul, Sub};
use optask::__private::UnaryOp::{Exp, Tanh};
use optask::__private::{Kind, ReduceOp, Reduction};
use optask::DType::{self, *};

use super::expressions::{Scope, binary, float, int, pick, unary};
use super::program::{Expr, Formula, Op, Program, Scatter, Source, Value, View};
use super::{chains, products, ranges};

/// Either side of the widths of vectors, warps and tiles.
pub const EXTENTS: [usize; 20] =
    [1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 32, 33, 64, 65, 130, 257, 1030];

/// The most [`work`] of any program but those that are drawn for their size.
pub const MOST_WORK: f64 = 2e6;

pub fn program(seed: u64) -> Program {
    let (program, mut rng) = (with_constant_extents(seed), Rng::with_seed(!seed));
    let mut named = [(); 4].map(|()| rng.usize(..4) > 0);
    let used = program.values.iter().flat_map(Value::extents);
    if let Some(longest) = used.max_by_key(|&extent| program.extents[extent]) {
        named[longest] = true;
    }
    let plans = rng.bool().then_some(seed);
    let tangents = pick(&mut rng, &[0, 0, 0, 0, 0, 0, 0b1, 0b1110, u8::MAX]);
    let mut program = Program { named, plans, tangents, ..program };
    match seed % 7 {
        3 => in_other_types(&mut program, || true),
        5 => in_other_types(&mut program, || rng.bool()),
        _ => {}
    }
    program
}

/// Gives the `chosen` floats the type f64, and the chosen bytes a sign.
fn in_other_types(program: &mut Program, mut chosen: impl FnMut() -> bool) {
    for position in 0..program.values.len() {
        let Value { dtype, ref source, .. } = program.values[position];
        program.values[position].dtype = match *source {
            Source::View(view, of) if view != View::Cast => program.values[of].dtype,
            _ if dtype.is_float() && chosen() => F64,
            _ if dtype == U8 && chosen() => I8,
            _ => dtype,
        };
    }
}

fn with_constant_extents(seed: u64) -> Program {
    let mut drawer = Drawer { rng: Rng::with_seed(seed), values: Vec::new() };
    if seed % 10 == 9 {
        return chains::program(drawer);
    }
    if seed % 20 == 2 {
        return ranges::program(drawer);
    }
    if seed % 10 == 4 {
        return products::large_program(drawer);
    }
    drawer.input(F32);
    for _ in 0..drawer.rng.usize(1..4) {
        let dtype =
            pick(&mut drawer.rng, &[F32, F32, F32, F32, F32, F32, F16, BF16, I32, I64, U8, Bool]);
        drawer.input(dtype);
    }
    let inputs = drawer.values.len();
    for _ in 0..drawer.rng.usize(1..6) {
        drawer.step();
    }
    let long = (seed % 10 == 7).then(|| drawer.long_sum());
    let Drawer { mut rng, values } = drawer;
    let mut results = vec![rng.usize(inputs..values.len()), values.len() - 1];
    results.retain(|&result| !values[result].is_private());
    results.dedup();
    let (differentiated, fused) = (rng.usize(..4) > 0, rng.usize(..8) > 0);
    let mut program =
        Program { fused, ..Program::new([0; 4], values, results, differentiated) }.pruned();

    // A few programs are large enough for several tiles, blocks and threads.
    let budget = pick(&mut rng, &[1e4, 3e4, 3e4, 1e5, 1e5, 3e5, MOST_WORK]);
    program.extents = [(); 4].map(|()| pick(&mut rng, &EXTENTS[4..]));
    program.extents[rng.usize(..4)] = pick(&mut rng, &EXTENTS);
    while work(&program) > budget && program.extents != [1; 4] {
        let extent = &mut program.extents[rng.usize(..4)];
        *extent = EXTENTS.into_iter().rfind(|smaller| smaller < extent).unwrap_or(1);
    }
    if let Some(long) = long {
        program.extents = [(); 4].map(|()| pick(&mut rng, &EXTENTS[..6]));
        let mut longer = program.clone();
        longer.extents[long] = pick(&mut rng, &[257, 300, 530]);
        return if work(&longer) <= MOST_WORK { longer } else { program };
    }
    if rng.usize(..40) == 0 {
        program.extents[rng.usize(..4)] = 0;
    }
    program
}

/// Roughly how many operations the forward takes.
pub fn work(program: &Program) -> f64 {
    fn cost(expr: &Expr, extents: &[usize]) -> f64 {
        let inner: f64 = expr.operands.iter().map(|operand| cost(operand, extents)).sum();
        1.0 + match expr.op {
            Op::Reduce(..) | Op::Sort(..) => match expr.operands[1].op {
                Op::Extent(extent) => inner * extents[extent] as f64,
                Op::Int(_) => inner * 4.0,
                _ => inner * *extents.iter().max().unwrap() as f64,
            },
            _ => inner,
        }
    }
    let points = |axes| program.shape(axes).iter().map(|&extent| extent as f64).product::<f64>();
    let of_value = |value| {
        let Value { axes, source, .. }: &Value = value;
        let Source::Formula(Formula { element, scatter, .. }) = source else {
            return 4.0 * points(axes);
        };
        let scattered = scatter.iter().map(|Scatter { axes, at, term, guard, .. }| {
            points(axes)
                * at.iter()
                    .chain([term, guard])
                    .map(|expr| cost(expr, &program.extents))
                    .sum::<f64>()
        });
        points(axes) * cost(element, &program.extents) + scattered.sum::<f64>()
    };
    program.values.iter().map(of_value).sum()
}

pub struct Drawer {
    pub rng: Rng,
    pub values: Vec<Value>,
}

pub fn plain(element: Expr) -> Formula {
    Formula {
        element,
        scatter: None,
        reversed: Vec::new(),
        coupled: false,
        joined: false,
        private: false,
    }
}

pub fn indices(all: impl IntoIterator<Item = usize>) -> Vec<Expr> {
    all.into_iter().map(|index| Op::Index(index).leaf()).collect()
}

impl Drawer {
    /// Often those of the latest value, or nearly so.
    fn axes(&mut self) -> Vec<usize> {
        let mut axes = self.values.last().map(|value| value.axes.clone()).unwrap_or_default();
        let (at, other) = (self.rng.usize(..axes.len().max(1)), self.rng.usize(..4));
        match self.rng.usize(..8) {
            0..=2 if !axes.is_empty() => {}
            3 if !axes.is_empty() => _ = axes.remove(at),
            4 | 5 if !axes.is_empty() => axes[at] = other,
            _ => {
                axes = vec![0, 1, 2, 3];
                self.rng.shuffle(&mut axes);
                axes.truncate(pick(&mut self.rng, &[1, 2, 2, 2, 3, 3, 4]));
            }
        }
        axes
    }

    pub fn scope(&mut self, axes: &[usize]) -> Scope<'_> {
        let indices = axes.iter().copied().map(Some).collect();
        Scope { rng: &mut self.rng, values: &self.values, indices }
    }

    pub fn push(&mut self, dtype: DType, axes: Vec<usize>, source: Source) -> usize {
        self.values.push(Value { dtype, axes, source });
        self.values.len() - 1
    }

    pub fn define(&mut self, dtype: DType, axes: Vec<usize>, formula: Formula) -> usize {
        let joined = self.rng.bool();
        self.push(dtype, axes, Source::Formula(Formula { joined, ..formula }))
    }

    fn input(&mut self, dtype: DType) -> usize {
        let (axes, seed) = (self.axes(), self.rng.u64(..1000));
        self.push(dtype, axes, Source::Input { seed })
    }

    fn step(&mut self) {
        let (axes, depth) = (self.axes(), self.rng.usize(1..4));
        let (dtype, formula) = match self.rng.usize(..23) {
            20..=22 if !axes.is_empty() => return self.partly_read(axes),
            0..=2 => return self.view(),
            3 | 4 => return self.product(),
            5 => return self.softmax(),
            18 | 19 => return self.selection(),
            6 => {
                self.product();
                self.softmax();
                return self.product();
            }
            7 | 8 => (F32, self.scatter(&axes)),
            9 | 10 if !axes.is_empty() => (F32, self.recurrence(&axes)),
            13 if !axes.is_empty() => (F32, self.recurrence_through_reduction(&axes)),
            11 => (I64, plain(self.scope(&axes).integer(depth))),
            12 => (Bool, plain(self.scope(&axes).condition(depth))),
            _ => (F32, plain(self.scope(&axes).float(depth))),
        };
        self.define(dtype, axes, formula);
    }

    /// Adds a recurrence or a scatter, and returns an extent that should be long enough for residues.
    fn long_sum(&mut self) -> usize {
        let mut axes = self.axes();
        axes.push(self.rng.usize(..4));
        axes.truncate(2);
        let formula = if self.rng.bool() { self.recurrence(&axes) } else { self.scatter(&axes) };
        let along = formula.scatter.as_ref().map_or(&axes, |scatter| &scatter.axes);
        let long = self.rng.choice(along).copied().unwrap_or(0);
        self.define(F32, axes, formula);
        long
    }

    fn view(&mut self) {
        let of = self.values.len() - 1 - self.rng.usize(..2);
        let of = of + usize::from(self.values[of].is_private());
        let Value { mut dtype, mut axes, .. } = self.values[of].clone();
        let axis = self.rng.usize(..axes.len().max(1));
        let along = [View::Move(axis), View::Flip(axis), View::Delay(axis), View::Fold(axis)];
        let view = match self.rng.usize(..7) {
            choice @ 0..4 if !axes.is_empty() => along[choice],
            4 => View::Reshape,
            5 if axes.len() < 4 => View::Broadcast,
            _ => View::Cast,
        };
        match view {
            View::Move(axis) => axes[axis..].rotate_left(1),
            View::Reshape => self.rng.shuffle(&mut axes),
            View::Broadcast => axes.insert(0, self.rng.usize(..4)),
            // A float that is cast to an integer could round either way.
            View::Cast if dtype.is_float() => dtype = pick(&mut self.rng, &[F32, F16, BF16]),
            View::Cast => dtype = pick(&mut self.rng, &[I32, I64, U8, Bool]),
            View::Flip(_) | View::Delay(_) | View::Fold(_) => {}
        }
        self.push(dtype, axes, Source::View(view, of));
    }

    pub fn latest_floats(&self) -> usize {
        self.values.iter().rposition(|value| value.dtype.is_float()).unwrap()
    }

    /// Takes the first places of the latest floats along one axis. Keys are coarse, so that rounding swaps none.
    fn selection(&mut self) {
        let (from, rng) = (self.latest_floats(), &mut self.rng);
        let mut axes = self.values[from].axes.clone();
        let Some(axis) = rng.choice(0..axes.len()) else { return };
        let (rank, size) = (axes.len(), Op::Extent(axes[axis]).leaf());
        let at = |index: Expr| {
            let mut all = indices(0..rank);
            all[axis] = index;
            Op::Read(from).of(all)
        };
        let key = Op::Convert(Kind::Int).of([binary(at(Op::Index(rank).leaf()), Mul, float(3.37))]);
        let key = if rng.bool() { Op::Convert(Kind::Float).of([key]) } else { key };
        let place = binary(Op::Index(axis).leaf(), Min, binary(size.clone(), Sub, int(1)));
        let element = at(Op::Sort(rng.bool(), rank).of([int(0), size, key, place]));
        axes[axis] = rng.usize(..4);
        self.define(F32, axes, plain(element));
    }

    /// Normalises the last axis of the latest floats, perhaps under a causal mask.
    fn softmax(&mut self) {
        let mut scores = self.latest_floats();
        let axes = self.values[scores].axes.clone();
        let Some((&last, rows)) = axes.split_last() else { return self.product() };
        let element = |value| Op::Read(value).of(indices(0..axes.len()));
        let of_row = |value| Op::Read(value).of(indices(0..rows.len()));
        let over_row = |reduction, value| {
            plain(Op::Reduce(reduction, rows.len()).of([
                int(0),
                Op::Extent(last).leaf(),
                element(value),
            ]))
        };
        if !rows.is_empty() && self.rng.bool() {
            let ahead = binary(Op::Index(rows.len() - 1).leaf(), Lt, Op::Index(rows.len()).leaf());
            let masked = Op::If.of([ahead, float(-1e4), element(scores)]);
            scores = self.define(F32, axes.clone(), plain(masked));
        }
        let top = self.define(F32, rows.to_vec(), over_row(Reduction::Max, scores));
        let weights = unary(Exp, binary(element(scores), Sub, of_row(top)));
        let weights = self.define(F32, axes.clone(), plain(weights));
        let total = self.define(F32, rows.to_vec(), over_row(Reduction::Sum, weights));
        self.define(F32, axes.clone(), plain(binary(element(weights), Div, of_row(total))));
    }

    fn scatter(&mut self, target: &[usize]) -> Formula {
        let element = if self.rng.bool() { float(0.0) } else { self.scope(target).float(1) };
        let axes = self.axes();
        let (mut scope, mut at) = (self.scope(&axes), Vec::new());
        for &extent in target {
            at.push(scope.inside(extent, &at.clone(), 1));
        }
        let term = scope.float(1);
        let fold = if scope.rng.bool() {
            Some(ReduceOp::Sum)
        } else {
            pick(scope.rng, &[Some(ReduceOp::Max), Some(ReduceOp::Min), None, None])
        };
        let guard =
            if scope.rng.usize(..3) == 0 { scope.condition(1) } else { Op::Bool(true).leaf() };
        Formula { scatter: Some(Scatter { axes, at, term, fold, guard }), ..plain(element) }
    }

    /// What it carries fades, or is only added to, so rounding does not build up.
    fn recurrence(&mut self, axes: &[usize]) -> Formula {
        let own = self.values.len();
        let reversed = Vec::from_iter((0..axes.len()).filter(|_| self.rng.usize(..3) == 0));
        let mut scope = self.scope(axes);
        let mut element = scope.float(1);
        let only_adds = scope.rng.usize(..3) == 0;
        for _ in 0..scope.rng.usize(1..3) {
            let (mut at, axis) = (indices(0..axes.len()), scope.rng.usize(..axes.len()));
            let towards = if reversed.contains(&axis) { Add } else { Sub };
            at[axis] = binary(at[axis].clone(), towards, int(pick(scope.rng, &[1, 1, 1, 2, 5])));
            let start = if scope.rng.bool() { float(0.0) } else { scope.float(0) };
            let mut carried = Op::Or.of([Op::Read(own).of(at), start]);
            if only_adds {
                element = binary(carried, Add, element);
                break;
            }
            if scope.rng.bool() {
                carried = unary(Tanh, carried);
            }
            let gate = binary(unary(Tanh, scope.read(Kind::Float, 0).unwrap()), Mul, float(0.45));
            element = binary(binary(gate, Mul, carried), Add, element);
        }
        Formula { reversed, coupled: self.rng.usize(..3) == 0, ..plain(element) }
    }

    /// It steps along its first axis, by a constant or by a range, and reads anywhere along the others.
    fn recurrence_through_reduction(&mut self, axes: &[usize]) -> Formula {
        let (own, rank, is_reversed) = (self.values.len(), axes.len(), self.rng.usize(..3) == 0);
        let mut scope = self.scope(axes);
        let (fed, step) = (scope.float(1), Op::Index(0).leaf());
        let by_range = rank == 1 || scope.rng.bool();
        let extent = axes[if by_range { 0 } else { scope.rng.usize(1..rank) }];
        let [start, end] = match (by_range, is_reversed) {
            (true, false) => [int(0), step.clone()],
            (true, true) => [binary(step.clone(), Add, int(1)), Op::Extent(extent).leaf()],
            (false, _) => [int(0), Op::Extent(extent).leaf()],
        };
        let back = int(pick(scope.rng, &[1, 1, 2, 5]));
        let mut at = vec![match by_range {
            true => Op::Index(rank).leaf(),
            false => binary(step.clone(), if is_reversed { Add } else { Sub }, back),
        }];
        scope.indices.push(Some(extent));
        for &axis in &axes[1..] {
            at.push(scope.inside(axis, &at.clone(), 0));
        }
        let carried = Op::Or.of([Op::Read(own).of(at), float(0.25)]);
        let term = binary(unary(Tanh, scope.float(0)), Mul, carried);
        let folded = match pick(scope.rng, &[Reduction::Sum, Reduction::Sum, Reduction::Max]) {
            Reduction::Sum => {
                let count = Op::Convert(Kind::Float).of([Op::Extent(extent).leaf()]);
                binary(Op::Reduce(Reduction::Sum, rank).of([start, end, term]), Div, count)
            }
            other => binary(Op::Reduce(other, rank).of([start, end, term]), Max, float(-0.7)),
        };
        let element = binary(binary(folded, Mul, float(0.45)), Add, fed);
        Formula {
            reversed: Vec::from_iter(is_reversed.then_some(0)),
            coupled: self.rng.bool(),
            ..plain(element)
        }
    }
}
