//! What fusion hands to planning: statements that run together.

use crate::base::DType;
use crate::index::{Action, ArrayId, Expr, Formula};

const LETTERS: &str = "ijklmnopqrstuvwxyzabcdefgh";

fn letters() -> impl Iterator<Item = &'static str> + Clone {
    (0..LETTERS.len()).map(|at| &LETTERS[at..=at])
}

/// An axis along which all statements of a kernel run together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SharedAxis {
    /// At the greatest sizes.
    pub extent: usize,
    /// Which of its own axes this is, for each statement. A reduction may fold over it.
    pub axes: Vec<usize>,
}

impl SharedAxis {
    /// The same axis, for only the statements at `positions`.
    pub fn among(&self, positions: &[usize]) -> Self {
        Self { extent: self.extent, axes: positions.iter().map(|&at| self.axes[at]).collect() }
    }

    /// Each axis of `domain` that has several points, for `statements` statements over that domain.
    pub fn all_of(domain: &[usize], statements: usize) -> Vec<Self> {
        let long = domain.iter().enumerate().filter(|&(_, &extent)| extent > 1);
        long.map(|(axis, &extent)| Self { extent, axes: vec![axis; statements] }).collect()
    }
}

/// Statements that run together, and nothing about the program around them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// Its inputs are read from memory, and its outputs are stored there. It has at most one
    /// check.
    pub formula: Formula,
    pub shared: Vec<SharedAxis>,
    /// Outputs that overwrite an input of the program, and that input if this kernel reads it.
    pub in_place: Vec<(ArrayId, Option<ArrayId>)>,
    /// The 16-bit type to which all of its products may round their operands.
    pub rounds_to: Option<DType>,
}

impl Kernel {
    /// What a plan calls it, as in `(x, gain) -> (y)`. It has no sizes, so a plan can serve several.
    pub fn signature(&self) -> String {
        let names = self.formula.names();
        let list = |arrays: &[ArrayId]| {
            Vec::from_iter(arrays.iter().map(|&array| names[array].as_str())).join(", ")
        };
        format!("({}) -> ({})", list(&self.formula.inputs), list(&self.formula.outputs))
    }

    /// Those of some shared axes.
    pub fn extents_of(&self, shared: &[usize]) -> Vec<Expr> {
        shared
            .iter()
            .map(|&it| self.formula.statements[0].axes[self.shared[it].axes[0]].extent)
            .collect()
    }

    /// The same kernel, with names that depend only on its structure.
    pub fn anonymous(&self) -> Self {
        let mut kernel = self.clone();
        let Formula { arrays, statements, .. } = &mut kernel.formula;
        arrays.ids().for_each(|array| arrays[array].name = "a".into());
        statements.iter_mut().flat_map(|it| &mut it.axes).for_each(|axis| axis.name = "");
        kernel.name_axes();
        kernel
    }

    /// Gives each shared axis one name in all statements, and each axis of a statement a name of its own. A plan
    /// refers to them.
    pub fn name_axes(&mut self) {
        let statements = &mut self.formula.statements;
        let written =
            Vec::from_iter(statements.iter().flat_map(|it| &it.axes).map(|axis| axis.name));
        let spare = letters().filter(|letter| !written.contains(letter)).chain(letters());
        let add = |taken: &mut Vec<&'static str>, wanted: Vec<&'static str>| {
            let is_free = |name: &&str| !name.is_empty() && !taken.contains(name);
            *taken
                .push_mut(wanted.into_iter().chain(spare.clone()).find(is_free).unwrap_or_default())
        };
        let mut shared = Vec::new();
        for axis in &self.shared {
            add(
                &mut shared,
                statements.iter().zip(&axis.axes).map(|(it, &at)| it.axes[at].name).collect(),
            );
        }
        for (place, statement) in statements.iter_mut().enumerate() {
            let mut taken = shared.clone();
            for (own, axis) in statement.axes.iter_mut().enumerate() {
                let position = self.shared.iter().position(|it| it.axes[place] == own);
                axis.name =
                    position.map_or_else(|| add(&mut taken, vec![axis.name]), |at| shared[at]);
            }
        }
    }

    /// A distinct name for each shared axis: the first that some statement gives it.
    pub fn axis_names(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for axis in &self.shared {
            let own = self.formula.statements.iter().zip(&axis.axes);
            let written = own.map(|(statement, &at)| statement.axes[at].name.to_owned());
            let spare = ('i'..='z').map(String::from).chain((0..).map(|at| format!("i{at}")));
            let is_free = |name: &String| !name.is_empty() && !names.contains(name);
            names.extend(written.chain(spare).find(is_free));
        }
        names
    }

    /// Checks that each tile of the shared axes can be taken through all statements by itself.
    pub fn verify(&self) -> Result<(), String> {
        let formula = &self.formula;
        formula.verify()?;
        for (position, axis) in self.shared.iter().enumerate() {
            for (statement, &own) in formula.statements.iter().zip(&axis.axes) {
                let name = &formula.arrays[statement.target].name;
                if formula.domain(statement).get(own) != Some(&axis.extent)
                    || self.extents_of(&[position]) != [statement.axes[own].extent]
                {
                    return Err(format!("`{name}` has no axis of {} to share", axis.extent));
                }
                if formula.sweep(statement, own).is_some() {
                    return Err(format!("`{name}` shares the axis along which it steps"));
                }
                for (array, indices) in formula.exprs.loads(&statement.roots()) {
                    let mut writers = formula.statements.iter().zip(&axis.axes);
                    let writer = writers.find(|(it, _)| {
                        it.target == array && it.action != Action::Recur && !it.is_walk()
                    });
                    let along = writer.map(|(_, &along)| indices.get(along));
                    if along
                        .is_some_and(|at| at.and_then(|&at| formula.exprs.as_var(at)) != Some(own))
                    {
                        let read = &formula.arrays[array].name;
                        return Err(format!("`{name}` reads `{read}` in other tiles"));
                    }
                }
            }
        }
        Ok(())
    }
}
