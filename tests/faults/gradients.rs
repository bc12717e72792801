//! Gradients are whole, or the call is an error.
