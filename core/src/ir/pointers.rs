//! Which buffer each pointer points into, and where.

use rustc_hash::FxHashMap;

use super::{Bounds, Function, Op, Stmt, Var, for_each_stmt};

/// How a pointer comes from a parameter or an allocation.
#[derive(Clone, Debug)]
pub struct Origin {
    pub root: Var,
    /// Its distance from the root in bytes is the sum of each index times its element size.
    pub steps: Vec<(Var, i64)>,
    /// The bytes of the root that it may reach.
    pub extent: std::ops::Range<i64>,
}

impl Origin {
    /// The least and greatest distance from the root, in bytes.
    pub fn reach(&self, bounds: &Bounds) -> (i64, i64) {
        self.steps.iter().fold((0, 0), |(least, most), &(index, size)| {
            let range = bounds.get(index);
            let (low, high) = (range.min.saturating_mul(size), range.max.saturating_mul(size));
            (low.saturating_add(least), high.saturating_add(most))
        })
    }

    /// A power of two that the distance is a multiple of, up to `limit`.
    pub fn alignment(&self, bounds: &Bounds, limit: usize) -> usize {
        let zeros =
            self.steps.iter().map(|&(index, size)| bounds.get(index).zeros + size.trailing_zeros());
        1 << zeros.fold(limit.trailing_zeros(), u32::min)
    }
}

/// The origin of each pointer of a function.
pub struct Pointers {
    origins: FxHashMap<Var, (Origin, i64)>,
}

impl Pointers {
    pub fn of(function: &Function) -> Self {
        let size = |pointer: Var| function.vars[pointer].ty.dtype().size() as i64;
        let whole =
            |root: Var, extent| (root, (Origin { root, steps: Vec::new(), extent }, size(root)));
        let params =
            function.params.iter().filter(|&&param| function.vars[param].ty.scope().is_some());
        let mut pointers =
            Self { origins: params.map(|&param| whole(param, i64::MIN..i64::MAX)).collect() };
        let mut bounds = None;
        for_each_stmt(&function.body, &mut |stmt| {
            let (var, origin) = match *stmt {
                Stmt::Alloc { pointer, len } => whole(pointer, 0..len as i64 * size(pointer)),
                Stmt::Let { var, op: Op::Offset { pointer, index } } => {
                    (var, (pointers.element(pointer, index), size(var)))
                }
                Stmt::Let { var, op: Op::View { pointer, len } } => {
                    let mut origin = pointers.get(pointer).clone();
                    let (least, most) =
                        origin.reach(bounds.get_or_insert_with(|| Bounds::of(function)));
                    let end = most.saturating_add(len as i64 * size(var));
                    origin.extent = least.max(origin.extent.start)..end.min(origin.extent.end);
                    (var, (origin, size(var)))
                }
                _ => return,
            };
            pointers.origins.insert(var, origin);
        });
        pointers
    }

    pub fn get(&self, pointer: Var) -> &Origin {
        &self.origins[&pointer].0
    }

    /// The buffer under `var`, if that is a pointer.
    pub fn root(&self, var: Var) -> Option<Var> {
        self.origins.get(&var).map(|(origin, _)| origin.root)
    }

    /// The origin of the address `index` elements past `pointer`.
    pub fn element(&self, pointer: Var, index: Var) -> Origin {
        let (mut origin, size) = self.origins[&pointer].clone();
        origin.steps.push((index, size));
        origin
    }
}
