//! What the guest left behind, in a form that tells two runs apart.

use std::os::unix::ffi::OsStrExt;

use super::node::Body;
use super::{FileView, NodeId, Result};

impl FileView {
    /// A hash of the [discarded writes](Self::discarded_writes): names, kinds, permissions, owners and
    /// content. Times are left out, since they follow the count of instructions.
    pub(crate) fn digest_of_writes(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        for (path, node) in self.changes() {
            let mut of_node = blake3::Hasher::new();
            if let Some(Err(error)) = node.map(|node| self.hash_node(node, &mut of_node)) {
                of_node.update(&error.raw_os_error().to_le_bytes());
            }
            hasher.update(path.as_os_str().as_bytes()).update(&[0]).update(of_node.finalize().as_bytes());
        }
        hasher.finalize().into()
    }

    fn hash_node(&self, id: NodeId, hasher: &mut blake3::Hasher) -> Result<()> {
        const PAGE: usize = 4096;
        let node = self.tree.get(id)?;
        let (metadata, size) = (node.metadata, node.attributes().size);
        hasher.update(format!("{:?}", (node.kind(), metadata.permissions, metadata.owner, size)).as_bytes());
        match &node.body {
            Body::Link(target) => drop(hasher.update(target.as_bytes())),
            // By page, so that a hole equals the zeros that another run wrote.
            Body::File(content) => content.for_each_part(&self.host, |start, bytes| {
                let pages = (start..).step_by(PAGE).zip(bytes.chunks(PAGE));
                for (offset, page) in pages.filter(|(_, page)| page.iter().any(|&byte| byte != 0)) {
                    hasher.update(&offset.to_le_bytes()).update(page);
                }
                Ok(())
            })?,
            Body::Directory(_) | Body::SharedFile(_) | Body::Special(_) => {}
        }
        Ok(())
    }
}
