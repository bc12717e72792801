//! Finds kernels that multiply a few rows by a large matrix, as a model does for each token.
//!
//! Their time is that of reading the matrix once. A core reads fastest along several long runs that lie far apart, with
//! no requests of its own, so the plans of such kernels take a few distant rows of the matrix side by side.

use crate::plan::cost::profile::{Access, Kind, Profile};
use crate::plan::cost::sketch::Sketch;
use crate::plan::machine::Cpu;
use crate::plan::nest::Role;

/// With fewer points, the further code gains nothing.
pub const FEWEST_POINTS: usize = 1 << 14;

/// Each has an accumulator for each run through the matrix.
pub const MOST_ROWS: usize = 4;

/// A kernel of sums with too few rows for register tiles, and of far less other work.
pub struct Thin {
    /// The shared axes of the few rows, which a tile must hold whole to read the matrix only once.
    pub rows: Vec<usize>,
    /// The shared axes that the sums fold.
    pub depth: Vec<usize>,
    /// The points of the rows and of the depth.
    pub sizes: [usize; 2],
    /// Of the largest read.
    pub bytes: f64,
    /// Whether the matrix runs along the depth, and has enough rows of its own to share out.
    pub has_streams: bool,
}

fn extent_of(profile: &Profile, is_it: impl Fn(usize) -> bool) -> usize {
    (0..profile.domain.len()).filter(|&axis| is_it(axis)).map(|axis| profile.domain[axis]).product()
}

/// The matrix that a sum reads, if it multiplies that by a few rows.
fn matrix(profile: &Profile) -> Option<&Access> {
    const FEWEST_RESULTS: usize = 16;
    if profile.kind != Kind::Reduction || profile.points() < FEWEST_POINTS {
        return None;
    }
    let matrix = profile.reads.iter().max_by_key(|read| profile.places(read))?;
    let is_kept = |axis: usize| profile.roles[axis] != Role::Folded;
    let is_rows = |read: &Access| {
        let is_column = |axis| is_kept(axis) && matrix.steps[axis] != 0 && read.steps[axis] == 0;
        extent_of(profile, is_column) >= FEWEST_RESULTS
            && extent_of(profile, |axis| !is_kept(axis) && read.steps[axis] != 0) > 1
    };
    // A window's steps along its results are as short as those along its terms.
    let is_near = |kept: bool| {
        extent_of(profile, |axis| is_kept(axis) == kept && matches!(matrix.steps[axis].abs(), 1..8))
            > 1
    };
    let rows = extent_of(profile, |axis| is_kept(axis) && matrix.steps[axis] == 0);
    (rows <= MOST_ROWS && profile.reads.iter().any(is_rows) && is_near(true) != is_near(false))
        .then_some(matrix)
}

impl Thin {
    pub fn of(sketch: &Sketch) -> Option<Self> {
        /// The sums have this many times the points of any other statement.
        const DOMINANCE: usize = 16;
        const FEWEST_RESULTS: usize = 64;
        const DEEPEST: usize = 1 << 16;
        let is_large = |at: &usize| sketch.statements[*at].points() * DOMINANCE > sketch.points();
        let large = Vec::from_iter((0..sketch.statements.len()).filter(is_large));
        let matrices =
            large.iter().map(|&at| matrix(&sketch.statements[at])).collect::<Option<Vec<_>>>()?;
        let (at, matrix) = (*large.first()?, matrices[0]);
        let profile = &sketch.statements[at];
        let is_folded = |axis: usize| profile.roles[axis] == Role::Folded;
        let is_row = |axis: usize| !is_folded(axis) && matrix.steps[axis] == 0;
        let shared = |is_it: &dyn Fn(usize) -> bool| {
            (0..sketch.shared.len()).filter(|&axis| is_it(sketch.shared[axis].axes[at])).collect()
        };
        let sizes = [extent_of(profile, is_row), extent_of(profile, is_folded)];
        let bytes = profile.reads.iter().map(Access::bytes).fold(1.0, f64::max);
        let has_streams = extent_of(profile, |axis| is_folded(axis) && matrix.steps[axis] == 1) > 1
            && profile.points() / sizes[0] / sizes[1] >= FEWEST_RESULTS
            && sizes[1] <= DEEPEST;
        Some(Self { rows: shared(&is_row), depth: shared(&is_folded), sizes, bytes, has_streams })
    }
}

/// Whether the kernel is a lone product whose large left operand is read once, as it lies, along its depth.
pub fn streams_left(sketch: &Sketch, cpu: Cpu) -> bool {
    let Some(profile) = sketch.lone_product.map(|at| &sketch.statements[at]) else { return false };
    let left = profile.factors[0];
    let Some(read) = left.read.map(|at| &profile.reads[at]).filter(|_| left.is_plain) else {
        return false;
    };
    let has = |role| move |axis: usize| profile.roles[axis] == role;
    let depth = extent_of(profile, has(Role::Folded));
    extent_of(profile, has(Role::Column)) <= 2 * cpu.lanes()
        && extent_of(profile, |axis| has(Role::Folded)(axis) && read.steps[axis] == 1) == depth
        && depth >= 128
        && profile.places(read) == read.elements
        && read.elements >= 4 * FEWEST_POINTS
        && !profile.is_masked
        && profile.groups == 1
}
