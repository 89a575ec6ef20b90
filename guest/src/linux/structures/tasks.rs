//! Tasks: who they are, what they were started with, and how they end.

use tracer::{PAGE_SIZE, VirtualAddress};

use super::Reader;

const SIGNAL_GROUP_EXIT: u32 = 4;
/// The kernel allows arguments three quarters of this.
const MAX_ARGUMENT_BYTES: usize = 8 << 20;

pub(in crate::linux) struct Task {
    /// The process's id, which all its threads share.
    pub(in crate::linux) pid: u32,
    pub(in crate::linux) is_leader: bool,
    pub(in crate::linux) parent: u32,
    pub(in crate::linux) command: String,
    /// `None` for a kernel thread.
    pub(in crate::linux) cr3: Option<u64>,
}

impl Reader<'_> {
    pub(in crate::linux) fn task(self, task: u64) -> Option<Task> {
        let fields = &self.layout.task;
        let pid = self.u32(task, fields.tgid)?;
        let cr3 = match self.u64(task, fields.mm)? {
            0 => None,
            mm => {
                let pgd = VirtualAddress(self.u64(mm, self.layout.memory.pgd)?);
                Some(self.machine.translate(self.root, pgd)?.0)
            }
        };
        Some(Task {
            pid,
            is_leader: self.u32(task, fields.pid)? == pid,
            parent: self.u32(self.u64(task, fields.real_parent)?, fields.tgid)?,
            command: self.command(task)?,
            cr3,
        })
    }

    pub(in crate::linux) fn thread_id(self, task: u64) -> Option<u32> {
        self.u32(task, self.layout.task.pid)
    }

    /// The name of the task's process. Its other threads may have their own.
    pub(in crate::linux) fn command(self, task: u64) -> Option<String> {
        self.text::<16>(self.u64(task, self.layout.task.group_leader)?, self.layout.task.comm)
    }

    /// The arguments of an exec, from the top of the new stack, which `cr3` maps.
    pub(in crate::linux) fn arguments(self, binprm: u64, cr3: u64) -> Option<Vec<String>> {
        let count = self.u32(binprm, self.layout.task.binprm_argc)? as usize;
        let mut next = VirtualAddress(self.u64(binprm, self.layout.task.binprm_top)?);
        let (mut strings, mut complete) = (Vec::new(), 0);
        while complete < count {
            let length = PAGE_SIZE - next.page_offset();
            let part = Reader { root: cr3, ..self }.bytes(next.0, length)?;
            complete += part.iter().filter(|&&byte| byte == 0).count();
            strings.extend(part);
            (strings.len() <= MAX_ARGUMENT_BYTES).then_some(())?;
            next = next + length;
        }
        let arguments = strings.split(|&byte| byte == 0).take(count);
        Some(arguments.map(|argument| String::from_utf8_lossy(argument).into_owned()).collect())
    }

    /// What `wait` will give for the process whose last thread exits with `code`.
    pub(in crate::linux) fn wait_status(self, task: u64, code: u32) -> Option<u32> {
        let fields = &self.layout.task;
        let signal = self.u64(task, fields.signal)?;
        if self.u32(signal, fields.signal_flags)? & SIGNAL_GROUP_EXIT == 0 {
            return Some(code);
        }
        self.u32(signal, fields.group_exit_code)
    }
}
