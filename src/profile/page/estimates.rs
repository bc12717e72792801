//! Lists the launches of a dry run on a GPU by their estimated time.

use std::cmp::Reverse;

use super::text::{escaped, share};
use crate::profile::{Estimates, LaunchEstimate};

pub fn table(estimates: &Estimates<'_>) -> String {
    if estimates.launches.is_empty() {
        return String::new();
    }
    let (mut launches, total) = (Vec::from_iter(&estimates.launches), estimates.time());
    launches.sort_by_key(|launch| Reverse(launch.time()));
    let rows = launches.into_iter().map(|launch| {
        let cells = String::from_iter(launch.cells().iter().map(|cell| format!("<td>{cell}")));
        let share = share(launch.time().div_duration_f64(total));
        format!("<tr><td>{}<td>{share}{cells}\n", escaped(&launch.title()))
    });
    let guessed = match estimates.has_registers() {
        true => "",
        false => " NVRTC was not found, so registers and occupancy are guesses.",
    };
    format!(
        "<h2>Estimated times</h2>\n<p>These come from a model of the GPU, and none is measured. Each is for one \
         launch, beside the least time for its bytes and operations.{guessed}</p>\n\
         <div class=\"estimates\"><table>\n<tr><th>Launch<th>Share{}\n{}</table></div>\n",
        LaunchEstimate::HEADINGS.map(|heading| format!("<th>{heading}")).concat(),
        String::from_iter(rows)
    )
}
