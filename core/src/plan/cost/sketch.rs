//! A kernel as the cost model sees it. Fusion can make one without cutting the kernel out.

use std::cmp::Reverse;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxHasher;
use smallvec::SmallVec;

use super::count::LONGEST_RUN;
use super::profile::{Kind, Profile};
use crate::index::ArrayId;
use crate::plan::kernel::SharedAxis;
use crate::plan::nest::Role;
use crate::plan::tiling::{MOST_DIMS, TiledDim, Tiling, points_in};

/// What partial results may take in any kernel, however small.
const SPARE_BYTES: f64 = (32 << 20) as f64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Input,
    Output,
    /// It never leaves the kernel.
    Temporary,
}

pub struct Array {
    pub id: ArrayId,
    pub place: Place,
    pub bytes: f64,
}

pub struct Sketch {
    pub statements: Vec<Rc<Profile>>,
    pub shared: Vec<SharedAxis>,
    /// Whether its products may round their operands to 16 bits.
    pub rounds: bool,
    /// In order of appearance.
    pub arrays: Vec<Array>,
    /// For each access of each statement, its position in `arrays`.
    pub numbers: Vec<SmallVec<[usize; 6]>>,
    /// The product's position, if the kernel is one matrix product and maps over its whole result.
    pub lone_product: Option<usize>,
    /// For each shared axis, its role in each statement.
    roles: Vec<Vec<Role>>,
    /// For each shared axis, the distance in memory between neighbours along it, in the largest input
    /// or output that has one. Of equally large ones, any in which it is contiguous decides.
    strides: Vec<usize>,
}

impl Sketch {
    /// A read of an array is one of its `original`, and `is_stored` tells which targets leave the kernel.
    pub fn new(
        statements: Vec<Rc<Profile>>,
        shared: Vec<SharedAxis>,
        rounds: bool,
        original: impl Fn(ArrayId) -> ArrayId,
        is_stored: impl Fn(ArrayId) -> bool,
    ) -> Self {
        let (mut arrays, mut numbers) = (Vec::<Array>::new(), Vec::new());
        let mut largest = vec![(0, usize::MAX); shared.len()];
        for (at, profile) in statements.iter().enumerate() {
            numbers.push(SmallVec::new());
            for access in profile.accesses() {
                let id = original(access.array);
                let number = arrays.iter().position(|array| array.id == id).unwrap_or_else(|| {
                    let place = match id == profile.write.array {
                        false => Place::Input,
                        true if is_stored(id) => Place::Output,
                        true => Place::Temporary,
                    };
                    arrays.push(Array { id, place, bytes: access.bytes() });
                    arrays.len() - 1
                });
                numbers[at].push(number);
                for (axis, largest) in shared.iter().zip(&mut largest) {
                    let step = access.steps[axis.axes[at]].unsigned_abs() as usize;
                    let counts = arrays[number].place != Place::Temporary
                        && !access.irregular.contains(axis.axes[at]);
                    if counts
                        && step > 0
                        && (access.elements > largest.0
                            || access.elements == largest.0 && step == 1)
                    {
                        *largest = (access.elements, step);
                    }
                }
            }
        }
        let roles_of = |axis: &SharedAxis| {
            statements.iter().zip(&axis.axes).map(|(it, &own)| it.roles[own]).collect()
        };
        let roles: Vec<Vec<Role>> = shared.iter().map(roles_of).collect();
        let mut others = (0..statements.len()).filter(|&at| statements[at].kind != Kind::Map);
        let lone_product = others.next().filter(|&at| {
            let kept = shared.iter().zip(&roles).filter(|(_, roles)| roles[at] != Role::Folded);
            statements[at].kind == Kind::Product
                && others.next().is_none()
                && kept.map(|(axis, _)| axis.extent).product::<usize>()
                    == statements[at].write.elements
        });
        let strides = largest.into_iter().map(|(_, stride)| stride).collect();
        Self { statements, shared, rounds, arrays, numbers, lone_product, roles, strides }
    }

    /// The same for sketches that cost the same.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.statements.iter().for_each(|profile| profile.fingerprint.hash(&mut hasher));
        self.arrays.iter().for_each(|array| array.place.hash(&mut hasher));
        (&self.shared, self.rounds, &self.numbers).hash(&mut hasher);
        hasher.finish()
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.statements.iter().any(|profile| profile.kind == kind)
    }

    pub fn has_product(&self) -> bool {
        self.has(Kind::Product)
    }

    /// Of the inputs and outputs.
    pub fn bytes(&self) -> f64 {
        self.arrays.iter().filter(|array| array.place != Place::Temporary).map(|it| it.bytes).sum()
    }

    /// The bytes that partial results may take: little more than its temporaries would, were they stored.
    pub fn room_for_partials(&self) -> f64 {
        let temporaries = self.arrays.iter().filter(|array| array.place == Place::Temporary);
        SPARE_BYTES + self.bytes() / 8.0 + temporaries.map(|array| array.bytes).sum::<f64>()
    }

    /// The points of the largest statement.
    pub fn points(&self) -> usize {
        self.statements.iter().map(|profile| profile.points()).max().unwrap_or(0)
    }

    /// The role of a shared axis in each statement.
    pub fn roles(&self, shared: usize) -> &[Role] {
        &self.roles[shared]
    }

    pub fn is_folded(&self, dim: &TiledDim) -> bool {
        self.roles[dim.axes[0]].contains(&Role::Folded)
    }

    /// The elements of all results that are folded along `dim`.
    pub fn folded_elements(&self, dim: &TiledDim) -> usize {
        let statements = self.statements.iter().zip(&self.roles[dim.axes[0]]);
        statements.filter(|(_, role)| **role == Role::Folded).map(|(it, _)| it.write.elements).sum()
    }

    pub fn is_contiguous(&self, dim: &TiledDim) -> bool {
        dim.axes.iter().any(|&axis| self.strides[axis] == 1)
    }

    /// Whether a shared axis is a batch axis of every product, of which there is at least one.
    pub fn is_batch(&self, shared: usize) -> bool {
        let mut roles = self.roles[shared].iter().zip(&self.statements);
        self.has_product()
            && roles.all(|(&role, it)| it.kind != Kind::Product || role == Role::Batch)
    }

    /// A dimension with tiles of 1.
    pub fn dim(&self, axes: Vec<usize>) -> TiledDim {
        let extent = axes.iter().map(|&axis| self.shared[axis].extent).product();
        TiledDim { extent, axes, tile: 1 }
    }

    /// The shared axes that have `role` in one statement, in that statement's order.
    pub fn dim_with_role(&self, statement: usize, role: Role) -> TiledDim {
        let mut axes =
            Vec::from_iter((0..self.shared.len()).filter(|&it| self.roles[it][statement] == role));
        axes.sort_by_key(|&axis| self.shared[axis].axes[statement]);
        self.dim(axes)
    }

    /// The same axes, in runs that can each be counted as one with no division in any index.
    pub fn runs(&self, statement: usize, role: Role) -> Vec<TiledDim> {
        let mut runs: Vec<Vec<usize>> = Vec::new();
        for axis in self.dim_with_role(statement, role).axes {
            match runs.last_mut().filter(|run| self.continues(run[run.len() - 1], axis)) {
                Some(run) => run.push(axis),
                None => runs.push(vec![axis]),
            }
        }
        runs.into_iter().map(|run| self.dim(run)).collect()
    }

    /// Whether, in every input and output, a step along `outer` is a whole turn of `inner`.
    fn continues(&self, outer: usize, inner: usize) -> bool {
        let (outer, inner) = (&self.shared[outer], &self.shared[inner]);
        self.statements.iter().enumerate().all(|(at, profile)| {
            profile.accesses().zip(&self.numbers[at]).all(|(access, &array)| {
                self.arrays[array].place == Place::Temporary
                    || access.continues(outer.axes[at], inner.axes[at], inner.extent)
            })
        })
    }

    /// Dimensions with tiles of 1, from the outermost shared axes that `may_cut` allows inwards, until
    /// `is_enough` says so of those so far. Batch axes come first. An axis stays on its own if it is contiguous, or if
    /// data end its loop.
    pub fn leading_dims(
        &self,
        may_cut: impl Fn(usize) -> bool,
        is_enough: impl Fn(&[TiledDim]) -> bool,
    ) -> Vec<TiledDim> {
        /// With so many, an axis that data cut short stays whole, since many of its tiles would be empty.
        const ENOUGH_TILES: usize = 16;
        let mut order = Vec::from_iter((0..self.shared.len()).filter(|&axis| may_cut(axis)));
        order.sort_by_key(|&axis| (!self.is_batch(axis), Reverse(self.strides[axis])));
        let mut dims: Vec<TiledDim> = Vec::new();
        for axis in order {
            let mut own = self.statements.iter().zip(&self.shared[axis].axes);
            let is_limited = own.any(|(profile, &own)| profile.limited.contains(own));
            if is_enough(&dims) || is_limited && points_in(&dims) >= ENOUGH_TILES {
                break;
            }
            let joins = |last: &mut TiledDim| {
                !is_limited
                    && self.strides[axis] != 1
                    && self.roles[last.axes[0]] == self.roles[axis]
            };
            match dims.pop_if(joins) {
                Some(last) => dims.push(self.dim([last.axes, vec![axis]].concat())),
                None if dims.len() < MOST_DIMS => dims.push(self.dim(vec![axis])),
                None => break,
            }
        }
        dims
    }

    /// The same for axes that no statement folds, joined only where memory runs on from one to the next.
    pub fn leading_runs(&self, is_enough: impl Fn(&[TiledDim]) -> bool) -> Vec<TiledDim> {
        let mut runs = self.runs(0, Role::Kept);
        runs.retain(|run| {
            run.axes.iter().all(|&axis| self.roles[axis].iter().all(|&role| role == Role::Kept))
        });
        runs.sort_by_key(|run| Reverse(self.strides[run.axes[0]]));
        runs.truncate(
            (0..runs.len().min(MOST_DIMS))
                .find(|&count| is_enough(&runs[..count]))
                .unwrap_or(MOST_DIMS),
        );
        runs
    }

    /// Lets each block take several tiles along a folded dimension, so that there are about `blocks` blocks.
    pub fn with_sequence(&self, dims: Vec<TiledDim>, blocks: usize) -> Tiling {
        const POINTS_FOR_A_PARTIAL: usize = 16;
        self.with_partials(dims, blocks, POINTS_FOR_A_PARTIAL)
    }

    /// The same, with at most one element of partial results for so many `points`.
    pub fn with_partials(&self, dims: Vec<TiledDim>, blocks: usize, points: usize) -> Tiling {
        /// More tiles than this in one running sum begin to cost accuracy.
        const LONGEST: usize = 256;
        let folded = dims.iter().enumerate().filter(|(_, dim)| self.is_folded(dim));
        let sequence = folded.max_by_key(|(_, dim)| dim.tiles()).map(|(along, dim)| {
            let others = dims.iter().map(TiledDim::tiles).product::<usize>() / dim.tiles();
            let parts_in =
                |bytes: f64| bytes as usize / size_of::<f32>() / self.folded_elements(dim);
            // Short runs over a square of scores would leave partial results that grow with that square.
            let accurate = dim.tiles().div_ceil(LONGEST).min(parts_in(SPARE_BYTES + self.bytes()));
            let wanted =
                blocks.div_ceil(others).max(accurate).max(dim.tiles().div_ceil(LONGEST_RUN));
            let most = parts_in(self.room_for_partials())
                .min(self.points() / points / self.folded_elements(dim));
            (along, dim.tiles().div_ceil(wanted.min(most).max(1)))
        });
        Tiling { dims, sequence: sequence.filter(|&(_, each)| each > 1), is_joined: false }
    }
}
