//! The estimates of a dry run's launches, as a list, a table and JSON.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use super::json::micros;
use super::trace::operator_names;
use super::{Estimate, KernelRecord, Records};
use crate::__private::side_by_side;
use crate::Result;

/// What a model expects of some launches on a GPU. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimates<'a> {
    /// In order of appearance. Native tasks and collectives are left out.
    pub launches: Vec<LaunchEstimate<'a>>,
}

/// All launches of the same code at the same sizes in one program, such as one in each layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaunchEstimate<'a> {
    /// The first of their tasks.
    pub kernel: &'a KernelRecord,
    /// How many there are, with every trip of a loop.
    pub count: usize,
    /// For one of them.
    pub estimate: &'a Estimate,
}

impl<'a> Estimates<'a> {
    pub(super) fn of(records: &'a Records) -> Result<Self> {
        let estimates = side_by_side(records.kernels.iter(), None, KernelRecord::estimate);
        let (mut launches, mut positions) = (Vec::new(), HashMap::new());
        for launch in &records.launches {
            let Some(estimate) = estimates[launch.kernel].clone()? else { continue };
            let kernel = &records.kernels[launch.kernel];
            let position = *positions.entry(std::ptr::from_ref(estimate)).or_insert_with(|| {
                launches.push(LaunchEstimate { kernel, count: 0, estimate });
                launches.len() - 1
            });
            launches[position].count += kernel.trips;
        }
        Ok(Self { launches })
    }

    /// Of all launches, one after another. It leaves out the host's work, and any wait for it.
    pub fn time(&self) -> Duration {
        self.launches.iter().map(LaunchEstimate::time).sum()
    }

    /// The sum of their rooflines. Fewer or leaner launches could take less.
    pub fn roofline(&self) -> Duration {
        self.launches.iter().map(|it| it.estimate.roofline.mul_f64(it.count as f64)).sum()
    }

    /// Whether NVRTC has said how many registers each kernel has.
    pub fn has_registers(&self) -> bool {
        self.launches.iter().filter_map(|it| it.estimate.occupancy).all(|it| it.registers.is_some())
    }

    /// A list with an object for each of [`launches`](Self::launches). Times are in microseconds.
    pub(crate) fn to_json(&self) -> Value {
        self.launches.iter().map(LaunchEstimate::to_json).collect()
    }
}

impl LaunchEstimate<'_> {
    pub(super) const HEADINGS: [&'static str; 12] = [
        "Count",
        "Est. us",
        "Roof us",
        "Limit",
        "MB",
        "GFLOP",
        "Blocks",
        "Threads",
        "Regs",
        "Spills",
        "Shared KB",
        "Occupancy",
    ];

    /// Of all of them.
    pub fn time(&self) -> Duration {
        self.estimate.time.mul_f64(self.count as f64)
    }

    /// Its task, its function and its operators.
    pub fn title(&self) -> String {
        let function = self.estimate.function.trim_start_matches("kernel").trim_start_matches('_');
        let function = if function.is_empty() || function == self.kernel.name {
            String::new()
        } else {
            format!(" {function}")
        };
        format!("{}{function}: {}", self.kernel.name, operator_names(&self.kernel.callers))
    }

    /// One under each heading.
    pub(super) fn cells(&self) -> Vec<String> {
        let it = self.estimate;
        let mut cells = vec![
            self.count.to_string(),
            format!("{:.1}", micros(it.time)),
            format!("{:.1}", micros(it.roofline)),
            it.limit.to_string(),
            format!("{:.2}", it.bytes as f64 / 1e6),
            format!("{:.2}", (it.product_operations + it.float_operations) as f64 / 1e9),
        ];
        if let Some(it) = it.occupancy {
            let [registers, spills] = it.registers.map_or(["?"; 2].map(str::to_owned), |count| {
                [count, it.spilled_bytes].map(|it| it.to_string())
            });
            cells.extend([it.blocks.to_string(), it.threads.to_string(), registers, spills]);
            cells.push(format!("{:.1}", it.shared_bytes as f64 / 1024.0));
            cells.push(format!("{} = {:.0}%", it.resident_blocks, 100.0 * it.share));
        }
        cells.resize(Self::HEADINGS.len(), String::new());
        cells
    }

    /// All of its figures, as `optask profile --json` and [`Capture::save_json`](super::Capture::save_json) have them.
    #[doc(hidden)]
    pub fn to_json(&self) -> Value {
        let it = self.estimate;
        let occupancy = it.occupancy.map(|it| {
            json!({
                "blocks": it.blocks,
                "threads": it.threads,
                "registers": it.registers,
                "spilled_bytes": it.registers.map(|_| it.spilled_bytes),
                "shared_bytes": it.shared_bytes,
                "resident_blocks": it.resident_blocks,
                "share": it.share,
            })
        });
        json!({
            "name": self.kernel.name,
            "function": it.function,
            "operators": operator_names(&self.kernel.callers),
            "count": self.count,
            "estimated_us": micros(it.time),
            "roofline_us": micros(it.roofline),
            "limit": it.limit.to_string(),
            "bytes": it.bytes,
            "read_bytes": it.read_bytes,
            "written_bytes": it.written_bytes,
            "sectors": it.sectors,
            "product_operations": it.product_operations,
            "float_operations": it.float_operations,
            "instructions": it.instructions,
            "barriers": it.barriers,
            "occupancy": occupancy,
        })
    }
}

impl fmt::Display for Estimates<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows =
            vec![(LaunchEstimate::HEADINGS.map(str::to_owned).to_vec(), "Launch".to_owned())];
        rows.extend(self.launches.iter().map(|it| (it.cells(), it.title())));
        let count = self.launches.iter().map(|it| it.count).sum::<usize>().to_string();
        let [time, roofline] =
            [self.time(), self.roofline()].map(|it| format!("{:.1}", micros(it)));
        rows.push((vec![count, time, roofline], "in all".to_owned()));
        let width =
            |column: usize| rows.iter().filter_map(|row| row.0.get(column)).map(String::len).max();
        let widths = Vec::from_iter((0..).map_while(width));
        for (cells, title) in &rows {
            cells
                .iter()
                .zip(&widths)
                .try_for_each(|(cell, width)| write!(f, "{cell:>width$}  "))?;
            writeln!(f, "{title}")?;
        }
        Ok(())
    }
}
