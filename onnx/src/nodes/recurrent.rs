//! Recurrent layers. Each direction is one `scan`.

use super::activations::{HardSigmoid, Softsign, ThresholdedRelu};
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("RNN", 7, "F F F F? W? F? -> F F", |node| layer(node, Cell::Plain)),
    row("GRU", 7, "F F F F? W? F? -> F F", |node| {
        let resets_last = node.int("linear_before_reset", 0) != 0;
        layer(node, Cell::Gru { resets_last })
    }),
    row("LSTM", 7, "F F F F? W? F? F? F? -> F F F", |node| {
        let is_coupled = node.flag("input_forget", false);
        layer(node, Cell::Lstm { is_coupled })
    }),
];

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { resets_last: bool },
    Lstm { is_coupled: bool },
}

impl Cell {
    /// How many gates and states it has, and its usual activations.
    fn parts(self) -> (usize, usize, &'static [&'static str]) {
        match self {
            Self::Plain => (1, 1, &["Tanh"]),
            Self::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
            Self::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

type Activation = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

/// Those of all directions. Each that has an alpha or a beta takes the next of that list.
fn activations(node: &mut Node<'_, '_>, usual: &[&str], directions: usize) -> Vec<Activation> {
    let usual = Vec::from_iter(usual.repeat(directions).into_iter().map(str::to_owned));
    let mut names = node.texts("activations").unwrap_or(usual.clone());
    // The default of RNN names both directions' activations.
    if usual.len() == 1 && names.len() == 2 && names[0] == names[1] {
        names.pop();
    }
    if names.len() != usual.len() {
        node.refuse(format!("it needs {} activations, not {}", usual.len(), names.len()));
    }
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|it| node.floats(it).unwrap_or_default().into_iter());
    let activation = |name: &String| -> Activation {
        let mut alpha = |default| alphas.next().unwrap_or(default);
        let mut beta = |default| betas.next().unwrap_or(default);
        let with = |function: fn(&Tensor, f64, f64) -> Result<Tensor>, alpha, beta| -> Activation {
            Box::new(move |x| function(x, alpha, beta))
        };
        match &*name.to_lowercase() {
            "relu" => Box::new(Tensor::relu),
            "sigmoid" => Box::new(Tensor::sigmoid),
            "softplus" => Box::new(Tensor::softplus),
            "softsign" => Box::new(|x| Softsign::new(x).apply()),
            "affine" => with(|x, alpha, beta| (x * alpha)? + beta, alpha(1.0), beta(0.0)),
            "scaledtanh" => {
                with(|x, alpha, beta| (x * beta)?.tanh()? * alpha, alpha(1.0), beta(1.0))
            }
            "hardsigmoid" => {
                with(|x, a, b| HardSigmoid::new(x, a, b).apply(), alpha(0.2), beta(0.5))
            }
            "leakyrelu" => with(|x, alpha, _| x.leaky_relu(alpha), alpha(0.01), 0.0),
            "elu" => with(|x, alpha, _| x.elu(alpha), alpha(1.0), 0.0),
            "thresholdedrelu" => {
                with(|x, alpha, _| ThresholdedRelu::new(x, alpha).apply(), alpha(1.0), 0.0)
            }
            "tanh" => Box::new(Tensor::tanh),
            _ => {
                node.refuse(format!("the activation `{name}` is not supported"));
                Box::new(Tensor::tanh)
            }
        }
    };
    names.iter().map(activation).collect()
}

/// The weights and the activations of one direction.
struct Direction<'a> {
    cell: Cell,
    /// By gates.
    recurrent: Tensor,
    bias: Option<Tensor>,
    peepholes: Option<Tensor>,
    activations: &'a [Activation],
    clip: Option<f64>,
}

impl Direction<'_> {
    /// The next states, given what the input adds to the gates.
    fn step(&self, states: &[Tensor], input: &Tensor) -> Result<Vec<Tensor>> {
        let (hidden, width) = (&states[0], states[0].shape()[1]);
        let gate = |all: &Tensor, gate: usize| all.slice(-1, gate * width..(gate + 1) * width);
        let mix = |hidden: &Tensor, gates: std::ops::Range<usize>| {
            let rows = gates.start * width..gates.end * width;
            let bias = self.bias.as_ref().map(|bias| bias.slice(0, rows.clone())).transpose()?;
            hidden.linear(&self.recurrent.slice(0, rows)?, bias.as_ref())
        };
        let activate = |which: usize, x: Tensor| {
            self.activations[which](&self.clip.map_or(Ok(x.clone()), |clip| x.clamp(-clip, clip))?)
        };
        match self.cell {
            Cell::Plain => Ok(vec![activate(0, (input + mix(hidden, 0..1))?)?]),
            Cell::Gru { resets_last } => {
                let mixed = mix(hidden, 0..if resets_last { 3 } else { 2 })?;
                let [update, reset] =
                    [0, 1].map(|at| activate(0, (gate(input, at)? + gate(&mixed, at))?));
                let (update, reset) = (update?, reset?);
                let recalled = if resets_last {
                    reset * gate(&mixed, 2)
                } else {
                    mix(&(reset * hidden)?, 2..3)
                };
                let new = activate(1, (gate(input, 2)? + recalled)?)?;
                Ok(vec![(((1.0 - &update)? * new)? + (update * hidden))?])
            }
            Cell::Lstm { is_coupled } => {
                let all = (input + mix(hidden, 0..4))?;
                let peeping = |at: usize, cell: &Tensor| {
                    let own = gate(&all, at)?;
                    activate(
                        0,
                        self.peepholes
                            .iter()
                            .try_fold(own, |own, it| own + (gate(it, at)? * cell))?,
                    )
                };
                let admitted = peeping(0, &states[1])?;
                let kept = if is_coupled { 1.0 - &admitted } else { peeping(2, &states[1]) };
                let cell = ((kept * &states[1])? + (admitted * activate(1, gate(&all, 3)?)))?;
                Ok(vec![(peeping(1, &cell)? * self.activations[2](&cell))?, cell])
            }
        }
    }

    /// The last states, and the hidden one of each step. Where a step is not `live`, it changes nothing and gives zeros.
    fn run(
        &self,
        start: Vec<Tensor>,
        inputs: Tensor,
        live: Option<Tensor>,
    ) -> Result<(Vec<Tensor>, Tensor)> {
        optask::scan(start, &(inputs, live), |states, (input, live)| {
            let next = self.step(&states, &input)?;
            let Some(live) = live else { return Ok((next.clone(), next[0].clone())) };
            let kept = next.iter().zip(&states).map(|(new, old)| live.if_else(new, old));
            Ok((kept.collect::<Result<_>>()?, live.if_else(&next[0], &scalar_like(&input, 0.0)?)?))
        })
    }
}

fn layer(node: &mut Node<'_, '_>, cell: Cell) -> Kernel {
    let all: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (reversals, (gates, states, usual)) = (node.choice("direction", &all), cell.parts());
    let activations = activations(node, usual, reversals.len());
    let (width, clip) = (node.size("hidden_size", 1), node.optional_float("clip"));
    let is_batch_first = node.flag("layout", false);
    many(move |call| {
        let turned = |x: Tensor| if is_batch_first { x.transpose(0, 1) } else { Ok(x) };
        let (x, dtype) = (turned(wide(&call.tensor(0)?)?)?, call.value(0)?.dtype());
        let ([length, batch, depth], count) = (extents(&x, "X")?, reversals.len());
        let width =
            width.map_or_else(|| extents::<3>(&call.tensor(2)?, "R").map(|it| it[2]), Ok)?;
        let (mut sequences, mut lasts) = (Vec::new(), vec![Vec::new(); states]);
        for (position, &is_reversed) in reversals.iter().enumerate() {
            let own = |all: Tensor, name: &str, shape: &[usize]| {
                expect_shape(&all, name, &[&[count], shape].concat())?;
                wide(&all.slice(0, position..position + 1)?.reshape(shape)?)
            };
            let optional = |input, name, length| {
                call.optional_tensor(input)?.map(|it| own(it, name, &[length])).transpose()
            };
            let (rows, biases) = (gates * width, optional(3, "B", 2 * gates * width)?);
            let bias = |half: usize| {
                biases.as_ref().map(|it| it.slice(0, half * rows..(half + 1) * rows)).transpose()
            };
            let direction = Direction {
                cell,
                recurrent: own(call.tensor(2)?, "R", &[rows, width])?,
                bias: bias(1)?,
                peepholes: optional(7, "P", 3 * width)?,
                activations: &activations[position * usual.len()..],
                clip,
            };
            let start = |input| match call.optional_tensor(input)? {
                Some(given) => own(turned(given)?, "an initial state", &[batch, width]),
                None => zeros(x.dtype(), &[batch, width]),
            };
            let in_order = |x: Tensor| if is_reversed { x.flip(&[0]) } else { Ok(x) };
            let live = call.optional_tensor(4)?.map(|lengths| {
                expect_shape(&lengths, "sequence_lens", &[batch])?;
                in_order(
                    along(&Tensor::arange(length)?, 0, 3)?
                        .less(&lengths.cast(DType::I64)?.unsqueeze(1)?)?,
                )
            });
            let live = live.transpose()?;
            // What pads a sequence may be NaN, which would reach the weights' gradients.
            let read = |x: Tensor, live: &Tensor| live.if_else(&x, &scalar_like(&x, 0.0)?);
            let inputs = live
                .iter()
                .try_fold(in_order(x.clone())?, read)?
                .linear(&own(call.tensor(1)?, "W", &[rows, depth])?, bias(0)?.as_ref())?;
            let (last, hidden) =
                direction.run((5..5 + states).map(start).collect::<Result<_>>()?, inputs, live)?;
            sequences.push(in_order(hidden)?);
            lasts.iter_mut().zip(last).for_each(|(all, own)| all.push(own));
        }
        let y = Tensor::stack(&sequences, 1)?;
        let y = if is_batch_first { y.permute(&[2, 0, 1, 3]) } else { Ok(y) };
        let lasts = lasts.iter().map(|all| turned(Tensor::stack(all, 0)?));
        [y].into_iter().chain(lasts).map(|output| output?.cast(dtype)).collect()
    })
}
