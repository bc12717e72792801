//! Finds further axes along which some of a kernel's statements can run together.

use super::parts::Part;
use crate::index::{Expr, Formula};
use crate::plan::kernel::SharedAxis;
use crate::plan::tiling::MOST_DIMS;

/// One statement of a part reads another. Both are places in the part.
struct Flow {
    writer: usize,
    reader: usize,
    indices: Vec<Expr>,
}

impl Part {
    /// Also shares each axis that its `results` all keep or all fold, and
    /// that every other statement keeps.
    pub fn line_up(&mut self, formula: &Formula, results: &[usize]) {
        let mut flows = Vec::new();
        for (reader, &at) in self.statements.iter().enumerate() {
            for (array, indices) in formula.exprs.loads(&formula.statements[at].roots()) {
                let writer =
                    self.statements.iter().position(|&it| formula.statements[it].target == array);
                flows.extend(writer.map(|writer| Flow {
                    writer,
                    reader,
                    indices: indices.to_vec(),
                }));
            }
        }
        let Some(&first) = self.statements.first() else { return };
        for extent in formula.extents(formula.statements[first].target) {
            if formula.exprs.most(extent) <= 1 || self.shared.len() >= MOST_DIMS {
                continue;
            }
            let lining = Lining { part: self, formula, flows: &flows, results, extent };
            if let Some(axes) = lining.complete() {
                self.shared.push(SharedAxis { extent: formula.exprs.most(extent), axes });
            }
        }
    }
}

struct Lining<'a> {
    part: &'a Part,
    formula: &'a Formula,
    flows: &'a [Flow],
    results: &'a [usize],
    extent: Expr,
}

impl Lining<'_> {
    /// An axis for each statement. Those that no flow joins choose apart.
    fn complete(&self) -> Option<Vec<usize>> {
        let mut axes = vec![None; self.part.statements.len()];
        while let Some(place) = axes.iter().position(Option::is_none) {
            let count = self.formula.statements[self.part.statements[place]].axes.len();
            axes = (0..count).find_map(|axis| self.spread(axes.clone(), place, axis))?;
        }
        axes.into_iter().collect()
    }

    /// `axes`, with all that follows from giving the statement at `place` this one.
    fn spread(
        &self,
        mut axes: Vec<Option<usize>>,
        place: usize,
        axis: usize,
    ) -> Option<Vec<Option<usize>>> {
        let (exprs, mut pending) = (&self.formula.exprs, vec![(place, axis)]);
        while let Some((place, axis)) = pending.pop() {
            match axes[place].replace(axis) {
                Some(known) if known == axis => continue,
                None if self.is_free(place, axis) => {}
                _ => return None,
            }
            for &Flow { writer, reader, ref indices } in self.flows {
                if writer == place {
                    pending.push((reader, exprs.as_var(*indices.get(axis)?)?));
                } else if reader == place {
                    let along = indices.iter().position(|&index| exprs.as_var(index) == Some(axis));
                    pending.push((writer, along?));
                }
            }
        }
        let mut folding = Vec::new();
        for (&at, axis) in self.part.statements.iter().zip(&axes) {
            let Some(axis) = *axis else { continue };
            let folds = axis >= self.formula.rank(self.formula.statements[at].target);
            match self.results.contains(&at) {
                true => folding.push(folds),
                false if folds => return None,
                false => {}
            }
        }
        folding.is_sorted_by(|a, b| a == b).then_some(axes)
    }

    fn is_free(&self, place: usize, axis: usize) -> bool {
        self.formula.statements[self.part.statements[place]].axes[axis].extent == self.extent
            && self.part.shared.iter().all(|shared| shared.axes[place] != axis)
    }
}
