//! Prints a *bundle*: a CUDA kernel that does many launches of some others, its *members*, at once.
//!
//! Its one parameter is a table of words. The first has the count of launches, and a [heading] for each follows. The
//! rest are their arguments.

use super::prelude::Prelude;
use super::statement::Printer;
use crate::ir::{Function, Target};

pub const NAME: &str = "bundle";

/// As many as fit the 4 KB that every driver allows for parameters.
pub const WORDS: usize = 512;

/// The word for a launch of `member` that starts at `first_block`, and whose arguments start at the word `arguments`.
pub fn heading(first_block: u32, member: u16, arguments: u16) -> u64 {
    u64::from(first_block) | u64::from(member) << 32 | u64::from(arguments) << 48
}

/// `members` are lowered kernels that call nothing, and whose blocks have the same threads.
pub fn source(members: &[&Function]) -> String {
    let (mut prelude, mut definitions, mut cases) =
        (Prelude::new(Target::Cuda), String::new(), String::new());
    for (position, &member) in members.iter().enumerate() {
        let member = Function { name: format!("member_{position}"), ..member.clone() };
        let mut printer = Printer::new(&member, Target::Cuda, &mut prelude);
        printer.is_member = true;
        let arguments = String::from_iter(member.params.iter().enumerate().map(|(at, &param)| {
            let (ty, word) = (printer.type_prefix(param), format!("table.words[first + {at}]"));
            match member.vars[param].ty.scope() {
                Some(_) => format!("({ty})__cvta_global_to_generic({word}), "),
                None => format!("({}){word}, ", ty.trim_end()),
            }
        }));
        cases += &format!("    case {position}: {}({arguments}block); break;\n", member.name);
        definitions += &format!("\n{}", printer.definition());
    }
    let threads = members[0].launch.map_or(1, |launch| launch.thread_count());
    format!(
        "{}{definitions}
struct launches {{ unsigned long long words[{WORDS}]; }};

extern \"C\" __global__ void __launch_bounds__({threads}, 1) {NAME}(const __grid_constant__ launches table) {{
  int low = 1, high = (int)table.words[0];
  while (low < high) {{
    int middle = (low + high + 1) / 2;
    if ((unsigned)table.words[middle] <= blockIdx.x) low = middle; else high = middle - 1;
  }}
  unsigned long long heading = table.words[low];
  int block = blockIdx.x - (unsigned)heading, first = (int)(heading >> 48);
  switch ((int)(heading >> 32) & 0xffff) {{
{cases}  }}
}}
",
        prelude.into_text()
    )
}
