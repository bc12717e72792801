//! Tensor cores: `mma`, `ldmatrix` and `stmatrix`.
//!
//! Every operand of `mma` is a stack of tiles of 8 rows, one tile to a register (or to two, for f32
//! sums). Lane `l` holds part `l % 4` of row `l / 4`. B is stored transposed, so that its
//! rows run along k.

use super::access::space;
use super::opcode::Opcode;
use super::{Decoded, Decoder, exactly};
use crate::kernel::Collective;
use crate::numbers::{Format, Type};
use crate::ptx::Operand;
use crate::registers::{Mask, Register, Registers, WARP};

/// Up to 16 rows of up to 16 columns.
type Matrix = [[f64; 16]; 16];

struct Fragment {
    registers: Vec<Register>,
    format: Format,
    /// 16, or 8 for B.
    rows: usize,
    /// How many neighbouring elements of a row a lane holds.
    run: usize,
}

impl Fragment {
    fn per_register(&self) -> usize {
        32 / self.format.bits() as usize
    }

    /// The row and column of lane 0's `index`th element. Tiles go down first, then across.
    fn place(&self, index: usize) -> (usize, usize) {
        let (tile, tiles_down) = (index / self.run, self.rows / 8);
        let column = tile / tiles_down * 4 * self.run + index % self.run;
        (tile % tiles_down * 8, column)
    }

    fn read(&self, registers: &Registers) -> Matrix {
        let mut matrix = Matrix::default();
        for (position, register) in self.registers.iter().enumerate() {
            let values = registers.read::<u64>(*register);
            for part in 0..self.per_register() {
                let (top, left) = self.place(position * self.per_register() + part);
                for (lane, value) in values.iter().enumerate() {
                    matrix[top + lane / 4][left + lane % 4 * self.run] =
                        self.format.decode(value >> (16 * part));
                }
            }
        }
        matrix
    }

    fn write(&self, registers: &mut Registers, matrix: &Matrix) {
        for (position, register) in self.registers.iter().enumerate() {
            let mut values = [0; WARP];
            for part in 0..self.per_register() {
                let (top, left) = self.place(position * self.per_register() + part);
                for (lane, value) in values.iter_mut().enumerate() {
                    *value |=
                        self.format.nearest(matrix[top + lane / 4][left + lane % 4 * self.run])
                            << (16 * part);
                }
            }
            registers.write(*register, Mask::MAX, &values);
        }
    }
}

impl<'a> Decoder<'a> {
    pub(super) fn multiply_matrices(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        for modifier in ["sync", "aligned", "row", "col"] {
            opcode.require(&[modifier])?;
        }
        let depth = match opcode.require(&["m16n8k16", "m16n8k8", "m16n8k4"])? {
            "m16n8k16" => 16,
            "m16n8k8" => 8,
            _ => 4,
        };
        let [d, a, b, c] = exactly(operands)?;
        let (sums, factors) =
            ([Format::F32, Format::F16], [Format::F16, Format::Bf16, Format::Tf32]);
        let d = Fragment { run: 2, ..self.fragment(opcode, d, &sums, [16, 8])? };
        let a = self.fragment(opcode, a, &factors, [16, depth])?;
        let b = self.fragment(opcode, b, &[a.format], [8, depth])?;
        let c = Fragment { run: 2, ..self.fragment(opcode, c, &sums, [16, 8])? };
        let multiply = move |registers: &mut Registers, _| {
            let (a, b, mut sums) = (a.read(registers), b.read(registers), c.read(registers));
            for (sums, a) in sums.iter_mut().zip(&a) {
                for k in 0..depth {
                    for (sum, b) in sums.iter_mut().zip(&b[..8]) {
                        *sum += a[k] * b[k];
                    }
                }
            }
            d.write(registers, &sums);
        };
        let everyone = self.literal(Mask::MAX.into());
        self.together(everyone, Collective::Multiply(Box::new(multiply)))
    }

    fn fragment(
        &mut self,
        opcode: &mut Opcode,
        operand: &Operand<'a>,
        allowed: &[Format],
        [rows, columns]: [usize; 2],
    ) -> Decoded<Fragment> {
        match opcode.ty()? {
            ty @ Type::Float(format) if allowed.contains(&format) => {
                let registers = self.sources(operand.items(), ty)?;
                if registers.len() * WARP * 4 != rows * columns * ty.bytes() {
                    return Err(format!(
                        "{} registers do not hold a {rows}×{columns} fragment",
                        registers.len()
                    ));
                }
                Ok(Fragment { registers, format, rows, run: 4 / ty.bytes() })
            }
            _ => Err(opcode.unimplemented()),
        }
    }

    pub(super) fn move_matrices(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        for modifier in ["sync", "aligned", "m8n8", "b16"] {
            opcode.require(&[modifier])?;
        }
        let store = opcode.name == "stmatrix";
        let [first, second] = exactly(operands)?;
        let (values, address) = if store { (second, first) } else { (first, second) };
        let registers = self.sources(values.items(), Type::U32)?;
        if opcode.require(&["x1", "x2", "x4"])? != format!("x{}", registers.len()) {
            return Err("each matrix needs one register".into());
        }
        let address = self.address(space(opcode), address)?;
        let everyone = self.literal(Mask::MAX.into());
        self.together(
            everyone,
            Collective::MoveMatrices {
                address,
                registers,
                transposed: opcode.take("trans"),
                store,
            },
        )
    }
}
