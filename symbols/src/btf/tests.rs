//! The compiler writes the BTF, and asserts the offsets that are expected of it.

use std::process::Command;

use super::*;

const SOURCE: &str = r#"
    #include <stddef.h>
    typedef struct { char pad[3]; long count; } counter;
    enum flags { LOCKED, READY = 7 } flags;
    struct task {
        int pid;
        unsigned low : 8, high : 8;
        union { short narrow; struct { long first, second; }; };
        const volatile counter usage;
        struct task *parent;
    } task;
    int count(struct task *of, float scale) { return of->pid * scale; }
    _Static_assert(offsetof(struct task, second) == 16, "");
    _Static_assert(offsetof(struct task, usage.count) == 32, "");
    _Static_assert(offsetof(struct task, parent) == 40 && sizeof task == 48, "");
"#;

fn compiled() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("types.c"), SOURCE).unwrap();
    for words in [&["gcc", "-gbtf", "-c", "types.c"][..], &["objcopy", "--dump-section=.BTF=btf", "types.o"]]
    {
        assert!(Command::new(words[0]).args(&words[1..]).current_dir(&folder).status().unwrap().success());
    }
    std::fs::read(folder.path().join("btf")).unwrap()
}

#[test]
fn layouts_are_the_compilers() {
    let btf = Btf::read_at(FileBytes::new(compiled()), 0).unwrap();
    assert_eq!(btf.size_of("task"), Some(48));
    for (field, offset) in [("pid", 0), ("narrow", 8), ("second", 16), ("usage.count", 32), ("parent", 40)] {
        assert_eq!(btf.offset_of("task", field), Some(offset), "{field}");
    }
    for field in ["high", "count", "pi", "parent.pid", ""] {
        assert_eq!(btf.offset_of("task", field), None, "{field}");
    }
    assert_eq!(btf.enumerator("flags", "READY"), Some(7));
    assert_eq!(btf.size_of("flags"), None);
}

#[test]
fn damage_neither_panics_nor_hangs() {
    let whole = compiled();
    let mut random = fastrand::Rng::with_seed(1);
    let mut still_readable = 0;
    for _ in 0..5000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..6) {
            // Small values are the numbers of other types, and so make cycles.
            bytes[random.usize(..whole.len())] = if random.bool() { random.u8(..20) } else { random.u8(..) };
        }
        if let Some(btf) = Btf::read_at(FileBytes::new(bytes), 0) {
            btf.enumerator("flags", "READY");
            btf.offset_of("task", "second");
            still_readable += usize::from(btf.offset_of("task", "usage.count") == Some(32));
        }
    }
    assert!(still_readable > 0);
}
