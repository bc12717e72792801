//! Write a tensor operator once, as a formula.
