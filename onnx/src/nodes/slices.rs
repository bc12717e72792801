//! Parts of a tensor, and tensors from parts.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("Slice", 10, "T #I #I #I2? #I3? -> T", |_| one(slice)),
    row("Concat", 4, "T* -> T", concat),
    row("Split", 2, "T -> T*", |node| {
        let sizes = node.ints("split");
        split(node, move |_| Ok(sizes.clone()))
    }),
    row("Split", 13, "T #L? -> T*", |node| split(node, |call| call.optional_ints(1))),
];

fn slice(call: &Call<'_>) -> Result<Value> {
    let (mut x, starts, ends) = (call.value(0)?, call.ints(1)?, call.ints(2)?);
    let axes = call.optional_ints(3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.optional_ints(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure(
        [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()),
        || "its starts, ends, axes and steps differ in length",
    )?;
    for (position, axis) in axes_of(&axes, x.rank())?.into_iter().enumerate() {
        let extent = x.shape()[axis] as i64;
        let step = steps[position].clamp(-extent.max(1), extent.max(1));
        let [start, end] =
            [starts[position], ends[position]].map(|it| if it < 0 { it + extent } else { it });
        ensure(step != 0, || "a step is 0")?;
        let (start, span) = match step {
            _ if extent == 0 => continue,
            0.. => (start.clamp(0, extent), end.clamp(0, extent) - start.clamp(0, extent)),
            _ => {
                (start.clamp(0, extent - 1), start.clamp(0, extent - 1) - end.clamp(-1, extent - 1))
            }
        };
        let count = (span.max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        x = x.slice(axis, start as usize, count, step)?;
    }
    Ok(x)
}

fn concat(node: &mut Node<'_, '_>) -> Kernel {
    let axis = node.needs("axis").int("axis", 0);
    one(move |call| {
        let parts = call.values(0)?;
        if let Some(known) = join_on_host(&parts, axis) {
            return Ok(Value::from(known));
        }
        // PyTorch joins an empty tensor of any shape, as at the start of a cache.
        let is_kept =
            |part: &&Value| part.elements() > 0 || parts.iter().all(|it| it.elements() == 0);
        let has_one_rank = parts.iter().all(|part| part.rank() == parts[0].rank());
        let kept = parts.iter().filter(|part| has_one_rank || is_kept(part));
        Ok(Tensor::concat(&kept.map(Value::tensor).collect::<Result<Vec<_>>>()?, axis)?.into())
    })
}

fn join_on_host(parts: &[Value], axis: i64) -> Option<Array> {
    let parts: Vec<_> = parts.iter().map(Value::known).collect::<Option<_>>()?;
    let (mut shape, axis) = (parts[0].shape.clone(), axis_of(axis, parts[0].shape.len()).ok()?);
    let mut sources = Vec::new();
    for &part in &parts {
        shape[axis] = *part.shape.get(axis).filter(|&&extent| extent <= crate::run::MOST_KNOWN)?;
        (part.shape == shape && part.dtype == parts[0].dtype).then_some(())?;
        sources.extend((0..shape[axis]).map(|index| (part, index)));
    }
    shape[axis] = sources.len();
    Array::from_fn(parts[0].dtype, shape, |position| {
        let (part, index) = sources[position[axis]];
        Some(part.at(|other| if other == axis { index } else { position[other] }))
    })
}

fn split(
    node: &mut Node<'_, '_>,
    sizes: impl Fn(&Call<'_>) -> Result<Option<Vec<i64>>> + Send + Sync + 'static,
) -> Kernel {
    let (axis, asked) = (node.int("axis", 0), node.size("num_outputs", 1));
    if asked.is_some_and(|count| count < node.outputs() || node.has_input(1)) {
        node.refuse("`num_outputs` must count the outputs, and goes with no `split`");
    }
    let pieces = asked.unwrap_or(node.listed_outputs()).max(1);
    Box::new(move |call| {
        let x = call.value(0)?;
        let axis = axis_of(axis, x.rank())?;
        let extent = x.shape()[axis];
        let sizes = match sizes(call)?.filter(|sizes| !sizes.is_empty()) {
            Some(sizes) => {
                let total = sizes
                    .iter()
                    .try_fold(0i64, |sum, &size| sum.checked_add(size).filter(|_| size >= 0));
                ensure(total == Some(extent as i64) && sizes.len() == pieces, || {
                    format!("it cannot cut an axis of {extent} into {pieces} pieces of {sizes:?}")
                })?;
                sizes.into_iter().map(|size| size as usize).collect()
            }
            None => {
                ensure(asked.is_some() || extent % pieces == 0, || {
                    format!("it cannot cut an axis of {extent} into {pieces} equal pieces")
                })?;
                let size = extent.div_ceil(pieces);
                Vec::from_iter(
                    (0..call.outputs()).map(|it| size.min(extent.saturating_sub(it * size))),
                )
            }
        };
        let mut end = 0;
        let piece = |size| {
            end += size;
            x.slice(axis, end - size, size, 1)
        };
        sizes.into_iter().map(piece).collect()
    })
}
