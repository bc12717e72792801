//! The operators of ONNX, by family.
//!
//! Each family has a table of rows. A row's function reads a node's attributes when the file loads, and gives the
//! kernel that each call runs.

/// Defines formulas that make each element of `y` from those of their inputs, which broadcast.
macro_rules! maps {
    ($(
        $name:ident($($input:ident $(: $rule:ident)?),+ $(; $($argument:ident: $ty:ident),+)?) $(-> $result:ident)? {
            $($body:tt)*
        }
    )*) => {$(
        #[op_task(unregistered, forward { y[..] = { $($body)* }; })]
        pub(super) struct $name {
            $(#[input([..], broadcast $(, $rule)?)] $input: Tensor,)+
            #[output([..] $(, $result)?)]
            y: Tensor,
            $($(#[arg] $argument: $ty,)+)?
        }
    )*};
}

mod activations;
mod arithmetic;
mod attention;
mod blocks;
mod control;
mod convolutions;
mod foreign;
mod functions;
mod gathers;
mod generators;
mod logic;
mod losses;
mod norms;
mod padding;
mod pools;
mod prelude;
mod products;
mod quantisation;
mod recurrent;
mod reductions;
mod regions;
mod resize;
mod running;
mod sampling;
mod scatters;
mod searches;
mod shapes;
mod signals;
mod slices;
mod states;
mod windows;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use foreign::foreign;

use crate::import::Node;
use crate::run::Kernel;

/// One operator, from the opset `since` until its next row.
pub struct Row {
    name: &'static str,
    since: i64,
    /// Its inputs and outputs, in the notation of `import/signature.rs`.
    pub signature: &'static str,
    pub build: fn(&mut Node<'_, '_>) -> Kernel,
}

const FAMILIES: &[&[Row]] = &[
    activations::ROWS,
    arithmetic::ROWS,
    attention::ROWS,
    blocks::ROWS,
    control::ROWS,
    convolutions::ROWS,
    functions::ROWS,
    gathers::ROWS,
    generators::ROWS,
    logic::ROWS,
    losses::ROWS,
    norms::ROWS,
    padding::ROWS,
    pools::ROWS,
    products::ROWS,
    quantisation::ROWS,
    recurrent::ROWS,
    reductions::ROWS,
    regions::ROWS,
    resize::ROWS,
    running::ROWS,
    sampling::ROWS,
    scatters::ROWS,
    searches::ROWS,
    shapes::ROWS,
    signals::ROWS,
    slices::ROWS,
    states::ROWS,
];

/// The rows of an operator of the default domain.
fn versions(name: &str) -> &'static [&'static Row] {
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Row>>> = LazyLock::new(|| {
        let mut rows = HashMap::<_, Vec<_>>::new();
        FAMILIES
            .iter()
            .copied()
            .flatten()
            .for_each(|row| rows.entry(row.name).or_default().push(row));
        rows
    });
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

pub fn find(name: &str, opset: Option<i64>) -> Option<&'static Row> {
    versions(name)
        .iter()
        .copied()
        .filter(|row| Some(row.since) <= opset)
        .max_by_key(|row| row.since)
}
