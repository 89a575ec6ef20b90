//! From a bare kernel to a system whose root is the host's.

use crate::host::{self, check};
use crate::protocol::{Request, Step, VIEW_TAG};
use crate::sys::{self, Fd, Result, address};

/// All that is the same for every command. Returns the doorbell, and whether the view is mounted.
pub(crate) fn boot() -> (Fd, bool) {
    check(Step::MountKernelFileSystems, mount_kernel_file_systems());
    load_modules();
    let has_view = match sys::mount(VIEW_TAG, c"/host", c"virtiofs", c"") {
        // The kernel has no such file system, or the machine no such device.
        Err(sys::ENODEV | sys::EINVAL) => false,
        mounted => check(Step::MountView, mounted.map(|()| true)),
    };
    // A kernel without networking can still run most commands.
    let _ = bring_up_loopback();
    // As systemd sets it; the kernel's own hard limit is 4,096.
    let _ = sys::limit_open_files(1024, 512 * 1024);
    // With a leader above it, the command may start a session or a process group of its own.
    check(Step::StartCommand, sys::start_session());
    (check(Step::OpenDoorbell, open_doorbell()), has_view)
}

/// Its server has state, which a snapshot of the boot does not hold.
///
/// Only with `cache=loose` does a program's second start find its pages. `sync` then keeps writes from lingering.
pub(crate) fn mount_view_by_9p() {
    let options = c"trans=virtio,version=9p2000.L,cache=loose,msize=131096,sync";
    check(Step::MountView, sys::mount(VIEW_TAG, c"/host", c"9p", options));
}

fn mount_kernel_file_systems() -> Result {
    sys::mount(c"proc", c"/proc", c"proc", c"")?;
    sys::mount(c"sysfs", c"/sys", c"sysfs", c"")?;
    sys::mount(c"devtmpfs", c"/dev", c"devtmpfs", c"")?;
    sys::make_directory(c"/dev/pts")?;
    sys::mount(c"devpts", c"/dev/pts", c"devpts", c"gid=5,mode=620,ptmxmode=666")?;
    sys::make_directory(c"/dev/shm")?;
    sys::mount(c"tmpfs", c"/dev/shm", c"tmpfs", c"")?;
    sys::make_link(c"/dev/fd", c"/proc/self/fd")?;
    sys::make_link(c"/dev/stdin", c"/proc/self/fd/0")?;
    sys::make_link(c"/dev/stdout", c"/proc/self/fd/1")?;
    sys::make_link(c"/dev/stderr", c"/proc/self/fd/2")?;
    // Without a console the kernel leaves descriptors 0 to 2 free, and no stream may land there.
    while Fd::open(address(c"/dev/null"), sys::O_RDWR)?.number() < 2 {}
    Ok(())
}

pub(crate) fn load_modules() {
    let mut path = *b"/modules/00\0";
    for index in 0..100u8 {
        [path[9], path[10]] = [b'0' + index / 10, b'0' + index % 10];
        let Ok(file) = Fd::open(address(&path), sys::O_RDONLY) else { return };
        match file.load_as_module() {
            Ok(()) | Err(sys::EEXIST) => file.close(),
            Err(error) => host::fail(Step::LoadModule, error, index.into()),
        }
    }
}

fn bring_up_loopback() -> Result {
    const IFF_UP: u64 = 1;
    let name_and_flags = [u64::from_le_bytes(*b"lo\0\0\0\0\0\0"), 0, IFF_UP, 0, 0];
    let socket = Fd::udp_socket()?;
    let result = socket.set(sys::SIOCSIFFLAGS, address(&name_and_flags));
    socket.close();
    result
}

pub(crate) fn open_doorbell() -> Result<Fd> {
    const LOCAL_MODES: usize = 3;
    let line = Fd::open(address(c"/dev/ttyS0"), sys::O_RDONLY | sys::O_NONBLOCK)?;
    let mut settings = line.terminal_settings()?;
    // Above all, no echo to the console.
    settings[LOCAL_MODES] = 0;
    line.set(sys::TCSETS, address(&settings))?;
    Ok(line)
}

pub(crate) fn enter_host_view(request: &Request) {
    check(Step::SetClockAndName, sys::set_clock(request.clock));
    check(Step::SetClockAndName, sys::set_host_name(request.host_name, request.host_name_length));
    check(Step::EnterView, switch_root());
}

/// Kernel threads share process 1's root, so the kernel's calls of `modprobe` see the view too.
fn switch_root() -> Result {
    sys::change_directory(address(c"/host"))?;
    sys::move_mount(c"/proc", c"proc")?;
    sys::move_mount(c"/sys", c"sys")?;
    sys::move_mount(c"/dev", c"dev")?;
    // After a bare `chroot`, the kernel would refuse user namespaces.
    sys::move_mount(c".", c"/")?;
    sys::change_root(c".")
}
