//! Moves between an image's channels and its pixels.

use super::prelude::*;
use super::scatters::{Reduction, scatter_rows};
use super::windows::Window;

pub const ROWS: &[Row] = &[
    row("DepthToSpace", 1, "T -> T", depth_to_space),
    row("SpaceToDepth", 1, "T -> T", space_to_depth),
    row("Col2Im", 18, "N #L #L -> N", columns_to_image),
];

/// The side of a block, and whether a channel's blocks lie together.
fn layout(node: &mut Node<'_, '_>) -> (usize, bool) {
    (node.required_size("blocksize"), node.choice("mode", &[("DCR", false), ("CRD", true)]))
}

fn depth_to_space(node: &mut Node<'_, '_>) -> Kernel {
    let (side, is_by_channel) = layout(node);
    unary(move |x| {
        let [batch, depth, height, width] = extents(x, "input")?;
        let channels = depth / (side * side);
        let blocks = match is_by_channel {
            true => x
                .reshape(&[batch, channels, side, side, height, width])?
                .permute(&[0, 1, 4, 2, 5, 3]),
            false => x
                .reshape(&[batch, side, side, channels, height, width])?
                .permute(&[0, 3, 4, 1, 5, 2]),
        };
        blocks?.reshape(&[batch, channels, height * side, width * side])
    })
}

fn space_to_depth(node: &mut Node<'_, '_>) -> Kernel {
    let (side, is_by_channel) = layout(node);
    unary(move |x| {
        let [batch, channels, height, width] = extents(x, "input")?;
        let blocks = x.reshape(&[batch, channels, height / side, side, width / side, side])?;
        let order = if is_by_channel { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
        blocks.permute(&order)?.reshape(&[
            batch,
            channels * side * side,
            height / side,
            width / side,
        ])
    })
}

fn columns_to_image(node: &mut Node<'_, '_>) -> Kernel {
    let window = Window::explicit(node);
    one(move |call| {
        let (x, image) = (call.tensor(0)?, limits::shape_of(&call.ints(1)?)?);
        let placed = window.place(&image, &limits::shape_of(&call.ints(2)?)?)?;
        let pixels = limits::elements(&image)?;
        // What falls into the padding goes to one more pixel, which is cut off.
        let positions = Tensor::arange(pixels)?.reshape(&[&[1, 1], &image[..]].concat())?;
        let targets = placed.windows(&positions, pixels.into())?;
        let ([batch, depth, blocks], taps) =
            (extents(&x, "input")?, limits::elements(&placed.size)?);
        ensure(depth % taps == 0 && Some(targets.elements()) == blocks.checked_mul(taps), || {
            format!(
                "its input {:?} does not hold the blocks {:?} of {image:?}",
                x.shape(),
                placed.size
            )
        })?;
        let (planes, entries) = (batch * (depth / taps), targets.elements());
        let updates = x.reshape(&[planes, taps, blocks])?.permute(&[2, 1, 0])?;
        let start = zeros(x.dtype(), &[pixels + 1, planes])?;
        let (targets, updates) =
            (targets.reshape(&[entries])?, updates.reshape(&[entries, planes])?);
        let sums = scatter_rows(&start, &targets, &updates, Reduction::Add)?.slice(0, 0..pixels)?;
        sums.permute(&[1, 0])?.reshape(&[&[batch, depth / taps], &image[..]].concat())
    })
}
