//! A whole graph as one formula, and the steps that change it.

use rustc_hash::FxHashMap;

use crate::base::{DType, IdVec};
use crate::index::{ArrayId, Formula, Statement};
use crate::plan::SharedAxis;
use crate::plan::cost::model::Model;

/// What an array's statement does not say about it.
#[derive(Clone, Copy, Default)]
pub struct Provenance {
    /// The step of the graph that is named for it in errors and profiles. No rule looks at it.
    pub step: usize,
    /// 0 in a forward, 1 in its backward, and so on.
    pub order: usize,
    /// The array of a lower order whose statement it repeats.
    pub original: Option<ArrayId>,
    /// The 16-bit type of all float tensors of its operator, if they have one. The operator is then
    /// only that accurate, so its products may round their operands to it.
    pub rounds_to: Option<DType>,
    /// Whether its floats are computed in f64.
    pub is_double: bool,
    /// If it is one slice of a vast array, a number that only the statements of that slice have. Otherwise 0.
    pub slice: usize,
    /// Whether it is for one run of a long axis, or one tile of a convolution. To fuse it with what joins those would
    /// undo their sharing out.
    pub is_run: bool,
    /// Whether it is one of the products that a sum was taken apart into. No second sum is multiplied out in it.
    pub is_term: bool,
    /// Whether it is an input that is a [steady](crate::graph::Leaf::is_steady) weight.
    pub is_steady: bool,
    /// Whether it is a copy of such a weight, which has a kernel of its own and is kept from run to run.
    pub is_kept: bool,
}

impl Provenance {
    pub fn precision(self) -> DType {
        if self.is_double { DType::F64 } else { DType::F32 }
    }
}

/// A step of the graph that a hand-written task computes. Nothing fuses with it.
#[derive(Clone)]
pub struct NativeStep {
    pub step: usize,
    pub operands: Vec<ArrayId>,
    pub results: Vec<ArrayId>,
}

/// The statements of a kernel that [walks](crate::index::Action::Walk). They mean nothing apart, so until the
/// other kernels are settled, a token stands for them as for a native task.
pub struct Pass {
    pub statements: Vec<Statement>,
    pub shared: Vec<SharedAxis>,
}

pub struct Whole {
    /// Its inputs are the graph's leaves, and its outputs the graph's.
    pub formula: Formula,
    pub provenance: IdVec<ArrayId, Provenance>,
    /// Each native task, by the token that stands for it among the statements.
    pub natives: FxHashMap<ArrayId, NativeStep>,
    pub passes: FxHashMap<ArrayId, Pass>,
}

/// A named change to a formula that keeps its results.
pub type Rule = (&'static str, fn(&mut Whole, &Model));

impl Whole {
    /// A formula by itself. The statements from `backward` on are of order 1.
    pub fn of(formula: Formula, backward: usize) -> Self {
        let is_double = formula.precision() == DType::F64;
        let mut provenance =
            formula.arrays.map(|_| Provenance { is_double, ..Provenance::default() });
        formula.statements.iter().skip(backward).for_each(|it| provenance[it.target].order = 1);
        Self { formula, provenance, natives: FxHashMap::default(), passes: FxHashMap::default() }
    }

    /// Applies `rules` in order. Debug builds verify the formula after each.
    pub fn apply(&mut self, rules: &[Rule], model: &Model) {
        for (name, rule) in rules {
            rule(self, model);
            self.assert_valid(name);
        }
    }

    pub fn assert_valid(&self, after: &str) {
        if cfg!(debug_assertions)
            && let Err(fault) = self.formula.verify()
        {
            panic!("after `{after}`, {fault}");
        }
    }
}

/// Gives the arrays that were just added to `formula` the provenance of the one that they serve.
pub fn inherit(provenance: &mut IdVec<ArrayId, Provenance>, formula: &Formula, served: ArrayId) {
    while provenance.len() < formula.arrays.len() {
        provenance.push(Provenance { is_steady: false, is_kept: false, ..provenance[served] });
    }
}
