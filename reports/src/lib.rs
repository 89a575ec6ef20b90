//! reports

pub mod coverage;
pub mod lcov;
