//! The counters, on access patterns whose cost follows from the programming guide.

use optask_sim::{Counters, Traffic};

use crate::direct::{run_body, shape};

fn count(body: &str, blocks: u32) -> Counters {
    run_body(body, shape(blocks, 32)).unwrap_or_else(|fault| panic!("{fault}")).counters
}

#[test]
#[ignore = "needs NVRTC"]
fn global_traffic() {
    let traffic = |requests, bytes, distinct_bytes, sectors, ideal_sectors| Traffic {
        requests,
        bytes,
        distinct_bytes,
        sectors,
        ideal_sectors,
    };
    for (index, expected) in [
        ("b * 32 + t", traffic(2, 256, 256, 8, 8)),
        ("b * 32 + 31 - t", traffic(2, 256, 256, 8, 8)),
        ("b * 32 + t + 1", traffic(2, 256, 256, 10, 8)),
        ("(b * 32 + t) * 8", traffic(2, 256, 256, 64, 8)),
        ("t", traffic(2, 256, 128, 8, 8)),
        ("5", traffic(2, 8, 4, 2, 2)),
    ] {
        let counters = count(&format!("out[b * 32 + t] = in[{index}];"), 2);
        assert_eq!(
            (counters.read, counters.written),
            (expected, traffic(2, 256, 256, 8, 8)),
            "{index}"
        );
    }
    assert_eq!(count("((int4*)out)[t] = ((int4*)in)[t];", 1).read, traffic(1, 512, 512, 16, 16));
}

#[test]
#[ignore = "needs NVRTC"]
fn bank_conflicts() {
    for (ty, index, conflicts) in [
        ("int", "t", 0),
        ("int", "t * 31", 0),
        ("int", "0", 0),
        ("char", "t", 0),
        ("int", "t * 2", 1),
        ("int", "t * 32", 31),
        ("int", "t % 4 * 32", 3),
        ("int2", "t", 0),
        ("int2", "t * 2", 2),
        ("int4", "t", 0),
        ("int4", "t * 8", 28),
    ] {
        let counters = count(&format!("(({ty}*)dynamic)[{index}] = *({ty}*)in;"), 1);
        assert_eq!(
            (counters.shared_requests, counters.bank_conflicts),
            (1, conflicts),
            "{ty} {index}"
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn diverged_lanes_rejoin_before_the_next_store() {
    // Each lane leaves the loop at its own time, and `sinf` has a slow path placed out of line.
    let body = "float x = t; for (int i = 0; i < in[t]; i++) {
        if (i % 3 == t % 3) continue; x += sinf(x * 1e4f * i); }
        out[t] = x;";
    let counters = count(body, 1);
    assert_eq!((counters.written.requests, counters.written.sectors), (1, 4));
    assert!(counters.local_bytes > 0);
}

#[test]
#[ignore = "needs NVRTC"]
fn barriers_and_atomics() {
    let counters = count("atomicAdd(in + t, t); __syncthreads();", 3);
    assert_eq!((counters.barriers, counters.atomics), (3, 96));
}
