//! Products whose weights each row chooses.

use optask::prelude::*;

use crate::draw::{Segments, ids, normal, weights};
use crate::entry::{Entry, Size, entry};

with_slots! {
    {
        #[input([N, K])] x: Tensor,
        #[weight([E, O, K])] w: Tensor,
        /// Where each expert's rows start, and then where the last one's end.
        #[input([E + 1], int)] starts: Tensor,
        /// The same, as each row's expert.
        #[input([N], int)] expert: Tensor,
        #[output([N, O])] y: Tensor,
    }

    /// The grouped product of a mixture of experts, as in MegaBlocks, on rows that are sorted by expert.
    #[op_task(forward {
        y[n, o] = sum(|e: E| if starts[e] <= n && n < starts[e + 1] { sum(|k| x[n, k] * w[e, o, k]) } else { 0.0 });
    })]
    pub struct ExpertsByOffsets;

    /// The same, with each row's weights gathered.
    #[op_task(forward { y[n, o] = sum(|k| x[n, k] * w[expert[n], o, k]); })]
    pub struct ExpertsByGather;
}

pub(crate) fn grouped_experts(size: Size) -> Result<Entry> {
    let [n, k, o, e] = size.pick([2048, 512, 1024, 8], [7, 3, 4, 3]);
    let rows = Segments::uneven(e, n);
    entry([normal(&[n, k])?, weights(&[e, o, k], k)?, rows.starts()?, rows.owners()?])
        .spelling("offsets", |[x, w, starts, expert]| {
            ExpertsByOffsets::new(x, w, starts, expert).apply()
        })
        .spelling("gather", |[x, w, starts, expert]| {
            ExpertsByGather::new(x, w, starts, expert).apply()
        })
        .done()
}

with_slots! {
    {
        #[input([N, K])] x: Tensor,
        #[weight([A, R, K])] down: Tensor,
        #[weight([A, O, R])] up: Tensor,
        #[input([N], int)] adapter: Tensor,
        #[output([N, O])] y: Tensor,
    }

    /// A batch in which each row has its own LoRA adapter, as Punica serves them.
    #[op_task(forward {
        let low[n, r] = sum(|k| x[n, k] * down[adapter[n], r, k]);
        y[n, o] = sum(|r| low[n, r] * up[adapter[n], o, r]);
    })]
    pub struct AdaptersInSteps;

    /// The same, as one sum.
    #[op_task(forward { y[n, o] = sum(|r, k| x[n, k] * down[adapter[n], r, k] * up[adapter[n], o, r]); })]
    pub struct AdaptersFlat;
}

pub(crate) fn adapters(size: Size) -> Result<Entry> {
    let [n, k, r, a] = size.pick([1024, 1024, 16, 16], [5, 4, 2, 3]);
    entry([normal(&[n, k])?, weights(&[a, r, k], k)?, weights(&[a, k, r], r)?, ids(&[n], a)?])
        .spelling("steps", |[x, down, up, ids]| AdaptersInSteps::new(x, down, up, ids).apply())
        .spelling("flat", |[x, down, up, ids]| AdaptersFlat::new(x, down, up, ids).apply())
        .done()
}
