//! From an initramfs to the init of a disk, which starts as if the kernel had mounted that itself.

use core::ffi::{CStr, c_char};

use crate::host::{self, check};
use crate::protocol::{LONGEST_PLAN, Step};
use crate::setup;
use crate::sys::{self, Fd, Result, address};

/// `arguments` are those from the kernel, with their null pointer. The environment follows them.
pub(crate) fn run(plan: Fd, arguments: &mut [*const c_char]) -> ! {
    let mut text = [0; LONGEST_PLAN];
    let length = check(Step::MountRoot, plan.read(&mut text));
    let strings = text[..length].split_inclusive(|&byte| byte == 0);
    let mut strings = strings.filter_map(|string| CStr::from_bytes_until_nul(string).ok());
    let mut next = || strings.next().unwrap_or_default();
    let (device, kind, options, mode) = (next(), next(), next(), next());

    check(Step::MountKernelFileSystems, sys::mount(c"devtmpfs", c"/dev", c"devtmpfs", c""));
    setup::load_modules();
    let mount = |flags| sys::mount_with(flags, device, c"/host", kind, options);
    let mounted = match mount(if matches!(mode.to_bytes(), [b'r', b'o']) { sys::MS_RDONLY } else { 0 }) {
        Err(sys::EACCES | sys::EROFS) => mount(sys::MS_RDONLY),
        mounted => mounted,
    };
    check(Step::MountRoot, mounted.and_then(|()| switch_root()));

    host::hand_over();
    let mut failure = sys::ENOENT;
    for program in strings {
        arguments[0] = program.as_ptr();
        let error = sys::execute(address(program), address(arguments), arguments.as_ptr_range().end as u64);
        if failure == sys::ENOENT {
            failure = error;
        }
    }
    host::fail(Step::StartInit, failure, 0)
}

fn switch_root() -> Result {
    sys::change_directory(address(c"/host"))?;
    // An image need not have the folder.
    let _ = sys::move_mount(c"/dev", c"dev");
    sys::move_mount(c".", c"/")?;
    sys::change_root(c".")
}
