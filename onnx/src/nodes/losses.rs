//! Losses.

use super::activations::log_softmax;
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("NegativeLogLikelihoodLoss", 12, "F I ~F? -> F", |node| loss(node, false)),
    row("SoftmaxCrossEntropyLoss", 12, "F I ~F? -> F F", |node| loss(node, true)),
];

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn loss(node: &mut Node<'_, '_>, has_scores: bool) -> Kernel {
    let all = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let (reduction, ignored) = (node.choice("reduction", &all), node.optional_int("ignore_index"));
    many(move |call| {
        let x = call.tensor(0)?;
        let logs = if has_scores { log_softmax(&wide(&x)?, 1)? } else { wide(&x)? };
        let weights = call.optional_tensor(2)?.map(|weights| wide(&weights)).transpose()?;
        let terms = Loss::new(&logs, &call.tensor(1)?).weights(weights.as_ref()).ignored(ignored);
        let (terms, shares) = terms.apply()?;
        let loss = match reduction {
            Reduction::Mean => (terms.sum()? / shares.sum())?,
            Reduction::Sum => terms.sum()?,
            Reduction::None => terms,
        };
        Ok(vec![loss.cast(x.dtype())?, logs.cast(x.dtype())?])
    })
}

#[op_task(unregistered, forward {
    fn counts(class) { ignored.is_none() || class != ignored.or(0) }
    shares[n, ..] = if counts(target[n, ..]) { weights[target[n, ..]].or(1.0) } else { 0.0 };
    terms[n, ..] = if counts(target[n, ..]) { -logs[n, target[n, ..], ..] * shares[n, ..] } else { 0.0 };
})]
struct Loss {
    #[input([N, C, ..])]
    logs: Tensor,
    #[input([N, ..], int)]
    target: Tensor,
    #[input([C], untrainable)]
    weights: Option<Tensor>,
    #[output([N, ..])]
    terms: Tensor,
    #[output([N, ..], untrainable)]
    shares: Tensor,
    #[arg]
    ignored: Option<i64>,
}
