//! Samples of an image at positions that are data.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("GridSample", 16, "F F2 -> F", grid_sample),
    row("AffineGrid", 20, "F #L -> F", affine_grid),
];

/// Each is the number of its taps along an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nearest = 1,
    Linear = 2,
    Cubic = 4,
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub enum Border {
    Zeros,
    Edge,
    /// The image, mirrored about the outer corners of its last pixels, or about their centres.
    Mirror {
        at_centres: bool,
    },
}

/// `x` at `[N, P]` positions for each of its spatial axes, as `[N, C, P]`.
pub fn sample(x: &Tensor, positions: &[Tensor], filter: Filter, border: Border) -> Result<Tensor> {
    let (image, missing) = (spatial(x)?, 3usize.saturating_sub(positions.len()));
    ensure((1..=3).contains(&image.len()) && image.len() == positions.len(), || {
        format!("it cannot sample {:?} along {} axes", x.shape(), positions.len())
    })?;
    let single = [positions[0].shape(), &[1]].concat();
    let mut taps =
        vec![
            (zeros(DType::I64, &single)?, Array::filled(x.dtype(), &single, Number::Int(1))?);
            missing
        ];
    for (positions, &extent) in positions.iter().zip(image) {
        let [mirrors, at_centres] =
            [false, true].map(|at_centres| border == Border::Mirror { at_centres });
        let own = Taps::new(
            positions,
            extent,
            filter as usize,
            border == Border::Edge,
            mirrors || at_centres,
            at_centres,
        );
        let (ids, weights) = own.apply()?;
        taps.push((ids, weights.cast(x.dtype())?));
    }
    let volumes = x.reshape(&[&x.shape()[..2], &[1; 3][..missing], image].concat())?;
    GridSample::new(
        &volumes, &taps[0].0, &taps[0].1, &taps[1].0, &taps[1].1, &taps[2].0, &taps[2].1,
    )
    .apply()
}

/// The pixels around each position along one axis, and their weights. A pixel outside the image stays there.
#[op_task(unregistered, forward {
    fn cubic(distance) {
        if distance <= 1.0 {
            (1.25 * distance - 2.25) * distance * distance + 1.0
        } else {
            -0.75 * (distance - 1.0) * (distance - 2.0) * (distance - 2.0)
        }
    }
    fn inside(id) {
        let period = max(if at_centres { 2 * extent - 2 } else { 2 * extent }, 1);
        let mirrored = if at_centres { period - id % period } else { period - 1 - id % period };
        if mirrors { min(id % period, mirrored) } else if clamps { clamp(id, 0, extent - 1) } else { id }
    }
    // The bound keeps an infinite position from giving NaN.
    let at[..] = clamp(positions[..], -1e15, 1e15);
    let left[..] = detach(if taps == 1 { round(at[..]) } else { floor(at[..]) });
    ids[.., t] = inside(int(left[..]) + t - (taps - 1) / 2);
    weights[.., t] = {
        let past = at[..] - left[..];
        let distance = if t < taps / 2 { past + float((taps - 1) / 2 - t) } else { float(t - (taps - 1) / 2) - past };
        if taps == 1 { 1.0 } else if taps == 2 { 1.0 - distance } else { cubic(distance) }
    };
})]
struct Taps {
    #[input([..])]
    positions: Tensor,
    #[output([.., taps], int)]
    ids: Tensor,
    #[output([.., taps])]
    weights: Tensor,
    #[arg(dynamic)]
    extent: usize,
    #[arg]
    taps: usize,
    #[arg]
    clamps: bool,
    #[arg]
    mirrors: bool,
    #[arg]
    at_centres: bool,
}

#[op_task(unregistered, forward {
    y[n, c, p] = sum(|q, r, s| {
        x[n, c, layers[n, p, q], rows[n, p, r], columns[n, p, s]].or(0.0)
            * (by_layer[n, p, q] * by_row[n, p, r] * by_column[n, p, s])
    });
})]
struct GridSample {
    #[input([N, C, D, H, W])]
    x: Tensor,
    #[input([N, P, Q], int)]
    layers: Tensor,
    #[input([N, P, Q])]
    by_layer: Tensor,
    #[input([N, P, R], int)]
    rows: Tensor,
    #[input([N, P, R])]
    by_row: Tensor,
    #[input([N, P, S], int)]
    columns: Tensor,
    #[input([N, P, S])]
    by_column: Tensor,
    #[output([N, C, P])]
    y: Tensor,
}

fn grid_sample(node: &mut Node<'_, '_>) -> Kernel {
    use Filter::*;
    let filters = [
        ("linear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bilinear", Linear),
        ("bicubic", Cubic),
    ];
    let (filter, at_centres) = (node.choice("mode", &filters), node.flag("align_corners", false));
    let borders = [
        ("zeros", Border::Zeros),
        ("border", Border::Edge),
        ("reflection", Border::Mirror { at_centres }),
    ];
    let border = node.choice("padding_mode", &borders);
    one(move |call| {
        let (x, grid) = (call.tensor(0)?, wide(&call.tensor(1)?)?);
        let axes = spatial(&x)?.len();
        ensure(
            grid.rank() == x.rank()
                && grid.shape()[0] == x.shape()[0]
                && grid.shape()[axes + 1] == axes,
            || format!("a grid of shape {:?} does not suit {:?}", grid.shape(), x.shape()),
        )?;
        let points = &grid.shape()[1..=axes];
        let position = |axis: usize| {
            let (own, extent) =
                (grid.slice(-1, axes - 1 - axis..axes - axis)?, x.shape()[2 + axis] as f64);
            let own = (own.reshape(&[x.shape()[0], points.iter().product()])? + 1.0)?;
            if at_centres { (own * 0.5)? * (extent - 1.0) } else { ((own * extent)? - 1.0)? * 0.5 }
        };
        let positions = (0..axes).map(position).collect::<Result<Vec<_>>>()?;
        sample(&wide(&x)?, &positions, filter, border)?
            .cast(x.dtype())?
            .reshape(&[&x.shape()[..2], points].concat())
    })
}

fn affine_grid(node: &mut Node<'_, '_>) -> Kernel {
    let at_centres = node.flag("align_corners", false);
    one(move |call| {
        let (theta, size) = (call.tensor(0)?, limits::shape_of(&call.ints(1)?)?);
        ensure(matches!(size.len(), 4 | 5), || format!("its size {size:?} must have 4 or 5 axes"))?;
        let (batch, image) = (size[0], &size[2..]);
        let axes = image.len();
        expect_shape(&theta, "theta", &[batch, axes, axes + 1])?;
        let column = |at: usize| {
            wide(&theta)?
                .slice(2, at..at + 1)?
                .reshape(&[&[batch], &[1; 3][..axes], &[axes]].concat())
        };
        let mut grid = column(axes)?;
        for (axis, &extent) in image.iter().enumerate() {
            let end = if at_centres { 1.0 } else { 1.0 - 1.0 / extent.max(1) as f64 };
            let steps = Tensor::linspace_f64(-end, end, extent)?.cast(grid.dtype())?;
            grid = (grid + (along(&steps, axis, axes + 1)? * column(axes - 1 - axis)))?;
        }
        grid.cast(theta.dtype())
    })
}
