//! `scan` and `repeat`, against the same loops unrolled in Rust.

use optask::__private::{Stage, render};
use optask::ops::{Dropout, Embedding, LayerNorm, Linear, Softmax, Sum};
use optask::prelude::*;
use optask::{repeat, scan};

use crate::support::{Dot, agree, both_ways, floats, one_to_eight, tensor, values};

/// Takes what the body captures, the carry and the slices, and gives the new carry and the results.
type Body<'a> = &'a dyn Fn(&[Tensor], Vec<Tensor>, Vec<Tensor>) -> Result<Step>;
type Step = (Vec<Tensor>, Vec<Tensor>);

/// Of `inputs`, the first `carries` are the carry, and the next `sequences` are sliced.
struct Loop<'a> {
    carries: usize,
    sequences: usize,
    body: Body<'a>,
}

impl Loop<'_> {
    fn parts<'t>(&self, inputs: &'t [Tensor]) -> (Vec<Tensor>, Vec<Tensor>, &'t [Tensor]) {
        let (init, rest) = inputs.split_at(self.carries);
        (init.to_vec(), rest[..self.sequences].to_vec(), &rest[self.sequences..])
    }

    fn scanned(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (init, xs, weights) = self.parts(inputs);
        let (carry, ys) = scan(init, &xs, |carry, x| (self.body)(weights, carry, x))?;
        Ok([carry, ys].concat())
    }

    fn unrolled(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let ((mut carry, xs, weights), mut steps) = (self.parts(inputs), Vec::new());
        for t in 0..xs[0].shape()[0] {
            let x = xs.iter().map(|x| x.slice(0, t..t + 1)?.reshape(&x.shape()[1..]));
            let ys;
            (carry, ys) = (self.body)(weights, carry, x.collect::<Result<_>>()?)?;
            steps.push(ys);
        }
        for y in 0..steps[0].len() {
            let rows = steps.iter().map(|ys| ys[y].reshape(&[&[1], ys[y].shape()].concat()));
            carry.push(Tensor::concat(&rows.collect::<Result<Vec<_>>>()?, 0)?);
        }
        Ok(carry)
    }

    #[track_caller]
    fn check(&self, shapes: &[&[usize]]) {
        agree(shapes, |inputs| self.scanned(inputs), |inputs| self.unrolled(inputs));
    }
}

fn linear(x: &Tensor, w: &Tensor) -> Result<Tensor> {
    Linear::new(x, w).apply()
}

const LSTM: Loop = Loop {
    carries: 2,
    sequences: 1,
    body: &|w, carry, x| {
        let gates = (Linear::new(&x[0], &w[0]).bias(&w[2]).apply()? + linear(&carry[0], &w[1])?)?;
        let width = carry[0].shape()[1];
        let gate = |nth: usize| gates.slice(1, nth * width..(nth + 1) * width);
        let fresh = (gate(0)?.sigmoid()? * gate(2)?.tanh()?)?;
        let c = ((gate(1)?.sigmoid()? * &carry[1])? + fresh)?;
        let h = (gate(3)?.sigmoid()? * c.tanh()?)?;
        Ok((vec![h.clone(), c], vec![linear(&h, &w[3])?]))
    },
};

fn lstm_shapes(trips: usize, batch: usize) -> [Vec<usize>; 7] {
    let state = vec![batch, 12];
    [state.clone(), state, vec![trips, batch, 7], vec![48, 7], vec![48, 12], vec![48], vec![5, 12]]
}

/// A whole cell as one operator.
#[op_task(forward {
    next[n, j] = tanh(sum(|k| x[n, k] * w[j, k]) + sum(|i| h[n, i] * u[j, i]));
})]
struct Cell {
    #[input([N, H])]
    h: Tensor,
    #[input([N, K])]
    x: Tensor,
    #[weight([H, K])]
    w: Tensor,
    #[weight([H, H])]
    u: Tensor,
    #[output([N, H])]
    next: Tensor,
}

const CELL: Loop = Loop {
    carries: 1,
    sequences: 1,
    body: &|w, h, x| Ok((vec![Cell::new(&h[0], &x[0], &w[0], &w[1]).apply()?], Vec::new())),
};

#[test]
fn rows_in_turn_give_20_and_60_again_and_when_nested() -> Result<()> {
    let (x, weights) = (one_to_eight(), floats(&[4.0, 3.0, 2.0, 1.0], &[4]));
    let rows =
        |x: &Tensor| Ok(scan((), x, |(), row| Ok(((), Dot::new(&row, &weights).apply()?)))?.1);
    for _ in 0..2 {
        assert_eq!(values(&rows(&x)?), [20.0, 60.0]);
    }
    let scales = floats(&[1.0, 1.0, 10.0], &[3]);
    let ((), nested) = scan((), &scales, |(), scale| Ok(((), rows(&(&x * scale)?)?)))?;
    assert_eq!(values(&nested), [20.0, 60.0, 20.0, 60.0, 200.0, 600.0]);
    Ok(())
}

#[test]
fn an_offset_that_is_computed_from_the_index_is_clamped() -> Result<()> {
    let (x, weights) = (one_to_eight(), floats(&[4.0, 3.0, 2.0, 1.0], &[1, 4]));
    let one = || Tensor::full(&[], 1i64);
    let dots = repeat(4, Tensor::zeros(&[4])?, |i, dots| {
        let dot = Dot::new(&x.slice_at(0, &(i - one()?)?, 1)?, &weights).apply()?;
        dots.update_at(0, i, &dot.reshape(&[1])?)
    })?;
    assert_eq!(values(&dots), [20.0, 20.0, 60.0, 60.0]);
    Ok(())
}

#[test]
fn an_lstm_agrees_with_its_unrolled_loop() {
    for (trips, batch) in [(1, 2), (6, 1), (9, 5)] {
        LSTM.check(&lstm_shapes(trips, batch).each_ref().map(Vec::as_slice));
    }
}

#[test]
fn a_loop_has_a_second_derivative() {
    agree(
        &[&[2, 5], &[4, 2, 3], &[5, 3], &[5, 5]],
        |inputs| both_ways(inputs, |inputs| CELL.scanned(inputs)),
        |inputs| both_ways(inputs, |inputs| CELL.unrolled(inputs)),
    );
}

#[test]
fn only_the_products_that_need_the_carry_stay_in_the_loop() {
    let sums_in_bodies = |model: &Loop, shapes: &[Vec<usize>]| {
        let inputs = Vec::from_iter(shapes.iter().map(|shape| tensor(shape, 0)));
        let results = both_ways(&inputs, |inputs| model.scanned(inputs)).unwrap();
        let text = render(&results, Stage::Graph).unwrap();
        Vec::from_iter(
            text.split("// The body of").skip(1).map(|body| body.matches("sum(").count()),
        )
    };
    assert_eq!(sums_in_bodies(&LSTM, &lstm_shapes(9, 5)), [1, 1]);
    let shapes = [vec![6, 8], vec![9, 6, 4], vec![8, 4], vec![8, 8]];
    assert_eq!(sums_in_bodies(&CELL, &shapes), [1, 1]);
}

#[test]
fn the_code_does_not_grow_with_the_trips() {
    let statements = |trips| {
        let inputs = lstm_shapes(trips, 4).map(|shape| tensor(&shape, 0));
        let results = both_ways(&inputs, |inputs| LSTM.scanned(inputs)).unwrap();
        render(&results, Stage::Graph).unwrap().matches(';').count()
    };
    assert_eq!(statements(5000), statements(50));
}

#[test]
fn a_body_may_pass_swap_repeat_and_ignore_its_tensors() {
    let body: Body = &|w, carry, x| {
        let scaled = (&carry[0] * w[0].exp()?.detach()?)?;
        let next =
            vec![carry[1].clone(), (scaled + carry[2].detach()?)?, x[0].clone(), w[0].clone()];
        let ys = [&carry[0], &next[1], &next[1], &x[0], &w[0], &w[0].sin()?, &carry[3]];
        let ys = ys.map(Tensor::clone).to_vec();
        Ok((next, ys))
    };
    for trips in [1, 4, 5] {
        let shapes: [&[_]; 7] = [&[3], &[3], &[3], &[3], &[trips, 3], &[trips], &[3]];
        Loop { carries: 4, sequences: 2, body }.check(&shapes);
    }
}

#[test]
fn weights_may_be_shared_transformed_and_looked_up() {
    let body: Body = &|w, h, x| {
        let ids = (x[0].abs()? * 5.9)?.cast(DType::I32)?;
        let fed = Embedding::new(&ids, &w[0]).apply()?;
        let mixed = (h[0].matmul(&Softmax::new(&w[1]).apply()?)? + linear(&fed, &w[1])?)?;
        let h = LayerNorm::new(&mixed).gain(&w[2]).apply()?;
        let best = optask::ops::Max::new(&linear(&h, &w[0])?).axes([1]).apply()?;
        Ok((vec![h], vec![best, ids]))
    };
    Loop { carries: 1, sequences: 1, body }.check(&[&[4, 8], &[5, 4], &[6, 8], &[8, 8], &[8]]);
}

#[test]
fn nested_loops_have_gradients() {
    let outer = |inner: fn(&Loop, &[Tensor]) -> Result<Vec<Tensor>>| {
        move |w: &[Tensor], h: Vec<Tensor>, x: Vec<Tensor>| {
            let h = inner(&CELL, &[&h, &x, w].concat())?;
            Ok((vec![h[0].sin()?], h))
        }
    };
    let (scanned, unrolled) = (outer(|cell, x| cell.scanned(x)), outer(|cell, x| cell.unrolled(x)));
    agree(
        &[&[2, 5], &[3, 4, 2, 3], &[5, 3], &[5, 5]],
        |inputs| Loop { carries: 1, sequences: 1, body: &scanned }.scanned(inputs),
        |inputs| Loop { carries: 1, sequences: 1, body: &unrolled }.unrolled(inputs),
    );
}

#[test]
fn a_counted_loop_reads_and_writes_at_its_index() {
    let step = |x: &[Tensor], row: Tensor, cache: &Tensor| {
        (row.matmul(&x[2])? + Sum::new(cache).axes([0]).apply()?)?.tanh()
    };
    let counted = |x: &[Tensor]| {
        let body = |i: &Tensor, cache: Tensor| {
            let scaled = (x[1].slice_at(0, i, 1)? * i.cast(DType::F32)?)?;
            cache.update_at(0, i, &step(x, scaled, &cache)?)
        };
        Ok(vec![repeat(5, x[0].clone(), body)?])
    };
    let unrolled = |x: &[Tensor]| {
        let mut cache = x[0].clone();
        for i in 0..5 {
            let row = step(x, (x[1].slice(0, i..i + 1)? * i as f32)?, &cache)?;
            cache = Tensor::concat(&[cache.slice(0, 0..i)?, row, cache.slice(0, i + 1..6)?], 0)?;
        }
        Ok(vec![cache])
    };
    agree(&[&[6, 8], &[7, 4], &[4, 8]], counted, unrolled);
}

#[test]
fn a_gradient_too_large_to_stack_is_added_up_in_the_loop() -> Result<()> {
    // The inner loop gives a whole gradient on each trip, and 70 of those are more than may be stacked.
    let (w, xs) = (tensor(&[1 << 20], 0), floats(&[2.0; 70], &[70, 1]));
    let zero = Tensor::zeros(&[])?;
    let (_, dw) = value_and_grad(&w, |w| {
        let add = |total, x| Ok(((total + Sum::new(&(w * x)?).apply()?)?, ()));
        Ok(scan(zero, &xs, |total, xs| scan(total, &xs, add))?.0)
    })?;
    assert!(values(&dw).iter().all(|&slope| slope == 140.0));
    Ok(())
}

#[test]
fn each_trip_draws_its_own_random_numbers_and_the_backward_sees_them() -> Result<()> {
    let x = Tensor::ones(&[3, 64])?;
    let ((_, y), dx) = value_and_grad(&x, |x| {
        let (_, y) = scan(Tensor::ones(&[64])?, x, |one, row| {
            let y = Dropout::new(&(row * &one)?).apply()?;
            Ok((one, y))
        })?;
        Ok((Sum::new(&y).apply()?, y))
    })?;
    let y = values(&y);
    assert_eq!(values(&dx), y);
    assert!(y[..64] != y[64..128] && y[64..128] != y[128..]);
    Ok(())
}

#[test]
fn a_loop_of_no_trips_gives_its_carry_back() -> Result<()> {
    let inputs = lstm_shapes(0, 2).map(|shape| tensor(&shape, 0));
    let results = both_ways(&inputs, |inputs| LSTM.scanned(inputs))?;
    assert_eq!((values(&results[0]), results[2].shape()), (values(&inputs[0]), &[0, 2, 5][..]));
    assert_eq!(values(&results[3]), values(&tensor(&[2, 12], 100)));
    assert_eq!(values(&results[7]), [0.0; 48 * 12]);
    Ok(())
}

#[test]
fn a_failure_in_the_body_names_its_own_operator_and_line() -> Result<()> {
    let (table, ids) = (tensor(&[4, 2], 0), Tensor::from_slice(&[0, 3, 9], &[3, 1])?);
    let look_up = |ids: &Tensor| (Embedding::new(ids, &table).apply(), line!());
    let ((), hoisted) = scan((), &ids, |(), id| Ok(((), look_up(&id).0?)))?;
    let (_, carried) = scan(ids.slice(0, 0..1)?.reshape(&[1])?, &ids, |sum, id| {
        let sum = (sum + id)?;
        Ok((sum.clone(), look_up(&sum).0?))
    })?;
    for (result, index) in [(hoisted, 9), (carried, 12)] {
        let message = result.eval().unwrap_err().to_string();
        assert!(message.starts_with(&format!("Embedding: index {index} ")), "{message}");
        assert!(message.contains(&format!("{}:{}:", file!(), look_up(&ids).1)), "{message}");
    }
    Ok(())
}

#[test]
fn misuse_is_an_error_that_says_what_is_wrong() {
    let (x, mut escaped) = (one_to_eight(), None);
    let message = |result: Result<()>| result.unwrap_err().to_string();
    let grows = scan(x.clone(), &x, |carry, _| Ok((carry.reshape(&[8])?, ()))).map(drop);
    assert!(message(grows).contains("starts as f32[2, 4], but the body gives f32[8]"));
    let swaps = scan((Some(x.clone()), None), &x, |(a, b), _| Ok(((b, a), ()))).map(drop);
    let words = "starts as (Some(f32[2, 4]), None), but the body gives (None, Some(f32[2, 4]))";
    assert!(message(swaps).contains(words));
    let regroups =
        repeat(2, vec![vec![x.clone()], vec![]], |_, carry| Ok(carry.into_iter().rev().collect()));
    assert!(message(regroups.map(drop)).contains("the body gives [[], [f32[2, 4]]]"));
    let uneven = scan((), &(x.clone(), tensor(&[3], 0)), |(), _| Ok(((), ()))).map(drop);
    assert!(message(uneven).contains("`xs.1` has shape [3], but `xs.0` has shape [2, 4]"));
    assert!(message(scan((), &(), |(), ()| Ok(((), ()))).map(drop)).contains("use `repeat`"));
    let reads = repeat(2, (), |i, ()| i.item::<i64>().map(drop));
    assert!(message(reads).contains("a body cannot read them"));
    scan((), &x, |(), row| Ok(((), escaped = Some(row.exp()?)))).unwrap();
    assert!(message(escaped.unwrap().eval()).contains("leaves it only by being returned"));
}

#[test]
fn a_gradient_in_16_bits_is_summed_over_the_trips_in_32() -> Result<()> {
    let ones = |shape: &[usize]| Tensor::full(shape, optask::bf16::ONE);
    let (xs, zero) = (ones(&[1000, 1, 4])?, Tensor::zeros(&[1, 4])?);
    let (_, [dw, dbias]) = value_and_grad(&[ones(&[4, 4])?, ones(&[4])?], |[w, bias]| {
        let add = |total, x| {
            Ok(((total + Linear::new(&x, w).bias(bias).apply()?.cast(DType::F32)?)?, ()))
        };
        Sum::new(&scan(zero, &xs, add)?.0).apply()
    })?;
    assert_eq!((values(&dw), values(&dbias)), (vec![1000.0; 16], vec![1000.0; 4]));
    Ok(())
}

#[test]
fn tensors_in_a_loop_may_be_empty_or_hold_any_type() -> Result<()> {
    let body: Body = &|w, h, x| {
        let next = (h[0].matmul(&w[0])? + &x[0])?;
        Ok((vec![next.clone()], vec![Sum::new(&next).apply()?, x[0].clone()]))
    };
    for [rows, columns] in [[0, 3], [3, 0]] {
        let shapes: [&[_]; 3] = [&[rows, columns], &[4, rows, columns], &[columns, columns]];
        Loop { carries: 1, sequences: 1, body }.check(&shapes);
    }
    let (bytes, start) = (Tensor::new([[200u8, 1, 0], [100, 0, 7]])?, Tensor::new([0u8; 3])?);
    let ((sum, _), flags) = scan((start, Tensor::new([true; 3])?), &bytes, |(sum, flag), x| {
        Ok((((sum + &x)?, x.cast(DType::Bool)?), flag))
    })?;
    assert_eq!(sum.to_vec::<u8>()?, [44, 1, 7]);
    assert_eq!(flags.to_vec::<bool>()?, [true, true, true, true, true, false]);
    Ok(())
}

#[test]
fn a_carry_that_the_loss_ignores_adds_nothing_to_the_gradient() -> Result<()> {
    let xs = floats(&[2.0; 6], &[3, 2]);
    let (_, gradient) = value_and_grad(&floats(&[0.0, 1.0], &[2]), |w| {
        // The root's slope at 0 is infinite, so a gradient of 0 would come through it as NaN.
        let body = |(h, roots): (Tensor, Tensor), x| Ok((((&h * x)?, (roots + h.sqrt()?)?), ()));
        let ((h, _), ()) = scan((w.clone(), w.clone()), &xs, body)?;
        h.sum()
    })?;
    assert_eq!(values(&gradient), [8.0, 8.0]);
    Ok(())
}

#[test]
fn a_carry_may_reach_the_loss_through_other_carries() {
    let body: Body = &|_, h, x| Ok((vec![h[1].sin()?, (&h[2] * &x[0])?, h[2].tanh()?], vec![]));
    let first = |x: &[Tensor]| {
        let (last, _) = scan(x[..3].to_vec(), &x[3], |h, x| body(&[], h, vec![x]))?;
        Ok(vec![last[0].clone()])
    };
    let unrolled = |x: &[Tensor]| {
        let row = |trip| x[3].slice(0, trip..trip + 1)?.reshape(&[4]);
        let step = |h: Vec<_>, trip| Ok::<_, optask::Error>(body(&[], h, vec![row(trip)?])?.0);
        Ok(vec![(0..3).try_fold(x[..3].to_vec(), step)?[0].clone()])
    };
    agree(&[&[4], &[4], &[4], &[3, 4]], first, unrolled);
}
