//! `optask export`: its library, its header and its Python package.

mod commands;
mod cuda;
mod from_c;
mod from_python;
mod gallery;
mod library;
mod memory;
mod operators;
mod sizes;
mod sweep;

use optask_gallery as _;
