//! Written PTX: what is refused, launch limits, and instructions that CUDA C rarely reaches.

use optask_sim::{Device, FaultKind, Launch};

use crate::direct::{Argument, run, shape};

fn module(attributes: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .entry k(.param .u64 out) {attributes} {{
        .reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .pred %p<3>;
        {body} }}"
    )
}

#[test]
fn what_is_not_implemented_is_an_error() {
    for (body, words) in [
        ("tex.1d.v4.s32.s32 %r1, %r2;", "line 6: tex"),
        ("frobnicate.b32 %r1, %r2;", "`frobnicate` is not implemented"),
        ("add.sat.s32 %r1, %r2, 1;", "`.sat` is not implemented"),
        ("add.s32 %r1, %r2;", "expected 3 operands"),
        ("mov.u32 %r1, %clock;", "`%clock`"),
        ("bar.sync 1, 64;", "part of a block"),
        ("bra nowhere;", "`nowhere`"),
        ("call vprintf;", "does not define `vprintf`"),
        (".shared .b8 big[49153];", "static shared memory"),
        ("mov.u32 %r1, ?;", "line 6: expected an operand"),
        (&"{".repeat(100_000), "nested too deeply"),
    ] {
        let fault = Device::default().load(&module("", body)).err().unwrap();
        assert!(
            fault.kind == FaultKind::UnsupportedPtx && fault.to_string().contains(words),
            "{fault}"
        );
    }
}

#[test]
fn a_truncated_kernel_is_an_error() {
    let text = include_str!("../triton/softmax.ptx");
    for end in text.find(".entry").unwrap() + 1..text.rfind('}').unwrap() {
        assert!(Device::default().load(&text[..end]).is_err(), "cut at {end}");
    }
}

#[test]
fn bad_launches() {
    let attempt = |attributes, launch| {
        run(&module(attributes, "ret;"), "k", launch, vec![Argument::Output(4)]).err()
    };
    let with = |grid, block| Launch { grid, block, ..Launch::default() };
    let shared = |shared_bytes, shared_limit| Launch { shared_bytes, shared_limit, ..shape(1, 1) };
    let extra = Launch { arguments: vec![vec![0; 4]], ..shape(1, 1) };
    for (attributes, bad, good, words) in [
        ("", shape(0, 1), shape(1, 1), "grid [0, 1, 1]"),
        ("", with([1, 65_536, 1], [1; 3]), with([1, 65_535, 1], [1; 3]), "grid [1, 65536, 1]"),
        ("", shape(1, 1025), shape(1, 1024), "block [1025, 1, 1]"),
        ("", with([1; 3], [1, 1, 65]), with([1; 3], [1, 1, 64]), "block [1, 1, 65]"),
        ("", with([1; 3], [33, 32, 1]), with([1; 3], [32, 32, 1]), "1056 threads"),
        (".maxntid 64", shape(1, 65), shape(1, 64), "the limit is 64"),
        (".reqntid 64", shape(1, 32), shape(1, 64), "requires [64, 1, 1]"),
        ("", shared(49_153, None), shared(49_153, Some(49_153)), "limit of 49152"),
        ("", extra, shape(1, 1), "sizes [4, 8]"),
    ] {
        assert!(attempt(attributes, good).is_none(), "{words}");
        let report = attempt(attributes, bad).unwrap().to_string();
        assert!(
            report.starts_with("bad launch in kernel `k`") && report.contains(words),
            "{report}"
        );
    }
}

#[test]
fn edge_cases_follow_the_instruction_set_manual() {
    for (body, expected) in [
        ("shl.b32 %r0, 1, 32;", 0),
        ("shr.u32 %r0, -1, 32;", 0),
        ("shr.s32 %r0, -5, 99;", u32::MAX),
        ("bfe.s32 %r0, 0x0f00, 8, 4;", u32::MAX),
        ("bfe.u32 %r0, -1, 28, 8;", 0xf),
        ("bfe.s32 %r0, -1, 3, 0;", 0),
        ("bfi.b32 %r0, 0xab, -1, 28, 8;", 0xbfff_ffff),
        ("bfind.s32 %r0, -9;", 3),
        ("bfind.shiftamt.u32 %r0, 1;", 31),
        ("szext.clamp.s32 %r0, 0x80, 8;", 0xffff_ff80),
        ("prmt.b32 %r0, 0x80332211, 0x77665544, 0xb740;", 0xff77_4411),
        ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a;", 0x6a),
        ("shf.l.clamp.b32 %r0, 7, 9, 40;", 7),
        ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 10, 2;", 7),
        ("mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, 4, 10;", 14),
        ("cvt.sat.u8.s32 %r0, 300;", 255),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3f80_2000),
        ("cvt.rz.bf16x2.f32 %r0, 0f3F80FFFF, 0f7F7FFFFF;", 0x3f80_7f7f),
        ("cvt.rn.relu.f16x2.f32 %r0, 1.0, -1.0;", 0x3c00_0000),
        ("add.rm.f32 %r0, 1.0, -1.0;", 0x8000_0000),
        ("fma.rm.f32 %r0, 0f00000001, 0f80000001, 1.0;", 0x3f7f_ffff),
        ("mul.ftz.f32 %r0, 0f00800000, 0.5;", 0),
        ("mul.f32 %r0, 0f7F800000, 0.0;", 0x7fff_ffff),
        ("max.NaN.f32 %r0, 1.0, 0f7FC00000;", 0x7fff_ffff),
        ("div.approx.f32 %r0, 0f7F000000, 0f7F000000;", 0),
        ("set.lt.f32.s32 %r0, -1, 0;", 0x3f80_0000),
        (
            "mov.pred %p1, -1; setp.lt.and.u32 %p1|%p2, 2, 1, %p1;
             selp.b32 %r0, 5, 6, %p2; @%p1 trap;",
            5,
        ),
    ] {
        let text = module("", &format!("{body} ld.param.u64 %rd0, [out]; st.u32 [%rd0], %r0;"));
        let mut finished = run(&text, "k", shape(1, 1), vec![Argument::Output(4)]).unwrap();
        assert_eq!(finished.words(u32::from_le_bytes), [expected], "{body}");
    }
}

#[test]
fn host_transfers_are_checked() {
    let mut device = Device::default();
    device.capacity = 100;
    let (first, second) = (device.allocate(50).unwrap(), device.allocate(50).unwrap());
    assert_eq!(device.allocate(1).unwrap_err().kind, FaultKind::OutOfMemory);
    assert_eq!(device.write(first + 49, &[1, 2]).unwrap_err().kind, FaultKind::OutOfBounds);
    device.write(first, &[1, 2]).unwrap();
    device.copy(second, first, 50).unwrap();
    assert_eq!(device.read(second, 2).unwrap(), [1, 2]);
    assert_eq!(device.read(second, 3).unwrap_err().kind, FaultKind::Uninitialised);
    assert_eq!(device.copy(first + 1, first, 2).unwrap_err().kind, FaultKind::Race);
    device.free(first).unwrap();
    assert!(device.read(first, 1).unwrap_err().detail.contains("a freed allocation"));
    assert!(device.free(first).is_err());
    assert_ne!(device.allocate(50).unwrap(), first);
}
