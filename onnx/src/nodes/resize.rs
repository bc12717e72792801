//! `Resize`, one axis after another.

use ops::Interpolation;

use super::prelude::*;

pub const ROWS: &[Row] = &[row("Resize", 11, "T #F? #S? #L? -> T", |node| {
    let resize = Resize::of(node);
    one(move |call| resize.apply(call))
})];

/// How a new position maps to an old one.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    NearestHalfPixel,
    Crop,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
}

/// Chooses one scale for all axes, if they are to have one.
type Aspect = Option<fn(f64, f64) -> f64>;

struct Resize {
    mode: Interpolation,
    mapping: Mapping,
    rounding: Rounding,
    /// The `a` of the cubic.
    overshoot: f64,
    excludes_outside: bool,
    antialiases: bool,
    outside: f64,
    axes: Option<Vec<i64>>,
    aspect: Aspect,
}

/// What becomes of one axis.
struct Axis {
    position: usize,
    old: usize,
    new: usize,
    scale: f64,
    /// The part of the old axis that is kept, from 0 to 1.
    region: [f64; 2],
}

impl Resize {
    fn of(node: &mut Node<'_, '_>) -> Self {
        use {Interpolation::*, Mapping::*, Rounding::*};
        let mappings = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_half_pixel_for_nn", NearestHalfPixel),
            ("tf_crop_and_resize", Crop),
        ];
        let roundings = [
            ("round_prefer_floor", HalfDown),
            ("round_prefer_ceil", HalfUp),
            ("floor", Floor),
            ("ceil", Ceil),
        ];
        let aspects: [(_, Aspect); 3] =
            [("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];
        Self {
            mode: node
                .choice("mode", &[("nearest", Nearest), ("linear", Linear), ("cubic", Cubic)]),
            mapping: node.choice("coordinate_transformation_mode", &mappings),
            rounding: node.choice("nearest_mode", &roundings),
            overshoot: node.float("cubic_coeff_a", -0.75),
            excludes_outside: node.flag("exclude_outside", false),
            antialiases: node.flag("antialias", false),
            outside: node.float("extrapolation_value", 0.0),
            axes: node.ints("axes"),
            aspect: node.choice("keep_aspect_ratio_policy", &aspects),
        }
    }

    fn apply(&self, call: &Call<'_>) -> Result<Tensor> {
        let x = call.tensor(0)?;
        let mut axes = self.axes(call, &x)?;
        if self.mapping != Mapping::Crop && axes.iter().all(|axis| axis.new == axis.old) {
            return Ok(x);
        }
        axes.retain(|axis| axis.new != axis.old || axis.scale != 1.0 || axis.region != [0.0, 1.0]);
        let is_nearest = self.mode == Interpolation::Nearest;
        let mut y = if is_nearest { x.clone() } else { wide(&x)? };
        if let Some(standard) = self.standard(&y, &axes) {
            y = standard?;
        } else {
            // An axis that grows is cheapest while the others are still short, and the last is the dearest.
            axes.sort_by_key(|axis| {
                if axis.new > axis.old { x.rank() * 2 - axis.position } else { axis.position }
            });
            y = axes.iter().try_fold(y, |y, axis| self.resample(&y, axis))?;
        }
        if x.dtype().is_float() || is_nearest {
            y
        } else {
            super::functions::Round::new(&y).apply()?
        }
        .cast(x.dtype())
    }

    fn axes(&self, call: &Call<'_>, x: &Tensor) -> Result<Vec<Axis>> {
        let positions =
            self.axes.as_ref().map_or(Ok((0..x.rank()).collect()), |it| axes_of(it, x.rank()))?;
        let list = |input, name, length: usize| {
            let Some(given) = call.optional(input).filter(|it| it.elements() > 0) else {
                return Ok(None);
            };
            ensure(given.shape() == [length], || format!("`{name}` must have {length} numbers"))?;
            Ok::<_, Error>(Some(given.read()?.floats()))
        };
        let count = positions.len();
        let olds = Vec::from_iter(positions.iter().map(|&axis| x.shape()[axis] as f64));
        let each = |function: &dyn Fn(usize) -> f64| Vec::from_iter((0..count).map(function));
        let (scales, news) =
            match (list(2, "scales", count)?, list(3, "sizes", count)?, self.aspect) {
                // The product is rounded to f32 first, so that 0.7 of 10 are 7.
                (Some(scales), None, _) => {
                    (scales.clone(), each(&|at| f64::from((olds[at] * scales[at]) as f32).floor()))
                }
                (None, Some(sizes), None) => (
                    each(&|at| if sizes[at] == olds[at] { 1.0 } else { sizes[at] / olds[at] }),
                    sizes,
                ),
                (None, Some(sizes), Some(choose)) => {
                    let scale =
                        each(&|at| sizes[at] / olds[at]).into_iter().reduce(choose).unwrap_or(1.0);
                    (vec![scale; count], each(&|at| (olds[at] * scale + 0.5).floor()))
                }
                _ => return Err(Error::message("it needs one of `scales` and `sizes`")),
            };
        let region = if self.mapping == Mapping::Crop { list(1, "roi", 2 * count)? } else { None };
        let axis = |(at, &position): (usize, &usize)| {
            let (old, scale) = (x.shape()[position], scales[at]);
            ensure(scale >= 0.0 && scale.is_finite(), || {
                format!("it cannot scale an axis of {old} by {scale}")
            })?;
            let new = if scale == 1.0 { old } else { limits::elements(&[news[at] as usize])? };
            let region = region.as_ref().map_or([0.0, 1.0], |all| [all[at], all[count + at]]);
            Ok(Axis { position, old, new, scale, region })
        };
        positions.iter().enumerate().map(axis).collect()
    }

    /// The standard operator's result, if the last axes grow by whole factors in a way that it knows. Its kernels
    /// need no tables.
    fn standard(&self, x: &Tensor, axes: &[Axis]) -> Option<Result<Tensor>> {
        let is_centred = matches!(
            self.mapping,
            Mapping::HalfPixel | Mapping::PytorchHalfPixel | Mapping::HalfPixelSymmetric
        );
        let is_known = match (self.mode, self.rounding) {
            (Interpolation::Nearest, Rounding::Floor) => self.mapping == Mapping::Asymmetric,
            (Interpolation::Nearest, rounding) => is_centred && rounding != Rounding::Ceil,
            (Interpolation::Linear, _) => is_centred,
            _ => is_centred && self.overshoot == -0.75 && !self.excludes_outside,
        };
        let is_whole = |(axis, position): (&Axis, usize)| {
            axis.position == position && axis.scale.fract() == 0.0 && axis.new > axis.old
        };
        let fits = !axes.is_empty() && axes.iter().zip(x.rank() - axes.len()..).all(is_whole);
        let sizes = Vec::from_iter(axes.iter().map(|axis| axis.new));
        (is_known && fits && x.dtype().is_float()).then(|| x.interpolate(&sizes, self.mode))
    }

    /// The old position of the new one `at`. Each step rounds to f32 for `nearest`, where a last bit chooses the
    /// neighbour, and writers expect that of ONNX Runtime.
    fn source(&self, axis: &Axis, at: usize) -> f64 {
        let round =
            |x: f64| if self.mode == Interpolation::Nearest { f64::from(x as f32) } else { x };
        let (at, old, new, scale) =
            (at as f64, axis.old as f64, axis.new as f64, round(axis.scale));
        let centred = round(round((at + 0.5) / scale) - 0.5);
        match (self.mapping, axis.region) {
            (Mapping::PytorchHalfPixel | Mapping::AlignCorners, _) if axis.new == 1 => 0.0,
            (Mapping::HalfPixel | Mapping::PytorchHalfPixel, _) => centred,
            (Mapping::HalfPixelSymmetric, _) => {
                round(old / 2.0 * (1.0 - round(new / round(scale * old))) + centred)
            }
            (Mapping::AlignCorners, _) => round(at * (old - 1.0) / (new - 1.0)),
            (Mapping::Asymmetric, _) => round(at / scale),
            (Mapping::NearestHalfPixel, _) => round((at + 0.5) / scale),
            (Mapping::Crop, [start, end]) if axis.new == 1 => 0.5 * (start + end) * (old - 1.0),
            (Mapping::Crop, [start, end]) => {
                round((start + at * (end - start) / (new - 1.0)) * (old - 1.0))
            }
        }
    }

    fn weight(&self, distance: f64) -> f64 {
        match self.overshoot {
            _ if self.mode == Interpolation::Linear => (1.0 - distance).max(0.0),
            a if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            a if distance < 2.0 => a * (distance - 1.0) * (distance - 2.0) * (distance - 2.0),
            _ => 0.0,
        }
    }

    /// Reads `x` through tables of the old elements behind each new one, and of their weights.
    fn resample(&self, x: &Tensor, axis: &Axis) -> Result<Tensor> {
        let (mut shape, last) = (x.shape().to_vec(), axis.old as f64 - 1.0);
        shape[axis.position] = axis.new;
        if axis.new == 0 {
            return x.slice(axis.position as i64, 0..0);
        }
        let sources = Vec::from_iter(
            (0..limits::host_elements(&[axis.new])?).map(|at| self.source(axis, at)),
        );
        let table = |dtype, shape, all: Vec<f64>| {
            Array::new(dtype, shape, all.into_iter().map(Number::Float)).upload()
        };
        let y = if self.mode == Interpolation::Nearest {
            let nearest = sources.iter().map(|&source| match self.rounding {
                Rounding::HalfDown => (source - 0.5).ceil(),
                Rounding::HalfUp => (source + 0.5).floor(),
                Rounding::Floor => source.floor(),
                Rounding::Ceil => source.ceil(),
            });
            let ids = table(
                DType::I64,
                vec![axis.new],
                nearest.map(|it| it.min(last).max(0.0)).collect(),
            )?;
            x.index_select(axis.position as i64, &ids)?
        } else {
            let shrink = if self.antialiases { axis.scale.min(1.0) } else { 1.0 };
            let reach =
                (if self.mode == Interpolation::Linear { 1.0 } else { 2.0 } / shrink).ceil();
            let (taps, mut ids, mut weights) = (2.0 * reach, Vec::new(), Vec::new());
            limits::host_elements(&[axis.new, taps as usize])?;
            for source in &sources {
                let near = (0..taps as usize).map(|tap| source.floor() + 1.0 - reach + tap as f64);
                let counts = |id: f64| !self.excludes_outside || (0.0..=last).contains(&id);
                let own = near.clone().map(|id| {
                    if counts(id) { self.weight((id - source).abs() * shrink) } else { 0.0 }
                });
                let total: f64 = own.clone().sum();
                weights.extend(own.map(|weight| if total == 0.0 { 0.0 } else { weight / total }));
                ids.extend(near.map(|id| id.min(last).max(0.0)));
            }
            let by_taps = |dtype, all| table(dtype, vec![axis.new, taps as usize], all);
            let (ids, weights) = (by_taps(DType::I32, ids)?, by_taps(x.dtype(), weights)?);
            Resample::new(&around(x, axis.position)?, &ids, &weights).apply()?.reshape(&shape)?
        };
        if self.mapping != Mapping::Crop {
            return Ok(y);
        }
        let is_inside = sources.iter().map(|source| f64::from((0.0..=last).contains(source)));
        let is_inside = table(DType::Bool, vec![axis.new], is_inside.collect())?;
        along(&is_inside, axis.position, y.rank())?.if_else(&y, &scalar_like(&y, self.outside)?)
    }
}

/// A tap with no weight is left out, even if it is infinite.
#[op_task(unregistered, forward {
    y[a, i, b] = sum(|t| if weights[i, t] == 0.0 { 0.0 } else { weights[i, t] * x[a, clamp(ids[i, t], 0, N - 1), b] });
})]
struct Resample {
    #[input([A, N, B])]
    x: Tensor,
    #[input([I, T], int)]
    ids: Tensor,
    #[input([I, T], untrainable)]
    weights: Tensor,
    #[output([A, I, B])]
    y: Tensor,
}
