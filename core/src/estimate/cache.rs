//! Tells what one block finds in the caches, of the memory that it has read before.

use rustc_hash::FxHashMap;

pub const SECTOR: i64 = 32;
pub const LINE: i64 = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    Near,
    /// The block has not read it, or only the second cache still has it.
    Beyond,
    /// The block has written it, and the second cache still has it.
    Own,
    /// Both caches have lost it.
    Evicted,
}

/// A bit for each sector: in the first cache, in the second, used at any time, and written.
struct Line {
    near: u8,
    far: u8,
    ever: u8,
    written: u8,
    used: f64,
}

/// Warps run side by side, so the age of a line is the number that the warp itself has fetched since.
pub struct Cache {
    /// By parameter and position.
    lines: FxHashMap<(usize, i64), Line>,
    now: f64,
    /// The lines that the first and the second cache have for each warp.
    room: [f64; 2],
}

impl Cache {
    pub fn new(bytes_for_a_warp: [f64; 2]) -> Self {
        Self {
            lines: FxHashMap::default(),
            now: 0.0,
            room: bytes_for_a_warp.map(|it| it / LINE as f64),
        }
    }

    pub fn next_warp(&mut self) {
        self.now = 0.0;
    }

    /// The lines that the warp has fetched.
    pub fn fetched(&self) -> f64 {
        self.now
    }

    /// Ages all lines by so many that were fetched in trips which were not followed.
    pub fn skip(&mut self, lines: f64) {
        self.now += lines;
    }

    /// A write goes through to the second cache.
    pub fn touch(&mut self, parameter: usize, sector: i64, is_write: bool) -> Found {
        const SECTORS: i64 = LINE / SECTOR;
        let (line, bit) = (sector.div_euclid(SECTORS), 1 << sector.rem_euclid(SECTORS));
        let line = self.lines.entry((parameter, line)).or_insert(Line {
            near: 0,
            far: 0,
            ever: 0,
            written: 0,
            used: f64::INFINITY,
        });
        let age = (self.now - line.used).abs();
        if age > self.room[0] {
            (line.near, self.now) = (0, self.now + 1.0);
        }
        if age > self.room[1] {
            line.far = 0;
        }
        let found = match (line.near & bit, line.far & bit, line.ever & bit) {
            (1.., ..) => Found::Near,
            (0, 0, 1..) => Found::Evicted,
            (0, 1.., _) if line.written & bit != 0 => Found::Own,
            _ => Found::Beyond,
        };
        (line.far, line.ever, line.used) = (line.far | bit, line.ever | bit, self.now);
        *if is_write { &mut line.written } else { &mut line.near } |= bit;
        found
    }
}
