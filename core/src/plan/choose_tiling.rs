//! The first choice of a plan, its tiling. Any valid one may be given or drawn, and not only those proposed.
//!
//! A tiling is valid if:
//! - it has at most [`MOST_DIMS`] dimensions, and each shared axis is in at most one;
//! - the axes of a dimension have the same role as each other in every statement;
//! - of the tiled rows of a product only the first may end in a shorter tile, and likewise of its columns,
//!   its batch and its depth;
//! - only a CPU joins blocks, and only around products that are not lone;
//! - its running sums and its memory keep to their limits, or to what the model's favourite needs.

use super::analysis::Analysis;
use super::choices::Chooser;
use super::cost::count::{LONGEST_RUN, count, longest_run};
use super::cost::model::Model;
use super::cost::profile::Kind;
use super::cost::sketch::Sketch;
use super::machine::Machine;
use super::tiling::{MOST_DIMS, TiledDim, Tiling};

/// How many tilings the tuner is told of.
const MOST_OPTIONS: usize = 16;

/// `verify` has the target's own conditions.
pub fn choose_tiling(
    chooser: &mut Chooser<'_>,
    analysis: &Analysis<'_>,
    machine: Machine,
    mut options: Vec<Tiling>,
    verify: impl Fn(&Tiling) -> Result<(), String>,
) -> Tiling {
    let (sketch, names) = (&*analysis.sketch, analysis.kernel.axis_names());
    let is_sound = |tiling: &Tiling| {
        self::verify(tiling, analysis, machine, &names).and_then(|()| verify(tiling))
    };
    debug_assert_eq!(options.iter().find_map(|tiling| is_sound(tiling).err()), None);
    let limits = Limits::of(sketch, machine, &options[0]);
    let verify =
        |tiling: Tiling| is_sound(&tiling).and_then(|()| limits.check(&tiling)).map(|()| tiling);
    // The model may be wrong about its favourites, so the later options are spread over all the rest.
    let (half, mut position) = (MOST_OPTIONS / 2, 0..);
    let spacing = options.len().saturating_sub(half).div_ceil(half).max(1);
    options.retain(|_| position.next().is_some_and(|at| at < half || at % spacing == 0));
    options.retain(|tiling| limits.check(tiling).is_ok());
    let drawn = (0..4 * options.len()).map_while(|_| draw(chooser, sketch));
    options.extend(drawn.filter_map(|tiling| verify(tiling).ok()));
    let parse = |text: &str| verify(parse(text, sketch, &names)?);
    chooser.pick_or_parse("tiles", options, |tiling| tiling.show(&names), parse)
}

/// What a tiling may cost, other than time.
struct Limits<'a> {
    sketch: &'a Sketch,
    model: Model,
    run: f64,
    bytes: f64,
}

impl<'a> Limits<'a> {
    fn of(sketch: &'a Sketch, machine: Machine, favourite: &Tiling) -> Self {
        /// Scratch and partial results may take this much, or so many times the inputs and outputs.
        const BYTES: f64 = (64 << 20) as f64;
        const TIMES: f64 = 8.0;
        let model = Model::of(machine);
        let run = longest_run(sketch, favourite).max(LONGEST_RUN as f64);
        let bytes = memory(&model, sketch, favourite).max(BYTES).max(TIMES * sketch.bytes());
        Self { sketch, model, run, bytes }
    }

    fn check(&self, tiling: &Tiling) -> Result<(), String> {
        let (run, bytes) =
            (longest_run(self.sketch, tiling), memory(&self.model, self.sketch, tiling));
        if run > self.run {
            return Err(format!(
                "one running sum would take {run} parts, and more than {} cost accuracy",
                self.run
            ));
        }
        if bytes > self.bytes {
            let [needed, most] = [bytes, self.bytes].map(|bytes| (bytes / 1e6).ceil());
            return Err(format!(
                "its scratch and partial results would take {needed} MB, and the most is {most} MB"
            ));
        }
        Ok(())
    }
}

fn memory(model: &Model, sketch: &Sketch, tiling: &Tiling) -> f64 {
    let work = count(model, sketch, tiling);
    work.scratch + work.partials
}

/// A tile or a sequence that is longer than its dimension is cut to it, so one text serves many sizes.
fn parse(text: &str, sketch: &Sketch, names: &[String]) -> Result<Tiling, String> {
    let mut tiling = Tiling::default();
    for dim in text.split(',').map(str::trim).filter(|_| text != "none") {
        let (axes, sizes) =
            dim.split_once(':').ok_or("a dimension is written as `i:48` or `b*h:1x4`")?;
        let axis = |name: &str| {
            let position = names.iter().position(|own| own == name.trim());
            position.ok_or_else(|| {
                format!("`{name}` is not among the shared axes, which are [{}]", names.join(", "))
            })
        };
        let axes: Vec<usize> = axes.split('*').map(axis).collect::<Result<_, _>>()?;
        if let Some(twice) = (0..axes.len()).find(|&at| axes[..at].contains(&axes[at])) {
            return Err(format!("`{}` is cut twice", names[axes[twice]]));
        }
        let count = |text: &str| {
            let number = text.trim().parse().ok().filter(|&count: &usize| count > 0);
            number.ok_or_else(|| format!("`{}` is not a positive number", text.trim()))
        };
        let (unjoined, mut dim) = (sizes.strip_suffix("joined"), sketch.dim(axes));
        let sizes = unjoined.unwrap_or(sizes);
        let (tile, each) = sizes.split_once('x').unwrap_or((sizes, "1"));
        dim.tile = count(tile)?.min(dim.extent);
        let each = count(each)?.min(dim.tiles());
        if each > 1 {
            if tiling.sequence.replace((tiling.dims.len(), each)).is_some() {
                return Err("a block takes several tiles along only one dimension".to_owned());
            }
            tiling.is_joined = unjoined.is_some();
        }
        tiling.dims.push(dim);
    }
    Ok(tiling)
}

fn verify(
    tiling: &Tiling,
    Analysis { sketch, kernel, .. }: &Analysis<'_>,
    machine: Machine,
    names: &[String],
) -> Result<(), String> {
    if tiling.dims.len() > MOST_DIMS {
        return Err(format!("there can be at most {MOST_DIMS} dimensions"));
    }
    for (position, dim) in tiling.dims.iter().enumerate() {
        let (earlier, name, roles) =
            (&tiling.dims[..position], &names[dim.axes[0]], sketch.roles(dim.axes[0]));
        for &axis in &dim.axes {
            if earlier.iter().any(|other| other.axes.contains(&axis)) {
                return Err(format!("`{}` is cut twice", names[axis]));
            }
            if sketch.roles(axis) != roles {
                return Err(format!(
                    "`{name}` and `{}` play different parts in some statement",
                    names[axis]
                ));
            }
        }
        let is_alike = |other: &&TiledDim| {
            let pairs = sketch.roles(other.axes[0]).iter().zip(roles);
            other.tile > 1
                && pairs
                    .zip(&sketch.statements)
                    .any(|((a, b), it)| it.kind == Kind::Product && a == b)
        };
        let mut extents = kernel.extents_of(&dim.axes).into_iter();
        let is_even = match extents.any(|extent| kernel.formula.exprs.is_symbolic(extent)) {
            true => dim.tile == 1 || dim.tile == dim.extent,
            false => dim.extent % dim.tile == 0,
        };
        if let Some(other) = earlier.iter().find(is_alike).filter(|_| !is_even) {
            let other = &names[other.axes[0]];
            return Err(format!(
                "a product counts `{other}` and `{name}` as one, so the tile of `{name}` must divide it at every size"
            ));
        }
    }
    let can_join =
        matches!(machine, Machine::Cpu(_)) && sketch.has_product() && sketch.lone_product.is_none();
    match tiling.is_joined && !can_join {
        true => Err("only the blocks of a CPU kernel with several products or sums can be joined"
            .to_owned()),
        false => Ok(()),
    }
}

/// Any tiling at all, if the plan is to be random.
fn draw(chooser: &mut Chooser<'_>, sketch: &Sketch) -> Option<Tiling> {
    let (mut tiling, mut left) = (Tiling::default(), Vec::from_iter(0..sketch.shared.len()));
    for _ in 0..chooser.draw(left.len() + 1)? {
        let mut axes = vec![left.swap_remove(chooser.draw(left.len())?)];
        if chooser.draw(3)? == 0 {
            axes.splice(..0, tiling.dims.pop().into_iter().flat_map(|last| last.axes));
        }
        let dim = sketch.dim(axes);
        let most = dim.extent.min([1, 4, 40, usize::MAX][chooser.draw(4)?]);
        tiling.dims.push(TiledDim { tile: 1 + chooser.draw(most)?, ..dim });
    }
    if let Some(dim) = chooser.draw(tiling.dims.len() + 1)?.checked_sub(1) {
        let each = 1 + chooser.draw(tiling.dims[dim].tiles().min(8))?;
        tiling.sequence = (each > 1).then_some((dim, each));
        tiling.is_joined = each > 1 && chooser.draw(3)? == 0;
    }
    Some(tiling)
}
