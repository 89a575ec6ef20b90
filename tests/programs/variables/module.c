/* Compiled only, as a kernel module is. The assembly has the tables by which the kernel patches code. */
struct task { int pid; struct task *parent; };

struct task *running __attribute__((section(".data..percpu")));
struct { long calls, errors; unsigned mode : 3, level : 4; float load[2][3]; } totals;
extern long foreign;

void own(void) { totals.errors++; }
void others(void) { foreign++; }
void per_cpu(void) { asm volatile("mov %gs:running(%rip), %rax; mov 8(%rax), %rax"); }
void traced(struct task *task, long cookie) { asm volatile("ptwrite %1; ptwritel %0" ::"m"(task->pid), "r"(cookie)); }
void locked(struct task *task) { asm volatile("lock incl %0" : "+m"(task->pid)); }

/* The last load is that of task->parent->pid, unless the table gives another way to it. */
#define WITH_TABLE(name, table)                                                                      \
    void name(struct task *task) {                                                                   \
        asm volatile("mov %0, %%rax; 1: nopl 0(%%rax, %%rax); 2: mov 8(%%rax), %%rax; 3: nop; nop\n" \
                     "4: mov (%%rax), %%eax\n" table ::"D"(task) : "rax");                           \
    }
#define IN(section, entry) ".pushsection " section ", \"a\"; " entry "; .popsection"

WITH_TABLE(straight, "")
WITH_TABLE(jump_label, IN("__jump_table", ".long 1b - ., 4b - .; .quad 0"))
WITH_TABLE(fix_up, IN("__ex_table", ".long 2b - ., 4b - ., 0"))
WITH_TABLE(alternative, IN(".altinstructions", ".long 3b - ., 3b - .; .word 0; .byte 2, 2"))
