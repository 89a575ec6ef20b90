//! The compiler writes the types, and asserts the offsets that are expected of it.

use std::process::Command;

use object::{Object, ObjectSection};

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

/// The file `out` that a script makes of `types.c`.
fn compiled(script: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("types.c"), SOURCE).unwrap();
    assert!(Command::new("sh").args(["-ec", script]).current_dir(&folder).status().unwrap().success());
    std::fs::read(folder.path().join("out")).unwrap()
}

#[test]
fn layouts_are_the_compilers() {
    for format in ["-gbtf", "-gdwarf-4", "-gdwarf-5 -gz"] {
        let file = compiled(&format!("gcc {format} -c -o out types.c"));
        let types = KernelTypes::read(FileBytes::new(file)).expect(format);
        assert_eq!(types.size_of("task"), Some(48), "{format}");
        for (field, at) in [("pid", 0), ("narrow", 8), ("second", 16), ("usage.count", 32), ("parent", 40)] {
            assert_eq!(types.offset_of("task", field), Some(at), "{format} {field}");
        }
        for field in ["high", "count", "pi", "parent.pid", ""] {
            assert_eq!(types.offset_of("task", field), None, "{format} {field}");
        }
        assert_eq!(types.enumerator("flags", "READY"), Some(7), "{format}");
        assert_eq!(types.size_of("flags"), None, "{format}");
    }
    assert!(KernelTypes::read(FileBytes::new(compiled("gcc -c -o out types.c"))).is_none());
}

#[test]
fn damage_neither_panics_nor_hangs() {
    let mut random = fastrand::Rng::with_seed(1);
    for (format, section) in [("-gbtf", ".BTF"), ("-g", ".debug_info")] {
        let whole = compiled(&format!("gcc {format} -c -o out types.c"));
        let (start, size) =
            object::File::parse(&*whole).unwrap().section_by_name(section).unwrap().file_range().unwrap();
        let mut still_readable = 0;
        for _ in 0..2000 {
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..6) {
                // Small values are the numbers of other types, and so make cycles.
                let value = if random.bool() { random.u8(..20) } else { random.u8(..) };
                bytes[usize::try_from(start + random.u64(..size)).unwrap()] = value;
            }
            if let Some(types) = KernelTypes::read(FileBytes::new(bytes)) {
                types.enumerator("flags", "READY");
                types.offset_of("task", "second");
                still_readable += usize::from(types.offset_of("task", "usage.count") == Some(32));
            }
        }
        assert!(still_readable > 0, "{format}");
    }
}
