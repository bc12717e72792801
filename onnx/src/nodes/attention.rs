//! Attention, and rotary positions.

use super::padding::pad_with;
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("Attention", 23, "F F F T? F? F? L? -> F F F F", |node| {
        let attention = Attention::of(node);
        many(move |call| attention.apply(call))
    }),
    row("RotaryEmbedding", 23, "F F F L? -> F", rotary),
];

/// `[B, T, H * D]` as `[B, H, T, D]`. A tensor of that shape stays as it is.
pub fn split_heads(x: &Tensor, heads: Option<usize>) -> Result<Tensor> {
    match (x.shape(), heads) {
        (&[batch, length, width], Some(heads)) if width % heads == 0 => {
            x.reshape(&[batch, length, heads, width / heads])?.permute(&[0, 2, 1, 3])
        }
        (&[_, own, _, _], _) if heads.is_none_or(|heads| heads == own) => Ok(x.clone()),
        (shape, Some(heads)) => {
            Err(Error::message(format!("a tensor of shape {shape:?} has no {heads} heads")))
        }
        (shape, None) => {
            Err(Error::message(format!("a tensor of shape {shape:?} needs a count of heads")))
        }
    }
}

/// Undoes that, if `like` has three axes.
pub fn join_heads(x: &Tensor, like: &Tensor) -> Result<Tensor> {
    if like.rank() == 3 { x.permute(&[0, 2, 1, 3])?.flatten(2) } else { Ok(x.clone()) }
}

struct Attention {
    heads: [Option<usize>; 2],
    scale: Option<f64>,
    cap: Option<f64>,
    is_causal: bool,
    /// From opset 24, a mask of one key hides the others. Before, it broadcasts.
    pads_mask: bool,
    /// How far before and after its own position a query sees.
    window: [Option<usize>; 2],
    precision: Option<DType>,
    /// After which stage the scores are an output: the product, the cap, the mask or the softmax.
    shown: Option<usize>,
}

impl Attention {
    fn of(node: &mut Node<'_, '_>) -> Self {
        let (has_past, stage) =
            (node.has_input(4), node.size("qk_matmul_output_mode", 0).unwrap_or(0));
        if has_past != node.has_input(5) || has_past && node.has_input(6) {
            node.refuse("`past_key` needs `past_value`, and neither goes with `nonpad_kv_seqlen`");
        }
        let sides = ["left_window_size", "right_window_size"].map(|name| node.int(name, -1));
        if stage > 3 || sides.iter().any(|&side| side < -1) {
            node.refuse(
                "`qk_matmul_output_mode` must be from 0 to 3, and a window's size at least -1",
            );
        }
        Self {
            heads: ["q_num_heads", "kv_num_heads"]
                .map(|name| node.size(name, 0).filter(|&it| it > 0)),
            scale: node.optional_float("scale"),
            cap: node.optional_float("softcap").filter(|&cap| cap > 0.0),
            is_causal: node.flag("is_causal", false),
            pads_mask: node.opset() >= 24,
            window: sides.map(|side| usize::try_from(side.min(1 << 57)).ok()),
            precision: node.float_dtype("softmax_precision"),
            shown: node.has_output(3).then_some(stage),
        }
    }

    fn apply(&self, call: &Call<'_>) -> Result<Vec<Tensor>> {
        let given = call.tensor(0)?;
        let q = split_heads(&given, self.heads[0])?;
        let present = |new, past| {
            let new = split_heads(&call.tensor(new)?, self.heads[1])?;
            call.optional_tensor(past)?
                .map_or(Ok(new.clone()), |past| Tensor::concat(&[past, new], 2))
        };
        let (k, v) = (present(1, 4)?, present(2, 5)?);
        let past = call.optional(4).map_or(0, |past| past.shape()[2]);
        let (lengths, keys) = (call.optional_tensor(6)?, k.shape()[2]);
        let is_plain = self.cap.is_none() && self.shown.is_none();
        let is_fused = is_plain && self.precision.is_none_or(|it| it == q.dtype().precision());
        // The standard operator skips the tiles that a causal mask hides.
        let is_triangle = is_fused && self.is_causal && lengths.is_none();
        let [left, right] = self.window;
        let right = if self.is_causal && !is_triangle { Some(0) } else { right };

        let own = |mask: Tensor| {
            let broadcasts = !self.pads_mask && mask.shape().last() == Some(&1);
            additive(&mask, &q, if broadcasts { 1 } else { keys })
        };
        let mut mask = call.optional_tensor(3)?.map(own).transpose()?;
        if lengths.is_some() || left.is_some() || right.is_some() {
            let visible = Visible::new(q.shape()[2], keys, past).lengths(lengths.as_ref());
            let hidden = additive(&visible.left(left).right(right).apply()?, &q, keys)?;
            mask = Some(mask.map_or(Ok(hidden.clone()), |mask| mask + hidden)?);
        }
        let (y, scores) = if is_fused {
            let attention = ops::Attention::new(&q, &k, &v).mask(mask.as_ref());
            let attention = self.scale.into_iter().fold(attention, |it, scale| it.scale(scale));
            (
                attention
                    .causal(is_triangle)
                    .offset(if is_triangle { past as i64 } else { 0 })
                    .apply()?,
                None,
            )
        } else {
            self.in_stages(&q, &k, &v, mask)?
        };
        Ok([join_heads(&y, &given)?, k, v].into_iter().chain(scores).collect())
    }

    fn in_stages(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        mask: Option<Tensor>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let ([batch, heads, queries, width], [_, groups, keys, _]) =
            (extents(q, "Q")?, extents(k, "K")?);
        ensure(groups > 0 && heads % groups == 0, || {
            format!("{groups} heads of keys cannot serve {heads}")
        })?;
        let grouped =
            |x: &Tensor| wide(x)?.reshape(&[batch, groups, heads / groups, queries, x.shape()[3]]);
        let products =
            super::products::product(&grouped(q)?, &wide(k)?.transpose(2, 3)?.unsqueeze(2)?)?;
        let shape = [batch, heads, queries, keys];
        let scaled =
            (products.reshape(&shape)? * self.scale.unwrap_or((width as f64).sqrt().recip()))?;
        let capped = self.cap.map_or(Ok(scaled.clone()), |cap| (&scaled / cap)?.tanh()? * cap)?;
        let masked =
            mask.map_or(Ok(capped.clone()), |mask| (&capped + wide(&mask))?.reshape(&shape))?;
        let weights =
            Weights::new(&masked.cast(self.precision.unwrap_or(masked.dtype()))?).apply()?;
        let weights = weights.cast(masked.dtype())?;
        let y = super::products::product(&grouped(&weights)?, &wide(v)?.unsqueeze(2)?)?;
        let shown =
            self.shown.map(|stage| [scaled, capped, masked, weights][stage].cast(q.dtype()));
        Ok((
            y.reshape(&[batch, heads, queries, v.shape()[3]])?.cast(q.dtype())?,
            shown.transpose()?,
        ))
    }
}

/// `mask` as what is added to the scores of `q`. The keys past its end are hidden.
fn additive(mask: &Tensor, q: &Tensor, keys: usize) -> Result<Tensor> {
    let mask = match mask.dtype() {
        DType::Bool => mask.if_else(&scalar_like(q, 0.0)?, &scalar_like(q, f64::NEG_INFINITY)?)?,
        _ => mask.cast(q.dtype())?,
    };
    let mut after = vec![0; mask.rank()];
    after
        .last_mut()
        .into_iter()
        .zip(mask.shape().last())
        .for_each(|(it, &own)| *it = keys.saturating_sub(own));
    pad_with(&mask, &vec![0; mask.rank()], &after, Number::Float(f64::NEG_INFINITY))
}

/// Which keys each query sees. With `lengths`, the queries are the last of that many positions.
#[op_task(unregistered, forward {
    y[b, h, i, j] = {
        let own = i + if lengths.is_some() { lengths[b].or(0) - queries } else { past };
        (lengths.is_none() || j < lengths[b].or(0))
            && (left.is_none() || j >= own - left.or(0))
            && (right.is_none() || j <= own + right.or(0))
    };
})]
struct Visible {
    #[input([B], int)]
    lengths: Option<Tensor>,
    #[output([if lengths.is_some() { B } else { 1 }, 1, queries, keys], bool)]
    y: Tensor,
    #[arg]
    queries: usize,
    #[arg]
    keys: usize,
    #[arg(dynamic)]
    past: usize,
    #[arg]
    left: Option<usize>,
    #[arg]
    right: Option<usize>,
}

/// A softmax that gives zeros for a row that sees nothing.
#[op_task(unregistered, forward {
    let top[..] = detach(max(|n| x[.., n]));
    let e[.., n] = if top[..] == -INFINITY { 0.0 } else { exp(x[.., n] - top[..]) };
    let total[..] = sum(|n| e[.., n]);
    y[.., n] = e[.., n] / if total[..] == 0.0 { 1.0 } else { total[..] };
})]
struct Weights {
    #[input([.., N])]
    x: Tensor,
    #[output([.., N])]
    y: Tensor,
}

fn rotary(node: &mut Node<'_, '_>) -> Kernel {
    let [heads, rotated] =
        ["num_heads", "rotary_embedding_dim"].map(|it| node.size(it, 0).filter(|&it| it > 0));
    let is_interleaved = node.flag("interleaved", false);
    one(move |call| {
        let given = call.tensor(0)?;
        let (x, ids) = (split_heads(&given, heads)?, call.optional_tensor(3)?);
        let [batch, _, length, width] = extents(&x, "X")?;
        let rotated = rotated.unwrap_or(width);
        ensure(rotated % 2 == 0 && rotated <= width, || {
            format!("it cannot turn {rotated} of {width} elements")
        })?;
        let table = |input| {
            let cache = call.tensor(input)?;
            let rows = ids.as_ref().map_or(Ok(cache.clone()), |ids| ids.embedding(&cache))?;
            ensure(rows.shape().last() == Some(&(rotated / 2)), || {
                format!("a cache of shape {:?} does not have {} angles", cache.shape(), rotated / 2)
            })?;
            rows.broadcast(&[batch, length, rotated / 2])
        };
        join_heads(
            &RotaryEmbedding::new(&x, &table(1)?, &table(2)?, is_interleaved).apply()?,
            &given,
        )
    })
}

#[op_task(unregistered, forward {
    y[b, h, t, d] = if d >= 2 * R {
        x[b, h, t, d]
    } else {
        let is_first = if is_interleaved { d % 2 == 0 } else { d < R };
        let pair = if is_interleaved { d / 2 } else if is_first { d } else { d - R };
        let apart = if is_interleaved { 1 } else { R };
        let other = if is_first { -x[b, h, t, d + apart].or(0.0) } else { x[b, h, t, d - apart].or(0.0) };
        x[b, h, t, d] * cos[b, t, pair].or(0.0) + other * sin[b, t, pair].or(0.0)
    };
})]
struct RotaryEmbedding {
    #[input([B, H, T, D])]
    x: Tensor,
    #[input([B, T, R])]
    cos: Tensor,
    #[input([B, T, R])]
    sin: Tensor,
    #[output([B, H, T, D])]
    y: Tensor,
    #[arg]
    is_interleaved: bool,
}
