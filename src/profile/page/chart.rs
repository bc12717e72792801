//! Draws memory over time.

use super::text::{bytes, time};
use crate::profile::Records;
use crate::profile::memory::{Level, levels, peak};

const WIDTH: usize = 1000;
const HEIGHT: f64 = 200.0;

/// Each band is drawn over the one before, by its class, its label and the bytes at its top.
type Band = (&'static str, &'static str, fn(&Level) -> usize);
const BANDS: [Band; 4] = [
    ("idle", "idle parts of an arena", Level::allocated),
    ("planned", "intermediate values", Level::in_use),
    ("tensors", "new tensors", |level| level.earlier.saturating_add(level.tensors)),
    ("earlier", "tensors from before", |level| level.earlier),
];

pub fn memory(records: &Records) -> String {
    let levels = levels(records);
    let Some(peak) = peak(&levels) else { return "<p>No buffer was used.</p>".to_owned() };
    // A dry run's times are those of planning, so its events are spaced evenly instead.
    let column = |event: usize| {
        let fraction = match records.is_dry {
            true => event as f64 / levels.len() as f64,
            false => levels[event].time.as_secs_f64() / records.duration.as_secs_f64(),
        };
        ((fraction * WIDTH as f64) as usize).min(WIDTH - 1)
    };
    // Each column shows the fullest level within it, so that no peak is lost.
    let (mut columns, mut next, mut latest) = (Vec::new(), 0, Level::default());
    for x in 0..WIDTH {
        let count = (next..levels.len()).take_while(|&event| column(event) == x).count();
        let within = &levels[next..next + count];
        columns.push(within.iter().copied().max_by_key(Level::in_use).unwrap_or(latest));
        (next, latest) = (next + count, within.last().copied().unwrap_or(latest));
    }

    let top = levels.iter().map(Level::allocated).max().unwrap_or(0).max(1);
    let areas = BANDS.map(|(class, _, height)| {
        let y = |level: &Level| HEIGHT * (1.0 - height(level) as f64 / top as f64);
        let runs = columns.chunk_by(|a, b| height(a) == height(b));
        let steps: String = runs.map(|run| format!("V{:.1}h{}", y(&run[0]), run.len())).collect();
        format!(r#"<path class="{class}" d="M0 {HEIGHT}{steps}V{HEIGHT}Z"/>"#)
    });
    let legend =
        BANDS.map(|(class, label, _)| format!(r#"<li><i class="{class}"></i>{label}</li>"#));
    let (start, end) = match records.is_dry {
        true => ("first allocation".to_owned(), "last free".to_owned()),
        false => ("0".to_owned(), time(records.duration)),
    };
    format!(
        r#"<figure>
<div class="scale"><span>{top}</span><span>{half}</span><span>0</span></div>
<svg viewBox="0 0 {WIDTH} {HEIGHT}" preserveAspectRatio="none" role="img" aria-label="Memory over time">
{areas}<path class="peak" d="M{x}.5 0V{HEIGHT}"/></svg>
<figcaption><span>{start}</span><ul>{legend}<li><i class="peak"></i>peak</li></ul><span>{end}</span></figcaption>
</figure>"#,
        half = bytes(top / 2),
        top = bytes(top),
        areas = areas.concat(),
        legend = legend.concat(),
        x = column(peak),
    )
}
