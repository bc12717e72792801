//! The standard operators and layers at the ends of the range of floats.
