//! Loads [bundles](crate::emit::bundle), and fills their tables.
#![allow(unsafe_code)]

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::Cuda;
use super::command::{Action, Command};
use super::module::Module;
use super::state::LoadedBundle;
use crate::base::{Result, lock};
use crate::emit::bundle::{NAME, WORDS, heading};
use crate::runtime::bundles::Bundle;
use crate::runtime::platform::Source;
use crate::runtime::supply::first_that_serves;
use crate::task::native::Launch;

/// It stays loaded as long as some program has it.
pub fn load(cuda: &Cuda, Bundle { source, shared_bytes }: &Bundle) -> Result<Arc<LoadedBundle>> {
    if let Some(loaded) = lock(&cuda.bundles).get(source).and_then(Weak::upgrade) {
        return Ok(loaded);
    }
    let code = first_that_serves(cuda.kernels.supplies(), |it| it.code(Source::Generated(source)))?;
    let module = Module::load(cuda.stream, &code)?;
    let (function, shared_bytes) = (module.function(NAME, *shared_bytes)?, *shared_bytes);
    let loaded = Arc::new(LoadedBundle { function, shared_bytes, _module: module });
    let mut all = lock(&cuda.bundles);
    all.retain(|_, loaded| loaded.strong_count() > 0);
    all.insert(source.clone(), Arc::downgrade(&loaded));
    Ok(loaded)
}

/// As few commands as do all of `launches`, each of which comes with its position among the members.
///
/// # Safety
///
/// Each must be of that member of `bundle`, and none may use what another writes.
pub unsafe fn join(bundle: &LoadedBundle, mut launches: &[(usize, Command)]) -> Vec<Command> {
    let shape = |command: &Command| match command.action() {
        Action::Kernel(_, launch) => launch,
        Action::Multiply(_) | Action::Copy(_) => unreachable!("a member is a kernel"),
    };
    let mut commands = Vec::new();
    while let Some((_, first)) = launches.first() {
        let (mut words, mut blocks) = (1, 0);
        let fitting = launches.iter().take_while(|(_, command)| {
            (words, blocks) =
                (words + 1 + command.addresses().len(), blocks + shape(command).grid[0]);
            words <= WORDS && blocks <= i32::MAX as usize
        });
        let own;
        (own, launches) = launches.split_at(fitting.count());
        let (mut table, mut blocks) = (vec![own.len() as u64; 1 + own.len()], 0);
        for (position, (member, command)) in own.iter().enumerate() {
            table[1 + position] = heading(blocks as u32, *member as u16, table.len() as u16);
            table.extend(command.addresses());
            blocks += shape(command).grid[0];
        }
        table.resize(WORDS, 0);
        let launch =
            Launch { grid: [blocks, 1, 1], shared_bytes: bundle.shared_bytes, ..shape(first) };
        // SAFETY: the table is the bundle's one parameter, and has what each member takes.
        commands.push(unsafe {
            Command::new(Action::Kernel(bundle.function, launch), SmallVec::from_vec(table))
        });
    }
    commands
}
