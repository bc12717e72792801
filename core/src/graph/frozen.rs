//! A plain graph of operations: the key of a program, and the body of a loop.

use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Operation, Origin};
use crate::base::TensorType;

/// A value of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ValueId {
    Leaf(u32),
    Result { step: u32, result: u32 },
}

/// A value that is already computed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Leaf {
    pub ty: TensorType,
    /// Whether it is a launch parameter, and not a buffer.
    pub is_scalar: bool,
    /// Whether it is the value of a `Param` or a `State`, whose extents never vary.
    pub is_parameter: bool,
    /// Whether it is a `Param`'s, and likely to be the same in the next run.
    pub is_steady: bool,
}

impl Leaf {
    pub fn tensor(ty: TensorType) -> Self {
        Self { ty, is_scalar: false, is_parameter: false, is_steady: false }
    }
}

/// Whose fault it is when a step fails.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Blame {
    /// The application at this position of the snapshot, which may differ from run to run.
    Application(u32),
    /// An application inside a region.
    Origin(Origin),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Step {
    pub operation: Arc<Operation>,
    pub operands: SmallVec<[ValueId; 4]>,
    pub blame: Blame,
}

/// Everything that shapes a program, and nothing else.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Graph {
    pub leaves: Vec<Leaf>,
    /// Producers come first.
    pub steps: Vec<Step>,
    pub outputs: Vec<ValueId>,
    /// Pairs of an output and a leaf, of one type, where the output may take the leaf's buffer.
    pub overwrites: Vec<(usize, usize)>,
    /// Those of these leaves that may be overwritten even by a run that goes on to fail.
    pub disposable: Vec<usize>,
}

/// The operations fix all types and nearly always the wiring, so the rest is left to comparison.
impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.steps.iter().for_each(|step| step.operation.hash(state));
        self.outputs.hash(state);
    }
}

pub type Results = SmallVec<[ValueId; 2]>;

impl Graph {
    pub fn type_of(&self, id: ValueId) -> &TensorType {
        match id {
            ValueId::Leaf(leaf) => &self.leaves[leaf as usize].ty,
            ValueId::Result { step, result } => {
                &self.steps[step as usize].operation.results[result as usize]
            }
        }
    }

    pub fn results_of(&self, step: usize) -> Results {
        let count = self.steps[step].operation.results.len() as u32;
        (0..count).map(|result| ValueId::Result { step: step as u32, result }).collect()
    }

    pub fn producer(&self, id: ValueId) -> Option<&Step> {
        match id {
            ValueId::Leaf(_) => None,
            ValueId::Result { step, .. } => Some(&self.steps[step as usize]),
        }
    }

    /// The name of an operation, however deep, that runs Rust code or deals with other ranks.
    pub fn first_needing_host(&self) -> Option<&'static str> {
        self.steps.iter().map(|step| &step.operation).find_map(|operation| {
            match &operation.region {
                Some(region) => region.body.first_needing_host(),
                None => (operation.native.is_some() || operation.parallel.is_some())
                    .then_some(operation.name),
            }
        })
    }

    pub fn add_leaf(&mut self, leaf: Leaf) -> ValueId {
        self.leaves.push(leaf);
        ValueId::Leaf(self.leaves.len() as u32 - 1)
    }

    pub fn add_step(
        &mut self,
        operation: Arc<Operation>,
        operands: impl IntoIterator<Item = ValueId>,
        blame: Blame,
    ) -> Results {
        self.steps.push(Step { operation, operands: operands.into_iter().collect(), blame });
        self.results_of(self.steps.len() - 1)
    }

    /// A side table with one entry for each value.
    pub fn table<T>(&self, entry: impl Fn(ValueId) -> T) -> Table<T> {
        let results = |step| self.results_of(step).into_iter().map(&entry).collect();
        Table {
            leaves: (0..self.leaves.len() as u32).map(ValueId::Leaf).map(&entry).collect(),
            results: (0..self.steps.len()).map(results).collect(),
        }
    }

    pub(super) fn places(&self) -> Places {
        let (mut starts, mut count) = (Vec::with_capacity(self.steps.len() + 1), self.leaves.len());
        for step in &self.steps {
            starts.push(count);
            count += step.operation.results.len();
        }
        starts.push(count);
        Places { starts, count }
    }

    /// Which values `roots` are computed from, themselves included.
    pub fn ancestors(&self, roots: impl IntoIterator<Item = ValueId>) -> Table<bool> {
        let mut needed = self.table(|_| false);
        roots.into_iter().for_each(|root| needed[root] = true);
        for (position, step) in self.steps.iter().enumerate().rev() {
            if needed.results[position].contains(&true) {
                step.operands.iter().for_each(|&operand| needed[operand] = true);
            }
        }
        needed
    }
}

/// Numbers the leaves, and then the results of each step. A list in this order is one allocation, which
/// matters for what runs on every step of a training loop.
pub(super) struct Places {
    starts: Vec<usize>,
    pub count: usize,
}

impl Places {
    pub fn of(&self, id: ValueId) -> usize {
        match id {
            ValueId::Leaf(leaf) => leaf as usize,
            ValueId::Result { step, result } => self.starts[step as usize] + result as usize,
        }
    }

    pub fn of_results(&self, step: usize) -> Range<usize> {
        self.starts[step]..self.starts[step + 1]
    }
}

/// Something for each value of one graph.
pub struct Table<T> {
    pub leaves: Vec<T>,
    /// By step, and then by result.
    pub results: Vec<Vec<T>>,
}

impl<T> Table<T> {
    /// A table to which each step's results are pushed in turn.
    pub fn of_leaves(leaves: impl IntoIterator<Item = T>) -> Self {
        Self { leaves: leaves.into_iter().collect(), results: Vec::new() }
    }
}

impl<T> Index<ValueId> for Table<T> {
    type Output = T;

    fn index(&self, id: ValueId) -> &T {
        match id {
            ValueId::Leaf(leaf) => &self.leaves[leaf as usize],
            ValueId::Result { step, result } => &self.results[step as usize][result as usize],
        }
    }
}

impl<T> IndexMut<ValueId> for Table<T> {
    fn index_mut(&mut self, id: ValueId) -> &mut T {
        match id {
            ValueId::Leaf(leaf) => &mut self.leaves[leaf as usize],
            ValueId::Result { step, result } => &mut self.results[step as usize][result as usize],
        }
    }
}
