//! Compares an exported operator with the reference interpreter, at many sizes.

use optask::__private::export::{Interface, Point, TypedCall};
use optask::__private::{
    Arithmetic, Oracle, Rounding, Scalar, TensorType, find_operator, for_each_piece, from_scalars,
    seeded_gradients, set_random_state, to_scalars,
};
use optask::prelude::*;

use crate::library::{Data, Library};

/// The reference interpreter is spared the calls with more points than this.
const MOST_WORK: usize = 400_000;

pub struct Sweep {
    pub library: Library,
    pub interface: Interface,
}

/// The call that a line such as `Filter x=f32[64] w=f32[3] stride=2` stands for.
pub fn parse(line: &str) -> TypedCall {
    let mut words = line.split_whitespace();
    let operator = find_operator(words.next().unwrap()).unwrap();
    let mut call = TypedCall { operator, inputs: Vec::new(), arguments: Vec::new() };
    for (name, value) in words.filter_map(|word| word.split_once('=')) {
        match value.strip_suffix(']').and_then(|it| it.split_once('[')) {
            Some((dtype, extents)) => {
                let shape = extents.split_terminator(',').map(|it| it.parse().unwrap()).collect();
                call.inputs
                    .push((name.to_owned(), TensorType { dtype: dtype.parse().unwrap(), shape }));
            }
            None => call.arguments.push((name.to_owned(), value.to_owned())),
        }
    }
    call
}

/// The opposite of [`parse`], or with `as_options` as the command line takes it.
pub fn show(call: &TypedCall, as_options: bool) -> String {
    let [shape, arg] = if as_options { [" --shape", " --arg"] } else { [""; 2] };
    let inputs = call
        .inputs
        .iter()
        .map(|(name, ty)| format!("{shape} {name}={}", ty.to_string().replace(' ', "")));
    let arguments = call.arguments.iter().map(|(name, value)| format!("{arg} {name}={value}"));
    [call.operator.unique_name()].into_iter().chain(inputs).chain(arguments).collect()
}

/// What the reference interpreter makes of some inputs.
struct Expected {
    inputs: Vec<Tensor>,
    seeds: Vec<Tensor>,
    results: Result<(Vec<Tensor>, Gradients)>,
}

/// Each with the position of its input.
type Gradients = Vec<(usize, Tensor)>;

impl Sweep {
    /// `options` are added to the command line.
    pub fn of(line: &str, options: &str) -> Result<Self, String> {
        let call = parse(line);
        let library = Library::of(&format!("{} {options}", show(&call, true)))?;
        Ok(Self { library, interface: Interface::of(call, &[]).unwrap() })
    }

    pub fn at(&self, sizes: &[i64]) -> Point {
        Point { sizes: sizes.to_vec(), ..self.interface.typical.clone() }
    }

    /// The typical sizes, and then each size in turn at 0, 1, 2, an odd value and two long ones, beside small others.
    pub fn points(&self) -> Vec<Point> {
        let (typical, mut rng) = (&self.interface.typical.sizes, fastrand::Rng::with_seed(1));
        let mut all = vec![typical.clone(), vec![1; typical.len()], vec![0; typical.len()]];
        for variable in 0..typical.len() {
            for size in [0, 1, 2, 37, 300, 9000] {
                let mut draws = (0..40).map(|attempt| {
                    let unit = [1, 1, 2, 4, 8][attempt / 8];
                    let mut sizes = Vec::from_iter(
                        typical.iter().map(|_| unit * rng.i64(1..=if size > 37 { 3 } else { 7 })),
                    );
                    sizes[variable] = if size > 2 { size + rng.i64(0..unit) } else { size };
                    sizes
                });
                let accepted =
                    draws.find(|sizes| self.interface.forward(&self.at(sizes)).is_some());
                all.extend(accepted);
            }
            // Only a length differs from the typical call.
            all.push(Vec::from_iter(
                typical
                    .iter()
                    .enumerate()
                    .map(|(at, &size)| if at == variable { size * 5 / 8 + 1 } else { size }),
            ));
        }
        // These stay small enough for the reference interpreter, however many extents there are.
        for top in [4, 5, 6, 7] {
            let mut sizes = vec![top; typical.len()];
            for variable in 0..sizes.len() {
                sizes[variable] = 1 + top % 2;
                if self.interface.forward(&self.at(&sizes)).is_none() {
                    sizes[variable] = top;
                }
            }
            all.push(sizes);
        }
        all.iter().map(|sizes| self.at(sizes)).collect()
    }

    /// Checks all [points](Self::points), and counts those at which the operator gives values.
    pub fn check_all(&self) -> Result<usize, String> {
        let outcomes = Vec::from_iter(self.points().iter().map(|point| self.check(point)));
        let failures = Vec::from_iter(outcomes.iter().filter_map(|it| it.clone().err()));
        if failures.is_empty() {
            Ok(outcomes.iter().filter(|it| **it == Ok(true)).count())
        } else {
            Err(failures.join("\n"))
        }
    }

    /// The library must give the reference interpreter's results or, where that fails, fail too. It tells which.
    pub fn check(&self, point: &Point) -> Result<bool, String> {
        let Some(call) = self.interface.call(point) else { return Ok(false) };
        let attempt = |kind| Device::Reference.scope(|| self.expect(&call, kind)).unwrap();
        let (Some(mut expected), mut others) = (attempt(0), (1..8).filter_map(attempt)) else {
            return Ok(false);
        };
        let has_ids = call.inputs.iter().any(|it| !it.1.dtype.is_float());
        let blame = |why| format!("{}: {why}", show(&call, false));
        while expected.results.is_err() {
            self.compare(&expected, point).map_err(blame)?;
            let Some(next) = has_ids.then(|| others.next()).flatten() else { return Ok(false) };
            expected = next;
        }
        self.compare(&expected, point).map(|()| true).map_err(blame)
    }

    fn compare(
        &self,
        Expected { inputs, seeds, results }: &Expected,
        point: &Point,
    ) -> Result<(), String> {
        let inputs = Vec::from_iter(inputs.iter().map(data));
        let seed_of = |at: usize| seeds.get(at).map_or(vec![0; 1 << 20], |it| data(it).1);
        let Ok((outputs, gradients)) = results else {
            let error = results.as_ref().err().unwrap();
            return self.library.step(&inputs, &point.numbers, seed_of, 0).map_or(Ok(()), |step| {
                // A call that has nothing to compute reads no ids.
                let is_empty = step.outputs[0].iter().all(|it| it.1.is_empty());
                if is_empty { Ok(()) } else { Err(format!("it misses `{error}`")) }
            });
        };
        let tolerance = tolerance(&self.interface.call(point).unwrap());
        let without_first = gradients.first().filter(|_| gradients.len() > 1).map(|it| 1 << it.0);
        for unwanted in [0].into_iter().chain(without_first) {
            let step = self.library.step(&inputs, &point.numbers, seed_of, unwanted)?;
            let wanted = gradients.iter().filter(|it| unwanted >> it.0 & 1 == 0).map(|it| &it.1);
            let expected = Vec::from_iter(outputs.iter().chain(outputs).chain(wanted));
            let actual = Vec::from_iter(step.outputs.iter().flatten().chain(&step.gradients));
            assert_eq!(actual.len(), expected.len());
            for (at, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
                assert_eq!(actual.0, TensorType::new(expected.dtype(), expected.shape()));
                close(numbers(actual), expected, tolerance)
                    .map_err(|why| format!("result {at} {why}"))?;
            }
        }
        Ok(())
    }

    /// There is nothing if the call is too much work. Each `kind` has other integers.
    fn expect(&self, call: &TypedCall, kind: usize) -> Result<Option<Expected>> {
        if call.inputs.iter().any(|it| it.1.elements() > MOST_WORK) {
            return Ok(None);
        }
        let mut extents =
            Vec::from_iter(call.inputs.iter().flat_map(|it| &it.1.shape).map(|&it| it as i64));
        extents.sort_unstable();
        extents.dedup();
        let mut rng = fastrand::Rng::with_seed(kind as u64);
        let inputs = call.inputs.iter().map(|(_, ty)| {
            let limit = if kind < 4 {
                extents[rng.usize(..extents.len())]
            } else {
                extents[0].min(8 - kind as i64)
            };
            draw(ty, limit, kind % 2 == 1, &mut rng)
        });
        let (inputs, mut seeds, mut outputs) =
            (inputs.collect::<Result<Vec<_>>>()?, Vec::new(), Vec::new());
        set_random_state((7, 0));
        let gradients = seeded_gradients(&inputs, |inputs| {
            let named =
                Vec::from_iter(call.inputs.iter().map(|it| &it.0).zip(inputs.iter().cloned()));
            outputs.extend(
                call.operator.apply_named(&named, &call.arguments)?.into_iter().map(|it| it.1),
            );
            for output in outputs.iter().filter(|it| it.elements() <= MOST_WORK) {
                seeds.push(draw(
                    &TensorType::new(output.dtype(), output.shape()),
                    1,
                    false,
                    &mut rng,
                )?);
            }
            let pairs = outputs.iter().cloned().zip(seeds.iter().cloned()).enumerate();
            Ok(pairs
                .filter(|it| {
                    self.interface.passing().contains(&it.0) && seeds.len() == outputs.len()
                })
                .map(|it| it.1)
                .collect())
        });
        let gradients = match gradients {
            Ok(gradients) => gradients,
            Err(error) => return Ok(Some(Expected { inputs, seeds, results: Err(error) })),
        };
        let trained =
            self.interface.trained().into_iter().filter(|_| !self.interface.passing().is_empty());
        let gradients = trained
            .map(|at| Ok((at, gradients[at].clone().map_or_else(|| inputs[at].zeros_like(), Ok)?)));
        let gradients = gradients.collect::<Result<Vec<_>>>()?;
        let all = Vec::from_iter(outputs.iter().chain(gradients.iter().map(|it| &it.1)).cloned());
        let oracle = Oracle::new(&inputs, &all)?;
        if seeds.len() < outputs.len() || oracle.work() > MOST_WORK {
            return Ok(None);
        }
        let scalars = inputs.iter().map(to_scalars).collect::<Result<Vec<_>>>()?;
        let rounded = oracle.run(
            &scalars,
            &mut Arithmetic { rounding: Rounding::Everywhere, ..Default::default() },
        );
        let results = optask::eval(&all).map(|()| (outputs, gradients));
        // As in `optask check`, no device is blamed where rounding alone comes near the tolerance.
        let is_tame = |(rounded, exact): (Vec<Scalar>, &Tensor)| {
            close(rounded.into_iter().map(Scalar::float), exact, tolerance(call) / 4.0).is_ok()
        };
        let is_tame = results.is_err() || rounded?.into_iter().zip(&all).all(is_tame);
        Ok(is_tame.then_some(Expected { inputs, seeds, results }))
    }
}

/// That of docs/numerics.md, for the coarsest floats of the call.
fn tolerance(call: &TypedCall) -> f64 {
    let tolerances = call.inputs.iter().map(|it| match it.1.dtype {
        DType::BF16 => 3e-2,
        DType::F16 => 4e-3,
        _ => 2e-5,
    });
    tolerances.fold(2e-5, f64::max)
}

/// Floats are small and mostly positive, so that recurrences stay tame. Integers are below `limit`, and may `rise`.
fn draw(ty: &TensorType, limit: i64, rise: bool, rng: &mut fastrand::Rng) -> Result<Tensor> {
    let mut integers =
        Vec::from_iter((0..ty.elements()).map(|_| {
            rng.i64(0..limit.clamp(1, if ty.dtype.size() == 1 { 100 } else { i64::MAX }))
        }));
    if rise {
        integers.sort_unstable();
    }
    let scalar = |integer| match ty.dtype {
        DType::Bool => Scalar::Bool(rng.bool()),
        dtype if dtype.is_float() => Scalar::Float(rng.f64() * 0.8 + 0.1).round_to(dtype),
        _ => Scalar::Int(integer),
    };
    from_scalars(ty.clone(), integers.into_iter().map(scalar))
}

fn data(tensor: &Tensor) -> Data {
    let mut bytes = Vec::new();
    for_each_piece(tensor, |piece| {
        bytes.extend_from_slice(piece);
        Ok(())
    })
    .unwrap();
    (TensorType::new(tensor.dtype(), tensor.shape()), bytes)
}

fn numbers((ty, bytes): &Data) -> impl Iterator<Item = f64> {
    bytes.chunks(ty.dtype.size()).map(|it| match ty.dtype {
        DType::F32 => f32::from_ne_bytes(it.try_into().unwrap()).into(),
        DType::F64 => f64::from_ne_bytes(it.try_into().unwrap()),
        DType::F16 => optask::f16::from_ne_bytes(it.try_into().unwrap()).into(),
        DType::BF16 => optask::bf16::from_ne_bytes(it.try_into().unwrap()).into(),
        DType::I64 => i64::from_ne_bytes(it.try_into().unwrap()) as f64,
        DType::I32 => i32::from_ne_bytes(it.try_into().unwrap()).into(),
        DType::I8 => (it[0] as i8).into(),
        _ => it[0].into(),
    })
}

/// As docs/numerics.md has it: relative to the element, plus the root mean square.
fn close(
    actual: impl Iterator<Item = f64>,
    expected: &Tensor,
    tolerance: f64,
) -> Result<(), String> {
    let is_float = expected.dtype().is_float();
    let expected = Vec::from_iter(to_scalars(expected).unwrap().into_iter().map(Scalar::float));
    let squares = expected.iter().filter(|it| it.is_finite()).map(|it| it * it);
    let typical = (squares.sum::<f64>() / expected.len() as f64).sqrt();
    // Where terms cancel exactly, what is left is the rounding of terms the size of the inputs.
    let typical = if typical < 1e-12 { 1.0 } else { typical };
    let is_wrong = |&(_, (actual, expected)): &(usize, (f64, f64))| {
        let is_near =
            is_float && (actual - expected).abs() <= tolerance * (expected.abs() + typical);
        !(actual == expected
            || actual.is_nan() && expected.is_nan()
            || is_near && expected.is_finite())
    };
    let wrong = actual.zip(expected).enumerate().find(is_wrong);
    wrong.map_or(Ok(()), |(at, (actual, expected))| {
        Err(format!("has {actual} at {at}, and not {expected}"))
    })
}
