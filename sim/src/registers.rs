//! A warp's registers, and operations on all 32 lanes at once.

pub(crate) const WARP: usize = 32;

/// One bit for each lane of a warp.
pub(crate) type Mask = u32;
pub(crate) type Lanes<T> = [T; WARP];

/// A register is one row of 32-bit lanes, or two (low, then high) when it is 64 bits wide.
/// The bits above a narrower value are undefined. A predicate is 0 or 1.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Register {
    pub row: u32,
    pub wide: bool,
    pub predicate: bool,
}

#[derive(Clone)]
pub(crate) struct Registers {
    rows: Vec<Lanes<u32>>,
}

impl Registers {
    pub fn new(rows: u32) -> Self {
        Self { rows: vec![[0; WARP]; rows as usize] }
    }

    #[inline(always)]
    pub fn read<T: Value>(&self, register: Register) -> Lanes<T> {
        let low = &self.rows[register.row as usize];
        let mut values = [T::default(); WARP];
        if T::WIDE && register.wide {
            let high = &self.rows[register.row as usize + 1];
            for lane in 0..WARP {
                values[lane] = T::from_bits(u64::from(high[lane]) << 32 | u64::from(low[lane]));
            }
        } else {
            for lane in 0..WARP {
                values[lane] = T::from_bits(low[lane].into());
            }
        }
        values
    }

    /// A register wider than the value gets it extended by the value's signedness.
    #[inline(always)]
    pub fn write<T: Value>(&mut self, register: Register, mask: Mask, values: &Lanes<T>) {
        self.write_row(register.row, mask, values, 0);
        if register.wide {
            self.write_row(register.row + 1, mask, values, 32);
        }
    }

    #[inline(always)]
    fn write_row<T: Value>(&mut self, row: u32, mask: Mask, values: &Lanes<T>, shift: u32) {
        let row = &mut self.rows[row as usize];
        for lane in 0..WARP {
            let chosen = u32::from(mask & 1 << lane != 0).wrapping_neg();
            row[lane] = (values[lane].bits() >> shift) as u32 & chosen | row[lane] & !chosen;
        }
    }

    /// The lanes in which a predicate holds.
    pub fn holds(&self, predicate: Register) -> Mask {
        let row = &self.rows[predicate.row as usize];
        (0..WARP).fold(0, |mask, lane| mask | row[lane].wrapping_neg() & 1 << lane)
    }
}

pub(crate) fn lanes_in(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first_lane(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

pub(crate) fn first_lane(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % WARP
}

/// A Rust type that a register's bits can be read as.
pub(crate) trait Value: Copy + Default + 'static {
    const WIDE: bool = size_of::<Self>() == 8;
    fn from_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! values {
    ($($type:ty: |$bits:pat_param| $from:expr, |$value:pat_param| $to:expr;)*) => {$(
        impl Value for $type {
            #[inline(always)]
            fn from_bits($bits: u64) -> Self { $from }
            #[inline(always)]
            fn bits(self) -> u64 { let $value = self; $to }
        }
    )*};
}

values! {
    (): |_| (), |()| 0;
    bool: |bits| bits & 1 != 0, |value| value.into();
    u16: |bits| bits as u16, |value| value.into();
    i16: |bits| bits as i16, |value| value as u64;
    u32: |bits| bits as u32, |value| value.into();
    i32: |bits| bits as i32, |value| value as u64;
    u64: |bits| bits, |value| value;
    i64: |bits| bits as i64, |value| value as u64;
    f64: |bits| f64::from_bits(bits), |value| value.to_bits();
    // The hardware's arithmetic gives this one NaN, whatever went in.
    f32: |bits| f32::from_bits(bits as u32),
        |value| if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() };
}

/// An instruction that touches registers only.
pub(crate) type Compute = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

/// Applies `function` in every lane. It sees idle lanes' garbage too, so it must not panic.
pub(crate) fn ternary<A: Value, B: Value, C: Value, D: Value>(
    [result, a, b, c]: [Register; 4],
    function: impl Fn(A, B, C) -> D + Send + Sync + 'static,
) -> Compute {
    vectorised(
        #[inline(always)]
        move |registers, mask| {
            let (a, b, c) = (registers.read(a), registers.read(b), registers.read(c));
            let mut results = [D::default(); WARP];
            for lane in 0..WARP {
                results[lane] = function(a[lane], b[lane], c[lane]);
            }
            registers.write(result, mask, &results);
        },
    )
}

pub(crate) fn binary<A: Value, B: Value, D: Value>(
    [result, a, b]: [Register; 3],
    function: impl Fn(A, B) -> D + Send + Sync + 'static,
) -> Compute {
    ternary([result, a, b, b], move |a, b, ()| function(a, b))
}

pub(crate) fn unary<A: Value, D: Value>(
    [result, a]: [Register; 2],
    function: impl Fn(A) -> D + Send + Sync + 'static,
) -> Compute {
    ternary([result, a, a, a], move |a, (), ()| function(a))
}

/// One lane's result, from the raw bits of up to four sources.
pub(crate) type LaneFunction = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;

/// The compact form for rare instructions: one shared loop over the active lanes' raw bits.
pub(crate) fn lane_by_lane(
    result: Register,
    sources: &[Register],
    function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
) -> Compute {
    let function: LaneFunction = Box::new(function);
    let sources = sources.to_vec();
    Box::new(move |registers, mask| apply(registers, mask, result, &sources, &function))
}

#[inline(never)]
fn apply(
    registers: &mut Registers,
    mask: Mask,
    result: Register,
    sources: &[Register],
    function: &dyn Fn([u64; 4]) -> u64,
) {
    let mut inputs = [[0_u64; WARP]; 4];
    for (input, source) in inputs.iter_mut().zip(sources) {
        *input = registers.read(*source);
    }
    let mut results = [0; WARP];
    for lane in lanes_in(mask) {
        results[lane] = function(std::array::from_fn(|index| inputs[index][lane]));
    }
    registers.write(result, mask, &results);
}

/// Baseline x86-64 has no fused multiply-add, so `body` is also compiled for newer processors.
#[allow(unsafe_code)]
pub(crate) fn vectorised(body: impl Fn(&mut Registers, Mask) + Send + Sync + 'static) -> Compute {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2(body: &impl Fn(&mut Registers, Mask), registers: &mut Registers, mask: Mask) {
            body(registers, mask);
        }
        // SAFETY: the processor has both features.
        return Box::new(move |registers, mask| unsafe { with_avx2(&body, registers, mask) });
    }
    Box::new(body)
}
