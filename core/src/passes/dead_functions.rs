//! Removes the functions that no kernel reaches.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ModuleContext, Outcome};
use crate::base::Result;
use crate::ir::{Function, Module, Stmt, for_each_stmt};

pub(super) fn run(module: &mut Module, _: &mut ModuleContext) -> Result<Outcome> {
    let (mut pending, callable): (Vec<&Function>, Vec<&Function>) =
        module.functions.iter().partition(|function| function.launch.is_some());
    let mut unreached: FxHashMap<&str, &Function> =
        callable.into_iter().map(|function| (function.name.as_str(), function)).collect();
    while let Some(function) = pending.pop().filter(|_| !unreached.is_empty()) {
        for_each_stmt(&function.body, &mut |stmt| {
            if let Stmt::Call { function: callee, .. } = stmt {
                pending.extend(unreached.remove(callee.as_str()));
            }
        });
    }
    let dead: FxHashSet<String> = unreached.into_keys().map(str::to_owned).collect();
    module.functions.retain(|function| !dead.contains(&function.name));
    Ok(Outcome::changed_if(!dead.is_empty()))
}
