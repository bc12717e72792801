//! The four parallel operators.

use optask::distributed::{Combine, Reduction, Repartition, Replicate, World};
use optask::prelude::*;
use optask::{bf16, checkpoint, eval, repeat};

use crate::{assert_close, floats, tensor};

pub fn parts_lie_along_any_axis_and_each_operator_has_the_others_gradient(
    world: World,
) -> Result<()> {
    // Three ranks split the last two axes unevenly, and one gets none of the last.
    let shape = [6, 5, 2];
    let (x, weights) = (tensor(&shape, 0)?, tensor(&shape, 1)?);
    for axis in [0, 1, -1] {
        let own = |whole: &Tensor| {
            let whole = whole.to_device(Device::Reference)?;
            whole.slice(axis, world.share(whole.shape()[whole.axis(axis)?]))
        };
        let own_weights = own(&weights)?.to_device(x.device())?;
        let ((_, part), dx) = value_and_grad(&x, |x| {
            let part = Repartition::new(x).axis(axis).apply()?;
            Ok((Reduction::new(&(&part * &own_weights)?.sum()?).apply()?, part))
        })?;
        let ((_, whole), dpart) = value_and_grad(&part, |part| {
            let whole = Combine::new(part).axis(axis).apply()?;
            Ok(((&whole * &weights)?.sum()?, whole))
        })?;
        eval([&part, &dx, &whole, &dpart])?;
        assert_close("a part", &part, &own(&x)?);
        assert_close("the gradient of a repartition", &dx, &weights);
        assert_close("the whole", &whole, &x);
        assert_close("the gradient of a combination", &dpart, &own_weights);
    }

    // Rank r adds (r + 1) x³, so with s = 1 + 2 + … the derivatives at 2 are 12 s and 12 s.
    let total = (world.size() * (world.size() + 1) / 2) as f32;
    let cubes = |x: &Tensor| {
        let own = (Replicate::new(x).apply()?.powf(3.0)? * (world.rank() + 1) as f32)?;
        Reduction::new(&own).apply()
    };
    let ((first, value), second) = value_and_grad(&Tensor::new(2f32)?, |x| {
        value_and_grad(x, cubes).map(|(value, first)| (first, value))
    })?;
    let found = Tensor::stack(&[value, first, second], 0)?;
    assert_close(
        "a sum and its derivatives",
        &found,
        &Tensor::new([8.0, 12.0, 12.0].map(|x| x * total))?,
    );
    Ok(())
}

pub fn parts_may_have_any_extents_and_types(world: World) -> Result<()> {
    let ids = |rank: usize| (0..2 * rank as i32).map(move |at| 10 * rank as i32 + at);
    let own = Tensor::from_slice(&Vec::from_iter(ids(world.rank())), &[2 * world.rank()])?;
    let all = Vec::from_iter((0..world.size()).flat_map(ids));
    assert_eq!(Combine::new(&own).apply()?.to_vec::<i32>()?, all);

    let flags = Combine::new(&Tensor::new([world.is_first(), true])?).apply()?.to_vec::<bool>()?;
    assert_eq!(flags, Vec::from_iter((0..world.size()).flat_map(|rank| [rank == 0, true])));
    assert!(Reduction::new(&Tensor::zeros(&[0, 3])?).apply()?.to_vec::<f32>()?.is_empty());
    Ok(())
}

pub fn sums_are_wide_and_of_any_length(world: World) -> Result<()> {
    let size = world.size();
    // In bf16, 256 + 1 + 1 would be 256.
    let term = Tensor::new(bf16::from_f32(if world.rank() == size / 2 { 256.0 } else { 1.0 }))?;
    let sum = Reduction::new(&term).apply()?.item::<bf16>()?;
    assert_eq!(sum, bf16::from_f32(255.0 + size as f32));
    let large = (1i64 << 53) + 1;
    assert_eq!(Reduction::new(&Tensor::new(large)?).apply()?.item::<i64>()?, large * size as i64);

    // It is more than one piece of a sum on the host, and no multiple of the ranks.
    let length = 400_003;
    let terms = Vec::from_iter((0..length).map(|at| (at + world.rank()) as f32));
    let sums = Reduction::new(&Tensor::from_slice(&terms, &[length])?).apply()?.to_vec::<f32>()?;
    assert!((0..length).all(|at| sums[at] == (size * at + size * (size - 1) / 2) as f32));
    Ok(())
}

pub fn a_block_split_by_columns_and_rows_is_the_whole_one(world: World) -> Result<()> {
    type Block = fn(&Tensor, &[Tensor]) -> Result<Tensor>;
    let whole: Block = |x, w| x.matmul(&w[0])?.tanh()?.matmul(&w[1]);
    let split: Block = |x, w| {
        let (columns, rows) =
            (Repartition::new(&w[0]).axis(1).apply()?, Repartition::new(&w[1]).apply()?);
        let hidden = Replicate::new(x).apply()?.matmul(&columns)?.tanh()?;
        Reduction::new(&hidden.matmul(&rows)?).apply()
    };
    // Collectives in a loop's body and in a checkpoint have programs of their own.
    let run = |block: Block| {
        let variables = [tensor(&[4, 8], 2)?, tensor(&[8, 7], 3)?, tensor(&[7, 8], 4)?];
        let ((loss, y), gradients) = value_and_grad(&variables, |[x, w @ ..]| {
            let y = block(x, w)?;
            let z = repeat(2, checkpoint(|| block(&y, w))?, |_, z| block(&z, w))?;
            Ok(((z * tensor(&[4, 8], 5)?)?.sum()?, y))
        })?;
        let results = [&[loss, y][..], &gradients].concat();
        eval(&results).map(|()| results)
    };
    let expected = Device::Reference.scope(|| run(whole))?;
    for (position, (found, expected)) in run(split)?.iter().zip(&expected).enumerate() {
        assert_close(&format!("result {position} on {world:?}"), found, expected);
        assert!(floats(expected).iter().any(|&value| value != 0.0));
    }
    Ok(())
}

pub fn a_model_in_parts_is_clipped_as_a_whole_and_restored_by_rank(world: World) -> Result<()> {
    type Model = [Param; 3];
    let make = |is_split: bool| -> Result<Model> {
        let part = |x: Tensor, axis| {
            if is_split { Repartition::new(&x).axis(axis).apply() } else { Ok(x) }
        };
        let [first, up, down] =
            [tensor(&[3, 3], 0)?, part(tensor(&[3, 7], 1)?, 1)?, part(tensor(&[7, 3], 2)?, 0)?];
        Ok([Param::new(first)?, Param::new(up)?, Param::new(down)?])
    };
    let clip = |model: &Model, is_split: bool, is_recomputed: bool| {
        let block = |x: &Tensor| {
            let x = if is_split { Replicate::new(x).apply()? } else { x.clone() };
            let y = x.matmul(&model[1].value())?.tanh()?.matmul(&model[2].value())?;
            if is_split { Reduction::new(&y).apply() } else { Ok(y) }
        };
        let (_, mut grads) = value_and_grad(model, |model| {
            let x = tensor(&[2, 3], 3)?.matmul(&model[0].value())?;
            if is_recomputed { checkpoint(|| block(&x)) } else { block(&x) }?.powf(2.0)?.sum()
        })?;
        let (norm, first) = (grads.clip_norm(0.01)?, grads.get(&model[0]).unwrap().clone());
        eval([&norm, &first]).map(|()| [norm, first])
    };
    let expected = Device::Reference.scope(|| clip(&make(false)?, false, false))?;
    for is_recomputed in [false, true] {
        let model = make(true)?;
        let [norm, first] = clip(&model, true, is_recomputed)?;
        assert_close("the norm", &norm, &expected[0]);
        assert_close("a whole parameter's gradient", &first, &expected[1]);

        let mut optimizer = optask::optim::Sgd::new(0.1);
        let mut checkpoint = optask::io::Checkpoint::of(&model, &optimizer)?;
        checkpoint.clone().restore(&model, &mut optimizer)?;
        if let Some(place) = checkpoint.weights.metadata.get_mut("optask.parts_of") {
            *place = format!("rank 0 of {}", world.size());
        }
        assert_eq!(checkpoint.restore(&model, &mut optimizer).is_ok(), world.is_first());
    }
    Ok(())
}
