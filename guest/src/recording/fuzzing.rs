//! Recordings for the fuzzer. An input is an unpacked tape, which is played with a kernel of three instructions.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::AtomicUsize;

use coverage_db::{ContentHash, Database, RunInfo};
use tracer::{Budget, CpuModel};

use super::*;
use crate::session::{NoProbe, Player, PlayerOptions};

/// A Multiboot header with addresses, then `pause`, `sti` and `hlt`.
fn kernel() -> Vec<u8> {
    const LOAD: u32 = 1 << 20;
    let header = [0x1bad_b002, 1 << 16, 0xe451_4ffe, LOAD, LOAD, 0, 0, LOAD + 32];
    [header.map(u32::to_le_bytes).as_flattened(), &[0xf3, 0x90, 0xfb, 0xf4]].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let header = Header {
        memory: 16 << 20,
        cpu: CpuModel::V2.to_string(),
        seed: 0,
        command_line: "kernel".into(),
        host: String::new(),
        terminal_is_output: false,
        uses_decompressor: false,
        file_protocol: FileProtocol::default(),
        cpus: 1,
        startup: Startup::Bare,
        disk_sectors: Vec::new(),
        date: Some(1),
    };
    let trailer = Trailer {
        kernel: ContentHash::of(&kernel()).into(),
        initramfs: ContentHash::of(&[]).into(),
        command_start: Some(0),
        needs_boot: true,
        executed: vec![Executed { node: 2, version: 1, events: 0, content: None }],
    };
    let typed = [Event::Doorbell { at: 1 }, Event::Typed(b"key".into())];
    let tape = postcard::to_stdvec(&(header, typed, Event::End { at: 3 }, trailer));
    vec![tape.unwrap()]
}

/// Whether it played to its end. `folder` is empty.
pub fn accepts(input: &[u8], folder: &Path) -> bool {
    let database = Database::create(folder).unwrap();
    let tape = [format!("{MAGIC}{VERSION}\n").into(), zstd::bulk::compress(input, 1).unwrap()].concat();
    let [tape, image, initramfs] = [tape, kernel(), Vec::new()].map(|part| database.keep(&part).unwrap());
    let parts = database.keep_recording(tape, BTreeSet::from([image, initramfs])).unwrap();
    let info = RunInfo { recording: Some(parts), ..RunInfo::default() };
    let number = database.begin_run().unwrap().finish(&info).unwrap();
    let play = || {
        let recording = Recording::open(&database, number).ok()?;
        let kernel = recording.kernel(&Cache::open(true).ok()?, &mut |_| ()).ok()?;
        let signal = AtomicUsize::new(0);
        let mut player = Player::new(&recording, &kernel, &PlayerOptions::default(), &signal).ok()?;
        player.run(&mut NoProbe, Budget { limit: 10_000, pause_after: 10_000 }).ok()?;
        Some(player.has_ended())
    };
    play() == Some(true)
}
