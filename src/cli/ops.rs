//! `optask ops`

use crate::__private::operators;
use crate::Result;

pub fn execute() -> Result<()> {
    let names: Vec<_> = operators().iter().map(|operator| operator.unique_name()).collect();
    let width = names.iter().map(String::len).max().unwrap_or(0);
    let lines = names.iter().zip(operators()).map(|(name, operator)| {
        format!("{name:width$}  {}", operator.summary()).trim_end().to_owned() + "\n"
    });
    super::print(&lines.collect::<String>())
}
