//! Right answers, or clear errors, under stress.

mod differential;
