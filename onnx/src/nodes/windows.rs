//! How the window of a convolution or a pool slides over one to three axes.

use super::padding::pad_with;
use super::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

/// What a node's attributes say.
pub struct Window {
    pub size: Option<Vec<usize>>,
    stride: Option<Vec<usize>>,
    pub dilation: Option<Vec<usize>>,
    pads: Option<Vec<usize>>,
    pub auto_pad: AutoPad,
    pub rounds_up: bool,
}

/// The same on one input, with a number for each axis.
pub struct Placed {
    pub size: Vec<usize>,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
    /// Whether a last window counts that starts inside, but ends past the padding.
    pub rounds_up: bool,
}

impl Window {
    /// Reads the strides, the dilations and the pads.
    pub fn explicit(node: &mut Node<'_, '_>) -> Self {
        let (stride, dilation) = (node.sizes("strides", 1), node.sizes("dilations", 1));
        let pads = node.sizes("pads", 0);
        Self { size: None, stride, dilation, pads, auto_pad: AutoPad::NotSet, rounds_up: false }
    }

    /// Reads the kernel's shape and `auto_pad` too.
    pub fn of_filter(node: &mut Node<'_, '_>) -> Self {
        use AutoPad::*;
        let all = [
            ("NOTSET", NotSet),
            ("VALID", Valid),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        let (size, auto_pad) = (node.sizes("kernel_shape", 1), node.choice("auto_pad", &all));
        let window = Self { size, auto_pad, ..Self::explicit(node) };
        if auto_pad != NotSet && window.pads.iter().flatten().any(|&pad| pad > 0) {
            node.refuse("`pads` cannot go with `auto_pad`");
        }
        if let Some(Err(why)) = window.size.as_ref().map(|size| window.unplaced(size)) {
            node.refuse(why);
        }
        window
    }

    /// Reads `ceil_mode` too, which changes no count of windows under `auto_pad`.
    pub fn of_pool(node: &mut Node<'_, '_>) -> Self {
        let window = Self::of_filter(node.needs("kernel_shape"));
        Self {
            rounds_up: node.flag("ceil_mode", false) && window.auto_pad == AutoPad::NotSet,
            ..window
        }
    }

    /// With the pads that are written out, for a kernel of `size`.
    pub fn unplaced(&self, size: &[usize]) -> Result<Placed> {
        let axes = size.len();
        ensure((1..=3).contains(&axes), || format!("a window over {axes} axes is not supported"))?;
        let is_sane = size.iter().all(|extent| (1..=limits::ATTRIBUTE_SIZE).contains(extent));
        ensure(is_sane, || format!("a window cannot have the shape {size:?}"))?;
        ensure(self.size.as_ref().is_none_or(|own| own == size), || {
            format!("`kernel_shape` is not that of its filters, {size:?}")
        })?;
        let list = |name, given: &Option<Vec<usize>>, length, default| {
            let list = given.clone().filter(|it| !it.is_empty()).unwrap_or(vec![default; length]);
            ensure(list.len() == length, || format!("`{name}` must have {length} numbers"))
                .map(|()| list)
        };
        let mut before = list("pads", &self.pads, 2 * axes, 0)?;
        Ok(Placed {
            size: size.to_vec(),
            stride: list("strides", &self.stride, axes, 1)?,
            dilation: list("dilations", &self.dilation, axes, 1)?,
            after: before.split_off(axes),
            before,
            rounds_up: self.rounds_up,
        })
    }

    pub fn place(&self, extents: &[usize], size: &[usize]) -> Result<Placed> {
        let mut placed = self.unplaced(size)?;
        ensure(extents.len() == size.len(), || {
            format!("a window of shape {size:?} does not suit the axes {extents:?}")
        })?;
        if matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower) {
            for (axis, &extent) in extents.iter().enumerate() {
                let last = extent.saturating_sub(1) / placed.stride[axis] * placed.stride[axis];
                placed.share(
                    axis,
                    (last + placed.span(axis)).saturating_sub(extent),
                    self.auto_pad,
                );
            }
        }
        Ok(placed)
    }
}

impl Placed {
    /// How many elements lie between the ends of a window, with those ends.
    pub fn span(&self, axis: usize) -> usize {
        self.dilation[axis] * (self.size[axis] - 1) + 1
    }

    /// Shares a `total` of padding between the ends of `axis`.
    pub fn share(&mut self, axis: usize, total: usize, how: AutoPad) {
        self.before[axis] = if how == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        self.after[axis] = total - self.before[axis];
    }

    /// How many windows there are along each axis of `x`.
    pub fn counts(&self, x: &Tensor) -> Result<Vec<usize>> {
        let count = |(axis, &extent): (usize, &usize)| {
            let (stride, inside) = (self.stride[axis], self.before[axis] + extent);
            let room = inside + self.after[axis] + if self.rounds_up { stride - 1 } else { 0 };
            let Some(slack) = room.checked_sub(self.span(axis)) else {
                let message =
                    format!("a window of shape {:?} does not fit in {:?}", self.size, x.shape());
                return Err(Error::message(message));
            };
            let last = slack / stride;
            Ok(if self.rounds_up && last * stride >= inside { last } else { last + 1 })
        };
        spatial(x)?.iter().enumerate().map(count).collect()
    }

    /// `x` with the padding that the node asks for.
    pub fn padded(&self, x: &Tensor, fill: Number) -> Result<Tensor> {
        let [before, after] = [&self.before, &self.after].map(|pads| [&[0, 0], &pads[..]].concat());
        pad_with(x, &before, &after, fill)
    }

    /// The elements of each window of `x`, along three further axes, with `fill` in the padding.
    pub fn windows(&self, x: &Tensor, fill: Number) -> Result<Tensor> {
        self.unfolded(&self.padded(x, fill)?, &self.counts(x)?, fill)
    }

    /// The same for `counts` windows of what is padded already.
    pub fn unfolded(&self, padded: &Tensor, counts: &[usize], fill: Number) -> Result<Tensor> {
        let three = |list: &[usize]| {
            let mut all = [1; 3];
            all[3 - list.len()..].copy_from_slice(list);
            all
        };
        let (planes, extents) = padded.shape().split_at(2);
        let volumes = padded.reshape(&[planes, &three(extents)].concat())?;
        let fill = Array::filled(padded.dtype(), &[], fill)?;
        let [count, size, stride, dilation] =
            [counts, &self.size, &self.stride, &self.dilation].map(three);
        let windows = Unfold::new(&volumes, &fill, count, size, stride, dilation).apply()?;
        windows.reshape(&[planes, counts, &size].concat())
    }
}

#[op_task(unregistered, forward {
    fn at(axis, position, tap) { position * stride[axis] + tap * dilation[axis] }
    y[.., h, i, j, q, r, s] = if at(0, h, q) < D && at(1, i, r) < H && at(2, j, s) < W {
        x[.., at(0, h, q), at(1, i, r), at(2, j, s)]
    } else {
        fill[]
    };
})]
struct Unfold {
    #[input([.., D, H, W], any)]
    x: Tensor,
    #[input([], any)]
    fill: Tensor,
    #[output([.., count[0], count[1], count[2], size[0], size[1], size[2]], any)]
    y: Tensor,
    #[arg]
    count: [usize; 3],
    #[arg]
    size: [usize; 3],
    #[arg]
    stride: [usize; 3],
    #[arg]
    dilation: [usize; 3],
}
