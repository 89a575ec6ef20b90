/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * RINGCOV_MARK("name") starts a phase of a ringcov run. Copy this file into your project.
 *
 * The mark is one nop, which only ringcov's machine notices. It needs no library and makes no system call,
 * so it also works in a signal handler or a kernel module. The scan before it brings the name into memory,
 * and adds no branch to your coverage.
 */
#ifndef RINGCOV_H
#define RINGCOV_H

#if defined(__x86_64__) && defined(__LP64__) && defined(__GNUC__)
#define RINGCOV_MARK(name)                                                                    \
    do {                                                                                      \
        const char *ringcov_name_ = (name), *ringcov_scan_ = ringcov_name_;                   \
        unsigned long ringcov_call_ = 0x4b52414d00, ringcov_left_ = 1025;                     \
        __asm__ __volatile__("repne scasb; .byte 0x0f, 0x1f, 0x84, 0, 0x52, 0x43, 0x4f, 0x56" \
                             : "+a"(ringcov_call_), "+D"(ringcov_scan_), "+c"(ringcov_left_)  \
                             : "S"(ringcov_name_)                                             \
                             : "cc", "memory");                                               \
    } while (0)
#else
#define RINGCOV_MARK(name) ((void)(name))
#endif

#endif
