use std::fs;

use guest::boot::KernelImage;

use super::stand_in::Host;

#[test]
fn a_bzimage_unpacks_to_its_vmlinux_whatever_packed_it() {
    let host = Host::new();
    host.vmlinux("tree", "6.9.0-rc1+", "3 SMP");
    let notes = host.host(&["readelf", "--notes", "tree/vmlinux"]);
    for compressor in
        ["gzip -9", "xz --check=crc32 --x86 --lzma2", "lzma", "zstd -19", "lz4 -l", "bzip2 -9", "lzop -9"]
    {
        let image = KernelImage::read(&host.write("bzImage", host.bzimage("tree", compressor))).unwrap();
        assert!(image.elf() == fs::read(host.path("stripped")).unwrap(), "{compressor}");
        assert_eq!(image.release(), "6.9.0-rc1+");
        assert_eq!(image.banner(), "Linux version 6.9.0-rc1+ (nobody@nowhere) (gcc) #3 SMP");
        let build_id: String = image.build_id().iter().map(|byte| format!("{byte:02x}")).collect();
        assert!(notes.contains(&format!("Build ID: {build_id}\n")));
    }
}

#[test]
fn a_damaged_image_is_an_error_and_never_a_panic() {
    let host = Host::new();
    host.vmlinux("tree", "6.9.0", "3 SMP");
    let packed =
        ["gzip", "xz", "zstd", "lz4 -l", "bzip2", "lzop"].map(|compressor| host.bzimage("tree", compressor));
    let mut random = fastrand::Rng::with_seed(1);
    for whole in packed.into_iter().chain([fs::read(host.path("stripped")).unwrap()]) {
        for _ in 0..200 {
            let cut = host.write("image", &whole[..random.usize(..whole.len())]);
            assert!(KernelImage::read(&cut).is_err());
            let mut changed = whole.clone();
            changed[random.usize(..whole.len()) >> random.u32(..4)] = random.u8(..);
            if let Err(error) = KernelImage::read(&host.write("image", changed)) {
                assert!(error.to_string().contains("/image "), "{error}");
            }
        }
    }
}

#[test]
fn an_image_that_unpacks_without_end_is_refused() {
    let host = Host::new();
    host.vmlinux("tree", "6.9.0", "3 SMP");
    let mut image = host.bzimage("tree", "(head -c 1500M /dev/zero | zstd -1)");
    *image.last_mut().unwrap() = 0xff;
    host.write("bomb", image);
    let (output, peak) = host.measured(&["run", "--kernel", "bomb", "--", "true"]);
    output.exited(125).says("unpacks to more than 1073741824 bytes");
    assert!(peak < 1200, "{peak} MiB");
}

#[test]
fn a_file_that_is_no_kernel_gets_one_line_with_the_remedy() {
    let host = Host::new();
    host.vmlinux("tree", "6.9.0", "3 SMP");
    let image = host.bzimage("tree", "xz");
    let mut for_arm = fs::read(host.path("tree/vmlinux")).unwrap();
    for_arm[18] = 183;
    let mut too_large = image.clone();
    too_large[image.len() - 4..].copy_from_slice(&[9, 0, 0, 0]);
    host.write("text", "hello\n");
    host.write("empty", "");
    host.write("arm", for_arm);
    host.write("cut", &image[..image.len() - 10]);
    host.write("too-large", too_large);
    host.write("unknown", host.bzimage("tree", "printf unheard-of"));
    for (file, words) in [
        ("missing", "No such file"),
        ("tree/init", "run make there"),
        ("/dev/null", "not a regular file"),
        ("text", "give --kernel a bzImage"),
        ("empty", "give --kernel a bzImage"),
        ("/bin/sh", "it is a program"),
        ("arm", "another kind of CPU"),
        ("cut", "cut short"),
        ("too-large", "more than 9 bytes"),
        ("unknown", "compressed in no known way"),
    ] {
        let output = host.call(&["run", "--kernel", file, "--", "true"]).exited(125).says(words);
        assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    }
}

#[test]
fn a_build_tree_gives_its_modules_debug_info_and_sources_and_may_be_rebuilt() {
    let host = Host::new();
    let image = "tree/arch/x86/boot/bzImage";
    host.vmlinux("tree", "6.9.0", "1 SMP");
    host.write(image, host.bzimage("tree", "zstd"));
    host.fetch(&[image]).success().says("with debug info and sources").says("CONFIG_VIRTIO_PCI=y");

    host.module("tree/drivers/virtio/virtio_pci.ko", "6.9.0", "");
    host.module("tree/fs/fuse/virtiofs.ko", "6.9.0", "fuse");
    host.module("tree/fs/fuse/fuse.ko", "6.8.0", "");
    host.write("tree/modules.order", "drivers/virtio/virtio_pci.o\nfs/fuse/fuse.o\nfs/fuse/virtiofs.o\n");
    host.fetch(&[image]).success().says("fs/fuse/fuse.ko was built for 6.8.0");
    host.module("tree/fs/fuse/virtiofs.ko", "6.9.0", "");
    assert_eq!(host.fetch(&["--quiet", image]).success().stderr, "");

    host.vmlinux("tree", "6.9.1", "2 SMP");
    host.fetch(&[image]).exited(2).says("tree/vmlinux is from another build");
    host.write(image, host.bzimage("tree", "zstd"));
    host.fetch(&[image]).success().says("Linux 6.9.1").says("with debug info and sources");
    host.script("truncate -s 5000 tree/vmlinux");
    host.fetch(&[image]).exited(2).says("tree/vmlinux is damaged");
}

#[test]
fn a_folder_means_the_kernel_that_was_last_built_in_it() {
    let host = Host::new();
    host.vmlinux("sources", "6.9.0", "1 SMP");
    // As `make O=build` leaves it.
    host.script("mkdir -p build/include/config; mv sources/vmlinux build; ln -s ../sources build/source");
    host.fetch(&["build"]).success().says("build/vmlinux, with debug info and sources");
    host.write("build/arch/x86/boot/bzImage", host.bzimage("build", "gzip"));
    host.fetch(&["build"]).success().says("boot/bzImage, with debug info and sources");
    host.vmlinux("sources", "6.9.1", "2 SMP");
    host.script("mv sources/vmlinux build");
    host.fetch(&["build"]).success().says("Linux 6.9.1").says("build/vmlinux, with debug info and sources");
    host.fetch(&["sources"]).exited(2).says("make O=");

    host.write("package/boot/vmlinuz-6.9.1", host.bzimage("build", "gzip"));
    host.fetch(&["package"]).success().says("package/boot/vmlinuz-6.9.1");
}

#[test]
fn what_a_kernel_lacks_is_named_by_its_options() {
    let host = Host::new();
    host.vmlinux("tree", "6.9.0", "1 SMP");
    host.script("mkdir -p tree/include/config");
    let run = || host.call(&["run", "--kernel", "tree", "--", "true"]).exited(125);
    run().says("CONFIG_VIRTIO_PCI=y CONFIG_VIRTIO_FS=y, or").says("also needs CONFIG_ACPI=y CONFIG_PCI=y");

    for name in ["virtio_pci", "9pnet_virtio", "9p"] {
        host.module(&format!("tree/{name}.ko"), "6.9.0", "");
    }
    host.write("tree/modules.order", "virtio_pci.o\n9pnet_virtio.o\n");
    run().says("with CONFIG_VIRTIO_FS=y, or with CONFIG_9P_FS=y.");
    host.write("tree/modules.order", "virtio_pci.o\n9pnet_virtio.o\n9p.o\n");
    let complaint = run().says("CONFIG_DEVTMPFS=y").says("CONFIG_SERIAL_8250_PNP=y").stderr;
    assert!(!complaint.contains("9P") && complaint.lines().count() == 1, "{complaint}");
}

#[test]
fn the_cache_repairs_an_unpacked_image_and_does_not_grow_with_rebuilds() {
    let host = Host::new();
    host.vmlinux("tree", "6.9.0", "1 SMP");
    let image = host.bzimage("tree", "gzip");
    for number in 0..20 {
        let name = format!("bzImage-{number}");
        host.write(&name, &image);
        host.fetch(&[&name]).success();
    }
    assert_eq!(host.host(&["ls", "cache/ringcov/kernels-1/images"]).lines().count(), 16);
    host.script("truncate -s 100 cache/ringcov/kernels-1/images/*/vmlinux");
    host.fetch(&["bzImage-19"]).success().says("Linux 6.9.0");
}
