//! `vjp`, whose backward comes after its call has ended.

use optask::nn::Linear;
use optask::optim::Sgd;
use optask::prelude::*;
use optask::{scan, vjp};

use crate::{assert_close, assert_error, floats};

#[test]
fn a_pullback_serves_many_gradients_before_and_after_its_results_are_read() -> Result<()> {
    let variables = [Tensor::new([2f32, 3.0, 5.0])?, Tensor::ones(&[2])?];
    let ((products, place), pull) = vjp(&variables, |[x, _]| {
        let step =
            |product: Tensor, x: Tensor| (product * x).map(|product| (product.clone(), product));
        Ok((scan(Tensor::ones(&[])?, x, step)?.1, x.argmax(0)?))
    })?;
    let [first, unused] = pull(&(Tensor::new([0f32, 0.0, 1.0])?, place.clone()))?;
    assert_eq!((floats(&first), floats(&unused)), (vec![15.0, 10.0, 6.0], vec![0.0; 2]));
    assert_eq!(floats(&products), [2.0, 6.0, 30.0]);
    drop(products);
    let [second, _] = pull(&(Tensor::new([1f32, 10.0, 0.0])?, place.clone()))?;
    assert_eq!(floats(&second), [31.0, 20.0, 0.0]);
    assert_error(
        pull(&(unused, place)),
        "the results are (f32[3], i64[]), but their gradients are (f32[2], i64[])",
    );
    Ok(())
}

#[test]
fn it_nests_with_gradients_and_with_itself() -> Result<()> {
    Device::Reference.scope(|| {
        let (x, seed) = (Tensor::new([1f32, 2.0])?, Tensor::new([10f32, 1.0])?);
        let pulled = |x: &Tensor, seed: &Tensor| vjp(x, |x| x * x * x)?.1(seed);
        let (_, [by_x, by_seed]) =
            value_and_grad(&[x.clone(), seed.clone()], |[x, seed]| pulled(x, seed)?.sum())?;
        assert_eq!((floats(&by_x), floats(&by_seed)), (vec![60.0, 12.0], vec![3.0, 12.0]));
        assert_eq!(floats(&vjp(&x, |x| pulled(x, &seed))?.1(&seed)?), [600.0, 12.0]);
        let slope = |x: &Tensor| Ok(value_and_grad(x, |x| (x * x * x)?.sum())?.1);
        assert_eq!(floats(&vjp(&x, slope)?.1(&seed)?), [60.0, 12.0]);
        Ok(())
    })
}

#[test]
fn a_model_gets_the_gradients_of_the_values_that_its_forward_saw() -> Result<()> {
    Device::Reference.scope(|| {
        let (model, x, seed) =
            (Linear::new(3, 2)?, Tensor::randn(&[4, 3])?, Tensor::randn(&[4, 2])?);
        let forward = |model: &Linear| model.forward(&x)?.tanh();
        let (_, expected) = value_and_grad(&model, |model| (forward(model) * &seed)?.sum())?;
        let expected = expected.get(&model.weight).unwrap().clone();
        let (y, pull) = vjp(&model, forward)?;
        Sgd::new(1.0).update(pull(&y)?)?;
        assert_close("the weight's", pull(&seed)?.get(&model.weight).unwrap(), &expected);

        let early = forward(&model)?;
        assert_error(vjp(&model, |model| forward(model) * &early)?.1(&seed), "before this call");
        Ok(())
    })
}
