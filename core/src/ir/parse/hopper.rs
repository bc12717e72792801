//! Reads the statements that only `sm_90a` has.

use super::Parser;
use crate::base::Result;
use crate::ir::{GroupProduct, Hopper, Panels, Stmt};

impl Parser<'_, '_> {
    /// What follows `keyword`, if that starts such a statement.
    pub(super) fn hopper(&mut self, keyword: &str) -> Result<Option<Stmt>> {
        let constants: fn(&mut Self) -> Result<Hopper> = match keyword {
            "publish" => return Ok(Some(Stmt::Hopper { op: Hopper::Publish, args: Vec::new() })),
            "start_product" => |parser| parser.group_product().map(Hopper::StartProduct),
            "await_products" => |parser| {
                let count = parser.count_after("count")?;
                Ok(Hopper::AwaitProducts { count, pending: parser.count_after("pending")? })
            },
            "open_signal" => |_| Ok(Hopper::OpenSignal),
            "expect" => |parser| Ok(Hopper::Expect { bytes: parser.count_after("bytes")? }),
            "start_bulk_copy" => |_| Ok(Hopper::StartBulkCopy),
            "await_signal" => |_| Ok(Hopper::AwaitSignal),
            _ => return Ok(None),
        };
        let args = self.separated(Self::var)?;
        Ok(Some(Stmt::Hopper { op: constants(self)?, args }))
    }

    fn group_product(&mut self) -> Result<GroupProduct> {
        let (columns, depth) = (self.count_after("columns")?, self.count_after("depth")?);
        let left = self.tokens.eat("left").then(|| self.panels()).transpose()?;
        self.tokens.expect("right")?;
        Ok(GroupProduct {
            columns,
            depth,
            left,
            right: self.panels()?,
            adds: self.tokens.eat("adding"),
        })
    }

    fn panels(&mut self) -> Result<Panels> {
        let (lines, width) = (self.count_after("[")?, self.count_after(",")?);
        self.tokens.expect("]")?;
        Ok(Panels { lines, width, transposed: self.tokens.eat("transposed") })
    }
}
