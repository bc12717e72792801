//! Everything between the definition of an operator and a running kernel.
