//! The kinds of plan that have a plainer twin, so that a GPU on which one is wrong can do without it.

use std::ops::BitOr;

/// Each may rest on those before it, and displaces none after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    AsyncCopies,
    WarpProducts,
    GroupProducts,
    WarpSweeps,
    GroupSweeps,
    Library,
    LibraryBias,
    SharedLaunches,
    Replay,
}

impl Feature {
    /// With their names in messages and in `OPTASK_AVOID`.
    const ALL: [(Self, &str); 9] = [
        (Self::AsyncCopies, "cp.async"),
        (Self::WarpProducts, "mma-products"),
        (Self::GroupProducts, "wgmma-products"),
        (Self::WarpSweeps, "mma-sweeps"),
        (Self::GroupSweeps, "wgmma-sweeps"),
        (Self::Library, "cublas"),
        (Self::LibraryBias, "cublas-bias"),
        (Self::SharedLaunches, "shared-launches"),
        (Self::Replay, "graphs"),
    ];

    /// Whether it is a way to send launches, which no kernel knows of.
    pub fn only_sends(self) -> bool {
        self >= Self::SharedLaunches
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features(u16);

impl Features {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self((1 << Feature::ALL.len()) - 1);

    pub fn contains(self, feature: Feature) -> bool {
        self.0 >> feature as u16 & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.into_iter().map(|(feature, _)| feature).filter(move |&it| self.contains(it))
    }
}

impl From<Feature> for Features {
    fn from(feature: Feature) -> Self {
        Self(1 << feature as u16)
    }
}

impl BitOr for Features {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        features.into_iter().map(Self::from).fold(Self::NONE, BitOr::bitor)
    }
}
