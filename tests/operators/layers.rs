//! The layers of `optask::nn`.

use optask::nn::{Embedding, LayerNorm, Linear};
use optask::prelude::*;

use crate::{assert_refused, assert_values, counting, integers, vector};

#[derive(Module)]
struct Model {
    tokens: Embedding,
    norm: LayerNorm,
    head: Linear,
}

#[test]
fn layers_are_named_and_initialised_as_in_pytorch() -> Result<()> {
    optask::seed(0);
    let model = Model {
        tokens: Embedding::new(50, 16)?,
        norm: LayerNorm::new(16)?,
        head: Linear::new(16, 50)?,
    };
    let describe = |(name, param): &(String, Param)| format!("{name}{:?}", param.value().shape());
    assert_eq!(
        Vec::from_iter(model.parameters().iter().map(describe)).join(" "),
        "tokens.weight[50, 16] norm.weight[16] norm.bias[16] head.weight[50, 16] head.bias[50]"
    );
    assert_values(&model.norm.weight.value(), &[1.0; 16]);
    assert_values(&model.norm.bias.unwrap().value(), &[0.0; 16]);
    assert!((model.tokens.weight.value().variance()?.item::<f32>()? - 1.0).abs() < 0.2);
    for param in [Some(model.head.weight), model.head.bias].iter().flatten() {
        let values = param.value().to_vec::<f32>()?;
        assert!(values.iter().all(|value| value.abs() <= 0.25));
        assert!(
            values.iter().any(|&value| value < -0.2) && values.iter().any(|&value| value > 0.2)
        );
    }
    Ok(())
}

#[test]
fn layers_apply_their_parameters() -> Result<()> {
    let (tokens, norm, head) =
        (Embedding::new(3, 2)?, LayerNorm::new(2)?.eps(0.0), Linear::new(2, 1)?.without_bias());
    tokens.weight.set(counting(&[3, 2]))?;
    norm.weight.set(vector(&[2.0, 3.0]))?;
    norm.bias.as_ref().unwrap().set(vector(&[0.0, 1.0]))?;
    head.weight.set(counting(&[1, 2]))?;
    assert_values(&head.forward(&norm.forward(&tokens.forward(&integers(&[2]))?)?)?, &[6.0]);
    assert_refused(head.forward(&counting(&[3])), "Linear: `w` has shape [1, 2]");
    Ok(())
}
