//! Damaged models: each is refused, or loads and is applied, and nothing panics.
//!
//! `OPTASK_TEST_ROUNDS` says how many there are.

use fastrand::Rng;
use optask::onnx::{Extent, Model};
use optask::prelude::*;

use crate::graphs::{branches, powers};
use crate::messages::*;
use crate::nodes::CASES;

const NUMBERS: [i64; 14] = [0, 0, 1, 1, 2, 3, 5, 7, -1, -4, 1 << 31, 1 << 55, i64::MAX, i64::MIN];

fn fields(message: &Message) -> usize {
    let own = |(_, field): &(_, Field)| {
        if let Field::Message(inner) = field { 1 + fields(inner) } else { 1 }
    };
    message.0.iter().map(own).sum()
}

/// Changes, repeats or removes the field that has `skipped` others before it, at any depth.
fn damage(message: &mut Message, skipped: &mut usize, rng: &mut Rng) {
    for position in 0..message.0.len() {
        *skipped = skipped.wrapping_sub(1);
        let (is_chosen, number) = (*skipped == usize::MAX, rng.choice(NUMBERS).unwrap());
        match (&mut message.0[position].1, rng.u8(..6)) {
            (Field::Message(inner), _) if !is_chosen => damage(inner, skipped, rng),
            _ if !is_chosen => {}
            (_, 0) => return drop(message.0.remove(position)),
            (_, 1) | (Field::Message(_), _) => return message.0.push(message.0[position].clone()),
            (Field::Int(value), _) => *value = number,
            (Field::Float(value), _) => {
                *value = [f32::NAN, f32::INFINITY, number as f32][rng.usize(..3)]
            }
            // Settings, such as a shape, are stored as i64.
            (Field::Bytes(bytes), _) if bytes.len() % 8 == 0 && !bytes.is_empty() => {
                let start = 8 * rng.usize(..bytes.len() / 8);
                bytes[start..][..8].copy_from_slice(&number.to_le_bytes())
            }
            (Field::Bytes(bytes), _) => bytes.clear(),
        }
    }
}

/// Applies it to ones. Results stay uncomputed, since they may be huge.
fn apply(model: &Model, rng: &mut Rng) -> Result<()> {
    let mut inputs = Vec::new();
    for port in model.inputs() {
        let extent = |extent: &Extent| {
            if let Extent::Fixed(it @ ..=64) = *extent { it } else { rng.usize(..4) }
        };
        let shape = Vec::from_iter(port.shape.iter().flatten().map(extent));
        inputs.push(Tensor::ones(&shape)?.cast(port.dtype.unwrap_or(DType::F32))?);
    }
    model.forward(&Vec::from_iter(&inputs)).map(drop)
}

fn fuzz(seeds: &[Message], usual_rounds: u64) {
    let rounds = std::env::var("OPTASK_TEST_ROUNDS").map_or(usual_rounds, |it| it.parse().unwrap());
    let (mut applied, mut panics) = (0, Vec::new());
    for round in 0..rounds {
        let mut rng = Rng::with_seed(round);
        let mut message = seeds[round as usize % seeds.len()].clone();
        for _ in 0..rng.usize(1..3) {
            let mut skipped = rng.usize(..=fields(&message));
            damage(&mut message, &mut skipped, &mut rng);
        }
        let mut bytes = message.bytes();
        if let (0, length @ 1..) = (rng.u8(..8), bytes.len()) {
            bytes[rng.usize(..length)] = rng.u8(..);
        }
        let attempt =
            move || Device::Reference.scope(|| apply(&Model::from_bytes(&bytes)?, &mut rng));
        match std::panic::catch_unwind(attempt) {
            Ok(Ok(())) => applied += 1,
            Ok(Err(optask::Error::Internal { .. })) | Err(_) => panics.push(round),
            Ok(Err(_)) => {}
        }
    }
    assert!(panics.is_empty(), "these rounds panic: {panics:?}");
    assert!(
        rounds / 20 < applied && applied < rounds * 9 / 10,
        "{applied} of {rounds} were applied"
    );
}

#[test]
fn damaged_graphs_never_panic() {
    fuzz(&[layer(), branches(), powers(None), powers(Some(2))], 3000);
}

#[test]
#[ignore = "needs scripts/peers"]
fn damaged_nodes_never_panic() {
    let files =
        ["plain", "constant"].into_iter().flat_map(|kind| CASES.join(kind).read_dir().unwrap());
    let mut paths = Vec::from_iter(files.map(|entry| entry.unwrap().path()));
    paths.retain(|it| {
        it.extension() == Some("onnx".as_ref()) && it.metadata().unwrap().len() < 4096
    });
    paths.sort();
    let parse = |path| Message::parse(&std::fs::read(path).unwrap()).unwrap();
    fuzz(&Vec::from_iter(paths.iter().map(parse)), 5000);
}
