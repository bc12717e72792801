//! Cases for the standard operators whose arguments must fit their shapes.

use super::Case;
use crate::check_cases;
use crate::ops::*;

fn x(shape: &[usize]) -> Case {
    Case::new().shape("x", shape)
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
    Attention,
    [
        Case::new().extent("H", 4).extent("G", 2).arg("dropout", 0).arg("offset", 0),
        Case::new().arg("dropout", 0).arg("causal", true),
        Case::new().extent("H", 2).extent("G", 1).arg("dropout", 0.25).arg("offset", 0),
    ]
);
