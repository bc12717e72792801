//! What real and dry captures record.

use std::collections::HashSet;
use std::sync::Barrier;

use optask::bf16;
use optask::ops::Softmax;
use optask::prelude::*;
use optask::profile::{BufferKind, Capture, capture, dry_run, inherit};

use crate::gpt::{Size, TINY, Training};
use crate::support::{tensor, values};

fn operators(capture: &Capture) -> Vec<&str> {
    capture.records().operators.iter().map(|record| record.caller.operator.as_str()).collect()
}

/// Each allocation and free, with the size of its buffer.
fn events(capture: &Capture) -> Vec<(bool, usize)> {
    let records = capture.records();
    let size = |buffer: usize| records.buffers[buffer].bytes;
    records.memory.iter().map(|event| (event.is_allocation, size(event.buffer))).collect()
}

#[test]
fn a_buffer_is_known_by_its_id_and_not_by_its_address() -> Result<()> {
    let make = |count| Tensor::from_slice(&vec![bf16::ONE; count * 1024], &[count, 1, 32, 32]);
    let body = || {
        drop(make(1)?);
        Ok((make(1)?, make(32)?))
    };
    for ((_, large), seen) in [capture(body)?, dry_run(body)?] {
        let records = seen.records();
        assert_eq!(events(&seen), [(true, 2048), (false, 2048), (true, 2048), (true, 65536)]);
        assert_eq!(
            HashSet::<_>::from_iter(records.buffers.iter().map(|buffer| buffer.id)).len(),
            3
        );
        assert_eq!(seen.peak_bytes(), 2048 + 65536);
        let (tensor, buffer) = (&records.tensors[2], &records.buffers[2]);
        assert_eq!((tensor.id, tensor.buffer), (large.id(), Some(buffer.id)));
        assert_eq!(buffer.caller.as_ref().unwrap().location.file(), file!());
    }
    Ok(())
}

#[test]
fn operators_are_nested_as_they_were_called() -> Result<()> {
    let xs = tensor(&[3, 4], 0);
    let (y, seen) = capture(|| {
        assert!(Softmax::new(&xs).axis(7).apply().is_err());
        optask::scan((), &xs, |(), x| Ok(((), Softmax::new(&x).apply()?)))?.1.exp()
    })?;
    assert_eq!(operators(&seen), ["Softmax", "scan", "Softmax", "RowSoftmax", "count", "Exp"]);
    let records = &seen.records().operators;
    let parents = Vec::from_iter(records.iter().map(|record| record.parent));
    assert_eq!(parents, [None, None, Some(1), Some(2), Some(1), None]);
    assert_eq!((&records[1].inputs[..], &records[5].outputs[..]), (&[xs.id()][..], &[y.id()][..]));
    assert_eq!(records[1].outputs, records[5].inputs);
    Ok(())
}

#[test]
fn a_planned_buffer_has_its_own_life_and_is_credited_to_its_line() -> Result<()> {
    let x = tensor(&[64, 64], 0);
    let (product, line) = (x.matmul(&x)?, line!());
    let (_, seen) = capture(|| product.matmul(&x)?.eval())?;
    let records = seen.records();
    let is_product = |&buffer: &usize| {
        records.buffers[buffer].caller.as_ref().is_some_and(|caller| caller.location.line() == line)
    };
    let buffer = (0..records.buffers.len()).find(is_product).unwrap();
    let own = records.memory.iter().filter(|event| event.buffer == buffer);
    assert_eq!(Vec::from_iter(own.map(|event| event.is_allocation)), [true, false]);

    let buffer = &records.buffers[buffer];
    let arena = records.buffers.iter().find(|arena| arena.kind == BufferKind::Arena).unwrap();
    assert_eq!((buffer.kind, buffer.bytes), (BufferKind::Planned(arena.id), 64 * 64 * 4));
    assert!(seen.live_at_peak().iter().any(|live| live.id == buffer.id));
    assert!(seen.live_at_peak().iter().any(|live| live.kind == BufferKind::Earlier));
    assert_eq!(records.kernels[0].callers[0].operator, "Matmul");
    assert!(records.kernels[0].operations >= 2 * 64 * 64 * 64);
    Ok(())
}

#[test]
fn an_outer_capture_sees_what_an_inner_one_does() -> Result<()> {
    let (inner, outer) = capture(|| {
        let x = tensor(&[100], 0).sin()?;
        let (_, inner) = capture(|| tensor(&[50], 0).cos())?;
        x.exp().map(|_| inner)
    })?;
    assert_eq!((operators(&inner), inner.peak_bytes()), (vec!["Cos"], 200));
    assert_eq!((operators(&outer), outer.peak_bytes()), (vec!["Sin", "Cos", "Exp"], 600));
    Ok(())
}

#[test]
fn threads_keep_their_captures_apart_unless_they_inherit_one() -> Result<()> {
    let both_inside = Barrier::new(2);
    let work = |size: usize| {
        let x = tensor(&[size], 0);
        both_inside.wait();
        x.sin()
    };
    let (apart, together) = capture(|| {
        Ok(std::thread::scope(|scope| {
            let apart = scope.spawn(|| capture(|| work(10)).unwrap().1);
            let inherited = scope.spawn(inherit(|| work(20).unwrap()));
            // It is freed on another thread than the one that made it.
            inherited.join().unwrap().cos().unwrap();
            apart.join().unwrap()
        }))
    })?;
    assert_eq!((operators(&apart), events(&apart)), (vec!["Sin"], vec![(true, 40)]));
    assert_eq!(operators(&together), ["Sin", "Cos"]);
    assert_eq!(events(&together), [(true, 80), (false, 80)]);
    let threads = together.records().operators.iter().map(|record| record.thread);
    assert_eq!(Vec::from_iter(threads), [0, 1]);
    Ok(())
}

#[test]
fn a_dry_run_has_the_buffers_and_the_peak_of_the_real_one() -> Result<()> {
    let train = || {
        let mut training = Training::new(TINY)?;
        (0..3).try_for_each(|_| training.step().map(drop))
    };
    let (dry, real) = (dry_run(train)?.1, capture(train)?.1);
    let allocations = |seen| Vec::from_iter(events(seen).into_iter().filter(|event| event.0));
    assert_eq!((dry.peak_bytes(), allocations(&dry)), (real.peak_bytes(), allocations(&real)));
    assert_eq!(operators(&dry), operators(&real));
    assert!(dry.records().is_dry && real.peak_bytes() > 100_000);
    Ok(())
}

#[test]
fn a_dry_run_plans_a_model_of_100_gigabytes() -> Result<()> {
    let size = Size { layers: 32, width: 8192, context: 2048, batch: 1 };
    let (_, seen) = dry_run(|| Training::new(size)?.step())?;
    let weights = 4 * 12 * size.layers * size.width * size.width;
    println!("{} bytes at the peak, in {:?}", seen.peak_bytes(), seen.records().duration);
    assert!(weights > 100_000_000_000 && seen.peak_bytes() > 3 * weights);
    Ok(())
}

#[test]
fn a_dry_run_gives_no_values_and_spoils_none() -> Result<()> {
    let message = |result: Result<()>| result.unwrap_err().to_string();
    let (pending, expected) = (tensor(&[4], 0).exp()?, values(&tensor(&[4], 0).exp()?));
    let (mut training, cache) = (Training::new(TINY)?, tensor(&[4], 1));
    let (made, _) = dry_run(|| {
        assert!(message(pending.to_vec::<f32>().map(drop)).contains("no tensor can be read"));
        assert!(message(training.step().map(drop)).contains("make the model inside"));
        let updated = cache.update_at(0, 0, &pending)?;
        drop(cache);
        updated.eval().map(|()| updated)
    })?;
    assert!(message(made.to_vec::<f32>().map(drop)).contains("made in a dry run"));
    assert!(message(made.sin()?.eval()).contains("made in a dry run"));
    assert_eq!(values(&pending), expected);
    assert!(training.step()?.item::<f32>()?.is_finite());
    Ok(())
}
