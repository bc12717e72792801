//! Text in, text out: what `optask opt` does.

use super::manager::PIPELINE_COMMENT;
use super::{PassManager, Pipeline, Report, lowering, registry};
use crate::base::Result;
use crate::ir::{LINE_ENDS, Module, parse_modules, verify};

/// Stands for the pipeline that the product runs for a module's target.
const LOWER: &str = "lower";

/// Parses and verifies the modules in `text`, and runs a pipeline on each.
///
/// With no `pipeline`, the one in a first line `// pipeline: …` runs, as in a reproducer.
pub fn opt(
    text: &str,
    pipeline: Option<&str>,
    manager: &PassManager,
    report: &mut Report,
) -> Result<Vec<Module>> {
    let text = text.trim_start_matches('\u{feff}');
    let recorded =
        text.split(LINE_ENDS).next().and_then(|line| line.strip_prefix(PIPELINE_COMMENT));
    let chosen: Option<Pipeline> = match pipeline.or(recorded).unwrap_or_default().trim() {
        LOWER => None,
        pipeline => Some(registry().pipeline(pipeline)?),
    };
    let mut modules = parse_modules(text)?;
    modules.iter().try_for_each(verify)?;
    let manager = PassManager { verify: true, ..manager.clone() };
    for module in &mut modules {
        manager.run(
            &chosen.clone().map_or_else(|| lowering(module.target), Ok)?,
            module,
            report,
        )?;
    }
    Ok(modules)
}
