//! Images that `qemu-img`, `sfdisk` and `mkfs` make and check.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use tempfile::TempDir;

use super::*;

const SIZE: usize = 3 << 20;

struct Folder(TempDir);

impl Folder {
    /// With `plain`: a raw image of stretches of noise, text and zeros.
    fn new() -> Self {
        let (folder, mut random) = (Self(TempDir::new().unwrap()), Rng::with_seed(1));
        let mut bytes = vec![0; SIZE];
        for stretch in bytes.chunks_mut(50_000) {
            match random.u8(..3) {
                0 => random.fill(stretch),
                1 => stretch.fill_with(|| random.u8(b'a'..=b'd')),
                _ => {}
            }
        }
        fs::write(folder.path("plain"), bytes).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn shell(&self, script: &str) {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        let output = Command::new("sh").args(["-ec", &script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
    }

    fn open(&self, name: &str, is_written: bool) -> Result<Disk> {
        Disk::open(&self.path(name), is_written, &[], self.0.path())
    }

    fn refusal(&self, name: &str, is_written: bool) -> String {
        self.open(name, is_written).and_then(|disk| whole(&disk)).map(drop).unwrap_err().to_string()
    }
}

fn whole(disk: &Disk) -> Result<Vec<u8>> {
    let mut bytes = vec![0xee; SIZE];
    disk.read(0, &mut bytes).map(|()| bytes)
}

fn request(disk: &mut Disk, kind: u32, sector: u64, data: &[u8], room: usize) -> Vec<u8> {
    let (header, mut reply) = ([kind.into(), sector].map(u64::to_le_bytes), vec![0; room + 1]);
    disk.serve(0, &[header.as_flattened(), data].concat(), &mut reply).unwrap();
    reply
}

/// Writes at random to both, and reads back through requests.
fn scribble(disk: &mut Disk, model: &mut [u8], random: &mut Rng) {
    for _ in 0..40 {
        let (sector, length) = (random.usize(1..SIZE / 512 - 200), 512 * random.usize(1..200));
        let part = &mut model[sector * 512..][..length];
        if random.bool() {
            if random.bool() {
                random.fill(part)
            } else {
                part.fill(0)
            }
            assert_eq!(request(disk, 1, sector as u64, part, 0), [0]);
        } else {
            assert!(request(disk, 0, sector as u64, &[], length) == [part, &[0][..]].concat());
        }
    }
}

const WRITABLE: [&str; 6] = [
    "cp plain image",
    "qemu-img convert -O qcow2 plain image",
    "qemu-img convert -O qcow2 -o compat=0.10,cluster_size=4096 plain image",
    "qemu-img convert -O qcow2 -c plain image",
    "qemu-img convert -O qcow2 -c -o compression_type=zstd,cluster_size=2M plain image",
    "qemu-img create -f qcow2 -b plain -F raw middle; qemu-img create -f qcow2 -b middle -F qcow2 image
     qemu-io -c 'write -P 7 5k 90k' -c 'write -z 1M 128k' middle; qemu-io -c 'write -P 9 60k 1k' image",
];

#[test]
fn images_read_as_qemu_reads_them_and_stay_as_they_are() {
    let read_only = [
        "qemu-img convert -O qcow2 -o cluster_size=512 plain image",
        "qemu-img convert -O qcow2 plain image; qemu-img snapshot -c old image; qemu-io -c 'write -P 1 0 70k' image",
        "qemu-img create -f qcow2 -o extended_l2=on -b plain -F raw image
         qemu-io -c 'write -P 7 6k 4k' -c 'write -z 20k 100k' image",
        "head -c 1000000 plain >short; qemu-img create -f qcow2 -b short -F raw image 3M",
    ];
    for (seed, script) in (0..).zip(WRITABLE.into_iter().chain(read_only)) {
        let folder = Folder::new();
        folder.shell(&format!("{script}; qemu-img convert -O raw image expected"));
        let (before, mut model) = (folder.bytes("image"), folder.bytes("expected"));
        let mut disk = folder.open("image", false).unwrap();
        let checkpoint = disk.clone();
        scribble(&mut disk, &mut model, &mut Rng::with_seed(seed));
        disk.finish().unwrap();
        assert!(whole(&disk).unwrap() == model, "{script}");
        assert!(whole(&checkpoint).unwrap() == folder.bytes("expected"), "{script}");
        assert!(folder.bytes("image") == before, "{script}");
    }
}

#[test]
fn qemu_reads_what_was_written_and_finds_no_fault() {
    for (seed, script) in (0..).zip(WRITABLE) {
        let folder = Folder::new();
        folder.shell(script);
        let mut disk = folder.open("image", true).unwrap();
        let mut model = whole(&disk).unwrap();
        assert!(folder.refusal("image", false).contains("in use"));
        scribble(&mut disk, &mut model, &mut Rng::with_seed(seed));
        disk.finish().unwrap();
        folder.shell("qemu-img convert -O raw image after; cmp -s -n 4 image plain || qemu-img check image");
        assert!(folder.bytes("after") == model, "{script}");
    }
}

#[test]
fn what_cannot_be_read_or_written_is_named() {
    let secret = "--object secret,id=key,data=word -o encrypt.format=aes,encrypt.key-secret=key";
    for (script, is_written, expected) in [
        (&*format!("qemu-img create -f qcow2 {secret} image 3M"), false, "has encryption"),
        ("qemu-img create -f qcow2 -o data_file=data image 3M", false, "an external data file"),
        ("qemu-img convert -O vmdk plain image", false, "a VMDK image"),
        ("qemu-img convert -O qcow2 plain image; truncate -s 400k image", false, "cut short"),
        ("qemu-img create -f qcow2 -u -b image -F qcow2 new 3M; mv new image", false, "form a loop"),
        ("qemu-img create -f qcow2 image 3M; qemu-img snapshot -c old image", true, "internal snapshots"),
        ("mkfifo image", false, "a special file"),
        ("touch image", false, "is empty"),
    ] {
        let folder = Folder::new();
        folder.shell(script);
        let message = folder.refusal("image", is_written);
        assert!(message.contains(expected), "{script}: {message}");
    }
}

#[test]
fn a_backing_file_is_opened_only_beside_its_image_or_where_the_user_says() {
    let folder = Folder::new();
    folder.shell(
        r#"mkdir in; cd in; ln -s ../plain link
           for pair in relative:../plain "absolute:$PWD/../plain" linked:link; do
               qemu-img create -f qcow2 -b "${pair#*:}" -F raw "${pair%%:*}"
           done"#,
    );
    for name in ["in/relative", "in/absolute", "in/linked"] {
        assert!(folder.refusal(name, false).contains("--backing-dir"));
        let disk = Disk::open(&folder.path(name), false, &[folder.path("")], folder.0.path()).unwrap();
        assert!(whole(&disk).unwrap() == folder.bytes("plain"));
    }
}

#[test]
fn a_guest_cannot_turn_a_raw_image_into_one_with_a_backing_file() {
    let folder = Folder::new();
    let (before, mut disk) = (folder.bytes("plain"), folder.open("plain", true).unwrap());
    request(&mut disk, 1, 0, &qcow2::MAGIC.repeat(128), 0);
    assert!(matches!(disk.finish(), Err(DiskError::Disguised(_))));
    assert!(folder.bytes("plain") == before);
}

#[test]
fn damaged_tables_give_errors_and_bad_requests_a_status() {
    let (folder, mut random) = (Folder::new(), Rng::with_seed(2));
    folder.shell("qemu-img convert -O qcow2 -c -o cluster_size=4096 plain good");
    let (good, mut refused) = (folder.bytes("good"), 0);
    for _ in 0..150 {
        let mut bytes = good.clone();
        let end = if random.bool() { 112 } else { 6 << 12 };
        (0..4).for_each(|_| bytes[random.usize(4..end)] = random.u8(..));
        fs::write(folder.path("image"), bytes).unwrap();
        refused += usize::from(folder.open("image", false).and_then(|disk| whole(&disk)).is_err());
    }
    assert!(refused > 50, "{refused}");

    let (mut disk, sectors) = (folder.open("good", false).unwrap(), SIZE as u64 / 512);
    for (kind, sector, length, status) in
        [(0, sectors - 1, 512, 0), (0, sectors, 512, 1), (1, u64::MAX, 512, 1), (1, 0, 100, 1), (99, 0, 0, 2)]
    {
        assert_eq!(request(&mut disk, kind, sector, &vec![0; length], length)[length], status);
    }
}

#[test]
fn the_root_is_found_as_linux_would_find_it() {
    let folder = Folder::new();
    for (table, last) in
        [(r"label: gpt\n2048,8192\n12288,4096\n", 2), (r"label: dos\n2048,8192\n10240,,E\n12288,4096\n", 5)]
    {
        folder.shell(&format!(
            "rm -f image; truncate -s 12M image; printf '{table}' | sfdisk image
             mkfs.ext4 -F -E offset=$((2048 * 512)) image 4M
             mkfs.ext4 -F -E offset=$((12288 * 512)) -L small -U 01234567-89ab-cdef-0123-456789abcdef image 2M
             sfdisk --part-uuid image {last} >uuid || printf '%s-05' $(sfdisk --disk-id image | cut -c3-) >uuid"
        ));
        let volumes = Volumes::of(&[folder.open("image", false).unwrap()]).unwrap();
        assert_eq!(volumes.root("quiet").unwrap().device, "/dev/vda1");
        let by_partition = format!("root=PARTUUID={}", String::from_utf8(folder.bytes("uuid")).unwrap());
        for line in ["root=LABEL=small", "root=UUID=01234567-89AB-cdef-0123-456789abcdef", &by_partition] {
            let root = volumes.root(line).unwrap();
            assert_eq!((root.device, &*root.file_system), (format!("/dev/vda{last}"), "ext4"), "{line}");
        }
        assert!(volumes.root("root=/dev/vdb").unwrap_err().to_string().contains("/dev/vda1 (ext4)"));
    }
}
