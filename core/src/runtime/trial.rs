//! Runs one kernel by itself on random data, to time it and to see its results.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use crate::base::{Buffer, DType, IdVec, Kind, Result, Scalar, mix_bits, uniform};
use crate::index::{Action, ArrayId};
use crate::lower::Invocation;
use crate::plan::{Binding, Kernel};
use crate::runtime::compile::Built;
use crate::runtime::engine::{Engine, Queue};
use crate::runtime::location::Location;
use crate::runtime::requests::ResourceRequests;

pub struct Trial<'a, E> {
    engine: &'a E,
    kernel: &'a Kernel,
    sizes: &'a [i64],
    /// The same on the device.
    size_words: Buffer,
    /// One for each input and output.
    buffers: IdVec<ArrayId, Option<Buffer>>,
    status: Buffer,
}

impl<'a, E: Engine> Trial<'a, E> {
    /// There is none for a check, nor for an update, whose indices something else must have checked. Any
    /// other kernel is safe on any data. Its floats lie between `least` and `most`.
    pub fn new(
        engine: &'a E,
        kernel: &'a Kernel,
        sizes: &'a [i64],
        [least, most]: [f64; 2],
    ) -> Result<Option<Self>> {
        let formula = &kernel.formula;
        if formula.statements.iter().any(|it| {
            matches!(
                it.action,
                Action::Check(_) | Action::Update { .. } | Action::Walk { .. } | Action::Tally
            )
        }) {
            return Ok(None);
        }
        let upload = |bytes: &[u8]| {
            let mut buffer = Buffer::new(engine.allocator(), bytes.len())?;
            engine.write(&mut buffer, bytes).map(|()| buffer)
        };
        // Integers are mostly positions along the first axis of a table.
        let largest = formula.arrays.ids().max_by_key(|&array| formula.elements(array));
        let rows = largest
            .and_then(|array| formula.type_at(array, sizes).shape.first().copied())
            .unwrap_or(1);
        let mut buffers = formula.arrays.map(|_| None);
        for (key, &array) in (0..).zip(formula.inputs.iter().chain(&formula.outputs)) {
            let (dtype, key) = (formula.arrays[array].dtype, mix_bits(key, 0));
            let draw = |at| match dtype.kind() {
                Kind::Float => Scalar::Float(least + (most - least) * f64::from(uniform(key, at))),
                Kind::Int => Scalar::Int((mix_bits(key, at) % rows.max(1) as u64) as i64),
                Kind::Bool => Scalar::Bool(uniform(key, at) < 0.75),
            };
            buffers[array] = Some(upload(
                &dtype.encode((0..formula.type_at(array, sizes).elements() as u64).map(draw)),
            )?);
        }
        Ok(Some(Self {
            engine,
            kernel,
            sizes,
            size_words: upload(bytemuck::cast_slice(sizes))?,
            buffers,
            status: upload(&[0; 16])?,
        }))
    }

    fn buffer(&self, array: ArrayId) -> &Buffer {
        self.buffers[array].as_ref().expect("only inputs and outputs are bound")
    }

    /// The mean time of `runs` runs in a row.
    pub fn time(&self, built: &Built<E::Code>, runs: usize) -> Result<Duration> {
        // The first run wakes the threads, and touches the workspaces.
        self.rounds(built, &[1, runs])
    }

    /// Waits after each of some counts of runs, and gives the mean time of the last.
    fn rounds(&self, built: &Built<E::Code>, counts: &[usize]) -> Result<Duration> {
        let (engine, lowered, mut requests) =
            (self.engine, &built.lowered, ResourceRequests::default());
        (0..lowered.invocations.len())
            .for_each(|at| engine.prepare(built, at, self.sizes, &mut requests));
        let stride = lowered
            .invocations
            .iter()
            .map(|it| it.scratch_bytes(self.sizes))
            .max()
            .unwrap_or(0)
            .next_multiple_of(128);
        let allocate = |bytes: usize| Buffer::new(engine.allocator(), bytes);
        let workspaces: Vec<_> = lowered
            .workspaces
            .iter()
            .map(|bytes| allocate(bytes.at(self.sizes)))
            .collect::<Result<_>>()?;
        let (scratch, resources) = (allocate(stride * engine.threads())?, engine.serve(&requests)?);
        // Here a view's number is its address.
        let locate = |invocation: &Invocation, binding: &Binding| match *binding {
            Binding::Array(array) => Location::View(self.buffer(array).address()),
            Binding::Workspace(position) => Location::View(workspaces[position].address()),
            Binding::Status | Binding::CheckCode => Location::View(self.status.address()),
            Binding::Size(index) => {
                Location::View(self.size_words.address() + index * size_of::<i64>())
            }
            Binding::Scratch(tile) => {
                Location::Scratch(invocation.scratch_offset(tile, self.sizes))
            }
        };
        let address = |location: Location, thread: usize| match location {
            Location::Scratch(offset) => scratch.address() + thread * stride + offset,
            Location::View(address) => address,
            _ => unreachable!("a trial has no frame"),
        };
        let arguments = Vec::from_iter(
            lowered
                .invocations
                .iter()
                .map(|it| Vec::from_iter(it.bindings.iter().map(|binding| locate(it, binding)))),
        );

        let mut queue = engine.queue(&resources)?;
        let mut run = |runs: usize| {
            for &(output, input) in &self.kernel.in_place {
                let Some((from, to)) = input.map(|input| (self.buffer(input), self.buffer(output)))
                else {
                    continue;
                };
                // SAFETY: they are two buffers of one type.
                unsafe { queue.copy(from.address(), to.address(), to.bytes()) }?;
            }
            // SAFETY: the status has this many bytes, which have been written.
            let wait = |queue: &mut E::Queue<'_>| unsafe {
                queue.read(self.status.address(), &mut [0; 8])
            };
            wait(&mut queue)?;
            let start = Instant::now();
            for (invocation, arguments) in (0..runs).flat_map(|_| arguments.iter().enumerate()) {
                // SAFETY: each argument has the memory that its binding asks for, until the queue has been waited for.
                unsafe { queue.launch(built, invocation, self.sizes, arguments, address) }?;
            }
            wait(&mut queue).map(|()| start.elapsed() / runs as u32)
        };
        counts.iter().try_fold(Duration::ZERO, |_, &runs| run(runs))
    }

    /// The outputs of one run.
    pub fn results(&mut self, built: &Built<E::Code>) -> Result<Vec<Vec<u8>>> {
        self.clear()?;
        self.rounds(built, &[1])?;
        self.outputs()
    }

    /// The arguments of a launch that takes only inputs and outputs.
    pub fn addresses(&self, invocation: &Invocation) -> Vec<usize> {
        let address = |binding: &Binding| match *binding {
            Binding::Array(array) => self.buffer(array).address(),
            _ => unreachable!("it takes only arrays"),
        };
        invocation.bindings.iter().map(address).collect()
    }

    /// Fills the outputs with zeros, so that no plan passes off the results of another as its own.
    pub fn clear(&mut self) -> Result<()> {
        for &output in &self.kernel.formula.outputs {
            let bytes = self.buffers[output].take().map_or(0, |buffer| buffer.bytes());
            let buffer = self.buffers[output].insert(Buffer::new(self.engine.allocator(), bytes)?);
            self.engine.write(buffer, &vec![0; bytes])?;
        }
        Ok(())
    }

    pub fn outputs(&self) -> Result<Vec<Vec<u8>>> {
        let mut results = Vec::new();
        for buffer in self.kernel.formula.outputs.iter().map(|&output| self.buffer(output)) {
            self.engine
                .read(buffer, 0..buffer.bytes(), &mut |bytes| results.push(bytes.to_vec()))?;
        }
        Ok(results)
    }

    /// Whether two sets of results differ only as the order of their sums can make them.
    pub fn agree(&self, expected: &[Vec<u8>], actual: &[Vec<u8>]) -> bool {
        let formula = &self.kernel.formula;
        formula.outputs.iter().zip(expected.iter().zip(actual)).all(
            |(&output, (expected, actual))| {
                let dtype = formula.arrays[output].dtype;
                let tolerance = match (dtype, self.kernel.rounds_to) {
                    (DType::F64, _) => 1e-9,
                    (DType::F32, None) => 1e-3,
                    _ if dtype.is_float() => 3e-2,
                    _ => 0.0,
                };
                let values = |bytes| {
                    <[u8]>::chunks_exact(bytes, dtype.size()).map(|it| dtype.read(it).float())
                };
                expected == actual || {
                    let squares: f64 =
                        values(expected).filter(|it| it.is_finite()).map(|it| it * it).sum();
                    let typical = (squares / (expected.len() / dtype.size()) as f64).sqrt();
                    // The inputs are near 1, so a result this small is itself a rounding error.
                    let typical = if typical < 1e-6 && dtype.is_float() { 1e-2 } else { typical };
                    values(expected).zip(values(actual)).all(|(a, b)| {
                        a == b
                            || a.is_nan() && b.is_nan()
                            || a.is_finite() && (a - b).abs() <= tolerance * (a.abs() + typical)
                    })
                }
            },
        )
    }
}
