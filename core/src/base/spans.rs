//! What the host knows about the integers in a buffer that it cannot look at without waiting.

use super::DType;

/// The least and the greatest of some integers, for the negative ones and for the others. So a marker such as -100
/// leaves the bounds of the true ids tight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spans([Option<[i64; 2]>; 2]);

impl Spans {
    /// Also takes in all from `min` to `max`.
    pub fn with(mut self, [min, max]: [i64; 2]) -> Self {
        let parts = [[min, max.min(-1)], [min.max(0), max]];
        for (span, [min, max]) in self.0.iter_mut().zip(parts).filter(|(_, it)| it[0] <= it[1]) {
            *span = Some(span.map_or([min, max], |own| [own[0].min(min), own[1].max(max)]));
        }
        self
    }

    /// Also takes in the elements in `bytes`, if they are integers.
    pub fn with_elements(self, dtype: DType, bytes: &[u8]) -> Option<Self> {
        match dtype {
            DType::U8 => Some(self.with_all(bytes, |it| u8::from_ne_bytes(it).into())),
            DType::I8 => Some(self.with_all(bytes, |it| i8::from_ne_bytes(it).into())),
            DType::I32 => Some(self.with_all(bytes, |it| i32::from_ne_bytes(it).into())),
            DType::I64 => Some(self.with_all(bytes, i64::from_ne_bytes)),
            DType::Bool | DType::F16 | DType::BF16 | DType::F32 | DType::F64 => None,
        }
    }

    fn with_all<const N: usize>(self, bytes: &[u8], read: impl Fn([u8; N]) -> i64) -> Self {
        let mut ends = [[i64::MAX, i64::MIN]; 2];
        for &element in bytes.as_chunks().0 {
            let value = read(element);
            let [min, max] = &mut ends[usize::from(value >= 0)];
            (*min, *max) = (value.min(*min), value.max(*max));
        }
        ends.into_iter().fold(self, Self::with)
    }

    pub fn iter(self) -> impl Iterator<Item = [i64; 2]> {
        self.0.into_iter().flatten()
    }
}
