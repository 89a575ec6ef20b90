//! Function names as people write them.

use std::borrow::Cow;

/// A C++ or Rust name in source form, Rust's without its hash. Any other is returned as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    if !is_mangled(name) {
        return name.into();
    }
    // A C++ variable can pass for a Rust name, but a function cannot: its parameters follow the `E`.
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    let cpp = cpp_demangle::Symbol::new(name).ok().and_then(|symbol| symbol.demangle().ok());
    cpp.map_or(name.into(), Cow::Owned)
}

pub(crate) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// A function's name as a user typed it.
#[derive(Clone, Copy)]
pub struct NamePattern<'a> {
    typed: &'a str,
    /// A word that the mangled name must hold, so that few need demangling.
    word: &'a str,
}

impl<'a> NamePattern<'a> {
    pub fn new(typed: &'a str) -> Self {
        let last = typed.split(['(', '<']).next().unwrap_or(typed).rsplit("::").next().unwrap_or(typed);
        // Operators and much of `std` have codes instead of their names.
        let is_spelled_out = !typed.contains("std::")
            && !last.starts_with("operator")
            && last.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        Self { typed, word: if is_spelled_out { last } else { "" } }
    }

    pub fn matches(&self, name: &str) -> bool {
        if self.typed.is_empty() || !name.contains(self.word) {
            return false;
        }
        // Compilers name their clones of a function `NAME.isra.0` and the like.
        if name == self.typed || name.split('.').next() == Some(self.typed) && !is_mangled(name) {
            return true;
        }
        if !is_mangled(name) {
            return name.contains('<') && without_arguments(name) == self.typed;
        }
        let full = demangle(name);
        let bare = without_parameters(name).unwrap_or_else(|| full.to_string());
        [&*full, &bare, &without_arguments(&bare)].into_iter().any(|form| self.ends(form))
    }

    /// Whether `form` is the typed name, perhaps after a scope or a return type.
    fn ends(&self, form: &str) -> bool {
        let before = form.strip_suffix(self.typed);
        before.is_some_and(|before| before.is_empty() || before.ends_with("::") || before.ends_with(' '))
    }
}

/// A C++ function's name without its parameters and return type.
fn without_parameters(name: &str) -> Option<String> {
    if rustc_demangle::try_demangle(name).is_ok() {
        return None;
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok()
}

/// Leaves out template arguments, but not the `<Type as Trait>` that a Rust name may begin with.
fn without_arguments(name: &str) -> String {
    let mut kept = String::new();
    let mut depth = 0;
    for letter in name.chars() {
        match letter {
            '<' if depth > 0 || !kept.is_empty() && !kept.trim_end_matches('<').ends_with("operator") => {
                depth += 1
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => kept.push(letter),
            _ => {}
        }
    }
    kept.trim_end_matches("::").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_binutils_print_them() {
        assert_eq!(demangle("_ZN6shapes4areaEdd"), "shapes::area(double, double)");
        assert_eq!(demangle("_Z6largerIiET_S0_S0_"), "int larger<int>(int, int)");
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("_RNvCs1234_7mycrate3run"), "mycrate::run");
        assert_eq!(demangle("_Zebra"), "_Zebra");
    }

    #[test]
    fn a_function_goes_by_each_form_of_its_name() {
        let matches = |typed, name| NamePattern::new(typed).matches(name);
        for typed in ["area", "shapes::area", "shapes::area(double, double)", "_ZN6shapes4areaEdd"] {
            assert!(matches(typed, "_ZN6shapes4areaEdd"), "{typed}");
        }
        for typed in ["larger", "larger<int>", "larger<int>(int, int)", "int larger<int>(int, int)"] {
            assert!(matches(typed, "_Z6largerIiET_S0_S0_"), "{typed}");
        }
        assert!(matches("fmt::write", "_ZN4core3fmt5write17h0123456789abcdefE"));
        assert!(matches("Point::operator<", "_ZN5PointltERKS_"));
        assert!(matches("parse", "parse.isra.0"));
        for typed in ["rea", "shapes", "apes::area", "area(int)", ""] {
            assert!(!matches(typed, "_ZN6shapes4areaEdd"), "{typed}");
        }
        assert!(!matches("larger<long>", "_Z6largerIiET_S0_S0_"));
        assert!(!matches("parse", "parse_all"));
    }
}
