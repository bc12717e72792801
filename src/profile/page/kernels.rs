//! Lists kernels by their time, each with its operators and its code.

use std::collections::HashMap;
use std::time::Duration;

use super::text::{escaped, share, time};
use crate::profile::limits::Limits;
use crate::profile::trace::operator_names;
use crate::profile::{Caller, KernelRecord, Records};

/// All launches of the same code for the same operators, such as one in each layer.
struct Row<'a> {
    kernel: &'a KernelRecord,
    callers: Vec<&'a Caller>,
    launches: u32,
    time: Duration,
}

fn rows(records: &Records) -> Vec<Row<'_>> {
    let (mut rows, mut positions) = (Vec::new(), HashMap::new());
    let row_of_kernel = Vec::from_iter(records.kernels.iter().map(|kernel| {
        let key = (&kernel.name, kernel.formula(), kernel.bytes, operator_names(&kernel.callers));
        let position = *positions.entry(key).or_insert_with(|| {
            rows.push(Row { kernel, callers: Vec::new(), launches: 0, time: Duration::ZERO });
            rows.len() - 1
        });
        for caller in &kernel.callers {
            let callers = &mut rows[position].callers;
            callers.extend(Some(caller).filter(|caller| !callers.contains(caller)));
        }
        position
    }));
    for launch in &records.launches {
        let row = &mut rows[row_of_kernel[launch.kernel]];
        (row.launches, row.time) = (row.launches + 1, row.time + launch.duration);
    }
    rows.retain(|row| row.launches > 0);
    rows.sort_by_key(|row| std::cmp::Reverse((row.time, row.kernel.operations)));
    rows
}

pub fn list(records: &Records, limits: Option<Limits>) -> String {
    let rows = rows(records);
    if rows.is_empty() {
        return "<p>No kernel ran.</p>".to_owned();
    }
    let total: Duration = rows.iter().map(|row| row.time).sum();
    let (note, headings) = match limits {
        Some(limits) => (
            format!(
                "On {}, an f32 matrix product reaches {:.0} GFLOP/s and a copy {:.1} GB/s. A kernel's \
                 limit is the tighter of the two; data in cache, or points that it skips, can take it \
                 past 100%.",
                limits.device,
                limits.operations_per_second / 1e9,
                limits.bytes_per_second / 1e9
            ),
            ["Time", "Share", "GFLOP/s", "GB/s", "Of limit"],
        ),
        None => ("Nothing ran, so there are no times.".to_owned(), ["", "", "GFLOP", "GB", ""]),
    };
    let headings = cells(headings.map(str::to_owned));
    let rows: String = rows.iter().map(|row| row.html(total, limits)).collect();
    format!(
        r#"<p>{note} Open a row for its formula and source.</p>
<div class="kernels"><div class="row heading"><span>Fused operators</span><span>Launches</span>{headings}</div>
{rows}</div>"#
    )
}

fn cells(cells: [String; 5]) -> String {
    cells.map(|cell| format!("<span>{cell}</span>")).concat()
}

impl Row<'_> {
    fn html(&self, total: Duration, limits: Option<Limits>) -> String {
        let Self { kernel, callers, launches, .. } = self;
        let giga = [kernel.operations, kernel.bytes].map(|amount| amount as f64 / 1e9);
        let figures = cells(match limits {
            Some(limits) => {
                let each = (self.time / *launches).max(Duration::from_nanos(1)).as_secs_f64();
                let [operations, bytes] = giga.map(|amount| format!("{:.1}", amount / each));
                let least = limits.least_seconds(kernel.operations, kernel.bytes);
                let of_limit = Some(share(least / each)).filter(|_| kernel.device == limits.device);
                let of_total = share(self.time.as_secs_f64() / total.as_secs_f64());
                [time(self.time), of_total, operations, bytes, of_limit.unwrap_or_default()]
            }
            None => {
                let [operations, bytes] = giga.map(|amount| format!("{amount:.3}"));
                [String::new(), String::new(), operations, bytes, String::new()]
            }
        });
        let lines = callers.iter().map(|Caller { operator, location, .. }| {
            format!(
                "<li>{} <code>{}</code></li>",
                escaped(operator),
                escaped(&location.to_string())
            )
        });
        let code = [kernel.formula(), kernel.source()].into_iter().filter(|text| !text.is_empty());
        format!(
            "<details><summary class=\"row\"><span>{} <small>{}</small></span><span>{launches}</span>\
             {figures}</summary><ul>{}</ul>{}</details>\n",
            escaped(&operator_names(callers.iter().copied())),
            escaped(&kernel.name),
            String::from_iter(lines),
            String::from_iter(code.map(|text| format!("<pre>{}</pre>", escaped(text)))),
        )
    }
}
