//! A linear layer whose matrix may be quantised, and which may have a low-rank adapter.

use optask::Visitor;
use optask::nn::{Linear, Projection};
use optask::prelude::*;

use super::quantised::{Int4, Int8};

/// LoRA: two thin matrices, whose product is added to a frozen one. They have the names that `peft` gives them.
#[derive(Clone, Module)]
#[allow(non_snake_case)]
pub struct Adapter {
    lora_A: Linear,
    lora_B: Linear,
    scale: f64,
}

pub enum Matrix {
    Float(Linear),
    Int8(Int8),
    Int4(Int4),
}

pub struct Dense {
    matrix: Matrix,
    bias: Option<Param>,
    pub adapter: Option<Adapter>,
    /// Its inputs and outputs.
    widths: [usize; 2],
}

impl Dense {
    pub fn new(inputs: usize, outputs: usize, has_bias: bool) -> Result<Self> {
        let linear = Linear::new(inputs, outputs)?;
        let bias = linear.bias.clone().filter(|_| has_bias);
        Ok(Self { bias, ..Self::tied(&linear.weight) })
    }

    pub fn tied(weight: &Param) -> Self {
        let widths = [1, 0].map(|axis| weight.value().shape()[axis]);
        Self { matrix: Matrix::Float(Linear::tied(weight)), bias: None, adapter: None, widths }
    }

    /// Replaces its floats by what `pack` makes of them.
    pub fn quantise(&mut self, pack: impl FnOnce(&Tensor) -> Result<Matrix>) -> Result<()> {
        if let Matrix::Float(linear) = &self.matrix {
            self.matrix = pack(&linear.weight.value())?;
        }
        Device::current()?.release_memory()
    }

    /// Adds an adapter, which starts by changing nothing.
    pub fn adapt(&mut self, rank: usize, scale: f64) -> Result<()> {
        let [inputs, outputs] = self.widths;
        let down = Linear::new(inputs, rank)?.without_bias();
        let up = Linear::tied(&Param::new(Tensor::zeros(&[outputs, rank])?)?);
        self.adapter = Some(Adapter { lora_A: down, lora_B: up, scale });
        Ok(())
    }
}

impl Projection for Dense {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut y = match &self.matrix {
            Matrix::Float(linear) => linear.forward(x)?,
            Matrix::Int8(matrix) => matrix.multiply(x)?,
            Matrix::Int4(matrix) => matrix.multiply(x)?,
        };
        if let Some(bias) = &self.bias {
            y = (y + bias.value())?;
        }
        match &self.adapter {
            Some(it) => y + (it.lora_B.forward(&it.lora_A.forward(x)?)? * it.scale),
            None => Ok(y),
        }
    }
}

/// Its parts add nothing to its path, so a file's `q_proj.weight` finds the matrix.
impl Module for Dense {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match &self.matrix {
            Matrix::Float(linear) => linear.visit(visitor),
            Matrix::Int8(matrix) => matrix.visit(visitor),
            Matrix::Int4(matrix) => matrix.visit(visitor),
        }
        visitor.field("bias", &self.bias);
        self.adapter.visit(visitor);
    }
}
