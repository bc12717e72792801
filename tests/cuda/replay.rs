//! A repeated program is one CUDA graph, which sees whatever changes between runs.

use optask::nn::{Embedding, Linear};
use optask::optim::AdamW;
use optask::prelude::*;

use crate::support::{assert_close, counted, on_gpu};

#[derive(Module)]
struct Model {
    table: Embedding,
    head: Linear,
}

impl Model {
    fn new() -> Result<Self> {
        optask::seed(1);
        Ok(Self { table: Embedding::new(11, 8)?, head: Linear::new(8, 11)? })
    }

    fn step(&mut self, optimizer: &mut AdamW, ids: &Tensor) -> Result<Tensor> {
        optimizer.step(self, |model| {
            model.head.forward(&model.table.forward(ids)?.dropout(0.25)?)?.cross_entropy(ids)
        })
    }

    fn values(&self) -> Result<Vec<Vec<f32>>> {
        self.parameters().iter().map(|(_, param)| param.value().to_vec()).collect()
    }
}

fn batch(first: i64) -> Result<Tensor> {
    Tensor::from_slice(&Vec::from_iter((first..first + 6).map(|id| id % 11)), &[6])
}

/// One test, because the seed belongs to the process.
#[test]
#[ignore = "needs sim/run"]
fn a_replayed_step_sees_new_rates_keys_and_inputs_and_a_failed_one_changes_nothing() {
    const STEPS: i64 = 12;
    let train = || {
        let (mut model, mut optimizer) = (Model::new()?, AdamW::new(0.0));
        // Batches and losses are kept, so each step has them at new addresses.
        let batches = (0..STEPS).map(batch).collect::<Result<Vec<_>>>()?;
        let mut losses = Vec::new();
        for (step, ids) in batches.iter().enumerate() {
            optimizer.set_learning_rate(0.01 * step as f64);
            losses.push(model.step(&mut optimizer, ids)?);
        }
        let losses = losses.iter().map(Tensor::item).collect::<Result<Vec<f32>>>()?;
        Ok((model, optimizer, losses))
    };
    let (.., expected) = Device::Reference.scope(train).unwrap();
    on_gpu(|| {
        let (mut model, mut optimizer, losses) = train()?;
        assert_close("losses", &losses, &expected, DType::F32);

        let ids = batch(0)?;
        let steps = || (0..STEPS).for_each(|_| _ = model.step(&mut optimizer, &ids).unwrap());
        let [graphs, downloaded] = counted(["graph_launches", "downloaded_bytes"], steps);
        // Tests on other threads take memory too, and an arena at a new address is not replayed at once.
        assert!(graphs > STEPS as u64 / 2 && graphs <= STEPS as u64, "{graphs}");
        assert_eq!(downloaded, 0, "the host has seen the ids, so not even the status comes back");

        let (before, wrong) = (model.values()?, Tensor::from_slice(&[0i64, 1, 2, 77, 4, 5], &[6])?);
        let error = model.step(&mut optimizer, &wrong).unwrap_err().to_string();
        assert!(error.contains("77") && model.values()? == before, "{error}");
        model.step(&mut optimizer, &ids)?;
        assert!(model.values()? != before);
        Ok(())
    });
}
