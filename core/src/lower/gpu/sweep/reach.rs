//! Which tiles and chunks a mask leaves. A block's *reach* is the range of tiles that it goes through.

use super::place::{Place, Point, REACH, TILE_NUMBER, bind, bind_all};
use crate::base::{BinaryOp, DType};
use crate::index::{Expr, Exprs, Node};
use crate::lower::writer::Writer;
use crate::plan::gpu::sweep::shape::count;
use crate::plan::region::Region;

impl Place<'_> {
    /// The box of some rows of the band and some columns of the tile, each a first one and a count.
    fn region(self, exprs: &mut Exprs, spans: [(Expr, usize); 2]) -> Region {
        let [rows, columns] =
            spans.map(|(first, count)| [first, exprs.linear(&[(first, 1)], count as i64 - 1)]);
        let rows = rows.map(|within| {
            let row = self.row_of_band(exprs, within);
            self.clamped(exprs, row)
        });
        let columns = columns.map(|within| self.column_of_tile(exprs, within));
        Region::default().span(&self.pass.rows, rows).span(&self.pass.columns, columns)
    }

    /// A mask may read data, such as a length.
    fn may_hold(self, exprs: &mut Exprs, region: &Region, condition: Expr) -> Expr {
        let anywhere = region.may_hold(exprs, condition);
        Point::anywhere(self.pass).of(exprs, anywhere)
    }

    /// The team's rows in the current chunk.
    fn chunk_region(self, exprs: &mut Exprs) -> Region {
        let rows = (self.team_strip(exprs), self.shape.team_rows());
        let columns = (self.chunk(exprs), self.shape.chunk_columns());
        self.region(exprs, [rows, columns])
    }

    /// The conditions under which the mask may leave some of the current tile.
    fn tile_conditions(self, exprs: &mut Exprs) -> Vec<Expr> {
        let Some(mask) = &self.pass.mask else { return Vec::new() };
        let zero = exprs.int(0);
        let region =
            self.region(exprs, [(zero, self.shape.block_rows()), (zero, self.shape.tile())]);
        let is_live = self.may_hold(exprs, &region, mask.live);
        exprs.conjuncts(is_live)
    }

    /// The slope and the rest of a `condition` that is `0 <= slope * tile + rest` in all of the sweep.
    fn as_bound(self, exprs: &mut Exprs, condition: Expr) -> Option<(i64, Expr)> {
        let Node::Binary(BinaryOp::Le, zero, slack) = *exprs.node(condition) else { return None };
        let tile = self.tile(exprs);
        let (_, slope) = exprs.as_sum(slack).terms.into_iter().find(|it| it.0 == tile)?;
        let rest = exprs.linear(&[(slack, 1), (tile, -slope)], 0);
        let vars = exprs.vars(rest);
        let is_fixed = !vars.contains(TILE_NUMBER) && !vars.meets(self.pass.swept());
        (exprs.as_int(zero) == Some(0) && exprs.bounds(slack).is_exact() && is_fixed)
            .then_some((slope, rest))
    }

    /// Each tile has one band that multiplies it whatever the mask says, so that a value in it which is
    /// not finite shows in some result. Under a causal mask that band needs the tile anyway.
    fn is_witness(self, exprs: &mut Exprs) -> Expr {
        let (tile, band) = (self.tile(exprs), self.band(exprs));
        let (tiles, bands) = (self.shape.tiles(exprs, self.pass), self.bands(exprs));
        // This is `tile * bands / tiles == band`, with no division.
        let (scaled, first) = (exprs.mul(tile, bands), exprs.mul(band, tiles));
        let past = exprs.sub(scaled, first);
        exprs.in_range(past, tiles)
    }

    /// Binds the reach: the tiles within the mask's bounds, those that the band witnesses, and any between.
    pub fn find_reach(self, writer: &mut Writer) {
        let exprs = &mut writer.exprs;
        let (zero, tiles) = (exprs.int(0), self.shape.tiles(exprs, self.pass));
        let (mut first, mut end) = (zero, tiles);
        for (slope, rest) in self.bounds(exprs) {
            let whole = exprs.quotient(rest, slope.abs());
            if slope > 0 {
                let least = exprs.linear(&[(whole, -1)], 0);
                first = exprs.binary(BinaryOp::Max, first, least);
            } else {
                let past = exprs.linear(&[(whole, 1)], 1);
                end = exprs.binary(BinaryOp::Min, end, past);
            }
        }
        let (band, bands) = (self.band(exprs), self.bands(exprs));
        let [from, to] = [0, 1].map(|more| {
            let band = exprs.linear(&[(band, 1)], more);
            let scaled = exprs.mul(band, tiles);
            exprs.parts(scaled, bands)
        });
        let (first, end) =
            (exprs.binary(BinaryOp::Min, first, from), exprs.binary(BinaryOp::Max, end, to));
        let count = exprs.sub(end, first);
        for (position, value) in REACH.into_iter().zip([first, count]) {
            // Clamping changes nothing, but keeps them to 32 bits.
            let value = writer.exprs.binary(BinaryOp::Max, value, zero);
            let value = writer.exprs.binary(BinaryOp::Min, value, tiles);
            let value = writer.value_as(DType::I32, value);
            writer.bind(position, value);
        }
    }

    fn bounds(self, exprs: &mut Exprs) -> Vec<(i64, Expr)> {
        let conditions = self.tile_conditions(exprs).into_iter();
        conditions.filter_map(|condition| self.as_bound(exprs, condition)).collect()
    }

    /// The first tile in reach, and how many there are.
    fn reach(self, exprs: &mut Exprs) -> [Expr; 2] {
        let tiles = self.shape.tiles(exprs, self.pass);
        if self.bounds(exprs).is_empty() {
            return [exprs.int(0), tiles];
        }
        let extent = exprs.linear(&[(tiles, 1)], 1);
        REACH.map(|position| exprs.var(position, extent))
    }

    /// The tiles that the blocks of a band go through, over all outer axes.
    pub fn steps(self, exprs: &mut Exprs) -> Expr {
        let (rounds, [_, tiles]) = (count(exprs, &self.pass.outer), self.reach(exprs));
        exprs.mul(rounds, tiles)
    }

    /// Binds the variables of one of those steps.
    pub fn enter_step(self, writer: &mut Writer, step: Expr) {
        let (exprs, outer) = (&mut writer.exprs, &self.pass.outer);
        let ([first, tiles], one) = (self.reach(exprs), exprs.int(1));
        let tiles = exprs.binary(BinaryOp::Max, tiles, one);
        let (round, within) = match outer.is_empty() {
            true => (exprs.int(0), step),
            false => (exprs.div(step, tiles), exprs.binary(BinaryOp::Rem, step, tiles)),
        };
        let digits = exprs.unflatten(round, &Vec::from_iter(outer.iter().map(|axis| axis.len)));
        let tile = exprs.add(first, within);
        bind_all(writer, outer, &digits);
        bind(writer, TILE_NUMBER, tile);
    }

    /// Whether the block has work in the current tile, which is in its reach.
    pub fn tile_is_due(self, exprs: &mut Exprs) -> Expr {
        let mut conditions = self.tile_conditions(exprs);
        conditions.retain(|&condition| self.as_bound(exprs, condition).is_none());
        let (is_live, is_witness) = (exprs.all(conditions), self.is_witness(exprs));
        exprs.or(is_live, is_witness)
    }

    /// Whether the team has work in the current chunk.
    pub fn chunk_is_due(self, exprs: &mut Exprs) -> Expr {
        let Some(mask) = &self.pass.mask else { return exprs.bool(true) };
        let last = self.shape.warps() / self.shape.team() - 1;
        let busiest = if self.sees_more_in_later_rows(exprs) { last } else { 0 };
        let (team, busiest) = (self.team(exprs), exprs.int(busiest as i64));
        let conditions = [exprs.equal(team, busiest), self.is_witness(exprs)];
        let (is_witness, region) = (exprs.all(conditions), self.chunk_region(exprs));
        let is_live = self.may_hold(exprs, &region, mask.live);
        exprs.or(is_live, is_witness)
    }

    /// Whether all columns of the team's chunk exist, and the mask hides none of it.
    pub fn chunk_is_whole(self, exprs: &mut Exprs) -> Expr {
        let chunk = self.chunk(exprs);
        let last = exprs.linear(&[(chunk, 1)], self.shape.chunk_columns() as i64 - 1);
        let (last, region) = (self.column_of_tile(exprs, last), self.chunk_region(exprs));
        let mut conditions = vec![exprs.less(last, self.pass.columns.len)];
        for part in self.pass.mask.as_ref().map_or(Vec::new(), |mask| exprs.conjuncts(mask.live)) {
            let fails = exprs.not(part);
            let may_fail = self.may_hold(exprs, &region, fails);
            conditions.push(exprs.not(may_fail));
        }
        exprs.all(conditions)
    }
}
