//! Cases for the standard operators whose arguments must fit their shapes.

use super::Case;
use crate::check_cases;
use crate::ops::*;

fn x(shape: &[usize]) -> Case {
    Case::new().shape("x", shape)
}

fn filters(input: &[usize], w: &[usize]) -> Case {
    x(input).shape("w", w)
}

fn windows() -> [Case; 2] {
    [
        x(&[2, 4, 5, 8]).arg("size", "2,3,3").arg("pad", 1).arg("ceil", true),
        x(&[0, 5]).arg("size", 2),
    ]
}

fn sizes() -> [Case; 2] {
    [x(&[2, 7, 3]).arg("size", "3,5"), x(&[0, 5]).arg("size", 1)]
}

check_cases!(Cast, ["bf16", "f32", "i32", "bool"].map(|dtype| Case::new().arg("dtype", dtype)));
check_cases!(Reshape, [x(&[2, 3, 4]).arg("shape", "4,-1"), x(&[17, 15]).arg("shape", "3,17,5")]);
check_cases!(Flatten, [x(&[2, 3, 4]), Case::new()]);
check_cases!(Broadcast, [x(&[3, 1]).arg("shape", "2,3,17"), x(&[1, 5]).arg("shape", "0,5")]);
check_cases!(Transpose, [x(&[2, 3, 4]).arg("axes", "2,0,1"), Case::new().arg("axes", "-1,0")]);
check_cases!(Slice, [Case::new().arg("axis", -1).arg("start", 1).arg("end", 99), Case::new()]);
check_cases!(Pad, [Case::new().arg("before", "1,0").arg("after", "2,3")]);
check_cases!(
    Split,
    [x(&[5, 3]).arg("sizes", "2,0,3"), x(&[2, 33]).arg("sizes", "17,16").arg("axis", -1)]
);
check_cases!(
    Conv2d,
    [Case::new(), Case::new().extent("C", 4).extent("I", 2).extent("O", 6).arg("groups", 2)]
);
check_cases!(
    Conv,
    [
        filters(&[2, 4, 9], &[6, 2, 3])
            .extent("O", 6)
            .arg("groups", 2)
            .arg("stride", 2)
            .arg("pad_after", 3),
        filters(&[0, 2, 3, 4, 5], &[3, 2, 2, 1, 3])
            .extent("O", 3)
            .arg("pad", "1,0,2")
            .arg("dilation", 1),
    ]
);
check_cases!(
    ConvTranspose,
    [
        filters(&[2, 4, 3, 5], &[4, 3, 3, 2])
            .extent("O", 6)
            .arg("groups", 2)
            .arg("stride", 2)
            .arg("output_pad", 1),
        filters(&[0, 2, 3], &[2, 3, 2]).extent("O", 3),
    ]
);
check_cases!(MaxPool, windows());
check_cases!(AvgPool, windows());
check_cases!(AdaptiveAvgPool, sizes());
check_cases!(AdaptiveMaxPool, sizes());
check_cases!(
    Interpolate,
    [
        x(&[2, 5, 4]).arg("scale", "0.7,2").arg("mode", "cubic"),
        x(&[0, 3]).arg("size", 7).arg("mode", "linear").arg("align_corners", true),
    ]
);
check_cases!(GroupNorm, [Case::new().extent("C", 6).arg("groups", 2)]);
check_cases!(BceLoss, [Case::new().range("x", 0.05..0.95)]);
check_cases!(KlDivLoss, [Case::new().range("target", 0.05..0.95)]);
check_cases!(
    Attention,
    [
        Case::new().extent("H", 4).extent("G", 2).arg("dropout", 0).arg("offset", 0),
        Case::new().arg("dropout", 0).arg("causal", true),
        Case::new().extent("H", 2).extent("G", 1).arg("dropout", 0.25).arg("offset", 0),
    ]
);
