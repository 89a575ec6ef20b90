//! Which executions of which instructions the selection means.

use coverage_db::TableKey;
use guest::linux::{Observer, ObserverError};
use reports::SelectedCode;
use rustc_hash::FxHashMap;
use tracer::{CodeLabel, PAGE_SIZE};

pub(super) struct Scope(pub(super) Vec<SelectedCode>);

impl Scope {
    pub(super) fn executions(&self) -> u64 {
        self.0.iter().flat_map(|code| &code.rows).map(|row| row.count).sum()
    }

    pub(super) fn hash(&self, hasher: &mut blake3::Hasher) {
        for code in self.0.iter().filter(|code| !code.rows.is_empty()) {
            let tables = code
                .tables
                .iter()
                .map(|it| (it.space.0, it.phase.0, it.context == coverage_db::Context::Task));
            crate::campaign::hash_data(hasher, &(&code.module.name, tables.collect::<Vec<_>>()));
            for row in &code.rows {
                hasher.update(&row.address.to_le_bytes()).update(&row.count.to_le_bytes());
            }
        }
    }
}

/// A scope in the labels of one rehearsal.
pub(super) struct Filter<'a> {
    scope: &'a Scope,
    /// The selected parts of each page, with whether an instruction at each offset is.
    pages: FxHashMap<CodeLabel, Vec<(&'a SelectedCode, Vec<bool>)>>,
}

impl<'a> Filter<'a> {
    pub(super) fn new(scope: &'a Scope) -> Self {
        Self { scope, pages: FxHashMap::default() }
    }

    /// Returns the test for an offset in that page, unless none would pass it.
    pub(super) fn page(
        &mut self,
        table: TableKey,
        label: CodeLabel,
        observer: &mut Observer,
    ) -> Result<Option<impl Fn(u16) -> bool + use<'_, 'a>>, ObserverError> {
        if !self.pages.contains_key(&label) {
            self.pages.insert(label, self.parts_of(label, observer)?);
        }
        let parts = self.pages[&label].iter().filter(move |(code, _)| code.tables.contains(&table));
        let has_any = parts.clone().next().is_some();
        Ok(has_any.then_some(move |offset| parts.clone().any(|(_, offsets)| offsets[usize::from(offset)])))
    }

    fn parts_of(
        &self,
        label: CodeLabel,
        observer: &mut Observer,
    ) -> Result<Vec<(&'a SelectedCode, Vec<bool>)>, ObserverError> {
        let parts = observer.locate_label(label)?;
        let ends = parts.iter().skip(1).map(|&(start, _)| start).chain([PAGE_SIZE]);
        let mut selected = Vec::new();
        for ((start, part), end) in parts.iter().zip(ends) {
            let Some(code) = self.scope.0.iter().find(|code| code.module.is_same_code(&part.module)) else {
                continue;
            };
            let has_section =
                |number: u16| code.module.sections.get(usize::from(number)) == part.section.as_ref();
            let is_selected = |offset: u64| {
                let address = part.address.wrapping_add(offset.wrapping_sub(*start));
                let sections =
                    (0..).take(code.module.sections.len().max(1)).filter(|&number| has_section(number));
                (*start..end).contains(&offset)
                    && sections.into_iter().any(|section| {
                        code.rows
                            .binary_search_by_key(&(section, address), |row| (row.section, row.address))
                            .is_ok()
                    })
            };
            let offsets: Vec<_> = (0..PAGE_SIZE).map(is_selected).collect();
            if offsets.contains(&true) {
                selected.push((code, offsets));
            }
        }
        Ok(selected)
    }
}
