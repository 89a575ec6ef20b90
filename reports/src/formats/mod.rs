//! Files for other tools. Cobertura and JSON hold source lines; drcov and callgrind hold instructions.

pub mod callgrind;
pub mod cobertura;
pub mod drcov;
pub mod json;
