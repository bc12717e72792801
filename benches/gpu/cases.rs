//! The cases, with the least that each must do. `benches/peers/on_gpu.py` has the same ones in PyTorch.

use optask::DType::{BF16, F32};
use optask::ops::{Attention, Conv2d, LinearRecurrence};
use optask::prelude::*;
use optask_gallery::losses::Ctc;
use optask_gallery::state_space::SelectiveScan;

use crate::language::{decoding, training};
use crate::operator::operator;
use crate::workload::{Case, Workload, labels, normal};

type Built = Result<Box<dyn Workload>>;

macro_rules! cases {
    ($($name:literal, $title:literal, $sizes:expr, $small:expr, $build:expr;)*) => {
        pub const CASES: &[Case] =
            &[$(Case { name: $name, title: $title, sizes: &$sizes, small: &$small, build: $build }),*];
    };
}

cases! {
    "attention", "Causal attention", [8, 12, 1024, 64], [2, 1, 192, 16], |it| attention(it, |x| attend(x, true, 0.0), 2);
    "dropout", "The same with dropout", [8, 12, 1024, 64], [2, 1, 192, 16], |it| attention(it, |x| attend(x, true, 0.1), 2);
    "long64", "Attention with no mask", [32, 1, 16384, 64], [2, 1, 192, 16], unmasked;
    "long128", "Attention with no mask", [16, 1, 16384, 128], [2, 1, 192, 32], unmasked;
    "query", "Attention for one query", [1, 12, 1024, 64], [1, 2, 192, 16], query;
    "recurrence", "`LinearRecurrence`", [8, 2048, 4096], [2, 8, 256], recurrence;
    "cumsum", "`CumSum`, f32", [4096, 4096], [8, 256], running_sum;
    "embedding", "`Embedding`", [8192, 50257, 768], [64, 101, 32], embedding;
    "convolution", "A 3×3 convolution", [64, 128, 28, 28], [2, 16, 8, 8], convolution;
    "layernorm", "`LayerNorm`", [8192, 768], [64, 96], layer_norm;
    "rmsnorm", "`RmsNorm`", [32768, 4096], [64, 256], rms_norm;
    "swiglu", "`SwiGlu`", [16384, 8192], [64, 256], swi_glu;
    "xent", "Cross-entropy", [8192, 50257], [16, 1001], cross_entropy;
    "linear", "`Linear` with no bias", [8192, 768, 3072], [64, 32, 64], linear;
    "head", "The same with an odd width", [8192, 768, 50257], [64, 32, 101], linear;
    "ctc", "CTC, f32", [400, 32, 32, 60], [12, 2, 8, 3], ctc;
    "mamba", "Mamba's scan, f32", [512, 2, 512, 16], [8, 2, 16, 8], mamba;
    "token", "A token of GPT-2, f32", [12, 768, 12, 50257, 600], [1, 32, 2, 101, 9], decoding;
    "gpt", "A training step of GPT-2", [12, 768, 12, 50257, 1024, 8], [1, 32, 2, 101, 16, 2], training;
}

/// Changes nothing, but makes the last extent a constant, as the layer before it would in a model.
#[op_task(forward { y[.., d] = x[.., d]; })]
struct Tie {
    #[input([.., D])]
    x: Tensor,
    #[weight([D], int)]
    width: Tensor,
    #[output([.., D])]
    y: Tensor,
}

fn tied(x: &Tensor, width: &Tensor) -> Result<Tensor> {
    Tie::new(x, width).apply()
}

fn width_of(sizes: &[usize]) -> Result<Tensor> {
    labels(0..1, &sizes[sizes.len() - 1..])
}

fn halves(shapes: &[&[usize]]) -> Result<Vec<Tensor>> {
    shapes.iter().map(|shape| normal(BF16, shape)).collect()
}

/// A forward and a backward that only read and write `bytes` so many times.
fn passes(bytes: usize, counts: [usize; 2]) -> [[usize; 3]; 2] {
    counts.map(|count| [count * bytes, 0, 0])
}

fn elements(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

fn attend(x: &[Tensor], causal: bool, dropout: f64) -> Result<Tensor> {
    let [q, k, v] = [0, 1, 2].map(|at| tied(&x[at], &x[3]));
    Attention::new(&q?, &k?, &v?).causal(causal).dropout(dropout).apply()
}

/// The mask leaves one of every `thinning` scores. The forward has two products, and the backward five.
fn attention(sizes: &[usize], function: fn(&[Tensor]) -> Result<Tensor>, thinning: usize) -> Built {
    let (bytes, product) = (2 * elements(sizes), 2 * elements(sizes) * sizes[2] / thinning);
    let inputs = [halves(&[sizes; 3])?, vec![width_of(sizes)?]];
    operator(function, inputs, &[[4 * bytes, 2 * product, 0], [8 * bytes, 5 * product, 0]])
}

fn unmasked(sizes: &[usize]) -> Built {
    attention(sizes, |x| attend(x, false, 0.0), 1)
}

fn query(sizes: &[usize]) -> Built {
    let one = [sizes[0], sizes[1], 1, sizes[3]];
    let inputs = [halves(&[&one, sizes, sizes])?, vec![width_of(sizes)?]];
    let bytes = 4 * (elements(sizes) + elements(&one));
    operator(|x| attend(x, false, 0.0), inputs, &[[bytes, 4 * elements(sizes), 0]])
}

/// Its last axis is time, so no parameter has that extent.
fn recurrence(sizes: &[usize]) -> Built {
    let inputs = vec![Tensor::rand(sizes)?.cast(BF16)?, normal(BF16, sizes)?];
    let function = |x: &[Tensor]| LinearRecurrence::new(&x[0], &x[1]).apply();
    operator(function, [inputs, Vec::new()], &passes(2 * elements(sizes), [3, 5]))
}

fn running_sum(sizes: &[usize]) -> Built {
    let inputs = [vec![normal(F32, sizes)?], Vec::new()];
    operator(|x| x[0].cumsum(-1), inputs, &passes(4 * elements(sizes), [2, 2]))
}

/// Ids, rows and width.
fn embedding(sizes: &[usize]) -> Built {
    let (table, found) = (Param::new(normal(BF16, &sizes[1..])?)?.value(), 2 * sizes[0] * sizes[2]);
    let needs = [[2 * found, 0, 0], [found + 2 * elements(&sizes[1..]), 0, 0]];
    operator(
        |x| x[1].embedding(&x[0]),
        [Vec::new(), vec![table, labels(0..sizes[1], &sizes[..1])?]],
        &needs,
    )
}

fn convolution(sizes: &[usize]) -> Built {
    let filters = [sizes[1], sizes[1], 3, 3];
    let (image, bank) = (2 * elements(sizes), 2 * elements(&filters));
    let product = 2 * elements(sizes) * sizes[1] * 9;
    let inputs = [halves(&[sizes])?, vec![Param::new(normal(BF16, &filters)?)?.value()]];
    let needs = [[2 * image + bank, product, 0], [3 * image + 2 * bank, 2 * product, 0]];
    operator(|x| Conv2d::new(&x[0], &x[1]).pad([1, 1]).apply(), inputs, &needs)
}

fn layer_norm(sizes: &[usize]) -> Built {
    let inputs = [halves(&[sizes])?, halves(&[&sizes[1..]; 2])?];
    operator(|x| x[0].layer_norm(&x[1], &x[2]), inputs, &passes(2 * elements(sizes), [2, 3]))
}

fn rms_norm(sizes: &[usize]) -> Built {
    let inputs = [halves(&[sizes])?, halves(&[&sizes[1..]])?];
    operator(|x| x[0].rms_norm(&x[1]), inputs, &passes(2 * elements(sizes), [2, 3]))
}

fn swi_glu(sizes: &[usize]) -> Built {
    let inputs = [halves(&[sizes; 2])?, vec![width_of(sizes)?]];
    operator(|x| tied(&x[0], &x[2])?.swi_glu(&x[1]), inputs, &passes(2 * elements(sizes), [3, 5]))
}

fn cross_entropy(sizes: &[usize]) -> Built {
    // As a sum, each row's gradient does not depend on the number of rows.
    let loss = |x: &[Tensor]| tied(&x[0], &x[2])?.cross_entropy(&x[1])? * x[1].elements() as f32;
    let rows = vec![normal(BF16, sizes)?, labels(0..sizes[1], &sizes[..1])?];
    operator(loss, [rows, vec![width_of(sizes)?]], &passes(2 * elements(sizes), [1, 2]))
}

/// Rows, inputs and outputs.
fn linear(sizes: &[usize]) -> Built {
    let [x, w, y] = [[0, 1], [2, 1], [0, 2]].map(|axes| axes.map(|axis| sizes[axis]));
    let (operands, product) = (2 * (elements(&x) + elements(&w)), 2 * elements(sizes));
    let inputs = [halves(&[&x])?, vec![Param::new(normal(BF16, &w)?)?.value()]];
    let needs = [1, 2].map(|times| [times * operands + 2 * elements(&y), times * product, 0]);
    operator(|x| x[0].linear(&x[1], None), inputs, &needs)
}

/// Frames, samples, classes and labels. The lattice need not leave the chip.
fn ctc(sizes: &[usize]) -> Built {
    let inputs = vec![
        normal(F32, &sizes[..3])?,
        labels(1..sizes[2], &[sizes[1], sizes[3]])?,
        width_of(&sizes[..3])?,
    ];
    let loss = |x: &[Tensor]| Ctc::new(&tied(&x[0], &x[2])?.log_softmax(-1)?, &x[1]).apply();
    operator(loss, [Vec::new(), inputs], &passes(4 * elements(&sizes[..3]), [1, 2]))
}

/// Steps, samples, channels and states. A state takes six operations forward, and three times that backward.
fn mamba(sizes: &[usize]) -> Built {
    let (wide, narrow) = (&sizes[..3], [sizes[0], sizes[1], sizes[3]]);
    let decay = Param::new(Tensor::uniform(&sizes[2..], -16.0, -1.0)?)?.value();
    let inputs = vec![
        normal(F32, wide)?,
        Tensor::uniform(wide, 0.001, 0.1)?,
        decay,
        normal(F32, &narrow)?,
        normal(F32, &narrow)?,
    ];
    let (wide, narrow, states) = (4 * elements(wide), 4 * elements(&narrow), elements(sizes));
    let needs = [[3 * wide + 2 * narrow, 0, 6 * states], [5 * wide + 4 * narrow, 0, 18 * states]];
    operator(
        |x| SelectiveScan::new(&x[0], &x[1], &x[2], &x[3], &x[4]).apply(),
        [Vec::new(), inputs],
        &needs,
    )
}
