//! Compiles one operator ahead of time, forward and backward, for calls of any sizes.
//!
//! 1. `interface` finds what may vary between calls, and `witnesses` finds a few calls that the operator accepts.
//! 2. A `family` has the graphs of those, with each size and scalar as a function of the call. `probes` find how far
//!    a composite keeps to it.
//! 3. `variants` chooses the ranges of sizes to compile for, and each is `planned` as any program is.
//! 4. `entry` and `program` write the host's side as C, over the runtime in `runtime/`, and `objects` builds it all.

mod checks;
mod demand;
mod entry;
mod family;
mod interface;
mod objects;
mod planned;
mod probes;
mod program;
mod scalars;
mod settle;
mod special;
mod terms;
mod text;
mod trust;
mod variants;
mod widest;
mod witnesses;

pub use interface::{Axis, Input, Interface, Point, text_of};
pub use objects::{TYPES, hash, runtime_objects, runtime_version};
pub use text::quoted;

pub use crate::runtime::ahead::link;
pub use crate::tensor::traced::TypedCall;

use crate::base::{Result, side_by_side};
use crate::runtime::ahead::{ALIGNMENT, is_verbose};
use crate::tensor::traced::Source;
use family::{Family, Purpose};
use objects::Objects;
use planned::{Planned, targets};
use scalars::Rule;
use variants::{Ladder, Tier};

/// An operator at some types, ranks and static arguments, for one kind of device.
pub struct Exported {
    /// The C function that `runtime.h` describes as `optask_entry`.
    pub entry: String,
    /// Object files, by name.
    pub objects: Vec<(String, Vec<u8>)>,
    /// The extents of each output, and the bytes that a forward saves, as Python. `e` has the extents of all inputs.
    pub shapes: Vec<Vec<String>>,
    pub saved: String,
    /// The outputs that some backward reads, and those that have a backward of their own.
    pub read: Vec<usize>,
    pub alone: Vec<usize>,
    pub draws: bool,
    /// Whether `shapes` hold in every call.
    pub is_regular: bool,
    /// For each axis of the inputs, its extent if it can have no other.
    pub extents: Vec<Option<i64>>,
    /// Its widest ranges, in words.
    pub serves: String,
    /// What could not stay free, with its value.
    pub constants: Vec<String>,
}

/// Without `is_tuned`, it takes fewer compilations, and has less speed and fewer sizes.
pub fn export(interface: &Interface, is_for_gpu: bool, is_tuned: bool) -> Result<Exported> {
    targets(Tier::Widest, is_for_gpu)?
        .into_iter()
        .try_for_each(|target| target.check_compiler())?;
    let Ladder { general, variants, .. } = Ladder::of(interface, is_tuned, is_for_gpu)?;
    let outcomes = side_by_side(variants.iter(), None, |variant| Planned::of(variant, is_for_gpu));
    let (last_resort, mut planned) =
        (variants.iter().position(|it| it.tier == Tier::Widest), Vec::new());
    for (position, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Ok(variants) => planned.extend(variants),
            Err(error) if Some(position) == last_resort => return Err(error),
            // A later variant serves its calls, or they are refused.
            Err(error) if is_verbose()? => eprintln!("optask: a variant is left out: {error}"),
            Err(_) => {}
        }
    }
    planned.sort_by_cached_key(|it| !it.is_frugal());
    let (serves, mut objects) = (serves(interface, &general, &planned), Objects::default());
    let source = entry::write(interface, &general, &planned, &serves, &mut objects);
    let entry = format!("e{}", hash(&source));
    let objects = objects.build(&entry, &format!("#define {} {entry}\n{source}", entry::ENTRY))?;

    let parameters = Vec::from_iter(
        interface.variables.iter().map(|it| format!("e[{}]", interface.position(it.source))),
    );
    let python = |&size: &_| text::in_python(&general.fitter.exprs, size, &parameters);
    let saved = general.saved.iter().map(|(dtype, extents)| {
        let bytes = extents
            .iter()
            .fold(dtype.size().to_string(), |all, it| format!("{all} * {}", python(it)));
        format!("({bytes} + {}) // {ALIGNMENT} * {ALIGNMENT}", ALIGNMENT - 1)
    });
    let programs = || planned.iter().flat_map(|it| &it.family.programs);
    let outputs = || 0..interface.outputs.len();
    Ok(Exported {
        entry,
        objects,
        shapes: general
            .outputs
            .iter()
            .map(|extents| extents.iter().map(python).collect())
            .collect(),
        saved: saved.reduce(|all, one| format!("{all} + {one}")).unwrap_or("0".to_owned()),
        read: outputs()
            .filter(|&at| programs().any(|it| it.traced.leaves.contains(&Source::Output(at))))
            .collect(),
        alone: outputs()
            .filter(|&at| programs().any(|it| it.purpose == Purpose::Backward(Some(at))))
            .collect(),
        draws: programs().flat_map(|it| &it.rules).any(|it| matches!(it, Some(Rule::Key(_)))),
        constants: constants(interface, &general, &planned),
        is_regular: planned.iter().all(|it| has_shapes_of(&it.family, &general)),
        extents: general
            .inputs
            .iter()
            .flatten()
            .map(|&it| general.fitter.exprs.as_int(it))
            .collect(),
        serves,
    })
}

fn serves(interface: &Interface, general: &Family, planned: &[Planned]) -> String {
    let wide = planned.iter().filter(|it| {
        std::ptr::eq(&*it.family, general) && matches!(it.tier, Tier::Widest | Tier::Long)
    });
    let mut all = Vec::from_iter(wide.map(|variant| {
        let classes = interface
            .variables
            .iter()
            .zip(&variant.ranged.ranges().classes)
            .zip(&general.free.sizes);
        let limits = classes
            .filter(|it| *it.1)
            .map(|((it, class), _)| format!("{} <= {}", it.name, class.max));
        limits.reduce(|all, one| format!("{all}, {one}")).unwrap_or("one shape".to_owned())
    }));
    let mut seen = std::collections::BTreeSet::new();
    all.retain(|it| seen.insert(it.clone()));
    all.join("; or ")
}

/// Whether the outputs of `family` have the shapes that `general` would give them, as far as two of its calls show.
fn has_shapes_of(family: &Family, general: &Family) -> bool {
    let extents = |of: &Family, sizes: &[i64]| {
        Vec::from_iter(of.outputs.iter().flatten().map(|&it| of.fitter.exprs.evaluate(it, sizes)))
    };
    let ends = family.trust.sizes.iter().map(|it| it.max.min(it.min + 1000));
    let other = family.completed(&Point { sizes: ends.collect(), ..family.witness.clone() });
    [&family.witness, &other]
        .iter()
        .all(|it| extents(family, &it.sizes) == extents(general, &it.sizes))
}

fn constants(interface: &Interface, general: &Family, planned: &[Planned]) -> Vec<String> {
    let sizes = interface.variables.iter().zip(&general.sizes).filter(|it| !it.0.is_fixed);
    let sizes = sizes.filter_map(|(it, &size)| {
        Some(format!("{} = {}", it.name, general.fitter.exprs.as_int(size)?))
    });
    let numbers = (0..interface.numbers.len())
        .filter(|&at| planned.iter().all(|it| !it.family.free.numbers[at]))
        .map(|at| {
            format!(
                "{} = {}",
                interface.definition().arguments[interface.numbers[at]].name,
                text_of(general.witness.numbers[at])
            )
        });
    sizes.chain(numbers).collect()
}
