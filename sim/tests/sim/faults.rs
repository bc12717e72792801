//! Each detector, shown a planted fault and the same kernel without it.

use optask_sim::FaultKind::{self, *};
use optask_sim::{Fault, Launch};

use crate::direct::{run_body, shape};

/// `body` has one `<<wrong ## right>>`. The wrong kernel must be caught in the given thread of the
/// given block, with `words` in the report. The right one must pass.
#[track_caller]
fn planted(kind: FaultKind, body: &str, [block, thread]: [u32; 2], words: &str) {
    let (before, rest) = body.split_once("<<").unwrap();
    let (choices, after) = rest.split_once(">>").unwrap();
    let (wrong, right) = choices.split_once("##").unwrap();
    let run = |choice| run_body(&format!("{before}{choice}{after}"), shape(2, 64)).err();
    if let Some(fault) = run(right) {
        panic!("a correct kernel is refused: {fault}");
    }
    let fault: Fault = run(wrong).expect("the fault is missed");
    let report = fault.to_string();
    let place = format!("kernel `planted`, block [{block}, 0, 0], thread [{thread}, 0, 0]");
    assert!(fault.kind == kind && report.contains(&place) && report.contains(words), "{report}");
}

#[test]
#[ignore = "needs NVRTC"]
fn out_of_bounds() {
    planted(
        OutOfBounds,
        "out[896 + b * 64 + t <<+ 1 ## >>] = 1;",
        [1, 63],
        "write of 4 bytes at offset 4096",
    );
    planted(
        OutOfBounds,
        "out[b * 64 + t] = in[t <<- 1 ## >>];",
        [0, 0],
        "read of 4 bytes at offset -4",
    );
    planted(
        OutOfBounds,
        "out[b * 64 + t] = *<<(int*)(long long)in[0] ## in>>;",
        [0, 0],
        "near no allocation",
    );
    planted(
        OutOfBounds,
        "((volatile int*)dynamic)[t * <<17 ## 16>>] = 1;",
        [0, 61],
        "dynamic shared memory",
    );
    let neighbours = "__shared__ int first[<<63 ## 64>>], second[64]; first[t] = second[t] = t;
        __syncthreads(); out[b * 64 + t] = first[in[t]] + second[in[t]];";
    planted(OutOfBounds, neighbours, [0, 63], "first");
    let local = "int mine[8]; for (int i = 0; i < 8; i++) mine[i] = in[i];
        out[b * 64 + t] = mine[in[t] % <<9 ## 8>>];";
    planted(OutOfBounds, local, [0, 8], "offset 32 of local");
}

#[test]
#[ignore = "needs NVRTC"]
fn misaligned() {
    let vector = "((int4*)out)[b * 64 + t] = *(int4*)(in + t * <<2 ## 4>>);";
    planted(Misaligned, vector, [0, 1], "multiple of 16");
    planted(
        Misaligned,
        "*(volatile int*)((char*)dynamic + t * <<6 ## 8>>) = 1;",
        [0, 1],
        "multiple of 4",
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn uninitialised() {
    planted(Uninitialised, "out[b * 64 + t] <<+= ## =>> 1;", [0, 0], "global");
    let one_byte =
        "((volatile <<char ## int>>*)(out + b * 64 + t))[0] = 1; in[b * 64 + t] = out[b * 64 + t];";
    planted(Uninitialised, one_byte, [0, 0], "nothing has written");
    let earlier_block = "if (<<b == 0 || t != 5 ## true>>) dynamic[t] = 1;
        __syncthreads(); out[b * 64 + t] = dynamic[t];";
    planted(Uninitialised, earlier_block, [1, 5], "shared");
    let local = "int mine[8]; mine[in[t] % 8] = t;
        out[b * 64 + t] = mine[in[t <<+ (t == 40) ## + 8>>] % 8];";
    planted(Uninitialised, local, [0, 40], "local");
    planted(Uninitialised, "atomicAdd(<<out ## in>>, 1);", [0, 0], "global");
}

#[test]
#[ignore = "needs NVRTC"]
fn shared_races() {
    let race = |body: &str, thread, words: &str| {
        let start = "volatile int* s = dynamic; s[t] = t; __syncthreads(); int x = 0;";
        planted(Race, &format!("{start} {body} out[b * 64 + t] = x;"), [0, thread], words);
    };
    let by = |what, thread| format!("{what} by block [0, 0, 0], thread [{thread}, 0, 0]");
    race(
        "if (t == 3) s[0] = 7; << ## __syncthreads();>> if (t == 40) x = s[0];",
        40,
        &by("write", 3),
    );
    race(
        "if (t == 40) s[0] = 7; << ## __syncthreads();>> if (t == 3) x = s[0];",
        40,
        &by("read", 3),
    );
    race(
        "if (t == 3) s[0] = 7; << ## __syncthreads();>> if (t == 40) s[0] = 8;",
        40,
        &by("write", 3),
    );
    race("s[t] = -t; << ## __syncwarp();>> x = s[t ^ 1];", 0, &by("write", 1));
    race("s[t] = -t; <<__syncwarp(); ## __syncthreads();>> x = s[t ^ 32];", 32, &by("read", 0));
    // The writer is one of the readers, so remembering a single reader would not be enough.
    race("if (t < 32) x = s[0]; << ## __syncwarp();>> if (t == 0) s[0] = 7;", 0, &by("read", 1));
    race(
        "x = s[0]; <<__syncwarp(); ## __syncthreads();>> if (t == 63) s[0] = 7;",
        63,
        &by("read", 0),
    );
    let back_edge = "for (int i = 0; i < in[2]; i++) {
        s[t] = i; __syncthreads(); x += s[63 - t]; << ## __syncthreads();>> }";
    race(back_edge, 32, &by("write", 31));
}

#[test]
#[ignore = "needs NVRTC"]
fn global_races() {
    let first = "by block [0, 0, 0], thread [0, 0, 0]";
    planted(Race, "out[t << ## + b * 64>>] = b;", [1, 0], first);
    planted(Race, "out[0] = <<t ## 5>>;", [0, 1], first);
    planted(
        Race,
        "int x = in[t]; __syncthreads(); if (b == 1) in[t << ## + 64>>] = -x;",
        [1, 0],
        "read by block [0, 0, 0]",
    );
    planted(Race, "if (t == 0) <<*in += 1 ## atomicAdd(in, 1)>>;", [1, 0], first);
    planted(Race, "if (b == 0) atomicMin(in + 5, t); else out[t] = in[<<5 ## 6>>];", [1, 0], first);
    let wide_then_narrow = "if (b == 0) ((int4*)out)[t] = make_int4(1, 1, 1, 1);
        else ((char*)out)[<<1023 ## 1024>> + t] = 9;";
    planted(Race, wide_then_narrow, [1, 0], "thread [63, 0, 0]");
    planted(Race, "((char*)out)[b * 64 + t <</ 2 ## >>] = t + 1;", [0, 1], first);
    let stale_cache = r#"int* p = in + b * 64 + t; *(volatile int*)p = -1; int x;
        asm volatile("ld.global<<.nc##>>.b32 %0, [%1];" : "=r"(x) : "l"(p) : "memory");
        out[b * 64 + t] = x;"#;
    planted(Race, stale_cache, [0, 0], "read-only cache");
}

#[test]
#[ignore = "needs NVRTC"]
fn divergent_barriers() {
    planted(DivergentBarrier, "if (in[t] < <<40 ## 64>>) __syncthreads();", [0, 0], "40 of 64");
    planted(
        DivergentBarrier,
        "if (b == 1 && in[t] <<< 32 ## < 64>>) return; __syncthreads();",
        [1, 32],
        "exited",
    );
    let two = "if (in[t] < <<32 ## 64>>) { __syncthreads(); out[b * 64 + t] = 1; }
        else in[b * 64 + t + 64] = __syncthreads_count(t);";
    planted(DivergentBarrier, two, [0, 0], "others wait at PTX line");
}

#[test]
#[ignore = "needs NVRTC"]
fn wrong_masks() {
    let shuffle = |body, thread, words| {
        planted(
            WrongMask,
            &format!("int x = in[t]; {body} out[b * 64 + t] = x;"),
            [0, thread],
            words,
        )
    };
    shuffle("x = __shfl_xor_sync(<<0xffff ## ~0u>>, x, 1);", 16, "not in its mask");
    shuffle(
        "if (t < 16) x = __shfl_down_sync(0xffff, x, 4, <<32 ## 16>>);",
        12,
        "lane 12 reads lane 16",
    );
    shuffle(
        "if (t < 16) x = __shfl_xor_sync(<<~0u ## 0xffff>>, x, 1); __syncthreads();",
        0,
        "lanes 0xffff0000",
    );
    shuffle(
        "if (t >= <<50 ## 56>>) return; x = __shfl_xor_sync(~0u, x, 4);",
        48,
        "lane 16 reads lane 20",
    );
    shuffle(
        "x = __shfl_xor_sync(x % 32 < 16 ? <<~0u ## 0xffff>> : 0xffff0000, x, 1);",
        0,
        "whose mask is",
    );
    let matrix = r#"dynamic[t] = t; __syncthreads(); if (x >= <<60 ## 64>>) return;
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];"
        : "=r"(x) : "l"(dynamic + t % 8 * 4));"#;
    shuffle(matrix, 32, "all 32 lanes");
}

#[test]
#[ignore = "needs NVRTC"]
fn traps_and_endless_loops() {
    planted(Trap, "if (in[b * 64 + t] == <<70 ## 700>>) __trap();", [1, 6], "aborted");
    planted(
        Endless,
        "while (((volatile int*)in)[t] == <<33 ## 333>>);",
        [0, 33],
        "1000000 instructions",
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn a_report_gives_all_three_coordinates() {
    let launch = Launch { grid: [2, 3, 4], block: [5, 6, 7], ..Launch::default() };
    let body = "if (t == 4 && threadIdx.y == 2 && threadIdx.z == 6 && b == 1 
        && blockIdx.y == 2 && blockIdx.z == 3 && gridDim.z == 4 && blockDim.y == 6) __trap();";
    let site = run_body(body, launch).err().unwrap().site.unwrap();
    assert_eq!((site.block, site.thread), ([1, 2, 3], [4, 2, 6]));
}
