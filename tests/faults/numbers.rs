//! Formulas at the ends of the range of floats.
