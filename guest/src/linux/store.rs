//! The recorder's side of a run: its modules, and the writer that takes the tables.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coverage_db::{
    AddressSpace, ContentHash, Error, Module, ModuleId, ModuleKind, PhaseId, RunInfo, RunNumber, RunWriter,
    SpaceId, TableKey,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use symbols::{ElfLayout, FileBytes};
use tracer::Harvest;

use super::bare::BareCode;
use super::label::{Place, SourceId};
use super::location::Location;
use super::recent_pages::RecentPages;
use super::rows::{Code, FetchFaults, FileCode, KERNEL, ModuleCode, PlacedSection};
use super::structures::Vdso;
use crate::kernels::Kernel;

pub(super) struct Store {
    writer: RunWriter,
    /// By [`ModuleId`].
    modules: Vec<Description>,
    by_content: FxHashMap<(ModuleKind, ContentHash), (ModuleId, Option<FileBytes>)>,
    code: Code,
    recent: RecentPages,
    copied_bytes: u64,
}

/// A [`Module`] in a form that any serde format can hold.
#[derive(Clone, Serialize, Deserialize)]
struct Description {
    kind: ModuleKind,
    name: String,
    paths: Vec<OsString>,
    build_id: Option<String>,
    content: Option<ContentHash>,
    sections: Vec<String>,
}

impl Description {
    fn new(kind: ModuleKind, name: &str, layout: Option<&ElfLayout>) -> Self {
        let build_id = layout.and_then(|layout| layout.build_id.as_ref());
        let build_id = build_id.map(|id| id.iter().map(|byte| format!("{byte:02x}")).collect());
        Self { kind, name: name.to_owned(), paths: Vec::new(), build_id, content: None, sections: Vec::new() }
    }

    fn into_module(self) -> Module {
        let Self { kind, name, paths, build_id, content, sections } = self;
        Module {
            kind,
            name,
            paths: paths.into_iter().map(PathBuf::from).collect(),
            build_id,
            content,
            sections,
        }
    }
}

/// Files are left out: their pages are named anew after a restore, which finds their modules again.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedStore {
    run: Vec<u8>,
    modules: Vec<Description>,
    kernel_modules: FxHashMap<SourceId, ModuleCode>,
    kernel_slide: u64,
}

impl Store {
    pub(super) fn new(writer: RunWriter, kernel: FileBytes, layout: ElfLayout) -> Self {
        // In the order of their ids in `rows`.
        let modules = vec![
            Description::new(ModuleKind::Anon, "[anon]", None),
            Description::new(ModuleKind::KernelAnon, "[kernel-anon]", None),
            Description::new(ModuleKind::Kernel, "[kernel]", Some(&layout)),
            Description::new(ModuleKind::KernelAnon, "[decompressor]", None),
        ];
        let (by_content, recent) = Default::default();
        Self { writer, modules, by_content, code: Code::new(kernel, layout), recent, copied_bytes: 0 }
    }

    pub(super) fn limit_reached(&self) -> Option<&'static str> {
        self.writer.limit_reached().or((self.copied_bytes > 64 << 30).then_some("64 GiB of executed files"))
    }

    pub(super) fn set_kernel_slide(&mut self, slide: u64) {
        self.code.kernel_slide = slide;
    }

    /// No package has it, so the run keeps a copy, as of a program.
    pub(super) fn keep_bare_kernel(&mut self, kernel: &Kernel, code: BareCode) -> Result<(), Error> {
        let module = &mut self.modules[KERNEL.0 as usize];
        module.content = Some(self.writer.keep(kernel.image().elf())?);
        (module.paths, self.code.bare) = (vec![kernel.path().into()], Some(code));
        Ok(())
    }

    pub(super) fn put_phase(&mut self, id: PhaseId, name: &str) {
        self.writer.put_phase(id, name);
    }

    pub(super) fn put_space(&mut self, id: SpaceId, space: &AddressSpace) -> Result<(), Error> {
        self.writer.put_space(id, space)
    }

    pub(super) fn put_table(
        &mut self,
        key: TableKey,
        counts: &Harvest,
        faults: FetchFaults,
    ) -> Result<(), Error> {
        self.writer.write_table(key, |table| self.code.write(table, counts, faults, &mut self.recent))
    }

    /// `content` is `None` if the file could not be read whole, and `layout` if it is no ELF file.
    pub(super) fn add_file(
        &mut self,
        source: SourceId,
        path: &Path,
        content: Option<Vec<u8>>,
        layout: Option<Arc<ElfLayout>>,
    ) -> Result<(), Error> {
        let description = Description::new(ModuleKind::File, &path.to_string_lossy(), layout.as_deref());
        let (module, content) = match content {
            Some(content) => self.keep(description, content)?,
            None => (self.add_module(description), None),
        };
        self.code.files.insert(source, FileCode { module, content, layout });
        Ok(())
    }

    pub(super) fn add_path(&mut self, source: SourceId, path: PathBuf) {
        if let Some(file) = self.code.files.get(&source) {
            let (paths, path) = (&mut self.modules[file.module.0 as usize].paths, path.into());
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
    }

    /// The copy is the image's, from before the kernel patched it.
    pub(super) fn add_vdso(&mut self, source: SourceId, vdso: Vdso) -> Result<(), Error> {
        let bytes = self.code.kernel_bytes(vdso.address);
        let content = usize::try_from(vdso.size).ok().and_then(|size| bytes.get(..size)).map(<[u8]>::to_vec);
        let layout = content.as_ref().and_then(|content| ElfLayout::parse(content).ok());
        let description = Description::new(ModuleKind::Vdso, "[vdso]", layout.as_ref());
        let (module, content) = match content {
            Some(content) => self.keep(description, content)?,
            None => (self.add_module(description), None),
        };
        self.code.files.insert(source, FileCode { module, content, layout: layout.map(Arc::new) });
        Ok(())
    }

    pub(super) fn add_kernel_module(
        &mut self,
        source: SourceId,
        name: &str,
        content: Vec<u8>,
        layout: &ElfLayout,
        sections: Vec<PlacedSection>,
    ) -> Result<(), Error> {
        let code = layout.sections.iter().filter(|section| section.is_executable);
        let description = Description {
            sections: code.map(|section| section.name.clone()).collect(),
            ..Description::new(ModuleKind::KernelModule, &format!("[{name}.ko]"), Some(layout))
        };
        let (module, _) = self.keep(description, content)?;
        self.code.kernel_modules.insert(source, ModuleCode { module, sections });
        Ok(())
    }

    fn add_module(&mut self, description: Description) -> ModuleId {
        let id = u32::try_from(self.modules.len()).expect("there are fewer modules than sources");
        self.modules.push(description);
        ModuleId(id)
    }

    /// The one module with this content, and the content mapped from its copy, so that only the
    /// pages that ran take memory.
    fn keep(
        &mut self,
        description: Description,
        content: Vec<u8>,
    ) -> Result<(ModuleId, Option<FileBytes>), Error> {
        let hash = self.writer.keep(&content)?;
        let key = (description.kind, hash);
        let (module, copy) = match self.by_content.remove(&key) {
            Some(known) => known,
            None => {
                self.copied_bytes += content.len() as u64;
                (self.add_module(Description { content: Some(hash), ..description }), None)
            }
        };
        let copy = copy.or_else(|| FileBytes::map(&self.writer.kept_path(hash)).ok());
        let copy = Some(copy.unwrap_or_else(|| FileBytes::new(content)));
        self.by_content.insert(key, (module, copy.clone()));
        Ok((module, copy))
    }

    fn describe_modules(&mut self) {
        for (id, description) in (0..).map(ModuleId).zip(self.modules.iter().cloned()) {
            self.writer.put_module(id, description.into_module());
        }
    }

    /// Also returns the offset at which that section or module ends in the page.
    pub(super) fn locate(&self, page: Place, offset: u64) -> (Location, u64) {
        let (module, section, address, end) =
            self.code.locate(page, offset.try_into().expect("it is in a page"));
        let module = self.modules[module.0 as usize].clone().into_module();
        (Location { section: module.sections.get(usize::from(section)).cloned(), module, address }, end)
    }

    pub(super) fn save(&mut self) -> Result<SavedStore, Error> {
        self.describe_modules();
        let (modules, kernel_modules) = (self.modules.clone(), self.code.kernel_modules.clone());
        Ok(SavedStore {
            run: self.writer.save()?,
            modules,
            kernel_modules,
            kernel_slide: self.code.kernel_slide,
        })
    }

    pub(super) fn restore(&mut self, saved: SavedStore) -> Result<(), Error> {
        self.writer.restore(&saved.run)?;
        self.by_content = ((0..).map(ModuleId).zip(&saved.modules))
            .filter_map(|(id, module)| Some(((module.kind, module.content?), (id, None))))
            .collect();
        (self.modules, self.code.kernel_modules) = (saved.modules, saved.kernel_modules);
        self.code.kernel_slide = saved.kernel_slide;
        Ok(())
    }

    pub(super) fn finish(mut self, info: &RunInfo) -> Result<RunNumber, Error> {
        self.describe_modules();
        self.writer.finish(info)
    }
}
