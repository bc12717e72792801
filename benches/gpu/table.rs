//! Estimates each case with no GPU, and sets that beside its roofline.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use optask::profile::{Architecture, Capture, Estimate, Estimates, dry_run_on};
use optask::{Error, Result};

use crate::workload::{Case, Need};

/// What the parts of a step would do on `gpu`. An earlier step has made the optimizer's state.
pub fn rehearse(case: &Case, sizes: &[usize], gpu: Architecture) -> Result<Vec<(Need, Capture)>> {
    let parts = dry_run_on(gpu, || {
        let mut workload = (case.build)(sizes)?;
        if workload.needs()[0].part.is_empty() {
            workload.run()?;
        }
        Ok(workload.needs().into_iter().zip(workload.captures()?).collect())
    });
    Ok(parts?.0)
}

pub struct Table<'a> {
    /// Times are for the first.
    pub gpus: &'a [Architecture],
    pub disassembler: &'a Path,
    pub shows_launches: bool,
}

impl Table<'_> {
    pub fn heading(&self) -> String {
        let names = String::from_iter(self.gpus.iter().map(|gpu| format!(" {gpu} |")));
        let rules = "---|".repeat(self.gpus.len());
        format!(
            "Estimates for the {}, in microseconds. Nothing was run.\n\n\
             | Case | Estimate | Roofline | Ratio | Roofline's bound | Most time goes to | Launches |{names}\n\
             |---|---:|---:|---:|---|---|---:|{rules}",
            self.gpus[0].model()
        )
    }

    pub fn print(&self, case: &Case, sizes: &[usize]) -> Result<()> {
        let all =
            self.gpus.iter().map(|&gpu| rehearse(case, sizes, gpu)).collect::<Result<Vec<_>>>()?;
        for (position, (need, capture)) in all[0].iter().enumerate() {
            let (estimates, gpu) = (capture.estimates()?, self.gpus[0]);
            let [bytes, products, floats] =
                [need.bytes, need.products, need.floats].map(|it| it as u64);
            let roofline = gpu.roofline(bytes, products, floats);
            let bound = match roofline {
                _ if roofline == gpu.roofline(0, 0, 0) => "one launch",
                _ if roofline == gpu.roofline(bytes, 0, 0) => "memory",
                _ if roofline == gpu.roofline(0, products, 0) => "products",
                _ => "arithmetic",
            };
            let [time, roofline] = [estimates.time(), roofline].map(|it| it.as_secs_f64() * 1e6);
            let code = all
                .iter()
                .map(|parts| Ok(format!(" {} |", self.code(&parts[position].1.estimates()?)?)));
            let name = match (position, need.part) {
                (0, "") => format!("{} {sizes:?}", case.title),
                (0, part) => format!("{} {sizes:?}: {part}", case.title),
                (_, part) => format!("Its {part}"),
            };
            println!(
                "| {name} | {time:.1} | {roofline:.1} | {:.2} | {bound} | {} | {} |{}",
                time / roofline,
                limits(&estimates),
                estimates.launches.iter().map(|it| it.count).sum::<usize>(),
                code.collect::<Result<String>>()?
            );
            if self.shows_launches {
                println!("\n{estimates}");
            }
        }
        Ok(())
    }

    /// The kinds of product in some launches, and their spills.
    fn code(&self, estimates: &Estimates<'_>) -> Result<String> {
        if !estimates.has_registers() {
            return Ok("no NVRTC".to_owned());
        }
        let (mut words, mut spilled) = (BTreeSet::new(), 0);
        for estimate in estimates.launches.iter().map(|it| it.estimate) {
            spilled += estimate.occupancy.map_or(0, |it| it.spilled_bytes);
            words.extend((estimate.function == "cuBLAS").then_some("cuBLAS"));
            words.extend(self.products(estimate)?);
        }
        let spills =
            if spilled == 0 { "no spills".to_owned() } else { format!("spills {spilled} B") };
        Ok(Vec::from_iter(words.into_iter().chain([&*spills])).join(", "))
    }

    /// The instructions by which a kernel uses the tensor cores.
    fn products(&self, estimate: &Estimate) -> Result<Vec<&'static str>> {
        let Some(cubin) = estimate.cubin.as_ref().filter(|_| estimate.product_operations > 0)
        else {
            return Ok(Vec::new());
        };
        let file = tempfile::NamedTempFile::new().map_err(Error::message)?;
        std::fs::write(&file, cubin).map_err(Error::message)?;
        let output = Command::new(self.disassembler).args(["-c", "-ndf"]).arg(file.path()).output();
        let Some(output) = output.ok().filter(|it| it.status.success()) else {
            return Ok(vec!["no disassembler"]);
        };
        let text = String::from_utf8_lossy(&output.stdout);
        let own = text.split(&format!("\n.text.{}:", estimate.function)).nth(1).unwrap_or_default();
        let own = own.split("\n.text.").next().unwrap_or_default();
        Ok(["HGMMA", "HMMA"].into_iter().filter(|name| own.contains(name)).collect())
    }
}

/// The limits of the launches that take at least a fifth of the time together, largest first.
fn limits(estimates: &Estimates<'_>) -> String {
    let mut shares = BTreeMap::<_, f64>::new();
    for launch in &estimates.launches {
        *shares.entry(launch.estimate.limit).or_default() +=
            launch.time().div_duration_f64(estimates.time());
    }
    let mut shares = Vec::from_iter(shares.into_iter().filter(|it| it.1 >= 0.2));
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    Vec::from_iter(shares.iter().map(|it| it.0.to_string())).join(", ")
}
