//! The matrix product behind the cuBLAS stand-in: `C = alpha × op(A) × op(B) + beta × C`, on
//! column-major matrices. It checks every element that it touches, and none of the gaps between.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::fault::{Fault, FaultKind};
use crate::numbers::Format;

#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub address: u64,
    pub format: Format,
    pub transposed: bool,
    /// Elements from one stored column to the next.
    pub leading: usize,
    /// Elements from one matrix of a batch to the next.
    pub stride: i64,
}

#[derive(Clone)]
pub(crate) struct Gemm {
    /// C is m × n, and the sums have k terms.
    pub extents: [usize; 3],
    pub batches: usize,
    pub alpha: f64,
    pub beta: f64,
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    /// What the factors are rounded to first, which in a fast mode is not their own format.
    pub precision: Format,
    /// The address of a column, in the format of C, that is added to each of the result's.
    pub bias: Option<u64>,
}

impl Matrix {
    fn element_bytes(&self) -> usize {
        self.format.bits() as usize / 8
    }

    /// The rows and columns in memory of a matrix that has this shape once `op` is applied.
    pub fn stored(&self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        if self.transposed { [columns, rows] } else { [rows, columns] }
    }

    /// The address and size of each stored column.
    fn columns(self, batch: usize, shape: [usize; 2]) -> impl Iterator<Item = (u64, usize)> {
        let [rows, columns] = self.stored(shape);
        (0..if rows == 0 { 0 } else { columns }).map(move |column| {
            let index =
                self.stride.wrapping_mul(batch as i64).wrapping_add((column * self.leading) as i64);
            let offset = index.wrapping_mul(self.element_bytes() as i64);
            (self.address.wrapping_add_signed(offset), rows * self.element_bytes())
        })
    }

    /// `op` of one matrix, column by column.
    fn read(self, device: &mut Device, batch: usize, shape: [usize; 2]) -> Result<Vec<f64>, Fault> {
        let mut stored = Vec::new();
        for (address, size) in self.columns(batch, shape) {
            stored.extend(device.read(address, size)?.chunks(self.element_bytes()).map(|bytes| {
                self.format
                    .decode(bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
            }));
        }
        let [rows, columns] = shape;
        let across = |index: usize| stored[index % rows * columns + index / rows];
        Ok(if self.transposed { (0..stored.len()).map(across).collect() } else { stored })
    }
}

impl Gemm {
    pub fn run(&self, device: &mut Device) -> Result<(), Fault> {
        let [m, n, k] = self.extents;
        if m == 0 || n == 0 {
            return Ok(());
        }
        // With a zero factor, cuBLAS does not read what it multiplies.
        let k = if self.alpha == 0.0 { 0 } else { k };
        self.check_placement(device, [m, n, k])?;
        for batch in 0..self.batches {
            let rounded = |value: f64| self.precision.decode(self.precision.nearest(value));
            let a: Vec<_> = self.a.read(device, batch, [m, k])?.into_iter().map(rounded).collect();
            let b: Vec<_> = self.b.read(device, batch, [k, n])?.into_iter().map(rounded).collect();
            let old = if self.beta == 0.0 {
                vec![0.0; m * n]
            } else {
                self.c.read(device, batch, [m, n])?
            };
            let bias = match self.bias {
                Some(address) => Matrix { address, stride: 0, ..self.c }.read(device, 0, [m, 1])?,
                None => vec![-0.0; m],
            };
            for (column, (address, _)) in self.c.columns(batch, [m, n]).enumerate() {
                let mut sums = vec![0.0; m];
                for (a, b) in a.chunks(m).zip(&b[column * k..]) {
                    sums.iter_mut().zip(a).for_each(|(sum, a)| *sum += a * b);
                }
                let results = sums.iter().zip(&old[column * m..]).zip(&bias).flat_map(
                    |((sum, old), bias)| {
                        let bits = self.c.format.nearest(self.alpha * sum + self.beta * old + bias);
                        bits.to_le_bytes().into_iter().take(self.c.element_bytes())
                    },
                );
                device.write(address, &results.collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    /// Each matrix must be aligned and in bounds, and C may overlap neither a factor nor itself.
    fn check_placement(&self, device: &mut Device, [m, n, k]: [usize; 3]) -> Result<(), Fault> {
        let mut written = BTreeMap::new();
        for (name, matrix, shape) in
            [("C", self.c, [m, n]), ("A", self.a, [m, k]), ("B", self.b, [k, n])]
        {
            for (address, size) in (0..self.batches).flat_map(|batch| matrix.columns(batch, shape))
            {
                let problem = if device.memory.span(address, size).is_err() {
                    (FaultKind::OutOfBounds, "")
                } else if !address.is_multiple_of(matrix.element_bytes() as u64) {
                    (FaultKind::Misaligned, "")
                } else if written
                    .range(..address + size as u64)
                    .next_back()
                    .is_some_and(|(_, end)| *end > address)
                {
                    (FaultKind::Race, ", which overlap another column of C")
                } else {
                    if name == "C" {
                        written.insert(address, address + size as u64);
                    }
                    continue;
                };
                let place = device.memory.describe(address, size);
                return Err(Fault::new(
                    problem.0,
                    format!("a column of {name} is {place}{}", problem.1),
                ));
            }
        }
        Ok(())
    }
}
