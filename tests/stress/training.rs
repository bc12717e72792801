//! Random training steps. The gradients come from the reference interpreter, and the optimizers are
//! written out in f64.

use fastrand::Rng;
use optask::Grads;
use optask::optim::{Adam, AdamW, Sgd};
use optask::prelude::*;

use crate::process::setting;

/// A model of three matrices, one of which it uses twice, and how a step runs it.
#[derive(Debug)]
struct Run {
    rows: usize,
    width: usize,
    activation: usize,
    /// What the loss is multiplied by.
    factor: f32,
    batches: usize,
    limit: Option<f32>,
    rule: Rule,
    rate: f64,
    decay: f64,
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Sgd { momentum: f64, nesterov: bool },
    Adam { betas: [f64; 2], eps: f64, decoupled: bool },
}

impl Run {
    fn draw(rng: &mut Rng) -> Self {
        let mut pick = |choices: &[f64]| *rng.choice(choices).unwrap();
        let factor = pick(&[1.0, 1.0, 1e-20, 1e20, 1e30]);
        let limit = Some(factor * pick(&[0.0, 0.01, 1e3])).filter(|&limit| limit > 0.0);
        let size = limit.map_or(factor, |limit| limit.min(factor));
        let rule = match pick(&[0.0, 1.0, 2.0]) {
            0.0 => Rule::Sgd { momentum: pick(&[0.0, 0.9]), nesterov: pick(&[0.0, 1.0]) > 0.0 },
            // With no eps, the sign of a gradient that is only rounding error would decide a step.
            kind => Rule::Adam {
                betas: [pick(&[0.0, 0.9]), pick(&[0.0, 0.999])],
                eps: (0.01 * size).max(1e-8),
                decoupled: kind > 1.0,
            },
        };
        let is_sgd = matches!(rule, Rule::Sgd { .. });
        let in_gradient = !matches!(rule, Rule::Adam { decoupled: true, .. });
        Self {
            rate: pick(&[0.0, 0.05, 0.05, 0.05]) / if is_sgd { size } else { 1.0 },
            decay: pick(&[0.0, 0.1]) * if in_gradient { size } else { 1.0 },
            rows: pick(&[1.0, 5.0, 33.0]) as usize,
            width: pick(&[2.0, 7.0, 17.0]) as usize,
            activation: pick(&[0.0, 1.0, 2.0]) as usize,
            batches: pick(&[1.0, 1.0, 3.0]) as usize,
            factor: factor as f32,
            limit: limit.map(|limit| limit as f32),
            rule,
        }
    }

    fn optimizer(&self) -> Box<dyn Optimizer> {
        macro_rules! boxed {
            ($optimizer:expr) => {
                match ($optimizer.weight_decay(self.decay), self.limit) {
                    (optimizer, None) => Box::new(optimizer),
                    (optimizer, Some(limit)) => Box::new(optimizer.clip_norm(limit)),
                }
            };
        }
        match self.rule {
            Rule::Sgd { momentum, nesterov } => {
                boxed!(Sgd::new(self.rate).momentum(momentum).nesterov(nesterov))
            }
            Rule::Adam { betas: [a, b], eps, decoupled: false } => {
                boxed!(Adam::new(self.rate).betas(a, b).eps(eps))
            }
            Rule::Adam { betas: [a, b], eps, decoupled: true } => {
                boxed!(AdamW::new(self.rate).betas(a, b).eps(eps))
            }
        }
    }

    fn loss(&self, [table, hidden, head]: [Tensor; 3], ids: &[i64]) -> Result<Tensor> {
        let ids = Tensor::from_slice(ids, &[ids.len()])?;
        let mut x = ids.embedding(&table)?;
        for _ in 0..2 {
            let y = x.matmul(&hidden)?;
            x = (x + [Tensor::tanh, Tensor::sigmoid, Tensor::sin][self.activation](&y)?)?;
        }
        x.matmul(&head)?.cross_entropy(&ids)? * self.factor
    }

    /// One update of an element, and of the two numbers that are kept for it.
    fn update(&self, step: i32, value: f64, gradient: f64, [first, second]: &mut [f64; 2]) -> f64 {
        match self.rule {
            Rule::Sgd { momentum, nesterov } => {
                let pull = gradient + self.decay * value;
                *first = momentum * *first + pull;
                value - self.rate * if nesterov { pull + momentum * *first } else { *first }
            }
            Rule::Adam { betas: [a, b], eps, decoupled } => {
                let pull = if decoupled { gradient } else { gradient + self.decay * value };
                (*first, *second) =
                    (a * *first + (1.0 - a) * pull, b * *second + (1.0 - b) * pull * pull);
                let pace =
                    *first / (1.0 - a.powi(step)) / ((*second / (1.0 - b.powi(step))).sqrt() + eps);
                value - self.rate * (pace + if decoupled { self.decay * value } else { 0.0 })
            }
        }
    }
}

fn elements(tensor: &Tensor) -> Vec<f64> {
    tensor.to_vec::<f32>().unwrap().into_iter().map(f64::from).collect()
}

fn check(seed: u64) -> Result<()> {
    let rng = &mut Rng::with_seed(seed);
    let run = Run::draw(rng);
    let (width, mut optimizer) = (run.width, run.optimizer());
    let model = [(); 3].map(|()| {
        let values = Vec::from_iter((0..width * width).map(|_| rng.f32() - 0.5));
        Param::new(Tensor::from_slice(&values, &[width, width]).unwrap()).unwrap()
    });
    let (mut memory, mut counts) = (vec![[0.0; 2]; 3 * width * width], [0; 3]);
    for step in 0..4 {
        // On one step, a parameter is frozen after its gradient has been taken.
        let frozen = (step == 2).then(|| rng.usize(..3));
        let before = model.each_ref().map(|param| elements(&param.value()));
        let (mut grads, mut exact) = (Grads::default(), [(); 3].map(|()| vec![0.0; width * width]));
        for _ in 0..run.batches {
            let ids = Vec::from_iter((0..run.rows).map(|_| rng.i64(0..width as i64)));
            let (_, gradients) = Device::Reference.scope(|| {
                let copies =
                    model.each_ref().map(|it| it.value().to_device(Device::Reference).unwrap());
                value_and_grad(&copies, |copies| run.loss(copies.clone(), &ids))
            })?;
            for (total, gradient) in exact.iter_mut().zip(&gradients) {
                total.iter_mut().zip(elements(gradient)).for_each(|(total, it)| *total += it);
            }
            let (_, own) =
                value_and_grad(&model, |it| run.loss(it.each_ref().map(Param::value), &ids))?;
            if seed.is_multiple_of(2) { grads.add(own) } else { grads.accumulate(own) }?;
        }
        frozen.into_iter().for_each(|frozen| model[frozen].set_frozen(true));
        optimizer.update(grads)?;
        model.set_frozen(false);

        let trained = || (0..3).filter(|&param| Some(param) != frozen);
        let norm = trained().flat_map(|param| &exact[param]).map(|it| it * it).sum::<f64>().sqrt();
        let share = run.limit.map_or(1.0, |limit| (f64::from(limit) / (norm + 1e-6)).min(1.0));
        let mut expected = before.clone();
        for param in trained() {
            counts[param] += 1;
            let memory = &mut memory[param * width * width..];
            for ((value, gradient), memory) in
                expected[param].iter_mut().zip(&exact[param]).zip(memory)
            {
                *value = run.update(counts[param], *value, gradient * share, memory);
            }
        }
        for (param, expected) in model.iter().zip(&expected) {
            for (actual, expected) in elements(&param.value()).into_iter().zip(expected) {
                let is_near = (actual - expected).abs() <= 2e-5 * (1.0 + expected.abs());
                assert!(
                    is_near,
                    "seed {seed}, step {step}: {actual} should be {expected}, in {run:?}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn random_training_steps_follow_their_formulas() -> Result<()> {
    let seeds = setting::<String>("OPTASK_TEST_SEEDS").unwrap_or("0..12".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    (first.parse().unwrap()..end.parse().unwrap()).try_for_each(check)
}
