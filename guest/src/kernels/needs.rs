//! What a kernel must have to run a command or to mount a disk, and which configuration options give it.
//!
//! The image itself is asked, since a `.config` may be missing or newer than the build.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use symbols::Kallsyms;

use super::{Kernel, KernelError, ModuleFile, Result};

/// How a guest reaches the host's files. Recordings store it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FileProtocol {
    #[default]
    VirtioFs,
    NineP,
}

struct Driver {
    module: &'static str,
    option: &'static str,
    /// A name under which it registers, and which is in the image only if it is built in.
    text: &'static [u8],
}

const VIRTIO_PCI: Driver =
    Driver { module: "virtio_pci", option: "CONFIG_VIRTIO_PCI", text: b"virtio-pci\0" };
const VIRTIO_FS: Driver = Driver { module: "virtiofs", option: "CONFIG_VIRTIO_FS", text: b"virtiofs\0" };
const VIRTIO_BLK: Driver =
    Driver { module: "virtio_blk", option: "CONFIG_VIRTIO_BLK", text: b"virtio-blk\0" };
const NINEP_VIRTIO: Driver =
    Driver { module: "9pnet_virtio", option: "CONFIG_NET_9P_VIRTIO", text: b"9pnet_virtio\0" };
const NINEP_FS: Driver = Driver { module: "9p", option: "CONFIG_9P_FS", text: b"v9fs_inode_cache\0" };

/// What has to be built in, each with functions of which it then has at least one.
const BUILT_IN: [(&str, &[&str]); 12] = [
    ("CONFIG_ACPI", &["acpi_get_table"]),
    ("CONFIG_PCI", &["pci_enable_device"]),
    ("CONFIG_SERIAL_8250", &["serial8250_register_8250_port"]),
    ("CONFIG_SERIAL_8250_PNP", &["serial_pnp_probe", "serial8250_pnp_init"]),
    ("CONFIG_BLK_DEV_INITRD", &["populate_rootfs", "free_initrd_mem"]),
    ("CONFIG_BINFMT_ELF", &["load_elf_binary"]),
    ("CONFIG_DEVTMPFS", &["devtmpfsd", "devtmpfs_create_node"]),
    ("CONFIG_PROC_FS", &["proc_mkdir"]),
    ("CONFIG_SYSFS", &["sysfs_create_link"]),
    ("CONFIG_TMPFS", &["shmem_symlink", "shmem_statfs"]),
    ("CONFIG_UNIX98_PTYS", &["ptmx_open", "devpts_pty_new"]),
    ("CONFIG_SIGNALFD", &["signalfd_poll", "signalfd_cleanup"]),
];

impl FileProtocol {
    fn drivers(self) -> &'static [Driver] {
        match self {
            Self::VirtioFs => &[VIRTIO_PCI, VIRTIO_FS],
            Self::NineP => &[VIRTIO_PCI, NINEP_VIRTIO, NINEP_FS],
        }
    }
}

impl Kernel {
    /// virtio-fs where there is a choice, since it does more and asks less.
    pub(crate) fn file_protocol(&self) -> Result<FileProtocol> {
        let is_usable = |protocol: &FileProtocol| protocol.drivers().iter().all(|driver| self.has(driver));
        let found = || [FileProtocol::VirtioFs, FileProtocol::NineP].into_iter().find(is_usable);
        self.recorded_protocol.or_else(found).ok_or_else(|| self.lack_of_drivers())
    }

    /// The modules for the host's files that are not built in, in the order to load them.
    pub fn boot_modules(&self) -> Result<Vec<ModuleFile>> {
        self.read_modules(&self.boot_module_paths()?)
    }

    pub(crate) fn read_modules(&self, paths: &[PathBuf]) -> Result<Vec<ModuleFile>> {
        paths.iter().map(|path| ModuleFile::read(path)?.built_for(self.image.release())).collect()
    }

    /// The files that [`Self::boot_modules`] reads.
    pub(crate) fn boot_module_paths(&self) -> Result<Vec<PathBuf>> {
        let drivers = if self.initramfs.is_some() { &[] } else { self.file_protocol()?.drivers() };
        Ok(self.load_order(drivers.iter().map(|driver| driver.module)))
    }

    /// The modules for a disk with those file systems. One that the kernel lacks shows at its mount.
    pub(crate) fn disk_module_paths(&self, file_systems: &[&str]) -> Result<Vec<PathBuf>> {
        let drivers = [VIRTIO_PCI, VIRTIO_BLK];
        if let Some(&Driver { module, option, .. }) = drivers.iter().find(|driver| !self.has(driver)) {
            return Err(KernelError::NoDiskDriver { kernel: self.path.clone(), module, option });
        }
        let names = drivers.iter().map(|driver| driver.module);
        Ok(self.load_order(names.chain(file_systems.iter().flat_map(|it| modules_of(it)))))
    }

    /// Without those that are built in.
    fn load_order<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for path in names.flat_map(|name| self.modules.iter().flat_map(move |it| it.load_order(name))) {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        paths
    }

    /// Without these a boot would end in a riddle, or a command would wait for its input for ever.
    pub(crate) fn check_options(&self, symbols: Option<&Kallsyms>) -> Result<()> {
        match symbols.map(lacking_options).unwrap_or_default() {
            options if options.is_empty() => Ok(()),
            options => Err(KernelError::NoOptions { kernel: self.path.clone(), options: enabling(&options) }),
        }
    }

    fn has(&self, driver: &Driver) -> bool {
        let is_listed = self.modules.as_ref().is_some_and(|modules| {
            !modules.load_order(driver.module).is_empty() || modules.is_built_in(driver.module)
        });
        is_listed
            || self.image.segments().any(|(_, bytes)| memchr::memmem::find(bytes, driver.text).is_some())
    }

    fn lack_of_drivers(&self) -> KernelError {
        let lacking = |protocol: FileProtocol| {
            let drivers = protocol.drivers().iter().filter(|driver| !self.has(driver));
            enabling(&drivers.map(|driver| driver.option).collect::<Vec<_>>())
        };
        let others = Kallsyms::read(self.image.elf()).as_ref().map(lacking_options).unwrap_or_default();
        KernelError::NoDriver {
            kernel: self.path.clone(),
            virtio_fs: lacking(FileProtocol::VirtioFs),
            ninep: lacking(FileProtocol::NineP),
            others: if others.is_empty() {
                String::new()
            } else {
                format!(". It also needs {}", enabling(&others))
            },
        }
    }
}

/// With those that it asks for only when it mounts, since an initramfs has no `modprobe`.
fn modules_of(file_system: &str) -> Vec<&str> {
    match file_system {
        "ext2" | "ext3" | "ext4" => vec!["crc32c_generic", "ext4"],
        "btrfs" => vec!["crc32c_generic", "xxhash_generic", "blake2b_generic", "btrfs"],
        "f2fs" => vec!["crc32_generic", "crc32c_generic", "f2fs"],
        "xfs" | "erofs" => vec!["crc32c_generic", file_system],
        "vfat" => vec!["nls_cp437", "nls_ascii", "nls_iso8859_1", "nls_utf8", "vfat"],
        "iso9660" => vec!["isofs"],
        other => vec![other],
    }
}

fn lacking_options(symbols: &Kallsyms) -> Vec<&'static str> {
    let mut lacking = BUILT_IN.to_vec();
    for symbol in symbols.iter() {
        // Compilers add to the names of static functions after a dot.
        let name = symbol.name.split('.').next().unwrap_or_default();
        lacking.retain(|(_, functions)| !functions.contains(&name));
    }
    lacking.into_iter().map(|(option, _)| option).collect()
}

fn enabling(options: &[&str]) -> String {
    options.iter().map(|option| format!("{option}=y")).collect::<Vec<_>>().join(" ")
}
