//! Boxes in an image. They are read on the host, and get no gradient.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("RoiAlign", 10, "F ~F L -> F", align),
    row("NonMaxSuppression", 10, "~S ~S #L? #S? #S? -> L", suppress),
];

/// Where a box starts along one axis, the length of each of its bins, and the samples in a bin.
struct Bins {
    start: f32,
    length: f32,
    samples: usize,
}

/// For each of `count` bins of each box, the two pixels around each sample and their weights. Where a box has
/// fewer samples than another, the rest are -1.
fn tables(
    boxes: &[Bins],
    count: usize,
    extent: usize,
    is_max: bool,
    dtype: DType,
) -> Result<[Tensor; 2]> {
    let most = boxes.iter().map(|bins| bins.samples).max().unwrap_or(0).max(1);
    let (shape, last) = (vec![boxes.len(), count, most.saturating_mul(2)], extent as f32 - 1.0);
    let mut taps = Vec::with_capacity(limits::host_elements(&shape)?);
    for (&Bins { start, length, samples }, bin) in
        boxes.iter().flat_map(|it| (0..count).map(move |bin| (it, bin)))
    {
        taps.extend((0..most).flat_map(|sample| {
            let at = start + bin as f32 * length + (sample as f32 + 0.5) * length / samples as f32;
            let (inside, share) =
                (at.min(last).max(0.0), if is_max { 1.0 } else { 1.0 / samples as f32 });
            let (low, past) = (inside.floor(), inside.fract());
            match sample < samples {
                false => [(-1.0, 0.0); 2],
                true if at < -1.0 || at > extent as f32 => [(0.0, 0.0); 2],
                true => [(low, (1.0 - past) * share), ((low + 1.0).min(last), past * share)],
            }
        }));
    }
    let table = |dtype, part: fn(&(f32, f32)) -> f32| {
        Array::new(dtype, shape.clone(), taps.iter().map(|tap| Number::Float(part(tap).into())))
            .upload()
    };
    Ok([table(DType::I64, |tap| tap.0)?, table(dtype, |tap| tap.1)?])
}

fn align(node: &mut Node<'_, '_>) -> Kernel {
    let (is_max, scale) =
        (node.choice("mode", &[("avg", false), ("max", true)]), node.float("spatial_scale", 1.0));
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let is_centred = node.opset() >= 16 && node.choice("coordinate_transformation_mode", &modes);
    let counts = ["output_height", "output_width"].map(|name| node.size(name, 1).unwrap_or(1));
    let samples = node.size("sampling_ratio", 0).filter(|&count| count > 0);
    one(move |call| {
        let (x, images) = (call.tensor(0)?, call.tensor(2)?);
        expect_shape(&call.tensor(1)?, "rois", &[images.elements(), 4])?;
        let (corners, image) = (call.value(1)?.read()?.floats(), extents::<4>(&x, "X")?);
        let along_axis = |axis: usize| {
            let bins = |corners: &[f64]| {
                let shift = if is_centred { 0.5 } else { 0.0 };
                let [start, end] =
                    [1 - axis, 3 - axis].map(|at| corners[at] as f32 * scale as f32 - shift);
                let length = if is_centred { end - start } else { (end - start).max(1.0) }
                    / counts[axis] as f32;
                Bins { start, length, samples: samples.unwrap_or(length.ceil() as usize) }
            };
            let boxes = Vec::from_iter(corners.chunks(4).map(bins));
            tables(&boxes, counts[axis], image[2 + axis], is_max, x.dtype().precision())
        };
        let ([rows, by_row], [columns, by_column]) = (along_axis(0)?, along_axis(1)?);
        RoiAlign::new(&wide(&x)?, &images, &rows, &by_row, &columns, &by_column, is_max)
            .apply()?
            .cast(x.dtype())
    })
}

#[op_task(unregistered, forward {
    fn is_sample(k, i, j, r, s) { rows[k, i, r] >= 0 && columns[k, j, s] >= 0 }
    fn term(k, c, i, j, r, s) {
        x[images[k], c, clamp(rows[k, i, r], 0, H - 1), clamp(columns[k, j, s], 0, W - 1)] * (by_row[k, i, r] * by_column[k, j, s])
    }
    y[k, c, i, j] = if !is_sample(k, i, j, 0, 0) {
        0.0
    } else if is_max {
        max(|r: R, s: S| if is_sample(k, i, j, r, s) { term(k, c, i, j, r, s) } else { -INFINITY })
    } else {
        sum(|r: R, s: S| if is_sample(k, i, j, r, s) { term(k, c, i, j, r, s) } else { 0.0 })
    };
})]
struct RoiAlign {
    #[input([N, C, H, W])]
    x: Tensor,
    #[input([K], int)]
    images: Tensor,
    #[input([K, I, R], int)]
    rows: Tensor,
    #[input([K, I, R], untrainable)]
    by_row: Tensor,
    #[input([K, J, S], int)]
    columns: Tensor,
    #[input([K, J, S], untrainable)]
    by_column: Tensor,
    #[output([K, C, I, J])]
    y: Tensor,
    #[arg]
    is_max: bool,
}

/// The ends of a box along each axis.
type Ends = [[f32; 2]; 2];

/// The area that two boxes share, over that which either covers.
fn overlap(a: &Ends, b: &Ends) -> f32 {
    let area =
        |ends: &Ends| (ends[0][1] - ends[0][0]).max(0.0) * (ends[1][1] - ends[1][0]).max(0.0);
    let shared = area(&[0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

fn suppress(node: &mut Node<'_, '_>) -> Kernel {
    let has_centres = node.flag("center_point_box", false);
    one(move |call| {
        let [batch, classes, count] = extents(&call.tensor(1)?, "scores")?;
        expect_shape(&call.tensor(0)?, "boxes", &[batch, count, 4])?;
        let setting = |input| {
            call.optional(input).filter(|it| it.elements() > 0).map(|it| it.number()).transpose()
        };
        let most = setting(2)?.map_or(0, |most| most.int().max(0) as usize);
        let (limit, least) =
            (setting(3)?.map_or(0.0, Number::float) as f32, setting(4)?.map(Number::float));
        let ends = |numbers: &[f64]| -> Ends {
            [0, 1].map(|axis| match (numbers[axis] as f32, numbers[axis + 2] as f32) {
                (centre, size) if has_centres => [centre - size / 2.0, centre + size / 2.0],
                (a, b) => [a.min(b), a.max(b)],
            })
        };
        let boxes = Vec::from_iter(call.value(0)?.read()?.floats().chunks(4).map(ends));
        let mut found = Vec::new();
        for (row, scores) in call.value(1)?.read()?.floats().chunks(count.max(1)).enumerate() {
            let (own, mut kept) = (&boxes[row / classes * count..], Vec::<usize>::new());
            let mut order = Vec::from_iter(
                (0..count).filter(|&at| least.is_none_or(|least| scores[at] > least)),
            );
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            for candidate in order {
                if kept.len() < most
                    && kept.iter().all(|&other| overlap(&own[other], &own[candidate]) <= limit)
                {
                    kept.push(candidate);
                }
            }
            found.extend(kept.into_iter().flat_map(|at| [row / classes, row % classes, at]));
        }
        Array { shape: vec![found.len() / 3, 3], ..Array::counts(&found) }.upload()
    })
}
