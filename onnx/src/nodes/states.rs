//! Layers that hand a state from one call to the next.

use super::attention::split_heads;
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("CausalConvWithState", 27, "F F F? F? -> F F", causal_convolution),
    row("LinearAttention", 27, "F F F F2? F? F? -> F _ _", linear_attention),
];

fn causal_convolution(node: &mut Node<'_, '_>) -> Kernel {
    let dilation = node.size("dilation", 1).unwrap_or(1);
    let has_silu = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)]);
    many(move |call| {
        let (x, w) = (call.tensor(0)?, call.tensor(1)?);
        let ([batch, channels, length], [.., taps]) =
            (extents(&x, "input")?, extents::<3>(&w, "weight")?);
        expect_shape(&w, "weight", &[channels, 1, taps.max(1)])?;
        let history = limits::elements(&[taps - 1, dilation])?;
        let past = call
            .optional_tensor(3)?
            .map_or_else(|| zeros(x.dtype(), &[batch, channels, history]), Ok)?;
        expect_shape(&past, "past_state", &[batch, channels, history])?;
        let all = Tensor::concat(&[past, x.clone()], 2)?;
        let present = all.slice(2, length..length + history)?;
        if x.elements() == 0 {
            return Ok(vec![x, present]);
        }
        let conv = ops::Conv::new(&all, &w).groups(channels).dilation([dilation]);
        let y = conv.bias(call.optional_tensor(2)?.as_ref()).apply()?;
        Ok(vec![if has_silu { y.silu()? } else { y }, present])
    })
}

fn linear_attention(node: &mut Node<'_, '_>) -> Kernel {
    let rules = [
        ("gated_delta", [true, true]),
        ("gated", [true, false]),
        ("delta", [false, true]),
        ("linear", [false, false]),
    ];
    if node.choice("update_rule", &rules) != [node.has_input(4), node.has_input(5)] {
        node.refuse("its `decay` and `beta` are not those that `update_rule` needs");
    }
    let (query_heads, key_heads) =
        (node.required_size("q_num_heads"), node.required_size("kv_num_heads"));
    let heads = node.size("v_num_heads", 0).filter(|&count| count > 0).unwrap_or(key_heads);
    if !query_heads.is_multiple_of(key_heads)
        || !heads.is_multiple_of(key_heads)
        || heads != key_heads && query_heads != key_heads
    {
        node.refuse("its counts of heads do not divide each other");
    }
    // It is a hint for an implementation, and changes no result.
    node.size("chunk_size", 0);
    let scale = node.float("scale", 0.0);
    (1..=2).for_each(|output| {
        node.set_output_type(output, node.input_type(if node.has_input(3) { 3 } else { 0 }))
    });
    many(move |call| {
        let (given, past) = (call.tensor(0)?, call.optional_tensor(3)?);
        let [batch, length, _] = extents(&given, "query")?;
        // By positions first, with the heads repeated up to `count`.
        let arranged = |input: usize, own: usize, count: usize| {
            let x = wide(&call.tensor(input)?)?;
            let [.., width] = extents::<3>(&x, "its input")?;
            expect_shape(&x, "its input", &[batch, length, width])?;
            let x = split_heads(&x, Some(own))?.permute(&[2, 0, 1, 3])?.unsqueeze(3)?;
            x.broadcast(&[length, batch, own, count / own, width / own])?.reshape(&[
                length,
                batch,
                count,
                width / own,
            ])
        };
        let (k, v) = (arranged(1, key_heads, heads)?, arranged(2, heads, heads)?);
        let (width, readers) = (k.shape()[3], query_heads / key_heads);
        let q = arranged(0, query_heads, heads * readers)?
            .reshape(&[length, batch, heads, readers, width])?;
        let decay = call
            .optional(4)
            .map(|_| arranged(4, heads, heads)?.broadcast(k.shape()))
            .transpose()?;
        let rate = |beta: Value| {
            arranged(5, if beta.shape().last() == Some(&1) { 1 } else { heads }, heads)?.squeeze(3)
        };
        let rate = call.optional(5).map(rate).transpose()?;
        let start = past.as_ref().map_or_else(
            || zeros(k.dtype(), &[batch, heads, width, v.shape()[3]]),
            |it| it.cast(k.dtype()),
        )?;
        let shows_states = call.outputs() > 2;
        let (last, (y, states)) = optask::scan(
            start,
            &([q, k, v], [decay, rate]),
            |state, ([q, k, v], [decay, rate])| {
                let (next, y) = LinearAttention::new(&state, &q, &k, &v)
                    .decay(decay.as_ref())
                    .rate(rate.as_ref())
                    .apply()?;
                Ok((next.clone(), (y, shows_states.then_some(next))))
            },
        )?;
        let y = (y * if scale == 0.0 { (width as f64).sqrt().recip() } else { scale })?;
        let dtype = past.map_or(given.dtype(), |past| past.dtype());
        let outputs = [y.transpose(0, 1)?.flatten(2)?.cast(given.dtype()), last.cast(dtype)];
        outputs
            .into_iter()
            .chain(states.map(|states| states.transpose(0, 1)?.cast(dtype)))
            .collect()
    })
}

/// One position.
#[op_task(unregistered, forward {
    let kept[b, h, d, e] = state[b, h, d, e] * exp(decay[b, h, d].or(0.0));
    let written[b, h, e] = if rate.is_some() {
        rate[b, h] * (v[b, h, e] - sum(|d| kept[b, h, d, e] * k[b, h, d]))
    } else {
        v[b, h, e]
    };
    next[b, h, d, e] = kept[b, h, d, e] + k[b, h, d] * written[b, h, e];
    y[b, h, r, e] = sum(|d| q[b, h, r, d] * next[b, h, d, e]);
})]
struct LinearAttention {
    #[input([B, H, D, E])]
    state: Tensor,
    #[input([B, H, R, D])]
    q: Tensor,
    #[input([B, H, D])]
    k: Tensor,
    #[input([B, H, E])]
    v: Tensor,
    #[input([B, H, D])]
    decay: Option<Tensor>,
    #[input([B, H])]
    rate: Option<Tensor>,
    #[output([B, H, D, E])]
    next: Tensor,
    #[output([B, H, R, E])]
    y: Tensor,
}
