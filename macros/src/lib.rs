//! The procedural macros of optask.
