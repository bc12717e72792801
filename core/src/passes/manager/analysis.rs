//! Facts about a function, kept until a pass changes it.

use std::any::Any;
use std::sync::Arc;

use crate::ir::{Bounds, Divergence, Function, Pointers};

/// Something that is worked out from one function alone.
pub trait Analysis: Any + Send + Sync {
    fn compute(function: &Function) -> Self;
}

impl Analysis for Bounds {
    fn compute(function: &Function) -> Self {
        Self::of(function)
    }
}

impl Analysis for Divergence {
    fn compute(function: &Function) -> Self {
        Self::of(function)
    }
}

impl Analysis for Pointers {
    fn compute(function: &Function) -> Self {
        Self::of(function)
    }
}

/// The analyses of one function, at most one of each type.
#[derive(Default)]
pub(super) struct Analyses(Vec<Arc<dyn Any + Send + Sync>>);

impl Analyses {
    pub(super) fn get<A: Analysis>(&mut self, function: &Function) -> Arc<A> {
        self.0.iter().find_map(|cached| cached.clone().downcast().ok()).unwrap_or_else(|| {
            let analysis = Arc::new(A::compute(function));
            self.0.push(analysis.clone());
            analysis
        })
    }

    pub(super) fn invalidate(&mut self) {
        self.0.clear();
    }
}
