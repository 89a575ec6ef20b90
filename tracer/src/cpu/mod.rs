//! The CPU's architectural state.

pub(crate) mod allow_list;
pub(crate) mod cpuid;
pub(crate) mod exception;
pub(crate) mod fpu;
pub(crate) mod gates;
mod model;
pub(crate) mod registers;
pub(crate) mod segments;
pub(crate) mod system;
pub(crate) mod topology;

pub use model::CpuModel;

/// A general register, in encoding order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Gpr {
    Rax,
    Rcx,
    Rdx,
    Rbx,
    Rsp,
    Rbp,
    Rsi,
    Rdi,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Ring {
    Kernel,
    User,
}
