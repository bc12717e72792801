//! Shapes that take the less usual paths through the GPU schedules.

use optask::ops::LinearRecurrence;
use optask::prelude::*;

use crate::support::{agree, assert_close, both_ways, counted, ids, on_gpu, tensor};

#[test]
#[ignore = "needs sim/run"]
fn a_few_long_rows_are_spread_over_many_blocks() {
    agree(Device::Cpu, DType::F32, &[&[2, 70001]], |x| x[0].softmax(-1));
    agree(Device::Cpu, DType::BF16, &[&[9000, 24], &[24]], |x| &x[0] + &x[1]);
    on_gpu(|| {
        let x = tensor(DType::F32, &[1 << 17], 0)?;
        let [launches] = counted(["launches"], || x.softmax(0).unwrap().eval().unwrap());
        assert!(launches > 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn tiles_too_large_for_shared_memory_go_to_global_memory() {
    agree(Device::Cpu, DType::F32, &[&[4000, 40]], |x| x[0].softmax(0));
    agree(Device::Cpu, DType::F32, &[&[3, 60000]], |x| x[0].softmax(-1));
}

/// More rows than blocks are launched, so each block uses its global memory for several in turn.
#[test]
#[ignore = "needs sim/run"]
fn blocks_that_spill_take_turns() {
    let run = || {
        let x = tensor(DType::F32, &[267, 60000], 0)?;
        (x.softmax(-1)? * (&x + 2.0)?)?.sum_over(&[1])?.to_vec::<f32>()
    };
    assert_close("means", &on_gpu(run), &Device::Cpu.scope(run).unwrap(), DType::F32);
}

#[test]
#[ignore = "needs sim/run"]
fn transposes_of_any_size_and_type_are_right() {
    for (dtype, shape) in
        [(DType::F32, [3, 70, 130]), (DType::BF16, [2, 129, 66]), (DType::F16, [9, 500, 3])]
    {
        agree(Device::Cpu, dtype, &[&shape], |x| x[0].permute(&[0, 2, 1])?.exp());
        agree(Device::Cpu, dtype, &[&shape], |x| x[0].permute(&[2, 1, 0]));
    }
}

#[test]
#[ignore = "needs sim/run"]
fn a_scatter_adds_in_the_order_of_its_ids() {
    for (rows, width) in [(300, 1), (37, 6), (64, 1100)] {
        let (table, count) = ([rows, width], 256);
        let (ids, values, actual) = on_gpu(|| {
            let (ids, values) = (ids(&[count], rows)?, tensor(DType::F32, &[count, width], 1)?);
            let lookup = |x: &[Tensor]| ids.embedding(&x[0]);
            let results =
                both_ways(&[tensor(DType::F32, &table, 0)?], lookup, |_| Ok(values.clone()))?;
            Ok((ids.to_vec::<i64>()?, values.to_vec::<f32>()?, results[1].to_vec::<f32>()?))
        });
        let mut expected = vec![0.0; rows * width];
        for (at, value) in values.into_iter().enumerate() {
            expected[ids[at / width] as usize * width + at % width] += value;
        }
        assert!(actual == expected, "{table:?}");
    }
}

#[test]
#[ignore = "needs sim/run"]
fn recurrences_are_right_along_either_axis_and_inside_a_kernel() {
    let recur = |x: &[Tensor]| LinearRecurrence::new(&x[0], &x[1]).apply();
    agree(Device::Cpu, DType::F32, &[&[131, 70][..]; 2], recur);
    agree(Device::Cpu, DType::BF16, &[&[3, 1100][..]; 2], |x| {
        recur(&[x[0].sigmoid()?, x[1].exp()?])?.tanh()
    });
    agree(Device::Cpu, DType::F32, &[&[2, 40, 200][..]; 2], |x| {
        recur(&[x[0].move_axis(1, 2)?, x[1].move_axis(1, 2)?])?.move_axis(2, 1)? * &x[1]
    });
}

/// NVRTC makes one load of the two in `.or`, which must not go through the read-only cache.
#[op_task(forward { y[i, j, k] = 1.0 + tanh(y[i, j, k + 1].or(x[0, 0])); })]
struct FromTheEnd {
    #[input([I, J])]
    x: Tensor,
    #[output([I, J, J])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn a_kernel_may_choose_between_an_input_and_what_it_has_just_written() {
    agree(Device::Reference, DType::F32, &[&[3, 2]], |x| FromTheEnd::new(&x[0]).apply());
}
