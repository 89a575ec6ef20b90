//! Function names as people write them.

use std::borrow::Cow;

/// A C++ or Rust name in source form, Rust's without its hash. Any other is returned as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return name.into();
    }
    // A C++ variable can pass for a Rust name, but a function cannot: its parameters follow the `E`.
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    let cpp = cpp_demangle::Symbol::new(name).ok().and_then(|symbol| symbol.demangle().ok());
    cpp.map_or(name.into(), Cow::Owned)
}
