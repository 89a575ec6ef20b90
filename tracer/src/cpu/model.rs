//! The CPU that the guest sees.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CpuModel {
    V2,
    V3,
}
