//! A capture as one HTML page. It has no script, and every name in it is escaped.

mod chart;
mod estimates;
mod kernels;
mod text;

use std::time::Duration;

use super::limits::Limits;
use super::{BufferKind, BufferRecord, Capture, Estimates, memory};
use text::{bytes, escaped, share, time};

pub fn of(capture: &Capture, limits: Option<Limits>, estimates: &Estimates<'_>) -> String {
    let (records, live) = (capture.records(), capture.live_at_peak());
    let allocated = memory::levels(records).iter().map(memory::Level::allocated).max().unwrap_or(0);
    let in_kernels: Duration = records.launches.iter().map(|launch| launch.duration).sum();
    let mut figures = vec![
        (bytes(allocated), "allocated at most"),
        (bytes(total(&live)), "in use at the peak"),
        (records.operators.len().to_string(), "operators"),
        (records.launches.len().to_string(), "launches"),
    ];
    if !records.is_dry {
        figures.extend([(time(in_kernels), "in kernels"), (time(records.duration), "in all")]);
    }
    if !estimates.launches.is_empty() {
        figures.push((time(estimates.time()), "in kernels, by estimate"));
    }
    let figures = figures.iter().map(|(figure, label)| format!("<li><b>{figure}</b>{label}</li>"));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
<h1>{title}{dry}</h1>
<ul class="figures">{figures}</ul>
<h2>Memory over time</h2>
{chart}
<h2>Live at the peak</h2>
{live}
<h2>Kernels</h2>
{kernels}
{estimates}</html>
"#,
        title = escaped(&capture.title),
        style = include_str!("style.css"),
        dry = if records.is_dry { " <small>dry run</small>" } else { "" },
        figures = String::from_iter(figures),
        chart = chart::memory(records),
        live = live_table(&live),
        estimates = estimates::table(estimates),
        kernels = kernels::list(records, limits),
    )
}

fn total(buffers: &[&BufferRecord]) -> usize {
    buffers.iter().map(|buffer| buffer.bytes).fold(0, usize::saturating_add)
}

/// One row for each line of source, with the buffers that it made.
fn live_table(live: &[&BufferRecord]) -> String {
    let maker = |buffer: &BufferRecord| match (&buffer.caller, buffer.kind) {
        (Some(caller), _) => (caller.operator.clone(), caller.location.to_string()),
        (None, BufferKind::Earlier) => ("before the capture".to_owned(), String::new()),
        (None, _) => ("the runtime".to_owned(), String::new()),
    };
    let mut buffers = live.to_vec();
    buffers.sort_by_cached_key(|buffer| maker(buffer));
    let mut groups: Vec<_> = buffers.chunk_by(|a, b| maker(a) == maker(b)).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(total(group)));
    let rows = groups.into_iter().map(|group| {
        let ((operator, line), size) = (maker(group[0]), total(group));
        format!(
            "<tr><td>{}<td><code>{}</code><td>{}<td>{}<td>{}<td>{}\n",
            escaped(&operator),
            escaped(&line),
            escaped(&group[0].name),
            group.len(),
            bytes(size),
            share(size as f64 / total(live).max(1) as f64),
        )
    });
    format!(
        "<div class=\"live\"><table>\n\
         <tr><th>Made by<th>Line<th>Largest<th>Buffers<th>Size<th>Share\n{}</table></div>",
        String::from_iter(rows)
    )
}
