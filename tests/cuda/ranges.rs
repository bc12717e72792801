//! The work of ranges and scatters grows with their entries, and no block has much of it.

use optask::prelude::*;

use crate::support::{both_ways, counted, ids, on_gpu, tensor};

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
