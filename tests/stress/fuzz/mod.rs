//! Damaged input, for each parser of optask's own: it is taken or refused, and nothing panics.
//!
//! `OPTASK_TEST_ROUNDS` says how many inputs each gets. The macro's are in `macros/src/tests.rs`, and
//! those of the passes behind the IR's parser in `tests/ir/text.rs`.

mod calls;
mod files;
mod texts;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::process::setting;

const NUMBERS: [&str; 14] = [
    "0",
    "1",
    "-1",
    "2",
    "17",
    "65536",
    "2147483648",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "18446744073709551616",
    "1e99",
    "nan",
];

/// Calls `attempt` with a fresh generator for each round. It says whether its input was taken, which
/// must happen sometimes, and not always.
fn fuzz(usual_rounds: u64, attempt: impl Fn(&mut Rng) -> bool) {
    let rounds = setting("OPTASK_TEST_ROUNDS").unwrap_or(usual_rounds);
    let (mut taken, mut panics) = (0, Vec::new());
    for seed in 0..rounds {
        match catch_unwind(AssertUnwindSafe(|| attempt(&mut Rng::with_seed(seed)))) {
            Ok(is_taken) => taken += u64::from(is_taken),
            Err(_) => panics.push(seed),
        }
    }
    assert!(panics.is_empty(), "these rounds panic: {panics:?}");
    assert!((1..rounds).contains(&taken), "{taken} of {rounds} were taken");
}

/// `text` after up to three changes to its words, numbers, signs or bytes.
fn damaged(text: &[u8], rng: &mut Rng) -> Vec<u8> {
    let class = |byte: &u8| (byte.is_ascii_alphabetic(), byte.is_ascii_digit());
    let whole = text.chunk_by(|a, b| a.is_ascii_alphanumeric() && class(a) == class(b));
    let original = Vec::from_iter(whole);
    let mut pieces = Vec::from_iter(original.iter().map(|piece| piece.to_vec()));
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..pieces.len());
        let like = |from: usize, kind| {
            (from..original.len()).chain(0..from).find(|&at| class(&original[at][0]) == kind)
        };
        match rng.usize(..10) {
            0 => pieces[at].clear(),
            1 => pieces[at] = pieces[at].repeat(rng.usize(2..40)),
            2 => pieces[at] = rng.choice(&original).unwrap().to_vec(),
            3 => pieces[at].push(rng.u8(..)),
            4 => pieces[at]
                .extend(rng.choice(["é", "大", "\n", "\"", "(", "$", "\0"]).unwrap().bytes()),
            5 => pieces.iter_mut().skip(at).for_each(Vec::clear),
            6 => {
                let other = like(rng.usize(..original.len()), class(&original[at][0]));
                pieces[at] = original[other.unwrap()].to_vec();
            }
            _ => {
                pieces[like(at, (false, true)).unwrap_or(at)] = rng.choice(NUMBERS).unwrap().into()
            }
        }
    }
    pieces.concat()
}

fn damaged_text(text: &str, rng: &mut Rng) -> String {
    String::from_utf8_lossy(&damaged(text.as_bytes(), rng)).into_owned()
}
