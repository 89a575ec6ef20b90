//! Descriptor tables, handlers and control registers.

use tracer::{CpuModel, Gpr, LongModeEntry, PhysicalAddress, VirtualAddress};

use super::layout::*;
use super::{Exception, Guest, HOST_CALL};

pub(crate) const INTERRUPT_GATE: u8 = 0x8e;

impl Guest {
    pub(super) fn boot(&mut self, model: CpuModel) {
        for frame in (0..MEMORY).step_by(2 << 20) {
            self.map_at_level(KERNEL + frame, 2, frame | pte::PRESENT | pte::WRITABLE | pte::LARGE);
        }
        self.map(APIC, 0xfee0_0000 | pte::PRESENT | pte::WRITABLE);
        for offset in (0..USER_STACK - USER_CODE).step_by(PAGE as usize) {
            self.map(USER_CODE + offset, (USER_FRAMES + offset) | pte::ALL);
        }
        self.write_descriptors();
        self.write_handlers();
        self.machine.enter_long_mode(LongModeEntry {
            ip: VirtualAddress(KERNEL_CODE),
            page_table: PhysicalAddress(self.root),
            gdt: VirtualAddress(GDT),
            gdt_limit: 0x7f,
        });
        self.write(KERNEL_DATA, &[&0xfff_u16.to_le_bytes()[..], &IDT.to_le_bytes()].concat());
        let cr4 = if model == CpuModel::V3 { CR4 | CR4_OSXSAVE } else { CR4 };
        let setup = code!(
            ; lidt [KERNEL_DATA as i32]
            ; mov eax, TSS_SELECTOR as i32 ; ltr ax
            ; mov eax, CR0 as i32 ; mov cr0, rax
            ; mov eax, cr4 as i32 ; mov cr4, rax
            ; mov ecx, msr::EFER as i32 ; mov eax, EFER as i32 ; xor edx, edx ; wrmsr
            ; mov DWORD [(APIC + apic::SPURIOUS) as i32], 0x1ff
        );
        self.write(KERNEL_CODE, &setup);
        self.run().unwrap();
        if model == CpuModel::V3 {
            self.kernel(&code!(; xor ecx, ecx ; mov eax, 7 ; xsetbv)).unwrap();
        }
        self.write(KERNEL_DATA, &[0; 10]);
    }

    fn write_descriptors(&mut self) {
        let tss = 0x67 | (TSS & 0xff_ffff) << 16 | 0x89 << 40 | (TSS >> 24 & 0xff) << 56;
        for (selector, descriptor) in [
            (KERNEL_CS_32, 0x00cf_9b00_0000_ffff),
            (USER_CS_32, 0x00cf_fb00_0000_ffff),
            (KERNEL_CS, 0x00af_9b00_0000_ffff),
            (KERNEL_SS, 0x00cf_9300_0000_ffff),
            (USER_SS, 0x00cf_f300_0000_ffff),
            (USER_CS, 0x00af_fb00_0000_ffff),
            (TSS_SELECTOR, tss),
            (TSS_SELECTOR + 8, TSS >> 32),
        ] {
            self.write_word(GDT + (selector & !7), descriptor);
        }
        self.write_word(TSS + 4, RING_0_STACK);
        self.write_word(TSS + 0x24, INTERRUPT_STACK);
        // No I/O bitmap: its offset is past the limit.
        self.write(TSS + 0x66, &[0x68, 0]);
    }

    fn write_handlers(&mut self) {
        for vector in 0..=255 {
            let stub = VECTOR_STUBS + 16 * u64::from(vector);
            let push_error = if matches!(vector, 8 | 10..=14 | 17) { [0x66, 0x90] } else { [0x6a, 0] };
            let distance = (HANDLER - (stub + 12)) as u32;
            self.write(
                stub,
                &[&push_error[..], &[0x68, vector, 0, 0, 0, 0xe9], &distance.to_le_bytes()].concat(),
            );
            self.set_gate(vector.into(), INTERRUPT_GATE, 0);
        }
        let handler = code!(
            ; push rax ; mov rax, cr2 ; xchg rax, [rsp] ; .bytes HOST_CALL
            ; add rsp, 24 ; iretq
        );
        self.write(HANDLER, &handler);
        self.write(IRET, &code!(; iretq));
        self.write(USER_UD2, &code!(; ud2));
        let timer = code!(
            ; push rax
            ; inc QWORD [TICKS as i32]
            ; imul rax, [TICKS as i32 + 8], 0x0100_0193
            ; add rax, [rsp] ; add rax, [rsp + 8] ; add rax, [rsp + 24] ; add rax, [rsp + 32]
            ; add rax, rcx ; add rax, r9 ; add rax, r10 ; add rax, r11 ; add rax, r15
            ; mov [TICKS as i32 + 8], rax
            ; mov DWORD [(APIC + apic::EOI) as i32], 0
            ; pop rax
            ; iretq
        );
        self.write(TIMER_HANDLER, &timer);
        self.set_handler(TIMER_VECTOR.into(), TIMER_HANDLER, INTERRUPT_GATE, 1);
    }

    /// Has the vector reported by [`Guest::run`]. `kind` is the gate's byte with type, DPL and presence.
    pub(crate) fn set_gate(&mut self, vector: u64, kind: u8, stack: u8) {
        self.set_handler(vector, VECTOR_STUBS + 16 * vector, kind, stack);
    }

    pub(crate) fn set_handler(&mut self, vector: u64, handler: u64, kind: u8, stack: u8) {
        let attributes = u64::from(u16::from_le_bytes([stack, kind]));
        let low = handler & 0xffff | KERNEL_CS << 16 | attributes << 32 | (handler >> 16) << 48;
        self.write_word(IDT + 16 * vector, low);
        self.write_word(IDT + 16 * vector + 8, handler >> 32);
    }

    pub(crate) fn write_msr(&mut self, number: u32, value: u64) -> Result<(), Exception> {
        self.kernel(
            &code!(; mov ecx, number as i32 ; mov eax, value as i32 ; mov edx, (value >> 32) as i32 ; wrmsr),
        )
    }

    pub(crate) fn read_msr(&mut self, number: u32) -> Result<u64, Exception> {
        self.kernel(&code!(; mov ecx, number as i32 ; rdmsr))?;
        Ok(self.get(Gpr::Rdx) << 32 | self.get(Gpr::Rax))
    }

    pub(crate) fn write_cr(&mut self, number: u8, value: u64) -> Result<(), Exception> {
        self.set(Gpr::Rax, value);
        self.kernel(&code!(; .bytes [0x0f, 0x22, 0xc0 | number << 3]))
    }

    /// Interrupts every `period` instructions, which add up in [`TICKS`]. A period of 0 ends them.
    pub(crate) fn start_timer(&mut self, period: i32) {
        const PERIODIC: i32 = 1 << 17;
        const BY_ONE: i32 = 0b1011;
        let start = code!(
            ; mov DWORD [(APIC + apic::DIVIDE) as i32], BY_ONE
            ; mov DWORD [(APIC + apic::TIMER) as i32], PERIODIC | i32::from(TIMER_VECTOR)
            ; mov DWORD [(APIC + apic::INITIAL_COUNT) as i32], period
        );
        self.kernel(&start).unwrap();
    }
}
