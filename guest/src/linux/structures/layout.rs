//! Where the fields that we read lie in this kernel. Where kernels differ, the fields that exist decide.

use serde::{Deserialize, Serialize};
use symbols::{Kallsyms, KernelTypes};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::linux) struct Layout {
    pub(super) task: TaskFields,
    pub(super) memory: MemoryFields,
    pub(super) file: FileFields,
    pub(super) cache: CacheFields,
    /// `None` in a kernel that cannot load modules.
    pub(super) module: Option<ModuleFields>,
    /// What KASLR has added to link-time addresses.
    pub(in crate::linux) slide: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TaskFields {
    pub(super) pid: u64,
    pub(super) tgid: u64,
    pub(super) real_parent: u64,
    pub(super) group_leader: u64,
    pub(super) comm: u64,
    pub(super) mm: u64,
    pub(super) signal: u64,
    pub(super) signal_flags: u64,
    pub(super) group_exit_code: u64,
    pub(super) binprm_top: u64,
    pub(super) binprm_argc: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MemoryFields {
    pub(super) pgd: u64,
    pub(super) areas: Areas,
    pub(super) vm_start: u64,
    pub(super) vm_end: u64,
    pub(super) vm_flags: u64,
    pub(super) vm_pgoff: u64,
    pub(super) vm_file: u64,
    pub(super) start_brk: u64,
    pub(super) brk: u64,
    pub(super) start_stack: u64,
    pub(super) vdso: u64,
    pub(super) vdso_image: u64,
    pub(super) vdso_data: u64,
    pub(super) vdso_size: u64,
}

/// How an `mm_struct` holds its `vm_area_struct`s.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Areas {
    MapleTree { root: u64, range: MapleNode, allocation_range: MapleNode },
    List { first: u64, next: u64 },
}

/// The slots follow the pivots directly.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct MapleNode {
    pub(super) pivots: u64,
    pub(super) slots: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FileFields {
    pub(super) f_inode: u64,
    pub(super) f_mount: u64,
    pub(super) f_dentry: u64,
    pub(super) i_mode: u64,
    pub(super) i_ino: u64,
    pub(super) i_generation: u64,
    pub(super) i_nlink: u64,
    pub(super) i_size: u64,
    pub(super) i_sb: u64,
    pub(super) i_mapping: u64,
    pub(super) s_magic: u64,
    pub(super) s_type: u64,
    pub(super) type_name: u64,
    pub(super) d_parent: u64,
    pub(super) d_name: u64,
    pub(super) d_name_length: u64,
    /// Where the `vfsmount` lies in its `mount`.
    pub(super) mnt: u64,
    pub(super) mnt_root: u64,
    pub(super) mnt_parent: u64,
    pub(super) mnt_mountpoint: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CacheFields {
    pub(super) head: u64,
    pub(super) node_shift: u64,
    pub(super) node_slots: u64,
    pub(super) page_flags: u64,
    pub(super) page_index: u64,
    pub(super) page_struct_size: u64,
    pub(super) up_to_date_bit: u32,
    /// The variable that holds the address of the first `struct page`, where that can vary.
    pub(super) vmemmap_base: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ModuleFields {
    pub(super) file: u64,
    pub(super) file_size: u64,
    pub(super) name: u64,
}

impl Layout {
    /// The error names what the kernel lacks.
    pub(in crate::linux) fn read(types: &KernelTypes, symbols: &Kallsyms) -> Result<Self, String> {
        let fields = Fields(types);
        Ok(Self {
            task: fields.task()?,
            memory: fields.memory()?,
            file: fields.file()?,
            cache: fields.cache(symbols)?,
            module: fields.module().ok(),
            slide: 0,
        })
    }
}

struct Fields<'a>(&'a KernelTypes);

impl Fields<'_> {
    fn at(&self, structure: &str, field: &str) -> Result<u64, String> {
        self.0.offset_of(structure, field).ok_or_else(|| format!("the field {field} in struct {structure}"))
    }

    fn task(&self) -> Result<TaskFields, String> {
        Ok(TaskFields {
            pid: self.at("task_struct", "pid")?,
            tgid: self.at("task_struct", "tgid")?,
            real_parent: self.at("task_struct", "real_parent")?,
            group_leader: self.at("task_struct", "group_leader")?,
            comm: self.at("task_struct", "comm")?,
            mm: self.at("task_struct", "mm")?,
            signal: self.at("task_struct", "signal")?,
            signal_flags: self.at("signal_struct", "flags")?,
            group_exit_code: self.at("signal_struct", "group_exit_code")?,
            binprm_top: self.at("linux_binprm", "p")?,
            binprm_argc: self.at("linux_binprm", "argc")?,
        })
    }

    fn memory(&self) -> Result<MemoryFields, String> {
        let node = |name| {
            Ok::<_, String>(MapleNode { pivots: self.at(name, "pivot")?, slots: self.at(name, "slot")? })
        };
        let areas = match self.at("mm_struct", "mmap") {
            Ok(first) => Areas::List { first, next: self.at("vm_area_struct", "vm_next")? },
            Err(_) => Areas::MapleTree {
                root: self.at("mm_struct", "mm_mt.ma_root")?,
                range: node("maple_range_64")?,
                allocation_range: node("maple_arange_64")?,
            },
        };
        Ok(MemoryFields {
            pgd: self.at("mm_struct", "pgd")?,
            areas,
            vm_start: self.at("vm_area_struct", "vm_start")?,
            vm_end: self.at("vm_area_struct", "vm_end")?,
            vm_flags: self.at("vm_area_struct", "vm_flags")?,
            vm_pgoff: self.at("vm_area_struct", "vm_pgoff")?,
            vm_file: self.at("vm_area_struct", "vm_file")?,
            start_brk: self.at("mm_struct", "start_brk")?,
            brk: self.at("mm_struct", "brk")?,
            start_stack: self.at("mm_struct", "start_stack")?,
            vdso: self.at("mm_struct", "context.vdso")?,
            vdso_image: self.at("mm_struct", "context.vdso_image")?,
            vdso_data: self.at("vdso_image", "data")?,
            vdso_size: self.at("vdso_image", "size")?,
        })
    }

    fn file(&self) -> Result<FileFields, String> {
        Ok(FileFields {
            f_inode: self.at("file", "f_inode")?,
            f_mount: self.at("file", "f_path.mnt")?,
            f_dentry: self.at("file", "f_path.dentry")?,
            i_mode: self.at("inode", "i_mode")?,
            i_ino: self.at("inode", "i_ino")?,
            i_generation: self.at("inode", "i_generation")?,
            i_nlink: self.at("inode", "i_nlink")?,
            i_size: self.at("inode", "i_size")?,
            i_sb: self.at("inode", "i_sb")?,
            i_mapping: self.at("inode", "i_mapping")?,
            s_magic: self.at("super_block", "s_magic")?,
            s_type: self.at("super_block", "s_type")?,
            type_name: self.at("file_system_type", "name")?,
            d_parent: self.at("dentry", "d_parent")?,
            d_name: self.at("dentry", "d_name.name")?,
            d_name_length: self.at("dentry", "d_name.len")?,
            mnt: self.at("mount", "mnt")?,
            mnt_root: self.at("mount", "mnt.mnt_root")?,
            mnt_parent: self.at("mount", "mnt_parent")?,
            mnt_mountpoint: self.at("mount", "mnt_mountpoint")?,
        })
    }

    fn cache(&self, symbols: &Kallsyms) -> Result<CacheFields, String> {
        Ok(CacheFields {
            head: self.at("address_space", "i_pages.xa_head")?,
            node_shift: self.at("xa_node", "shift")?,
            node_slots: self.at("xa_node", "slots")?,
            page_flags: self.at("page", "flags")?,
            page_index: self.at("folio", "index").or_else(|_| self.at("page", "index"))?,
            page_struct_size: self.0.size_of("page").ok_or("struct page")?,
            up_to_date_bit: self.0.enumerator("pageflags", "PG_uptodate").ok_or("the flag PG_uptodate")?,
            vmemmap_base: symbols.address_of("vmemmap_base"),
        })
    }

    fn module(&self) -> Result<ModuleFields, String> {
        Ok(ModuleFields {
            file: self.at("load_info", "hdr")?,
            file_size: self.at("load_info", "len")?,
            name: self.at("module", "name")?,
        })
    }
}
