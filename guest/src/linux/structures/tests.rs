//! Memory in which everything points anywhere, as after a fault. Sound structures are tested end to end.

use fastrand::Rng;
use tracer::{CpuModel, Machine, MachineConfig, PhysicalAddress, VirtualAddress};

use super::layout::{Areas, CacheFields, FileFields, MapleNode, MemoryFields, ModuleFields, TaskFields};
use super::{Layout, Reader};

const ROOT: u64 = 0x10_0000;
const DATA: u64 = 0x2000;
const DATA_SIZE: u64 = 0x1000;

/// With its first 2 MiB mapped one to one.
fn machine() -> Machine {
    let mut machine = Machine::new(&MachineConfig::new(4 << 20, CpuModel::V2)).unwrap();
    for (table, entry) in [(ROOT, ROOT + 0x1003), (ROOT + 0x1000, ROOT + 0x2003), (ROOT + 0x2000, 0x83)] {
        machine.ram_mut().write(PhysicalAddress(table), &entry.to_le_bytes()).unwrap();
    }
    machine
}

fn layout(random: &mut Rng) -> Layout {
    let is_list = random.u8(..) < 8;
    let mut at = || random.u64(..32) * 8;
    let node = MapleNode { pivots: 8, slots: 128 };
    Layout {
        slide: Default::default(),
        task: TaskFields {
            pid: at(),
            tgid: at(),
            real_parent: at(),
            group_leader: at(),
            comm: at(),
            mm: at(),
            signal: at(),
            signal_flags: at(),
            group_exit_code: at(),
            binprm_top: at(),
            binprm_argc: at(),
        },
        memory: MemoryFields {
            areas: if is_list {
                Areas::List { first: at(), next: at() }
            } else {
                Areas::MapleTree { root: at(), range: node, allocation_range: node }
            },
            pgd: at(),
            vm_start: at(),
            vm_end: at(),
            vm_flags: at(),
            vm_pgoff: at(),
            start_brk: at(),
            brk: at(),
            start_stack: at(),
            vm_file: at(),
            vdso: at(),
            vdso_image: at(),
            vdso_data: at(),
            vdso_size: at(),
        },
        file: FileFields {
            f_inode: at(),
            f_mount: at(),
            f_dentry: at(),
            i_mode: at(),
            i_ino: at(),
            i_generation: at(),
            i_nlink: at(),
            i_size: at(),
            i_sb: at(),
            i_mapping: at(),
            s_magic: at(),
            s_type: at(),
            type_name: at(),
            d_parent: at(),
            d_name: at(),
            d_name_length: at(),
            mnt: at(),
            mnt_root: at(),
            mnt_parent: at(),
            mnt_mountpoint: at(),
        },
        cache: CacheFields {
            head: at(),
            node_shift: at(),
            node_slots: at(),
            page_flags: at(),
            page_index: at(),
            page_struct_size: 64,
            up_to_date_bit: 3,
            vmemmap_base: Some(DATA + at()),
        },
        module: Some(ModuleFields { file: at(), file_size: at(), name: at() }),
    }
}

#[test]
fn corrupt_structures_neither_panic_nor_hang() {
    let mut machine = machine();
    let mut random = Rng::with_seed(1);
    let mut successes = [0; 4];
    for _ in 0..300 {
        // Few distinct values make short cycles.
        let values: Vec<u64> = (0..random.usize(1..12))
            .map(|_| match random.u8(..10) {
                0 => random.u64(..),
                1 => u64::MAX - random.u64(..64),
                2 => random.u64(..64),
                3..6 => DATA + random.u64(..DATA_SIZE / 8) * 8 + 2,
                _ => DATA + random.u64(..DATA_SIZE / 8) * 8,
            })
            .collect();
        let words = (0..DATA_SIZE / 4).flat_map(|_| values[random.usize(..values.len())].to_le_bytes());
        machine.ram_mut().write(PhysicalAddress(DATA), &words.collect::<Vec<_>>()).unwrap();

        let layout = layout(&mut random);
        let reader = Reader::new(&machine, &layout, ROOT);
        for &pointer in &values {
            reader.arguments(pointer, ROOT);
            reader.module_file(pointer);
            reader.wait_status(pointer, 0);
            let inode = reader.inode(pointer);
            inode.as_ref().and_then(|inode| reader.file_page(inode, random.u64(..3)));
            let read = [
                reader.task(pointer).is_some(),
                reader.backing(pointer, VirtualAddress(values[0])).is_some(),
                reader.path(pointer).is_some(),
                inode.is_some(),
            ];
            for (count, is_read) in successes.iter_mut().zip(read) {
                *count += u32::from(is_read);
            }
        }
    }
    assert!(successes.iter().all(|&count| count > 0), "some walk never got to its end: {successes:?}");
}
