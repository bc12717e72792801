//! `If`, `Loop` and `Scan`.
//!
//! A loop becomes one `scan` if its body can be traced once for all trips. Where it cannot, as when a shape or the
//! end depends on the trip, the body is applied trip by trip. That also reports any error of the body's own.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("If", 1, "#B -> _*", branch),
    row("Loop", 11, "#L? #B? _?* -> _*", repeat),
    row("Scan", 9, "_* -> _*", scan),
];

/// Up to this many trips are written out, so that they fuse with what is around them.
const FEW_TRIPS: usize = 4;

fn branch(node: &mut Node<'_, '_>) -> Kernel {
    let [first, second] = ["then_branch", "else_branch"].map(|name| node.body(name, &[]));
    if first.len() != second.len() || first.iter().zip(&second).any(|(&a, &b)| differ(a, b)) {
        node.refuse("its branches differ in their outputs");
    }
    give(node, &Vec::from_iter(first.iter().zip(second).map(|(a, b)| a.or(b))));
    Box::new(|call| call.body(usize::from(!call.number(0)?.is_true()), []))
}

fn differ(a: Option<DType>, b: Option<DType>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}

fn give(node: &mut Node<'_, '_>, types: &[Option<DType>]) {
    if types.len() < node.outputs() {
        node.refuse(format!(
            "it has {} outputs, but its body gives {}",
            node.outputs(),
            types.len()
        ));
    }
    types.iter().enumerate().for_each(|(output, &dtype)| node.set_output_type(output, dtype));
}

/// Checks that a body gives back what it carries, and gives the types of what it stacks.
fn stacked_types(
    node: &mut Node<'_, '_>,
    carried: &[Option<DType>],
    results: &[Option<DType>],
) -> Vec<DType> {
    if results.len() < carried.len() || carried.iter().zip(results).any(|(&a, &b)| differ(a, b)) {
        node.refuse("its body does not give back the values that it carries, in their types");
    }
    results.iter().skip(carried.len()).map(|dtype| dtype.unwrap_or(DType::F32)).collect()
}

fn tensors(values: &[Value]) -> Result<Vec<Tensor>> {
    values.iter().map(Value::tensor).collect()
}

/// The last of what `body` carries, and then its other results stacked, from one `scan` over `sequences`.
fn traced(
    start: &[Value],
    sequences: Vec<Tensor>,
    body: impl FnOnce(Vec<Value>, Vec<Value>) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let values = |tensors: Vec<Tensor>| Vec::from_iter(tensors.into_iter().map(Value::from));
    let (last, stacked) = optask::scan(tensors(start)?, &sequences, |carried, slices| {
        let results = body(values(carried), values(slices))?;
        Ok((tensors(&results[..start.len()])?, tensors(&results[start.len()..])?))
    })?;
    Ok(values([last, stacked].concat()))
}

/// The same for a `body` that is given each trip's number, until it gives nothing.
fn unrolled(
    mut carried: Vec<Value>,
    types: &[DType],
    mut body: impl FnMut(usize, &[Value]) -> Result<Option<Vec<Value>>>,
) -> Result<Vec<Value>> {
    let (mut lists, mut trip) = (vec![Vec::new(); types.len()], 0);
    while let Some(mut results) = body(trip, &carried)? {
        trip += 1;
        ensure(trip <= limits::UNROLLED_TRIPS, || {
            format!("it has run past the limit of {} trips", limits::UNROLLED_TRIPS)
        })?;
        lists
            .iter_mut()
            .zip(results.split_off(carried.len()))
            .for_each(|(list, value)| list.push(value));
        carried = results;
    }
    for (list, &dtype) in lists.iter().zip(types) {
        carried.push(
            if list.is_empty() { zeros(dtype, &[0]) } else { Tensor::stack(&tensors(list)?, 0) }?
                .into(),
        );
    }
    Ok(carried)
}

/// The body's condition ends a loop that has none as an input too, as in ONNX Runtime.
fn repeat(node: &mut Node<'_, '_>) -> Kernel {
    let carried =
        [Some(DType::Bool)].into_iter().chain((2..node.inputs()).map(|it| node.input_type(it)));
    let carried = Vec::from_iter(carried);
    let results = node.body("body", &[&[Some(DType::I64)], &carried[..]].concat());
    let types = stacked_types(node, &carried, &results);
    give(node, results.get(1..).unwrap_or_default());
    Box::new(move |call| {
        let start = call.values(2)?;
        let mut goes_on = call.optional_number(1)?.is_none_or(Number::is_true);
        let count =
            call.optional_number(0)?.map_or(usize::MAX, |count| count.int().max(0) as usize);
        let count = if goes_on { count } else { 0 };
        // The body's condition, and its other results.
        let trip = |index: Value, carried: &[Value]| {
            let truth = Array::scalar(DType::Bool, true.into()).into();
            let mut results =
                call.body(0, [index, truth].into_iter().chain(carried.iter().cloned()))?;
            Ok::<_, Error>((results.remove(0), results))
        };
        if count == 0 || count > FEW_TRIPS {
            let whole = traced(
                &start,
                vec![Tensor::arange(count.min(limits::TRIPS))?],
                |carried, mut index| {
                    let (condition, results) = trip(index.remove(0), &carried)?;
                    let never_stops = condition.known_number().is_some_and(Number::is_true);
                    ensure(never_stops || count == 0, || "the body may stop the loop")
                        .map(|()| results)
                },
            );
            if whole.is_ok() {
                ensure(count <= limits::TRIPS, || {
                    format!("it would run past the limit of {} trips", limits::TRIPS)
                })?;
                return whole;
            }
        }
        unrolled(start, &types, |index, carried| {
            if !goes_on || index >= count {
                return Ok(None);
            }
            let (condition, results) =
                trip(Array::scalar(DType::I64, index.into()).into(), carried)?;
            if let Value::Tensor(condition) = &condition {
                // The next trip would otherwise compute again what this condition shares with its results.
                optask::eval(tensors(&results)?.iter().chain([condition]))?;
            }
            goes_on = condition.number()?.is_true();
            Ok(Some(results))
        })
    })
}

fn scan(node: &mut Node<'_, '_>) -> Kernel {
    let sequences = node.required_size("num_scan_inputs");
    let Some(carried) = node.inputs().checked_sub(sequences) else {
        node.refuse("`num_scan_inputs` is more than it has inputs");
        return one(|call| call.value(0));
    };
    let given = Vec::from_iter((0..node.inputs()).map(|input| node.input_type(input)));
    let results = node.body("body", &given);
    let types = stacked_types(node, &given[..carried], &results);
    give(node, &results);
    let mut layouts = |side: &str, count: usize| {
        let [axes, directions] = ["axes", "directions"]
            .map(|it| node.ints(&format!("scan_{side}_{it}")).unwrap_or(vec![0; count]));
        if axes.len() != count
            || directions.len() != count
            || directions.iter().any(|it| !matches!(it, 0 | 1))
        {
            node.refuse(format!(
                "it needs an axis, and a direction of 0 or 1, for each scanned {side}"
            ));
        }
        Vec::from_iter(axes.into_iter().zip(directions.into_iter().map(|direction| direction == 1)))
    };
    let (inputs, outputs) = (layouts("input", sequences), layouts("output", types.len()));
    let in_order = |x: Tensor, is_reversed: bool| if is_reversed { x.flip(&[0]) } else { Ok(x) };
    Box::new(move |call| {
        let mut start = call.values(0)?;
        let sequences = start.split_off(carried).into_iter().zip(&inputs);
        let sequences = sequences.map(|(x, &(axis, is_reversed))| {
            in_order(x.tensor()?.move_axis(axis, 0)?, is_reversed)
        });
        let sequences = sequences.collect::<Result<Vec<_>>>()?;
        let count = sequences[0].shape()[0];
        ensure(
            sequences.iter().all(|x| x.shape()[0] == count),
            || "its scanned inputs differ in length",
        )?;
        let whole = traced(&start, sequences.clone(), |carried, slices| {
            call.body(0, [carried, slices].concat())
        });
        let mut results = whole.or_else(|_| {
            unrolled(start, &types, |index, carried| {
                let slices =
                    sequences.iter().map(|x| Ok(x.slice(0, index..index + 1)?.squeeze(0)?.into()));
                let inputs = carried.iter().cloned().map(Ok).chain(slices);
                (index < count)
                    .then(|| call.body(0, inputs.collect::<Result<Vec<_>>>()?))
                    .transpose()
            })
        })?;
        for (y, &(axis, is_reversed)) in results[carried..].iter_mut().zip(&outputs) {
            *y = in_order(y.tensor()?, is_reversed)?.move_axis(0, axis)?.into();
        }
        Ok(results)
    })
}
