//! Small files that are laid out like a kernel's, and a host with a cache and an apt of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::{Output, Project, RINGCOV, finish};

const LINKER_SCRIPT: &str = "
ENTRY(physical_start)
SECTIONS {
    . = 0xffffffff81000000;
    .text : AT(0x1000000) { *(.text*) }
    .rodata : { *(.rodata*) }
    .note.gnu.build-id : { *(.note.gnu.build-id) }
}
physical_start = 0x1000000;
";

/// Nothing of the real apt's configuration applies, so only `repository/` is ever asked.
const APT_CONFIG: &str = r#"
Dir::Etc "ROOT/apt";
APT::Sandbox::User "root";
APT::Update::Post-Invoke { "touch ROOT/hook-ran"; };
"#;

pub(super) struct Host(Project);

impl std::ops::Deref for Host {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Host {
    pub(super) fn new() -> Self {
        let host = Self(Project::new());
        let root = host.root().display().to_string();
        host.write("apt/apt.conf", APT_CONFIG.replace("ROOT", &root));
        host.write("apt/sources.list", format!("deb [trusted=yes] copy:{root}/repository ./\n"));
        host.write("repository/Packages", "");
        host
    }

    pub(super) fn ringcov_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command("env");
        command.arg(RINGCOV).args(arguments);
        command.env("XDG_CACHE_HOME", self.path("cache")).env("APT_CONFIG", self.path("apt/apt.conf"));
        command
    }

    pub(super) fn call(&self, arguments: &[&str]) -> Output {
        finish(&mut self.ringcov_command(arguments))
    }

    pub(super) fn fetch(&self, arguments: &[&str]) -> Output {
        self.call(&[&["kernel", "fetch"], arguments].concat())
    }

    /// The rows of `kernel list` that are not the real host's.
    pub(super) fn kernels(&self) -> Vec<Value> {
        let text = self.call(&["kernel", "list", "--format", "jsonl"]).success().text();
        let rows = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        rows.filter(|row| row["path"].as_str().unwrap().starts_with(self.root().to_str().unwrap())).collect()
    }

    pub(super) fn cached(&self, path: &str) -> PathBuf {
        self.path("cache/ringcov/kernels-1").join(path)
    }

    pub(super) fn script(&self, script: &str) {
        self.host(&["sh", "-ec", script]);
    }

    /// Builds `TREE/vmlinux` from `TREE/init/main.c`. `build` is what follows the banner's `#`.
    pub(super) fn vmlinux(&self, tree: &str, release: &str, build: &str) {
        let banner = |build: &str| format!("\"Linux version {release} (nobody@nowhere) (gcc) #{build}\\n\"");
        let source = format!(
            "const char stand_in[] = {}, real[] = {};\nvoid start(void) {{ for (;;); }}\n",
            banner(" SMP"),
            banner(build)
        );
        self.write(&format!("{tree}/init/main.c"), source);
        self.write("kernel.lds", LINKER_SCRIPT);
        self.script(&format!(
            "cd {tree}; gcc -g -fdebug-prefix-map=$PWD=debian/build -nostdlib -static -fno-pie -mcmodel=kernel \
             -Wl,--build-id -T {} -o vmlinux init/main.c",
            self.path("kernel.lds").display()
        ));
    }

    /// A bzImage of `TREE/vmlinux`, packed as the kernel's build does it with that program.
    pub(super) fn bzimage(&self, tree: &str, compressor: &str) -> Vec<u8> {
        self.script(&format!("strip -o stripped {tree}/vmlinux; {compressor} <stripped >packed"));
        let mut payload = fs::read(self.path("packed")).unwrap();
        if !compressor.starts_with("gzip") {
            payload.extend(&self.path("stripped").metadata().unwrap().len().to_le_bytes()[..4]);
        }
        let mut image = vec![0; 3 * 512 + 0x40];
        image[0x1f1] = 2;
        image[0x202..0x208].copy_from_slice(b"HdrS\x0f\x02");
        image[0x248] = 0x40;
        image[0x24c..0x250].copy_from_slice(&payload.len().to_le_bytes()[..4]);
        [image, payload].concat()
    }

    pub(super) fn module(&self, path: &str, release: &str, depends: &str) {
        let info = format!("depends={depends}\\0vermagic={release} SMP");
        self.write(
            "module.c",
            format!("const char info[] __attribute__((section(\".modinfo\"))) = \"{info}\";\n"),
        );
        self.write(path, "");
        self.host(&["gcc", "-g", "-c", "module.c", "-o", path]);
    }

    /// Adds the folder `NAME` to the repository as a package.
    pub(super) fn publish(&self, name: &str, version: &str, depends: &str, compression: &str) {
        let control = format!(
            "Package: {name}\nVersion: {version}\nArchitecture: all\nDepends: {depends}\n\
             Maintainer: nobody\nDescription: a stand-in\n"
        );
        self.write(&format!("{name}/DEBIAN/control"), &control);
        let file = format!("{name}_{version}.deb");
        self.script(&format!(
            "chmod 755 {name}/DEBIAN; dpkg-deb -Z{compression} -b {name} repository/{file}; rm -r {name}"
        ));
        let size = self.path("repository").join(&file).metadata().unwrap().len();
        let hash = &self.host(&["sha256sum", &format!("repository/{file}")])[..64];
        let record = format!("{control}Filename: ./{file}\nSize: {size}\nSHA256: {hash}\n\n");
        self.write("repository/Packages", self.read("repository/Packages") + &record);
    }

    /// Publishes what Debian does for `6.1.0-ABI-FLAVOUR`, which has version `6.1.ABI-1`.
    pub(super) fn publish_kernel(&self, flavour: &str, abi: u32) {
        let (release, version) = (format!("6.1.0-{abi}-{flavour}"), format!("6.1.{abi}-1"));
        let (image, debug) =
            (format!("linux-image-{release}"), format!("linux-image-{release}-dbg/usr/lib/debug"));
        self.vmlinux("linux-source-6.1", &release, &format!("1 SMP Debian {version} (2025-01-01)"));
        self.write(&format!("{image}/boot/vmlinuz-{release}"), self.bzimage("linux-source-6.1", "gzip"));
        for root in [&image, &debug] {
            for name in ["virtio_pci", "virtiofs", "loop"] {
                self.module(&format!("{root}/lib/modules/{release}/kernel/{name}.ko"), &release, "");
            }
        }
        self.script(&format!(
            "mkdir {debug}/boot; mv linux-source-6.1/vmlinux {debug}/boot/vmlinux-{release}
             tar cJf sources linux-source-6.1; rm -r linux-source-6.1
             install -D sources linux-source-6.1/usr/src/linux-source-6.1.tar.xz"
        ));
        self.publish(&image, &version, "kmod", "zstd");
        self.publish(&format!("{image}-dbg"), &version, "kmod", "xz");
        self.publish("linux-source-6.1", &version, "xz-utils", "none");
        self.publish(&format!("linux-image-{flavour}"), &version, &format!("{image} (= {version})"), "gzip");
    }
}
