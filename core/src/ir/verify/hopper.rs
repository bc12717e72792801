//! Rule 3, for the statements that only `sm_90a` has.

use super::{Check, Fault, Verifier, require};
use crate::base::DType::{BF16, F16, F32, I32, I64};
use crate::ir::{GroupProduct, Hopper, Panels, Scope, Space, Var};

const MOST_DEPTH: usize = 1024;
const MOST_LINES: usize = 1024;
const MOST_EXPECTED_BYTES: usize = (1 << 20) - 1;

impl Verifier<'_> {
    pub(super) fn hopper_types(&self, op: Hopper, args: &[Var]) -> Check {
        require(args.len() == op.operand_count(), "the number of operands is wrong")?;
        match op {
            Hopper::StartProduct(product) => self.group_product(product, args),
            Hopper::AwaitProducts { count, pending } => {
                require(
                    count <= GroupProduct::MOST_COLUMNS / 2 && pending <= Hopper::MOST_PENDING,
                    "a count is too large",
                )?;
                self.points_to(args[0], Space::Local, &[F32])
            }
            Hopper::Publish => Ok(()),
            Hopper::OpenSignal => self.signal(args[0]),
            Hopper::Expect { bytes } => {
                require(bytes <= MOST_EXPECTED_BYTES, "a count is too large")?;
                self.signal(args[0])
            }
            Hopper::StartBulkCopy => {
                self.points_to(args[0], Space::Shared, &[F16, BF16])?;
                self.writable(args[0])?;
                if self.ty(args[1]).scope() != Some(&Scope::tensor_map()) {
                    return Err(Fault::Var(args[1], "is no tensor map"));
                }
                self.signal(args[2])?;
                args[3..].iter().try_for_each(|&coordinate| self.is(coordinate, I32, 1))
            }
            Hopper::AwaitSignal => self.signal(args[0]).and_then(|()| self.is(args[1], I32, 1)),
        }
    }

    fn signal(&self, signal: Var) -> Check {
        self.points_to(signal, Space::Shared, &[I64]).and_then(|()| self.writable(signal))
    }

    fn group_product(&self, product: GroupProduct, args: &[Var]) -> Check {
        let fits =
            |count: usize, unit, most| count.is_multiple_of(unit) && (1..=most).contains(&count);
        let is_valid = |panels: Panels| {
            matches!(panels.width, 16 | 32 | 64) && fits(panels.lines, 8, MOST_LINES)
        };
        require(
            fits(product.columns, 16, GroupProduct::MOST_COLUMNS)
                && fits(product.depth, 16, MOST_DEPTH),
            "a product has whole squares, and at most 256 columns and a depth of 1024",
        )?;
        require(
            product.left.into_iter().chain([product.right]).all(is_valid),
            "panels are 16, 32 or 64 wide, and have up to 1024 lines in groups of 8",
        )?;
        self.points_to(args[0], Space::Local, &[F32])?;
        self.writable(args[0])?;
        self.points_to(args[2], Space::Shared, &[F16, BF16])?;
        match product.left {
            Some(_) => self.points_to(args[1], Space::Shared, &[self.ty(args[2]).dtype()]),
            None => self.points_to(args[1], Space::Local, &[I32]),
        }
    }
}
