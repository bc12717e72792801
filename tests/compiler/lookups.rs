//! A row that is looked up many times is multiplied once, and a gradient through a look-up is a product.

use optask::__private::middle::{Gpu, Machine};
use optask::prelude::*;

use crate::contractions::{Function, assert_has, cost, costs_like, inputs, operator};
use crate::stages::CPU;
use crate::{agree_on, normal, tensor};

operator!(PerEdge(x[R, K], w[K, O]; ids[P]) -> [P, O] { y[p, o] = sum(|k| x[ids[p], k].or(0.0) * w[k, o]); });
operator!(PerNode(x[R, K], w[K, O]; ids[P]) -> [P, O] {
    let sent[r, o] = sum(|k| x[r, k] * w[k, o]);
    y[p, o] = sent[ids[p], o].or(0.0);
});
operator!(BothEnds(x[R, K], w[2, K, O]; ids[2, P]) -> [P, O] {
    y[p, o] = sum(|k| x[ids[0, p], k] * w[0, k, o] + x[ids[1, p], k] * w[1, k, o]);
});
operator!(BothEndsPerNode(x[R, K], w[2, K, O]; ids[2, P]) -> [P, O] {
    let sent[e, r, o] = sum(|k| x[r, k] * w[e, k, o]);
    y[p, o] = sent[0, ids[0, p], o] + sent[1, ids[1, p], o];
});

const PER_EDGE: Function = |x| PerEdge::new(&x[0], &x[1], &x[2]).apply();

#[test]
fn a_product_for_each_edge_costs_one_for_each_node() {
    let (nodes, edges) = (2048, 65536);
    costs_like(&[&[nodes, 512], &[512, 128]], Some((&[edges], nodes)), PER_EDGE, |x| {
        PerNode::new(&x[0], &x[1], &x[2]).apply()
    });
    costs_like(
        &[&[nodes, 512], &[2, 512, 128]],
        Some((&[2, edges], nodes)),
        |x| BothEnds::new(&x[0], &x[1], &x[2]).apply(),
        |x| BothEndsPerNode::new(&x[0], &x[1], &x[2]).apply(),
    );
}

fn with_one(shape: &[usize], seed: u64, at: usize, value: f32) -> Tensor {
    let mut values = normal(shape, seed);
    values[at] = value;
    Tensor::from_slice(&values, shape).unwrap()
}

/// From -1 to `count`, but never 3.
fn stray_ids(length: usize, count: i64) -> Tensor {
    let id = |at: i64| Some(at * 7 % (count + 2) - 1).filter(|&id| id != 3).unwrap_or(i64::MIN);
    Tensor::from_slice(&Vec::from_iter((0..length as i64).map(id)), &[length]).unwrap()
}

#[test]
fn a_row_that_no_id_names_adds_no_nan_and_a_stray_id_hides_none() {
    let (k, o) = (129, 9);
    for w in [tensor(&[k, o], 1), with_one(&[k, o], 1, 40, f32::NAN)] {
        let x = [with_one(&[6, k], 0, 3 * k + 5, f32::NAN), w, stray_ids(257, 6)];
        assert_has(&x, PER_EDGE, &["y.inner", "totals"]);
        agree_on(&x, |x| Ok(vec![PER_EDGE(x)?]));
    }
}

macro_rules! graph_convolution {
    ($name:ident { $($body:tt)* }) => {
        #[op_task(forward { $($body)* })]
        struct $name {
            #[input([R, K])] x: Tensor,
            #[input([K, O])] w: Tensor,
            #[input([P])] weight: Tensor,
            #[input([P], int)] ids: Tensor,
            #[input([R + 1], int)] starts: Tensor,
            #[output([R, O])] y: Tensor,
        }
    };
}

graph_convolution!(Flat {
    y[r, o] = sum(|p: starts[r]..starts[r + 1], k| weight[p] * x[ids[p], k].or(0.0) * w[k, o]);
});
graph_convolution!(Projected {
    let sent[r, o] = sum(|k| x[r, k] * w[k, o]);
    y[r, o] = sum(|p: starts[r]..starts[r + 1]| weight[p] * sent[ids[p], o].or(0.0));
});

#[test]
fn a_graph_convolution_projects_each_node_once() {
    let [flat, projected]: [Function; 2] = [
        |x| Flat::new(&x[0], &x[1], &x[2], &x[3], &x[4]).apply(),
        |x| Projected::new(&x[0], &x[1], &x[2], &x[3], &x[4]).apply(),
    ];
    let make = || {
        let mut x = inputs(&[&[4096, 256], &[256, 64], &[65536]], Some((&[65536], 4096)))?;
        x.extend(inputs(&[], Some((&[4097], 65536)))?);
        Ok(x)
    };
    for machine in [CPU, Machine::Cuda(Gpu::H100)] {
        let [own, least] = [flat, projected].map(|it| cost(machine, make, it));
        assert!(own.0 <= 1.5 * least.0 && own.1 <= 2.0 * least.1, "{own:?} and {least:?}");
    }

    // Only the edges that are in no range name row 3.
    let (k, mut ids) = (129, stray_ids(257, 6).to_vec::<i64>().unwrap());
    ids[..9].fill(3);
    let ids = Tensor::from_slice(&ids, &[257]).unwrap();
    let starts = Tensor::from_slice(&[9i64, 9, 130, 70, 250, 240, 255], &[7]).unwrap();
    let x = with_one(&[6, k], 0, 3 * k + 5, f32::INFINITY);
    let x = [x, tensor(&[k, 9], 1), tensor(&[257], 2), ids, starts];
    assert_has(&x, flat, &["y.inner", "totals"]);
    agree_on(&x, |x| Ok(vec![flat(x)?]));
}

operator!(TwoOfFour(x[N, 4 * G], w[O, G, 2]; at[O, G, 2]) -> [N, O] {
    y[n, o] = sum(|g, j| w[o, g, j] * x[n, 4 * g + at[o, g, j]].or(0.0));
});

#[test]
fn structured_sparsity_costs_what_a_dense_layer_does() {
    let sparse: Function = |x| TwoOfFour::new(&x[0], &x[1], &x[2]).apply();
    let kept = &[1024, 256, 2][..];
    let own = cost(CPU, || inputs(&[&[4096, 1024], kept], Some((kept, 4))), sparse);
    let make = || inputs(&[&[4096, 1024], &[1024, 1024]], None);
    let dense = cost(CPU, make, |x| x[0].linear(&x[1], None));
    assert!(own.0 < 2.0 * dense.0, "{own:?} and {dense:?}");
    let mut x = inputs(&[&[129, 20], &[33, 5, 2]], Some((&[33, 5, 2], 6))).unwrap();
    x[0] = with_one(&[129, 20], 0, 47, f32::NAN);
    assert_has(&x, sparse, &["totals"]);
    agree_on(&x, |x| Ok(vec![sparse(x)?]));
}

operator!(Scaled(x[N, K], w[E, O, K], scale[E, O, K / 8]; ids[N]) -> [N, O] {
    y[n, o] = sum(|k| x[n, k] * w[ids[n], o, k].or(0.0) * scale[ids[n], o, k / 8].or(0.0));
});
operator!(ScaledByLet(x[N, K], w[E, O, K], scale[E, O, K / 8]; ids[N]) -> [N, O] {
    let whole[e, o, k] = w[e, o, k] * scale[e, o, k / 8];
    y[n, o] = sum(|k| x[n, k] * whole[ids[n], o, k].or(0.0));
});

#[test]
fn the_scales_of_experts_get_their_gradient_from_a_product() {
    let scaled: Function = |x| Scaled::new(&x[0], &x[1], &x[2], &x[3]).apply();
    let shapes: [&[usize]; 3] = [&[4096, 512], &[8, 512, 512], &[8, 512, 64]];
    costs_like(&shapes, Some((&[4096], 8)), scaled, |x| {
        ScaledByLet::new(&x[0], &x[1], &x[2], &x[3]).apply()
    });
    let w = with_one(&[4, 17, 24], 1, 3 * 17 * 24, f32::NAN);
    let x = [tensor(&[65, 24], 0), w, tensor(&[4, 17, 3], 2), stray_ids(65, 4)];
    assert_has(&x, scaled, &["totals"]);
    agree_on(&x, |x| Ok(vec![scaled(x)?]));
}

operator!(Relative(q[H, T, D], table[9, D]) -> [H, T, T] {
    y[h, i, j] = sum(|d| q[h, i, d] * table[clamp(j - i, -4, 4) + 4, d]);
});

#[test]
fn clamped_distances_share_their_products() {
    let relative: Function = |x| Relative::new(&x[0], &x[1]).apply();
    let [narrow, wide] =
        [64, 256].map(|d| cost(CPU, || inputs(&[&[4, 1024, d], &[9, d]], None), relative));
    assert!(wide.0 < 1.5 * narrow.0 && wide.1 < 1.5 * narrow.1, "{narrow:?} and {wide:?}");
    let x = inputs(&[&[1, 65, 33], &[9, 33]], None).unwrap();
    assert_has(&x, relative, &["y.inner", "totals"]);
    agree_on(&x, |x| Ok(vec![relative(x)?]));
}
