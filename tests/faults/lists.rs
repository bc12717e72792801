//! Lists of very many tensors.
