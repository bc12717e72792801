//! One operator as a workload: its forward, and then its backward, as when other layers come between.

use optask::prelude::*;
use optask::{eval, vjp};

use crate::workload::{Need, Watcher, Workload, expect_close, normal};

type Function = fn(&[Tensor]) -> Result<Tensor>;

pub struct Operator {
    function: Function,
    /// Inputs with one row for each row of the result, and then those that all rows share.
    rows: Vec<Tensor>,
    shared: Vec<Tensor>,
    /// The gradient of the result, if there is a backward.
    seed: Option<Tensor>,
    needs: Vec<Need>,
}

/// `needs` has the bytes, the products and the f32 operations of the forward, and of the backward if there is one.
pub fn operator(
    function: Function,
    [rows, shared]: [Vec<Tensor>; 2],
    needs: &[[usize; 3]],
) -> Result<Box<dyn Workload>> {
    eval(rows.iter().chain(&shared))?;
    let result = function(&[&rows[..], &shared].concat())?;
    let seed = (needs.len() > 1).then(|| normal(result.dtype(), result.shape())).transpose()?;
    let need = |(part, &[bytes, products, floats]): (_, &[usize; 3])| Need {
        part,
        bytes,
        products,
        floats,
    };
    let needs = ["forward", "backward"].into_iter().zip(needs).map(need).collect();
    Ok(Box::new(Operator { function, rows, shared, seed, needs }))
}

impl Operator {
    /// The result, and the gradient of the first float input.
    fn results(&self, watcher: Watcher<'_>) -> Result<Vec<Tensor>> {
        let inputs = [&self.rows[..], &self.shared].concat();
        let Some(seed) = &self.seed else {
            let result = (self.function)(&inputs)?;
            return watcher(&mut || result.eval()).map(|()| vec![result]);
        };
        let (floats, ids): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(|x| x.dtype().is_float());
        let (result, pullback) =
            vjp(&floats, |floats| (self.function)(&[&floats[..], &ids].concat()))?;
        watcher(&mut || result.eval())?;
        let gradients = pullback(seed)?;
        watcher(&mut || eval(&gradients))?;
        Ok(vec![result, gradients[0].clone()])
    }
}

impl Workload for Operator {
    fn needs(&self) -> Vec<Need> {
        self.needs.clone()
    }

    fn step(&mut self, watcher: Watcher<'_>) -> Result<()> {
        self.results(watcher).map(drop)
    }

    /// The first rows must be what the CPU gets from the first rows alone. With no such inputs, it computes all.
    fn check(&mut self) -> Result<()> {
        let first_row = |x: &Tensor| match x.rank() == 0 || self.rows.is_empty() {
            true => x.to_device(Device::Cpu),
            false => x.slice(0, 0..1)?.to_device(Device::Cpu),
        };
        let twin = Self {
            function: self.function,
            rows: self.rows.iter().map(first_row).collect::<Result<_>>()?,
            shared: self.shared.iter().map(|x| x.to_device(Device::Cpu)).collect::<Result<_>>()?,
            seed: self.seed.as_ref().map(first_row).transpose()?,
            needs: Vec::new(),
        };
        let results = |own: &Self| {
            optask::seed(1);
            own.results(&mut |part| part())
        };
        let (actual, expected) = (results(self)?, Device::Cpu.scope(|| results(&twin))?);
        for (what, (actual, expected)) in
            ["the result", "the gradient"].into_iter().zip(actual.iter().zip(&expected))
        {
            // A total is over all rows.
            if actual.rank() > 0 {
                expect_close(what, &first_row(actual)?, expected)?;
            }
        }
        Ok(())
    }
}
