//! The usual loops cost in proportion to their work.
