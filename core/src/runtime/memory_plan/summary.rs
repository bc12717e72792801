//! What a task is, for those who watch a program run.

use smallvec::SmallVec;

use crate::base::TensorType;
use crate::capture::Caller;
use crate::graph::{Blame, Snapshot};
use crate::index::{Action, ArrayId, Formula, Statement};
use crate::runtime::thunk::LaunchThunk;
use crate::runtime::unit::Unit;

/// The step for whose sake something is done.
#[derive(Clone, Copy, PartialEq)]
pub struct Maker {
    pub blame: Blame,
    /// How many times its operator was differentiated.
    order: usize,
}

impl Maker {
    pub(super) fn of(unit: &Unit<'_>, array: ArrayId) -> Self {
        let step = &unit.graph.steps[unit.fused.whole.provenance[array].step];
        Self { blame: step.blame, order: step.operation.order }
    }

    pub fn caller(self, snapshot: &Snapshot) -> Caller {
        snapshot.origin_of(self.blame).caller(self.order)
    }
}

pub struct TaskSummary {
    pub name: String,
    pub kernel: Option<usize>,
    makers: Vec<Maker>,
    amount: Amount,
}

/// How much a task does. Few runs are watched, so a kernel's is counted only then.
enum Amount {
    Bytes(usize),
    /// All of its kernel, at these sizes.
    Kernel(usize, SmallVec<[i64; 4]>),
}

impl TaskSummary {
    fn without_kernel(name: &str, maker: Maker, bytes: usize) -> Self {
        Self {
            name: name.to_owned(),
            kernel: None,
            makers: vec![maker],
            amount: Amount::Bytes(bytes),
        }
    }

    pub(super) fn of_copy(bytes: usize, maker: Maker) -> Self {
        Self::without_kernel("copy", maker, 2 * bytes)
    }

    /// Its bytes are those of its results.
    pub(super) fn of_collective(results: &[TensorType], maker: Maker) -> Self {
        Self::without_kernel("collective", maker, results.iter().map(TensorType::bytes).sum())
    }

    pub(super) fn of_wait(maker: Maker) -> Self {
        Self::without_kernel("wait for the ranks", maker, 0)
    }

    pub(super) fn of_native(formula: &Formula, maker: Maker) -> Self {
        let slots = formula.inputs.iter().chain(&formula.outputs);
        Self::without_kernel(
            "native task",
            maker,
            slots.map(|&slot| formula.type_of(slot).bytes()).sum(),
        )
    }

    /// The first invocation of a kernel is credited with all of its work.
    pub(super) fn of_launch(launch: &LaunchThunk, makers: Vec<Maker>) -> Self {
        let amount = match launch.invocation {
            0 => Amount::Kernel(launch.kernel, launch.sizes.clone()),
            _ => Amount::Bytes(0),
        };
        let name = format!("kernel {}.{}", launch.kernel, launch.invocation);
        Self { name, kernel: Some(launch.kernel), makers, amount }
    }

    /// Its arithmetic operations, with the points that a guard skips, and the least traffic that it could cause: each
    /// element that it uses, once. `formulas` has those of the program's kernels.
    pub fn operations_and_bytes(&self, formulas: &[Formula]) -> (u64, u64) {
        match self.amount {
            Amount::Bytes(bytes) => (0, bytes as u64),
            Amount::Kernel(kernel, ref sizes) => {
                let formula = &formulas[kernel];
                let each = formula.statements.iter().map(|it| operations(formula, it, sizes));
                (each.fold(0, u64::saturating_add), bytes(formula, sizes))
            }
        }
    }

    /// The operators that it works for, as the user knows them.
    pub fn callers(&self, snapshot: &Snapshot) -> Vec<Caller> {
        let mut callers = Vec::new();
        for caller in self.makers.iter().map(|maker| maker.caller(snapshot)) {
            if !callers.contains(&caller) {
                callers.push(caller);
            }
        }
        callers
    }
}

fn operations(formula: &Formula, statement: &Statement, sizes: &[i64]) -> u64 {
    let (exprs, all) =
        (&formula.exprs, formula.points_at(statement, 0..statement.axes.len(), sizes));
    let nodes =
        exprs.reachable(&[statement.value]).into_iter().filter(|&node| exprs.cost(node) > 0);
    let adds = matches!(statement.action, Action::Reduce(_) | Action::Scatter { .. });
    let each = nodes.map(|node| formula.points_at(statement, exprs.vars(node).iter(), sizes));
    each.fold(all * usize::from(adds), usize::saturating_add) as u64
}

fn bytes(formula: &Formula, sizes: &[i64]) -> u64 {
    let used = formula.used_bytes(sizes);
    formula.inputs.iter().chain(&formula.outputs).map(|&array| used[array]).sum::<usize>() as u64
}
