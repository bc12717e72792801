//! The sequences of a cache, each by itself: their lengths, and how they are cut back and reordered.
//!
//! All end at the same column, so the next positions of all are one window, which is written in place.

use super::{KeyValueCache, room_for};
use crate::__private::expect_no_deeper_than;
use crate::Error;
use crate::prelude::*;

/// The columns before each sequence. It is 0 for some, and not for all.
#[derive(Clone, Debug)]
pub(super) struct Padding {
    columns: Vec<usize>,
    pub tensor: Tensor,
}

/// Takes each sequence from a row of `x`, and moves it along the columns. Zeros come before it.
#[op_task(require(S >= 1 && R >= 1), forward {
    y[b, h, j, d] = if j < padding[b] { 0.0 } else {
        x[clamp(rows[b], 0, R - 1), h, clamp(j + shifts[b], 0, S - 1), d]
    };
})]
struct MovedRows {
    #[input([R, H, S, D])]
    x: Tensor,
    #[input([B], i64)]
    rows: Tensor,
    #[input([B], i64)]
    shifts: Tensor,
    #[input([B], i64)]
    padding: Tensor,
    #[output([B, H, room, D])]
    y: Tensor,
    #[arg]
    room: usize,
}

impl KeyValueCache {
    /// How many positions each sequence has. There are none before the first append.
    pub fn lengths(&self) -> Vec<usize> {
        let batch = self.stored.as_ref().map_or(0, |[keys, _]| keys.shape()[0]);
        (0..batch).map(|row| self.length - self.padding_of(row)).collect()
    }

    /// The numbers of the next `count` positions, as [`Rope`](crate::ops::Rope) or a table of positions takes
    /// them: `[batch, count]`, or `[1, count]` while all sequences have the same length.
    #[track_caller]
    pub fn next_positions(&self, count: usize) -> Result<Tensor> {
        let lengths = if self.is_ragged() { self.lengths() } else { vec![self.length] };
        let numbers =
            lengths.iter().flat_map(|&length| (0..count).map(move |at| (length + at) as i64));
        self.upload(numbers)?.reshape(&[lengths.len(), count])
    }

    /// Forgets all but the first `length` positions of each sequence.
    #[track_caller]
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        self.truncate_each(&vec![length; self.lengths().len()])
    }

    /// The same with a length for each sequence. After a batch of prompts that are padded at their ends, this
    /// drops the padding, and each goes on from its own end.
    #[track_caller]
    pub fn truncate_each(&mut self, lengths: &[usize]) -> Result<()> {
        let held = self.lengths();
        if lengths.len() != held.len() {
            let (given, batch) = (lengths.len(), held.len());
            let message = format!("it holds {batch} sequences, but {given} lengths were given");
            return Err(Error::invalid("KeyValueCache", message));
        }
        let kept = held.iter().zip(lengths).map(|(&held, &most)| held.min(most));
        self.keep(&Vec::from_iter(kept.enumerate()))
    }

    /// Makes sequence `b` a copy of what sequence `rows[b]` was. They may repeat, as the beams of a search do, and
    /// those that have ended may be left out.
    #[track_caller]
    pub fn reorder(&mut self, rows: &[usize]) -> Result<()> {
        let held = self.lengths();
        if let Some(row) = rows.iter().find(|&&row| row >= held.len()) {
            let message = format!("it holds {} sequences, and has no number {row}", held.len());
            return Err(Error::invalid("KeyValueCache", message));
        }
        self.keep(&Vec::from_iter(rows.iter().map(|&row| (row, held[row]))))
    }

    pub(in crate::nn) fn is_ragged(&self) -> bool {
        self.padding.is_some()
    }

    fn padding_of(&self, row: usize) -> usize {
        self.padding.as_ref().map_or(0, |padding| padding.columns[row])
    }

    #[track_caller]
    fn upload(&self, numbers: impl Iterator<Item = i64>) -> Result<Tensor> {
        let numbers = Vec::from_iter(numbers);
        let device =
            self.stored.as_ref().map_or_else(Device::current, |[keys, _]| Ok(keys.device()));
        device?.scope(|| Tensor::from_slice(&numbers, &[numbers.len()]))
    }

    /// Holds only these sequences from now on, each given as its row and how many of its positions stay.
    #[track_caller]
    fn keep(&mut self, kept: &[(usize, usize)]) -> Result<()> {
        expect_no_deeper_than(self.loops, "KeyValueCache")?;
        let Some([keys, values]) = &self.stored else { return Ok(()) };
        let length = kept.iter().map(|&(_, length)| length).max().unwrap_or(0);
        let columns = Vec::from_iter(kept.iter().map(|&(_, own)| length - own));
        let rows = kept.iter().map(|&(row, _)| row);
        let shifts =
            rows.clone().zip(&columns).map(|(row, &new)| self.padding_of(row) as i64 - new as i64);
        let tensor = self.upload(columns.iter().map(|&count| count as i64))?;
        // The room follows from the length, so that the bits of a result do not depend on what came before.
        let (batch, room) = (keys.shape()[0], keys.shape()[2].min(room_for(length)));
        let stays = rows.clone().eq(0..batch) && shifts.clone().all(|shift| shift == 0);
        if !stays || room < keys.shape()[2] {
            let (rows, shifts) = (self.upload(rows.map(|row| row as i64))?, self.upload(shifts)?);
            let moved = |x: &Tensor| {
                if x.elements() == 0 {
                    return x.slice(2, 0..room)?.index_select(0, &rows);
                }
                let moved = MovedRows::new(x, &rows, &shifts, &tensor, room).apply()?;
                // An update is kept by the program that first computes it.
                moved.zeros_like()?.update_at(2, 0, &moved)
            };
            self.stored = Some([moved(keys)?, moved(values)?]);
        }
        self.length = length;
        self.padding =
            columns.iter().any(|&count| count > 0).then_some(Padding { columns, tensor });
        Ok(())
    }
}
