//! Control flow, functions, and nodes of other domains.

use optask::prelude::*;

use crate::messages::*;

/// Multiplies by `w` in each trip, while the trip's number is below `stop`.
pub fn powers(stop: Option<i64>) -> Message {
    let inputs = [port("i", I64, ""), port("going", BOOL, ""), port("old", F32, "2")];
    let goes_on = node(if stop.is_some() { "goes = Less i stop" } else { "goes = Identity going" });
    let body = graph(&inputs, &[], &[node("new = Mul old w"), goes_on], "goes new old");
    let repeat = node("y all = Loop count _ x").attribute("body", Field::Message(body));
    let weights = [floats("w", &[2], &[2.0, -1.0]), ints("stop", &[], &[stop.unwrap_or(0)])];
    model(graph(&[port("count", I64, ""), port("x", F32, "2")], &weights, &[repeat], "y all"))
}

#[test]
fn a_loop_has_its_gradient_whether_it_is_traced_or_written_out() -> Result<()> {
    for (stop, count, trips) in [(None, 9, 9), (None, 2, 2), (Some(2), 9, 3)] {
        let (model, count) = (powers(stop).load()?, Tensor::new(count as i64)?);
        let ((_, all), grads) = value_and_grad(&model, |model| {
            let outputs = model.forward(&[&count, &Tensor::ones(&[2])?])?;
            Ok((outputs[0].sum()?, outputs[1].clone()))
        })?;
        assert_close(
            &all,
            &Vec::from_iter((0..trips).flat_map(|at| [2f32.powi(at), (-1f32).powi(at)])),
        );
        let slopes = [2f32, -1.0].map(|w| trips as f32 * w.powi(trips - 1));
        assert_close(grads.get(model.parameter("w").unwrap()).unwrap(), &slopes);
    }
    let none = powers(None).load()?.forward(&[&Tensor::new(0i64)?, &Tensor::ones(&[2])?])?;
    assert_eq!((none[0].shape(), none[1].shape()), (&[2][..], &[0, 2][..]));
    Ok(())
}

#[test]
fn what_a_loop_carries_may_grow() -> Result<()> {
    let inputs = [port("i", I64, ""), port("going", BOOL, ""), port("old", F32, "n")];
    let grow = node("new = Concat old x").attribute("axis", Field::Int(0));
    let body = Field::Message(graph(&inputs, &[], &[grow], "going new"));
    let repeat = node("y = Loop count _ x").attribute("body", body);
    let model = model(graph(&[port("x", F32, "1")], &[ints("count", &[], &[6])], &[repeat], "y"));
    assert_close(&model.load()?.forward(&[&Tensor::new([3f32])?])?[0], &[3.0; 7]);
    Ok(())
}

/// Scales by 3 through a function's attribute if the sum is positive, and else by that function's default of 0.5.
pub fn branches() -> Message {
    let referring = Message::default().words(1, "value_float").words(21, "by").int(20, 1);
    let nodes = [node("factor = Constant").all(5, [referring]), node("b = Mul a factor")];
    let default = Message::default().words(1, "by").with(2, Field::Float(0.5)).int(20, 1);
    let scale = function("Scale", "a", &nodes, "b").all(11, [default]);
    let branch = |call| Field::Message(graph(&[], &[], &[call], "inner"));
    let choose = node("y = If positive")
        .attribute(
            "then_branch",
            branch(node("inner = local:Scale x").attribute("by", Field::Float(3.0))),
        )
        .attribute("else_branch", branch(node("inner = local:Scale x")));
    let nodes = [node("sum = ReduceSum x"), node("positive = Greater sum zero"), choose];
    model(graph(&[port("x", F32, "2")], &[floats("zero", &[], &[0.0])], &nodes, "y"))
        .all(25, [scale])
}

#[test]
fn data_choose_a_branch_and_a_call_fills_in_attributes() -> Result<()> {
    let model = branches().load()?;
    assert_close(&model.forward(&[&Tensor::new([2f32, -1.0])?])?[0], &[6.0, -3.0]);
    assert_close(&model.forward(&[&Tensor::new([-2f32, 1.0])?])?[0], &[-1.0, 0.5]);
    Ok(())
}

/// Each element times a gain, to a power, and perhaps negated.
#[op_task(forward { y[.., d] = powi(x[.., d] * gain[d], power) * if negates { -scale } else { scale }; })]
struct GainedPower {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    gain: Tensor,
    #[output([.., D])]
    y: Tensor,
    #[arg]
    power: i64,
    #[arg(default = 1.0)]
    scale: f32,
    #[arg(default = false)]
    negates: bool,
}

#[test]
fn a_node_of_another_domain_is_an_operator_of_the_registry() -> Result<()> {
    let load = |custom| {
        let weights = [floats("gain", &[2], &[2.0, 3.0])];
        model(graph(&[port("x", F32, "2")], &weights, &[custom, node("y = Neg a")], "y")).load()
    };
    let x = Tensor::new([1f32, 2.0])?;
    for line in ["a = my.ops:GainedPower x gain", "a = com.microsoft:gained_power x gain"] {
        let custom = node(line).attribute("power", Field::Int(2));
        let model =
            load(custom.attribute("scale", Field::Float(0.5)).attribute("negates", Field::Int(1)))?;
        let (sum, grads) = value_and_grad(&model, |model| model.forward(&[&x])?[0].sum())?;
        assert_close(&sum, &[20.0]);
        assert_close(grads.get(model.parameter("gain").unwrap()).unwrap(), &[2.0, 12.0]);
    }
    assert_close(&load(node("a = optask:Maximum x gain"))?.forward(&[&x])?[0], &[-2.0, -3.0]);
    let wrong = node("a = my.ops:GainedPower x").attribute("shift", Field::Int(1));
    assert_error(
        load(wrong),
        &["`power` (i64) is missing", "`shift` is not supported", "the slot `gain`"],
    );
    let wrong = node("a = my.ops:GainedPower x gain").attribute("power", Field::Float(0.5));
    assert_error(load(wrong), &["`power` (i64) cannot be `0.5`"]);
    Ok(())
}

/// The gradient of the sum of what `lines` make of `x`.
fn gradient(lines: &[&str], weights: &[Message], x: &[f32]) -> Result<Tensor> {
    let nodes = Vec::from_iter(lines.iter().map(|line| node(line)));
    let model = model(graph(&[port("x", F32, "n")], weights, &nodes, "y")).load()?;
    Ok(value_and_grad(&Tensor::from_slice(x, &[x.len()])?, |x| model.forward(&[x])?[0].sum())?.1)
}

#[test]
fn gradients_pass_through_computed_statistics_and_paddings_and_not_from_hidden_rows() -> Result<()>
{
    let lines = ["mean = ReduceMean x", "y = BatchNormalization x one one mean one"];
    assert_close(&gradient(&lines, &[floats("one", &[1], &[1.0])], &[1.0, 5.0])?, &[0.0, 0.0]);
    let lines = ["least = ReduceMin x", "y = Pad x pads least"];
    assert_close(&gradient(&lines, &[ints("pads", &[2], &[1, 2])], &[1.0, 5.0])?, &[4.0, 1.0]);
    let lines = ["s = Add x mask", "p = Softmax s", "empty = IsNaN p", "y = Where empty x p"];
    let mask = floats("mask", &[1], &[f32::NEG_INFINITY]);
    assert_close(&gradient(&lines, &[mask], &[1.0, 5.0])?, &[1.0, 1.0]);
    Ok(())
}

#[test]
fn a_gradient_passes_straight_through_quantisation_unless_it_saturates() -> Result<()> {
    let lines = ["q = QuantizeLinear x step", "r = DequantizeLinear q step", "y = Mul r r"];
    let found = gradient(&lines, &[floats("step", &[], &[0.5])], &[-3.0, 1.1, 200.0])?;
    assert_close(&found, &[0.0, 2.0, 0.0]);
    Ok(())
}

#[test]
fn a_loop_that_cannot_end_is_an_error_at_once() -> Result<()> {
    let endless = powers(None).load()?.forward(&[&Tensor::new(i64::MAX)?, &Tensor::ones(&[2])?]);
    assert_error(endless, &["the Loop node `y`", "would run past the limit"]);
    Ok(())
}
