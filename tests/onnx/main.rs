//! ONNX models. The tests that compare with ONNX's own cases, ONNX Runtime and PyTorch need `scripts/peers`.

mod cases;
mod commands;
mod fuzz;
mod graphs;
mod messages;
mod nodes;
mod peers;
mod refusals;
mod training;
