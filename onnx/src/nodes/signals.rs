//! Fourier transforms, as matrix products, and the windows that go with them.

use super::padding::pad_with;
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("DFT", 17, "F #I? #L? -> F", fourier),
    row("STFT", 17, "F #I ~F? #I? -> F", short_time),
    row("HannWindow", 17, "#I -> _", |node| window(node, [0.5, 0.5, 0.0])),
    row("BlackmanWindow", 17, "#I -> _", |node| window(node, [0.42, 0.5, 0.08])),
    row("HammingWindow", 17, "#I -> _", |node| window(node, [25.0 / 46.0, 21.0 / 46.0, 0.0])),
    row("HammingWindow", 29, "#I -> _", |node| {
        let terms = [node.float("alpha", 0.54), node.float("beta", 0.46), 0.0];
        window(node, terms)
    }),
];

fn count(call: &Call<'_>, input: usize) -> Result<Option<usize>> {
    call.optional_number(input)?.map(|it| Ok(limits::shape_of(&[it.int()])?[0])).transpose()
}

fn window(node: &mut Node<'_, '_>, [level, first, second]: [f64; 3]) -> Kernel {
    let (dtype, is_periodic) =
        (node.dtype("output_datatype").unwrap_or(DType::F32), node.flag("periodic", true));
    node.set_output_type(0, Some(dtype));
    one(move |call| {
        let size = count(call, 0)?.unwrap_or(0);
        let period = size as f64 - if is_periodic { 0.0 } else { 1.0 };
        let angles = (wide(&Tensor::arange(size)?)? * (std::f64::consts::TAU / period))?;
        Window::new(&angles, level, first, second).apply()?.cast(dtype)
    })
}

maps! {
    Window(angle; level: f64, first: f64, second: f64) { level - first * cos(angle[..]) + second * cos(2.0 * angle[..]) }
}

/// The transform of `length` of `x`, which has its samples and their one or two parts as its last axes.
fn transform(x: &Tensor, length: usize, is_inverse: bool, is_one_sided: bool) -> Result<Tensor> {
    let &[.., samples, parts @ (1 | 2)] = x.shape() else {
        return Err(Error::message(format!(
            "a signal of shape {:?} is neither real nor complex",
            x.shape()
        )));
    };
    ensure((1..=limits::ATTRIBUTE_SIZE).contains(&length), || {
        format!("a transform cannot have the length {length}")
    })?;
    let (half, is_real) = (length / 2 + 1, is_inverse && is_one_sided);
    let (read, written) = match (is_one_sided, is_inverse) {
        (true, true) => (half, length),
        (true, false) => (length, half),
        (false, _) => (length, length),
    };
    let (mut after, kept) = (vec![0; x.rank()], samples.min(read));
    after[x.rank() - 2] = read - kept;
    let signal =
        pad_with(&wide(x)?.slice(-2, 0..kept)?, &vec![0; x.rank()], &after, Number::Int(0))?;
    let matrix = Waves::new(
        [read, parts, written, if is_real { 1 } else { 2 }],
        length,
        is_inverse,
        is_real,
    )
    .apply()?;
    optask::einsum("...np,npkq->...kq", &[&signal, &matrix.cast(signal.dtype())?])?.cast(x.dtype())
}

/// What each part of each sample adds to each part of each result. The samples of a real result stand for their
/// mirror images too.
#[op_task(unregistered, forward {
    y[n, p, k, q] = {
        let angle = (if is_inverse { 2.0 } else { -2.0 }) * PI * float(n * k % length) / float(length);
        let copies = if is_real && n > 0 && 2 * n < length { 2.0 } else { 1.0 };
        let wave = if p == q { cos(angle) } else if p == 0 { sin(angle) } else { -sin(angle) };
        if is_inverse { wave * copies / float(length) } else { wave }
    };
})]
struct Waves {
    #[output([shape[0], shape[1], shape[2], shape[3]], f64)]
    y: Tensor,
    #[arg]
    shape: [usize; 4],
    #[arg]
    length: usize,
    #[arg]
    is_inverse: bool,
    #[arg]
    is_real: bool,
}

fn fourier(node: &mut Node<'_, '_>) -> Kernel {
    let (is_inverse, is_one_sided) = (node.flag("inverse", false), node.flag("onesided", false));
    let usual = if node.opset() < 20 { node.int("axis", 1) } else { -2 };
    one(move |call| {
        let (x, axis) = (call.tensor(0)?, call.optional_number(2)?.map_or(usual, Number::int));
        ensure(x.axis(axis)? + 1 < x.rank(), || "its axis is that of a number's parts")?;
        let samples = x.shape()[x.axis(axis)?];
        let whole =
            if is_inverse && is_one_sided { 2 * samples.saturating_sub(1) } else { samples };
        transform(
            &x.move_axis(axis, -2)?,
            count(call, 1)?.unwrap_or(whole),
            is_inverse,
            is_one_sided,
        )?
        .move_axis(-2, axis)
    })
}

fn short_time(node: &mut Node<'_, '_>) -> Kernel {
    let is_one_sided = node.flag("onesided", true);
    one(move |call| {
        let (x, window) = (call.tensor(0)?, call.optional_tensor(2)?);
        // PyTorch's first exporter leaves out the axis of a real signal's parts.
        let x = if x.rank() == 2 { x.unsqueeze(2)? } else { x };
        let length = count(call, 3)?
            .or(window.as_ref().map(Tensor::elements))
            .unwrap_or(extents::<3>(&x, "signal")?[1]);
        let frames = Frames::new(&x, count(call, 1)?.unwrap_or(1), length).window(window.as_ref());
        transform(&frames.apply()?, length, false, is_one_sided)
    })
}

#[op_task(unregistered, require(step >= 1 && length <= T, "a frame must fit in the signal, and move on"), forward {
    y[b, f, n, p] = x[b, f * step + n, p] * window[n].or(1.0);
})]
struct Frames {
    #[input([B, T, P])]
    x: Tensor,
    #[input([length], untrainable)]
    window: Option<Tensor>,
    #[output([B, (T - length) / step + 1, length, P])]
    y: Tensor,
    #[arg]
    step: usize,
    #[arg]
    length: usize,
}
