//! Prints the statements that only `sm_90a` has.

use super::statement::Printer;
use crate::base::DType;
use crate::ir::{GroupProduct, Hopper, Panels, Var};

/// The depth of one instruction, and the registers that a left operand then has in each thread.
const STEP: usize = 16;
const FRAGMENT: usize = 4;

/// A descriptor counts in vectors of 16 bytes, which have this many elements.
const VECTOR: usize = 8;

impl Panels {
    /// All of a descriptor but the address: how far it is to the next panel and to the next eight lines, and the swizzle.
    fn descriptor(self) -> u64 {
        let swizzle = 7 - u64::from(self.width.ilog2());
        let [panel, lines] = [self.size(), 8 * self.width].map(|len| (len / VECTOR) as u64);
        (if self.transposed { panel } else { 1 }) << 16 | lines << 32 | swizzle << 62
    }

    /// How many vectors further on the part at `depth` starts.
    fn advance(self, depth: usize) -> usize {
        let along = depth / self.width * self.size() + depth % self.width;
        (if self.transposed { depth * self.width } else { along }) / VECTOR
    }
}

impl Printer<'_> {
    pub(super) fn hopper(&mut self, op: Hopper, args: &[Var]) -> Vec<String> {
        let line = match op {
            Hopper::StartProduct(product) => return self.group_product(product, args),
            // Naming the sums keeps the compiler from reading them any earlier.
            Hopper::AwaitProducts { count, pending } => format!(
                r#"asm volatile("wgmma.wait_group.sync.aligned {pending};" ::: "memory"); asm volatile("" : {} :: "memory")"#,
                self.elements("+f", args[0], count)
            ),
            Hopper::Publish => {
                r#"asm volatile("fence.proxy.async.shared::cta;" ::: "memory")"#.to_owned()
            }
            Hopper::Expect { bytes } => {
                format!("{}({}, {bytes})", self.helper(op.name(), DType::I64, 1), self.list(args))
            }
            Hopper::OpenSignal | Hopper::StartBulkCopy | Hopper::AwaitSignal => {
                self.call(op.name(), self.ty(args[0]).dtype(), 1, args).text
            }
        };
        vec![line + ";"]
    }

    /// The first elements of a local array, as operands of `asm`.
    fn elements(&self, constraint: &str, array: Var, count: usize) -> String {
        let array = &self.values[array].text;
        Vec::from_iter((0..count).map(|slot| format!(r#""{constraint}"(({array})[{slot}])"#)))
            .join(", ")
    }

    /// All its instructions are one `asm`, so that the compiler puts nothing between them.
    fn group_product(&mut self, product: GroupProduct, args: &[Var]) -> Vec<String> {
        let GroupProduct { columns, depth, adds, left, right } = product;
        let (dtype, count) = (self.ty(args[2]).dtype(), columns / 2);
        let mut described = |pointer: Var, panels: Panels| {
            let address = self.call("described", dtype, 1, &[pointer]).text;
            format!(r#""l"({address} | {:#x}ULL)"#, panels.descriptor())
        };
        let inputs = [
            described(args[2], right),
            match left {
                Some(panels) => described(args[1], panels),
                None => self.elements("r", args[1], depth / STEP * FRAGMENT),
            },
        ];
        let numbered = |first: usize, count: usize| {
            Vec::from_iter((first..first + count).map(|number| format!("%{number}"))).join(", ")
        };
        let (sums, own) = (numbered(0, count), count + 1);
        let mut lines =
            vec![r#"asm volatile("{ .reg .b64 a, b; wgmma.fence.sync.aligned;""#.to_owned()];
        for done in (0..depth).step_by(STEP) {
            let (setup, operand, flag) = match left {
                Some(panels) => (
                    format!("add.s64 a, %{own}, {}; ", panels.advance(done)),
                    "a".to_owned(),
                    format!("{}, ", u8::from(panels.transposed)),
                ),
                None => {
                    let fragment = numbered(own + done / STEP * FRAGMENT, FRAGMENT);
                    (String::new(), format!("{{{fragment}}}"), String::new())
                }
            };
            lines.push(format!(
                r#"  "{setup}add.s64 b, %{count}, {}; wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{dtype}.{dtype} {{{sums}}}, {operand}, b, {}, 1, 1, {flag}{};""#,
                right.advance(done),
                u8::from(adds || done > 0),
                u8::from(right.transposed),
            ));
        }
        lines.push(r#"  "wgmma.commit_group.sync.aligned; }""#.to_owned());
        lines
            .push(format!("  : {}", self.elements(if adds { "+f" } else { "=f" }, args[0], count)));
        lines.push(format!(r#"  : {} : "memory");"#, inputs.join(", ")));
        lines
    }
}
