//! What a step costs beside its kernels: launches, and waits of the host.

use optask::nn::KeyValueCache;
use optask::optim::{AdamW, Sgd};
use optask::prelude::*;

use crate::support::{assert_close, counted, on_gpu, tensor};

/// As many tensors as GPT-2 has, of as many shapes.
fn parameters() -> Result<Vec<Param>> {
    let layer: [&[usize]; 12] = [
        &[520],
        &[520],
        &[1560, 8],
        &[1560],
        &[520, 8],
        &[520],
        &[520],
        &[520],
        &[2080, 8],
        &[2080],
        &[8, 2080],
        &[520],
    ];
    let others: [&[usize]; 4] = [&[1001, 40], &[64, 40], &[520], &[520]];
    let shapes = layer.repeat(12).into_iter().chain(others);
    (0..).zip(shapes).map(|(seed, shape)| Param::new(tensor(DType::F32, shape, seed)?)).collect()
}

#[test]
#[ignore = "needs sim/run"]
fn many_parameters_are_clipped_and_updated_in_a_few_launches() {
    /// The parameters after three updates, and the launches of the last.
    fn train(mut optimizer: impl Optimizer) -> Result<(Vec<f32>, u64)> {
        let (model, mut launches) = (parameters()?, 0);
        for step in 1..=3 {
            let mut grads = optask::Grads::default();
            let loss = |model: &Vec<Param>| {
                (step * 1000..).zip(model).try_fold(Tensor::new(0f32)?, |total, (seed, param)| {
                    let value = param.value();
                    total + (tensor(DType::F32, value.shape(), seed)? * value)?.sum()?
                })
            };
            grads.accumulate(optask::value_and_grad(&model, loss)?.1)?;
            [launches] = counted(["launches"], || optimizer.update(grads).unwrap());
        }
        let values = model.iter().map(|param| param.value().to_vec());
        Ok((values.collect::<Result<Vec<_>>>()?.concat(), launches))
    }
    let optimizers: [fn() -> Box<dyn Optimizer>; 2] = [
        || Box::new(AdamW::new(0.1).clip_norm(1.0)),
        || Box::new(Sgd::new(100.0).momentum(0.5).clip_norm(1.0)),
    ];
    for optimizer in optimizers {
        let (actual, launches) = on_gpu(|| train(optimizer()));
        let (expected, _) = Device::Cpu.scope(|| train(optimizer())).unwrap();
        assert_close("parameters", &actual, &expected, DType::F32);
        assert!(launches <= 14, "{launches}");
    }
}

fn waits<T>(body: impl FnOnce() -> Result<T>) -> (Result<T>, u64) {
    let mut outcome = None;
    let [waits] = counted(["host_waits"], || outcome = Some(body()));
    (outcome.unwrap(), waits)
}

#[test]
#[ignore = "needs sim/run"]
fn a_training_step_makes_the_host_wait_only_to_report_an_id() {
    on_gpu(|| {
        let mut table = Param::new(tensor(DType::F32, &[11, 11], 0)?)?;
        let mut optimizer = Sgd::new(0.1);
        let mut step = |table: &mut Param, ids: [i64; 3], targets: [i64; 3]| {
            let (ids, targets) = (Tensor::new(ids)?, Tensor::new(targets)?);
            optimizer.step(table, |table| ids.embedding(&table.value())?.cross_entropy(&targets))
        };
        step(&mut table, [0, 1, 2], [1, 2, 3])?;
        for (ids, targets) in [([0, 10, 5], [10, 0, 3]), ([4, 4, 4], [7, -100, 10])] {
            let (loss, waits) = waits(|| step(&mut table, ids, targets));
            assert_eq!((loss?.elements(), waits), (1, 0));
        }
        let before = table.value().to_vec::<f32>()?;
        for (ids, targets, wrong) in [
            ([0, 11, 5], [1, 2, 3], "11"),
            ([0, -1, 5], [1, 2, 3], "-1"),
            ([0, 1, 5], [1, 11, -100], "11"),
            ([0, 1, 5], [-99, 2, -100], "-99"),
        ] {
            let (loss, waits) = waits(|| step(&mut table, ids, targets));
            let error = loss.unwrap_err().to_string();
            assert!(error.contains(&format!(" {wrong} ")) && waits == 1, "{waits}: {error}");
            assert_eq!(table.value().to_vec::<f32>()?, before);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn a_decoded_token_waits_once_and_ids_are_followed_through_programs() {
    on_gpu(|| {
        // Token `n` is followed by `n + 1`, and the last by one that the table lacks.
        let rows = Vec::from_iter((0..20).map(|at| f32::from(at % 5 == at / 5 + 1)));
        let table = Tensor::from_slice(&rows, &[4, 5])?;
        // A new program may displace an old one, which is unloaded after a wait.
        Tensor::new([0i64])?.embedding(&table)?.argmax(1)?.item::<i64>()?;
        Tensor::new([0i64, 1])?.embedding(&table)?.eval()?;
        let mut token = Tensor::new([0i64])?;
        for expected in 1..=4 {
            token = token.embedding(&table)?.argmax(1)?;
            let (read, waits) = waits(|| token.item::<i64>());
            assert_eq!((read?, waits), (expected, 1));
        }
        assert!(token.embedding(&table)?.eval().unwrap_err().to_string().contains("index 4 "));

        // Each program leaves its result's range to the next.
        let mut ids = Tensor::new([0i64, 1])?;
        for is_inside in [true, true, false] {
            ids = (ids + 1)?;
            ids.eval()?;
            let (outcome, waits) = waits(|| ids.embedding(&table)?.eval());
            assert_eq!((outcome.is_ok(), waits), (is_inside, u64::from(!is_inside)));
        }
        // What is made from floats is not known.
        for (value, is_inside) in [(3f32, true), (4.0, false)] {
            let ids = Tensor::new([value, 0.0])?.cast(DType::I64)?;
            assert_eq!(ids.embedding(&table)?.eval().is_ok(), is_inside);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn a_look_up_checks_its_own_ids() {
    on_gpu(|| {
        let (table, mut ids) = (tensor(DType::F32, &[11, 37], 0)?, vec![10i64; 301]);
        let found = Tensor::from_slice(&ids, &[7, 43])?.embedding(&table)?;
        assert_eq!(counted(["launches"], || found.eval().unwrap()), [1]);
        assert_eq!(found.to_vec::<f32>()?, table.to_vec::<f32>()?[370..].repeat(301));
        ids[300] = 12;
        let error = Tensor::from_slice(&ids, &[7, 43])?.embedding(&table)?.eval().unwrap_err();
        assert!(error.to_string().contains("index 12 "), "{error}");
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn a_cache_takes_keys_and_values_in_one_launch_and_stores_no_mask() {
    let attend = |last: &mut dyn FnMut(&Tensor)| {
        let (mut cache, mut seen) = (KeyValueCache::unbounded(), Vec::new());
        for seed in 0..3 {
            let x = tensor(DType::F32, &[1, 3, 1, 5], seed)?;
            cache.append(&x, &(&x * -2.0)?)?;
            let result = cache.attend(&x, true, None)?;
            if seed == 2 {
                last(&result);
            }
            seen.extend(result.to_vec::<f32>()?);
        }
        Ok(seen)
    };
    let mut launches = [0];
    let actual =
        on_gpu(|| attend(&mut |it| launches = counted(["launches"], || it.eval().unwrap())));
    let expected = Device::Reference.scope(|| attend(&mut |_| ())).unwrap();
    assert_close("attention", &actual, &expected, DType::F32);
    assert_eq!(launches, [2]);
}

#[test]
#[ignore = "needs sim/run"]
fn updates_that_swap_rows_read_the_old_ones() {
    let swapped = || {
        let [a, b] = [0, 1].map(|seed| tensor(DType::F32, &[5, 64], seed)?.tanh());
        let (a, b) = (a?, b?);
        let [of_a, of_b] = [a.slice_at(0, 3, 1)?, b.slice_at(0, 3, 1)?];
        (a.update_at(0, 3, &of_b)? - b.update_at(0, 3, &of_a)?)?.to_vec::<f32>()
    };
    assert_close("a - b", &on_gpu(swapped), &Device::Reference.scope(swapped).unwrap(), DType::F32);
}

#[test]
#[ignore = "needs sim/run"]
fn an_upload_of_any_size_needs_no_wait() {
    on_gpu(|| {
        for count in [1, 16_385, 262_144, 600_001] {
            let values = Vec::from_iter(0..count);
            let (uploaded, waits) = waits(|| Tensor::from_slice(&values, &[values.len()]));
            assert!(waits == 0 && uploaded?.to_vec::<i32>()? == values, "{count}: {waits}");
        }
        Ok(())
    });
}
