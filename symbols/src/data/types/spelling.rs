//! Writes a type as a C declaration without a name, as gdb's `whatis` does.

use super::{Kind, MAX_DEPTH, TypeId, Types};

impl Types {
    /// With `count`, an array of so many.
    pub(crate) fn spell(&self, id: TypeId, count: Option<u64>) -> Option<String> {
        let mut fuel = 8 * MAX_DEPTH;
        self.declare(Some(id), &[], count.map_or(String::new(), |count| format!("[{count}]")), &mut fuel)
    }

    /// C declares from the inside out: `inner` is what stands in place of the name so far.
    fn declare(
        &self,
        id: Option<TypeId>,
        qualifiers: &[&str],
        inner: String,
        fuel: &mut usize,
    ) -> Option<String> {
        *fuel = fuel.checked_sub(1)?;
        let around =
            |name: &str| Some([qualifiers, &[name, &inner]].concat().join(" ").trim_end().to_owned());
        let Some(id) = id else { return around("void") };
        let found = self.get(id);
        let name = found.name.as_deref();
        let bound = || if inner.starts_with(['*', '&']) { format!("({inner})") } else { inner.clone() };
        match &found.kind {
            Kind::Number(_) => around(usual_name(name?)),
            Kind::Enum { .. } | Kind::Record { .. } | Kind::Alias(_) | Kind::Unknown => around(name?),
            // Rust's have names.
            Kind::Pointer(_) if name.is_some() => around(name?),
            Kind::Pointer(target) | Kind::Reference(target) => {
                let sign = if matches!(found.kind, Kind::Pointer(_)) { "*" } else { "&" };
                let inner = match qualifiers {
                    [] => format!("{sign}{inner}"),
                    _ => format!("{sign} {} {inner}", qualifiers.join(" ")).trim_end().to_owned(),
                };
                self.declare(*target, &[], inner, fuel)
            }
            Kind::Qualified(word, of) if qualifiers.contains(word) => {
                self.declare(*of, qualifiers, inner, fuel)
            }
            Kind::Qualified(word, of) => {
                let mut qualifiers = [qualifiers, &[word]].concat();
                qualifiers.sort_by_key(|&word| word != "const");
                self.declare(*of, &qualifiers, inner, fuel)
            }
            Kind::Array { element, length } => {
                let length = length.map_or(String::new(), |length| length.to_string());
                self.declare(Some(*element), qualifiers, format!("{}[{length}]", bound()), fuel)
            }
            Kind::Function { result, parameters, takes_more } => {
                let each = parameters.iter().map(|&id| self.declare(Some(id), &[], String::new(), fuel));
                let mut list = each.collect::<Option<Vec<_>>>()?;
                match (list.is_empty(), takes_more) {
                    (true, false) => list.push("void".to_owned()),
                    (false, true) => list.push("...".to_owned()),
                    _ => {}
                }
                self.declare(*result, &[], format!("{}({})", bound(), list.join(", ")), fuel)
            }
        }
    }
}

/// gcc has an order of words of its own.
fn usual_name(name: &str) -> &str {
    match name {
        "short int" => "short",
        "long int" => "long",
        "long long int" => "long long",
        "short unsigned int" => "unsigned short",
        "long unsigned int" => "unsigned long",
        "long long unsigned int" => "unsigned long long",
        "__int128 unsigned" => "unsigned __int128",
        name => name,
    }
}
