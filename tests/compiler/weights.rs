//! Forwards whose weights are parameters, which the CPU packs once and lays images out for.

use optask::ops::{Conv, ConvTranspose, MaxPool};
use optask::profile::capture;

use super::*;

type Network = fn(&Tensor, &[Tensor]) -> Result<Tensor>;

/// The kernels that `body` launches.
fn launched(body: impl FnOnce() -> Result<()>) -> Vec<String> {
    let ((), seen) = capture(body).unwrap();
    let records = seen.records();
    records.launches.iter().map(|it| records.kernels[it.kernel].formula().to_owned()).collect()
}

/// How many of them make a copy of a weight.
fn copies(kernels: &[String]) -> usize {
    let targets = kernels.iter().filter_map(|it| it.lines().last()?.split('[').next());
    targets.filter(|target| target.ends_with(".weights")).count()
}

/// Compares with the reference, under the model's plans and so many random ones. Gives the kernels of the first run.
#[track_caller]
fn agree_in_forward(
    plans: u64,
    input: &[usize],
    weights: &[&[usize]],
    network: Network,
) -> Vec<String> {
    let run = || {
        let weights = (1..).zip(weights).map(|(seed, shape)| Param::new(tensor(shape, seed)));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let values = Vec::from_iter(weights.iter().map(Param::value));
        network(&tensor(input, 0), &values)?.to_vec::<f32>()
    };
    let expected = Device::Reference.scope(run).unwrap();
    let check =
        || run().map(|actual| assert_close(&format!("{input:?}"), &actual, &expected, 2e-5));
    for plan in 1..=plans {
        Device::Cpu.scope(|| with_planning(Planning::Random(plan), check)).unwrap();
    }
    launched(|| Device::Cpu.scope(check))
}

#[test]
fn packed_weights_give_the_products_of_plain_ones() {
    // Columns that end within a panel, a transposed weight, a slice of one, and a batch of them.
    let kernels = agree_in_forward(2, &[13, 24], &[&[43, 24], &[43, 50], &[3, 40, 6]], |x, w| {
        let y = x.linear(&w[0], None)?.relu()?.matmul(&w[1].slice(1, 5..45)?)?.relu()?;
        optask::einsum("nd,edo->eno", &[&y, &w[2]])
    });
    assert_eq!(copies(&kernels), 3, "{kernels:#?}");
}

#[test]
fn images_keep_their_channels_last_between_convolutions() {
    let weights: &[&[usize]] = &[&[32, 3, 3, 3], &[32, 1, 3, 3], &[32, 8, 1, 1], &[5, 64, 1, 1]];
    let kernels = agree_in_forward(1, &[2, 3, 13, 11], weights, |x, w| {
        let x = Conv::new(x, &w[0]).stride([2]).pad([1]).apply()?.relu()?;
        let depthwise = Conv::new(&x, &w[1]).pad([1]).groups(32).apply()?;
        let grouped = Conv::new(&depthwise, &w[2]).groups(4).apply()?;
        let pooled = MaxPool::new(&Tensor::concat(&[x, grouped], 1)?, [2]).apply()?;
        Conv::new(&pooled, &w[3]).apply()
    });
    assert_eq!(copies(&kernels), 4, "{kernels:#?}");
}

#[test]
fn windows_are_read_in_a_patch_at_any_stride_and_dilation() {
    let weights: &[&[usize]] = &[&[16, 2, 5, 4], &[8, 16, 3, 3], &[8, 8, 4, 3]];
    agree_in_forward(3, &[1, 2, 21, 19], weights, |x, w| {
        let x = Conv::new(x, &w[0]).stride([3, 2]).pad([2, 1]).apply()?.relu()?;
        let x = Conv::new(&x, &w[1]).dilation([2, 1]).pad([3, 0]).apply()?;
        ConvTranspose::new(&x, &w[2]).stride([2, 1]).pad([1]).apply()
    });
}

#[test]
fn transformed_filters_are_kept() {
    let kernels = agree_in_forward(0, &[1, 32, 13, 14], &[&[48, 32, 3, 3]], |x, w| {
        Conv::new(x, &w[0]).pad([1]).apply()?.relu()?.mean_over(&[2, 3])
    });
    assert_eq!(copies(&kernels), 1, "{kernels:#?}");
    assert!(kernels.concat().contains("products.weights"), "{kernels:#?}");
}

#[test]
fn readers_that_mix_channels_and_positions_find_them() {
    agree_in_forward(0, &[2, 5, 9], &[&[32, 5, 3], &[32, 16, 4], &[7, 80]], |x, w| {
        let x = Conv::new(x, &w[0]).dilation([2]).apply()?.tanh()?;
        let x = ConvTranspose::new(&x, &w[1]).stride([2]).pad([1]).apply()?;
        x.reshape(&[2, 2, 80])?.softmax(-1)?.linear(&w[2], None)
    });
}

/// The product of ones and a weight that has one value, and how many copies that made.
fn product(rows: usize, weight: &Param) -> (f32, usize) {
    let (x, mut y) = (Tensor::from_vec(vec![1f32; rows * 24], &[rows, 24]).unwrap(), Vec::new());
    let kernels = launched(|| x.linear(&weight.value(), None)?.to_vec().map(|it| y = it));
    assert!(y.iter().all(|it| *it == y[0]), "{y:?}");
    (y[0], copies(&kernels))
}

#[test]
fn a_copy_lasts_until_its_weight_changes() {
    let test = || {
        let mut weight = Param::new(Tensor::ones(&[40, 24])?)?;
        assert_eq!(
            [8, 8, 40].map(|rows| product(rows, &weight)),
            [(24.0, 1), (24.0, 0), (24.0, 0)]
        );
        weight.set(Tensor::full(&[40, 24], 2f32)?)?;
        assert_eq!([8, 8].map(|rows| product(rows, &weight)), [(48.0, 1), (48.0, 0)]);
        // This one keeps its buffer.
        optask::optim::Sgd::new(0.5).step(&mut weight, |it| it.value().sum())?;
        assert_eq!([8, 8].map(|rows| product(rows, &weight)), [(36.0, 1), (36.0, 0)]);
        Ok(())
    };
    Device::Cpu.scope(test).unwrap();
}

#[test]
fn a_dry_run_counts_the_copies_and_leaves_none() {
    let test = || {
        let weights = [0, 1, 2].map(|seed| Param::new(tensor(&[64, 64], seed)).unwrap());
        let x = tensor(&[8, 64], 3);
        let layers = || weights.iter().try_for_each(|it| x.linear(&it.value(), None)?.eval());
        let dry = optask::profile::dry_run(layers)?.1.peak_bytes();
        assert_eq!(dry, capture(layers)?.1.peak_bytes());
        Ok(())
    };
    Device::Cpu.scope(test).unwrap();
}

#[test]
fn neither_training_nor_a_state_makes_copies() {
    let test = || {
        let (x, weight) = (tensor(&[8, 24], 0), Param::new(tensor(&[40, 24], 1))?);
        let (loss, grads) = value_and_grad(&weight, |weight| {
            let y = x.linear(&weight.value(), None)?;
            y.eval().and_then(|()| y.tanh()?.sum())
        })?;
        optask::eval([&loss, grads.get(&weight).unwrap()])?;
        x.linear(&State::new(tensor(&[40, 24], 2))?.value()?, None)?.eval()
    };
    assert_eq!(copies(&launched(|| Device::Cpu.scope(test))), 0);
}
