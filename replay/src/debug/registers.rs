//! The registers as gdb knows them. One table gives both their description and their values.

use std::fmt::Write;

use gdbstub::arch::{Arch, Registers};
use tracer::{AllRegisters, Gpr};

/// Offsets in what `fxsave` stores.
const STATUS: usize = 2;
const TAGS: usize = 4;
const STACK: usize = 32;
const MXCSR: usize = 24;

const FLAGS_TYPE: &str = r#"<flags id="eflags" size="4">
<field name="CF" start="0" end="0"/><field name="PF" start="2" end="2"/><field name="AF" start="4" end="4"/>
<field name="ZF" start="6" end="6"/><field name="SF" start="7" end="7"/><field name="TF" start="8" end="8"/>
<field name="IF" start="9" end="9"/><field name="DF" start="10" end="10"/><field name="OF" start="11" end="11"/>
<field name="RF" start="16" end="16"/><field name="AC" start="18" end="18"/></flags>"#;
const VECTOR_TYPE: &str = r#"<vector id="floats" type="ieee_single" count="4"/><vector id="doubles" type="ieee_double" count="2"/>
<vector id="bytes" type="int8" count="16"/><vector id="words" type="int16" count="8"/>
<vector id="ints" type="int32" count="4"/><vector id="longs" type="int64" count="2"/>
<union id="vector"><field name="v4_float" type="floats"/><field name="v2_double" type="doubles"/>
<field name="v16_int8" type="bytes"/><field name="v8_int16" type="words"/><field name="v4_int32" type="ints"/>
<field name="v2_int64" type="longs"/><field name="uint128" type="uint128"/></union>"#;

/// gdb has one for a whole session, and reads only files of that class.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Architecture {
    #[default]
    Wide,
    I386,
}

struct Register {
    name: String,
    kind: &'static str,
    value: Vec<u8>,
    /// Whether the kernel saves it on entry, so that it is known for a thread that is not running.
    is_saved: bool,
}

/// Each of gdb's features, with its types and registers.
fn features(
    all: &AllRegisters,
    architecture: Architecture,
) -> [(&'static str, &'static str, Vec<Register>); 5] {
    use Gpr::*;
    let register = |name: &str, kind, value: &[u8]| Register {
        name: name.to_owned(),
        kind,
        value: value.to_vec(),
        is_saved: false,
    };
    let (size, integer, unsigned, prefix, count) = match architecture {
        Architecture::Wide => (8, "int64", "uint64", "r", 16),
        Architecture::I386 => (4, "int32", "uint32", "e", 8),
    };
    let word = |name: &str, kind, value: u64| register(name, kind, &value.to_le_bytes()[..size]);
    let half = |name: &str, value: u64| register(name, "int32", &value.to_le_bytes()[..4]);
    let field = |offset: usize, size: usize| {
        all.legacy[offset..][..size].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };

    let general = match architecture {
        Architecture::Wide => {
            &[Rax, Rbx, Rcx, Rdx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15][..]
        }
        Architecture::I386 => &[Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi],
    };
    let describe = |&it: &Gpr| {
        let kind = if matches!(it, Rbp | Rsp) { "data_ptr" } else { integer };
        word(&format!("{prefix}{}", &format!("{it:?}")[1..]), kind, all.general[it as usize])
    };
    let mut core: Vec<_> = general.iter().map(describe).collect();
    core.push(word(&format!("{prefix}ip"), "code_ptr", all.ip));
    core.push(Register { kind: "eflags", ..half("eflags", all.flags) });
    core.extend(
        [("cs", 1), ("ss", 2), ("ds", 3), ("es", 0), ("fs", 4), ("gs", 5)]
            .map(|(name, it)| half(name, all.selectors[it].into())),
    );
    core.iter_mut().for_each(|register| register.is_saved = true);
    core.extend((0..8).map(|number| {
        register(&format!("st{number}"), "i387_ext", &all.legacy[STACK + 16 * number..][..10])
    }));
    // gdb's tags have two bits, of which it needs only 3 for empty.
    let tags =
        (0..8).filter(|number| all.legacy[TAGS] >> number & 1 == 0).map(|number| 3 << (2 * number)).sum();
    let x87 = [("fctrl", field(0, 2)), ("fstat", field(STATUS, 2)), ("ftag", tags), ("fiseg", field(12, 4))];
    let pointers =
        [("fioff", field(8, 4)), ("foseg", field(20, 4)), ("fooff", field(16, 4)), ("fop", field(6, 2))];
    core.extend(x87.into_iter().chain(pointers).map(|(name, value)| half(name, value)));

    let vectors = || all.vectors.iter().enumerate().take(count);
    let low = vectors().map(|(number, it)| register(&format!("xmm{number}"), "vector", &it[..16]));
    let high = vectors().map(|(number, it)| register(&format!("ymm{number}h"), "uint128", &it[16..]));
    let control = ["cr0", "cr2", "cr3", "cr4"]
        .into_iter()
        .zip(all.control)
        .map(|(name, value)| word(name, unsigned, value));
    [
        ("org.gnu.gdb.i386.core", FLAGS_TYPE, core),
        ("org.gnu.gdb.i386.sse", VECTOR_TYPE, low.chain([half("mxcsr", field(MXCSR, 4))]).collect()),
        (
            "org.gnu.gdb.i386.segments",
            "",
            vec![word("fs_base", integer, all.fs_base), word("gs_base", integer, all.gs_base)],
        ),
        ("org.gnu.gdb.i386.avx", "", high.collect()),
        ("ringcov.control", "", control.collect()),
    ]
}

/// Without an operating system, gdb takes its libraries from our list, and not from the guest's loader.
pub(super) fn description(architecture: Architecture) -> String {
    let (general, selectors, control, vectors) = Default::default();
    let any = AllRegisters {
        general,
        ip: 0,
        flags: 0,
        selectors,
        fs_base: 0,
        gs_base: 0,
        control,
        legacy: [0; 512],
        vectors,
    };
    let name = if architecture == Architecture::Wide { "i386:x86-64" } else { "i386" };
    let mut text = format!("<target version=\"1.0\"><architecture>{name}</architecture><osabi>none</osabi>");
    for (feature, types, registers) in features(&any, architecture) {
        let _ = write!(text, "<feature name=\"{feature}\">{types}");
        for Register { name, kind, value, .. } in registers {
            let _ = write!(text, "<reg name=\"{name}\" bitsize=\"{}\" type=\"{kind}\"/>", 8 * value.len());
        }
        text += "</feature>";
    }
    text + "</target>"
}

/// A byte is `None` where it is not known.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Values {
    ip: u64,
    bytes: Vec<Option<u8>>,
}

impl Values {
    pub(super) fn new(all: &AllRegisters, is_running: bool, architecture: Architecture) -> Self {
        let registers = features(all, architecture).into_iter().flat_map(|(.., registers)| registers);
        let bytes = registers
            .flat_map(|it| it.value.into_iter().map(move |byte| (is_running || it.is_saved).then_some(byte)));
        Self { ip: all.ip, bytes: bytes.collect() }
    }

    pub(super) fn forget(&mut self) {
        self.bytes.fill(None);
    }
}

impl Registers for Values {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.ip
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.bytes.iter().copied().for_each(write_byte);
    }

    /// They are refused when they are to be written.
    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}

pub(super) enum X86 {}

impl Arch for X86 {
    type Usize = u64;
    type Registers = Values;
    type BreakpointKind = usize;
    type RegId = ();
}
