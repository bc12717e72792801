//! The work of ranges and scatters grows with their entries, and no block has much of it.

use optask::prelude::*;

use crate::support::{agree, assert_close, both_ways, counted, ids, on_gpu, tensor};

#[op_task(forward { y[r, d] = sum(|p: starts[r]..starts[r + 1]| value[p] * x[column[p], d]); })]
struct SparseProduct {
    #[input([P])]
    value: Tensor,
    #[input([C, D])]
    x: Tensor,
    #[input([S], int)]
    starts: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[output([S - 1, D])]
    y: Tensor,
}

#[track_caller]
fn assert_linear(results: impl Fn(usize) -> Result<Vec<Tensor>>) {
    let [few, many] = [512, 2048].map(|entries| {
        let results = on_gpu(|| results(entries));
        counted(["instructions"], || optask::eval(&results).unwrap())[0]
    });
    println!("{few} instructions, and {many} for four times the entries");
    assert!(3 * few < many && many <= 5 * few, "{few} instructions became {many}");
}

fn gradient(output: &Tensor) -> Result<Tensor> {
    tensor(DType::F32, output.shape(), 9)
}

#[test]
#[ignore = "needs sim/run"]
fn four_times_the_entries_of_ranges_take_at_most_five_times_the_instructions() {
    assert_linear(|entries| {
        let rows = entries / 8;
        let starts =
            Vec::from_iter((0..=rows).map(|row| (row * row * entries / (rows * rows)) as i64));
        let (starts, column) = (Tensor::from_slice(&starts, &[rows + 1])?, ids(&[entries], rows)?);
        let inputs = [tensor(DType::F32, &[entries], 0)?, tensor(DType::F32, &[rows, 32], 1)?];
        both_ways(&inputs, |x| SparseProduct::new(&x[0], &x[1], &starts, &column).apply(), gradient)
    });
}

#[test]
#[ignore = "needs sim/run"]
fn four_times_the_look_ups_take_at_most_five_times_the_instructions() {
    assert_linear(|count| {
        let (ids, table) = (ids(&[count], count)?, tensor(DType::F32, &[count, 32], 0)?);
        both_ways(&[table], |x| ids.embedding(&x[0]), gradient)
    });
}

#[op_task(forward {
    y[i, j, d] = 0.0;
    if cell[e] >= 0 { y[cell[e] / 61, cell[e] % 61, d] += x[e, d]; }
})]
struct Cells {
    #[input([E, D])]
    x: Tensor,
    #[input([E], int)]
    cell: Tensor,
    #[output([43, 61, D])]
    y: Tensor,
}

/// A piece has 128 values.
#[test]
#[ignore = "needs sim/run"]
fn a_scatter_into_many_bins_takes_few_launches_however_its_ids_repeat() {
    let (bins, width, mut rng) = (43 * 61, 64, fastrand::Rng::with_seed(3));
    let repeats = [(0, 129), (1, 128), (77, 127), (1300, 385), (2622, 256), (-1, 140)];
    for (repeats, count) in [(&repeats[..], 1531), (&[(2622, 1025)], 1025), (&[], 1280)] {
        let mut cells = Vec::from_iter(repeats.iter().flat_map(|&(id, times)| vec![id; times]));
        cells.resize_with(count, || rng.i64(78..1300));
        rng.shuffle(&mut cells);
        let (x, y) = on_gpu(|| {
            let x = tensor(DType::F32, &[count, width], 0)?;
            Ok((
                x.to_vec::<f32>()?,
                Cells::new(&x, &Tensor::from_slice(&cells, &[count])?).apply()?,
            ))
        });
        let [launches] = counted(["launches"], || y.eval().unwrap());
        assert!(launches <= 5, "{launches}");
        let mut expected = vec![0.0; bins * width];
        for (row, &cell) in x.chunks(width).zip(&cells).filter(|it| *it.1 >= 0) {
            let sums = &mut expected[cell as usize * width..];
            sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        let expected = Vec::from_iter(expected.into_iter().map(|it| it as f32));
        assert_close("the sums", &y.to_vec::<f32>().unwrap(), &expected, DType::F32);
    }
}

/// The longest single run, the longest runs that are merged, and too many values to merge.
#[test]
#[ignore = "needs sim/run"]
fn exhaustive_lists_of_ids_of_any_length_are_sorted() {
    for (count, rows) in [(8191, 67), (40_001, 100_003), (65_537, 70_001)] {
        let look_up = |x: &[Tensor]| ids(&[count], rows)?.embedding(&x[0]);
        agree(Device::Cpu, DType::F32, &[&[rows, 1]], look_up);
    }
}

#[test]
#[ignore = "needs sim/run"]
fn ids_that_outgrow_a_block_are_merged_from_runs() {
    agree(Device::Cpu, DType::F32, &[&[301, 1]], |x| ids(&[8201], 301)?.embedding(&x[0]));
}
