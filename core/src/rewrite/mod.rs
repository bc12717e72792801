//! Turns a formula into a better one with the same results. Each rule has a file.
//!
//! `assemble` first lays every operation's statements end to end, and merges equal ones. From then on there
//! are only statements: no rule knows where one operator ends and the next begins.

mod aligned;
mod assemble;
mod chains;
mod channels;
mod counts;
mod crowded;
mod demand;
mod exact;
mod few_queries;
mod fill;
mod in_order;
mod layout;
mod limits;
mod long_sorts;
mod narrow;
mod permutations;
mod phases;
mod picks;
mod pins;
mod planes;
mod precision;
mod products;
mod quotients;
mod ragged;
mod range;
mod recurrences;
mod reorder;
mod reshaped;
mod scatters;
mod selections;
mod transposes;
mod unroll;
mod updates;
mod views;
mod weights;
mod whole;
mod wide;
mod winograd;
mod zero_factors;

pub use assemble::assemble;
pub use reshaped::keep_axes_of_outputs;
pub use whole::{NativeStep, Pass, Provenance, Rule, Whole};
pub use wide::MOST_ARRAYS;

/// The rules that reshape reductions. They come before fusion.
pub const REDUCTIONS: &[Rule] = &[
    ("selections", selections::follow_selections),
    ("permutations", permutations::update_by_permutations),
    ("sorts", long_sorts::select_in_parts),
    ("views", views::see_through_integer_views),
    ("limits", limits::split_limits),
    ("counts", counts::count_by_ends),
    ("flatten", products::flatten_grouped_sums),
    ("keys", ragged::fold_by_keys),
    ("picks", picks::solve_picks),
    ("lookups", products::share_lookups),
    ("scatters", scatters::gather_scatters),
    ("groups", products::group_scatters),
    ("restarts", ragged::run_within_segments),
    ("ranges", ragged::walk_ranges),
    ("pins", pins::drop_pinned_axes),
    ("digits", products::split_divided_axes),
    ("phases", phases::split_phases),
    ("chains", chains::join_chained_scatters),
    ("buckets", ragged::bucket_scatters),
    ("crowded", crowded::split_crowded_scatters),
    ("quotients", quotients::move_divisions),
    UNROLL,
];

/// The rules for sums of products. They come once definitions are inlined, so that a `let` or an operator's
/// boundary hides no factor.
pub const PRODUCTS: &[Rule] = &[
    ("integers", products::multiply_integers_as_floats),
    ("terms", products::split_sums_of_products),
    ("tables", products::tabulate_lookups),
    ("nests", products::merge_nested_sums),
    ("order", products::order_contractions),
    ("gathers", products::group_gathers),
    ("operands", products::store_dear_operands),
];

/// What a formula needs again if those have changed it.
pub const UNROLL: Rule = ("unroll", unroll::unroll_short_reductions);

/// The rules for recurrences, and for updates of windows. They follow those for reductions.
pub const SEQUENCES: &[Rule] = &[
    ("prefixes", recurrences::run_prefix_folds),
    ("abreast", recurrences::put_free_axes_last),
    ("chunks", recurrences::scan_in_chunks),
    ("updates", updates::read_before_updates),
];

/// The rules that depend on what reads each array. They come once fusion has settled what is inlined and
/// what is computed again.
pub const READS: &[Rule] = &[
    ("pixels", weights::keep_pixels_together),
    ("winograd", winograd::share_multiplications),
    ("filters", products::line_up_filters),
    ("batches", products::put_batches_first),
    ("layout", layout::follow_inputs),
    ("channels", channels::put_channels_last),
    ("aligned", aligned::align_windows),
    ("planes", planes::split_into_planes),
    ("turns", in_order::lighten_ordered_scatters),
    ("range", range::keep_range_of_operands),
    ("exact", exact::keep_operands_exact),
    ("queries", few_queries::share_out_keys),
    ("wide", wide::split_wide_statements),
    ("narrow", narrow::narrow_integers),
    ("demand", demand::guard_by_demand),
    ("panels", weights::pack_weights),
];
