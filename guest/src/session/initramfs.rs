//! The guest's first root: init, and the modules that it needs to reach the host's files or a disk.
//!
//! It is an uncompressed cpio archive in the "newc" format, which is all that the kernel reads.

use init::protocol::{HANDOVER_PLAN, MODULE_FOLDER};

use crate::disk::Root;
use crate::kernels::ModuleFile;

pub const INIT_PATH: &str = init::PATH;
pub(super) const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));

/// A user's initrd may have another program at the same path.
pub fn is_own_init(file: &symbols::ModuleFile) -> bool {
    file.name == INIT_PATH && file.image.as_deref().is_none_or(|image| image == INIT)
}

const DIRECTORY: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const DATA: u32 = 0o100_644;

pub(crate) fn build(modules: &[ModuleFile], root: Option<&Root>) -> Vec<u8> {
    let mut archive = Archive::default();
    for directory in ["dev", "host", "proc", "sys", MODULE_FOLDER] {
        archive.add(directory, DIRECTORY, &[]);
    }
    archive.add(&INIT_PATH[1..], PROGRAM, INIT);
    for (index, module) in modules.iter().enumerate() {
        archive.add(&format!("{MODULE_FOLDER}/{index:02}"), DATA, &module.bytes);
    }
    if let Some(root) = root {
        archive.add(&HANDOVER_PLAN.to_string_lossy()[1..], DATA, &root.plan());
    }
    archive.add("TRAILER!!!", 0, &[]);
    archive.bytes
}

#[derive(Default)]
struct Archive {
    bytes: Vec<u8>,
    entries: usize,
}

impl Archive {
    fn add(&mut self, name: &str, mode: u32, content: &[u8]) {
        self.entries += 1;
        let (inode, links, name_size) = (self.entries, 1, name.len() + 1);
        // The zeros are the owner, the group, the time, four device numbers and a checksum.
        let fields = [inode, mode as usize, 0, 0, links, 0, content.len(), 0, 0, 0, 0, name_size, 0];
        self.bytes.extend(b"070701");
        for field in fields {
            self.bytes.extend(format!("{field:08x}").bytes());
        }
        self.add_padded(format!("{name}\0").as_bytes());
        self.add_padded(content);
    }

    fn add_padded(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
    }
}
