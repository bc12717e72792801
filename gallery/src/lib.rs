//! Operators from papers and libraries, written with the public API alone.
//!
//! Each [`Entry`] has its inputs and several spellings of one result. Its twin is the function of the same
//! name in `twins/`, which takes the same tensors in the same order.

/// Declares operators that have the same slots. Each is what it would be with the slots written after its name.
macro_rules! with_slots {
    ($slots:tt $($(#[$($attribute:tt)*])* pub struct $name:ident;)+) => {
        $($(#[$($attribute)*])* pub struct $name $slots)+
    };
}

pub mod attention;
pub mod caches;
pub mod chains;
mod draw;
mod entry;
pub mod experts;
pub mod images;
pub mod losses;
pub mod points;
mod process;
pub mod products;
pub mod quantised;
pub mod recurrent;
pub mod sparse;
pub mod state_space;
pub mod timing;

pub use entry::{Entry, Size, Spelling};
pub use process::Process;

/// Makes an entry. Its inputs are the same each time.
pub type Maker = fn(Size) -> optask::Result<Entry>;

macro_rules! entries {
    ($($module:ident: $($name:ident)+;)+) => {
        /// Every entry, under its name.
        pub const ENTRIES: &[(&str, Maker)] = &[$($((stringify!($name), |size| {
            optask::seed(0);
            fastrand::seed(0);
            $module::$name(size)
        }),)+)+];
    };
}

entries! {
    attention: sliding_window alibi soft_cap packed_attention neighbourhood_attention;
    caches: paged_attention paged_write;
    state_space: selective_scan complex_state_space;
    recurrent: linear_attention gated_linear_attention delta_rule advantages long_recurrence
        forward_substitution;
    chains: hidden_markov viterbi sinkhorn;
    losses: ctc transducer soft_dtw crf linear_cross_entropy;
    sparse: sparse_product graph_attention edge_softmax segment_mean embedding_bag edge_scores;
    experts: grouped_experts adapters;
    products: matrix_chain bilinear_layer triangle_update;
    quantised: int4_product gptq_product codebook_product;
    images: transposed_convolution grid_sample deformable_convolution cost_volume;
    points: chamfer nearest_points nearest_features kernel_sum edge_convolution hash_grid splats;
}
