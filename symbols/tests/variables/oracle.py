"""Runs in gdb, and answers each line on standard input with one that starts with `@`."""
import sys

import gdb

REGISTERS = "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rip fs_base".split()


def run(command):
    gdb.execute(command, to_string=True)
    return []


def registers():
    if not gdb.selected_inferior().pid:
        return []
    return [int(gdb.newest_frame().read_register(name)) % 2**64 for name in REGISTERS]


def vector(number):
    value = gdb.newest_frame().read_register("xmm" + number)["v16_int8"]
    return [int(value[index]) % 256 for index in range(16)]


def memory(address, size):
    return bytes(gdb.selected_inferior().read_memory(int(address), int(size)))


def show(value):
    kind = value.type.strip_typedefs()
    if kind.code == gdb.TYPE_CODE_ARRAY:
        first, last = kind.range()
        return "{%s}" % ", ".join(show(value[index]) for index in range(first, min(last, first + 64) + 1))
    if kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
        return "{%s}" % ", ".join("%s = %s" % (field.name, show(value[field])) for field in kind.fields())
    if kind.code == gdb.TYPE_CODE_PTR:
        return hex(int(value))
    return str(int(value)) if kind.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR) else str(value)


def inlined_calls():
    block, count = gdb.block_for_pc(gdb.newest_frame().pc()), 0
    while block:
        block, count = block.superblock, count + (block.function is not None)
    return count - 1


def inline_frames():
    frames = [gdb.newest_frame()]
    while frames[-1].type() == gdb.INLINE_FRAME:
        frames.append(frames[-1].older())
    return frames


def evaluate(function, expression):
    # At the start of an inlined call gdb pretends to be before it, and `step` then moves nothing but that.
    for _ in range(inlined_calls() + 1 - len(inline_frames())):
        run("step")
    frames = inline_frames()
    owners = [frame for frame in frames if frame.function().name.split(".")[0].split("(")[0] == function]
    (owners or frames)[0].select()
    if function and not owners:
        start = len(expression) - len(expression.lstrip("*("))
        expression = "%s%s::%s" % (expression[:start], function, expression[start:])
    value = gdb.parse_and_eval(expression)
    if value.type.code == gdb.TYPE_CODE_REF:
        value = value.referenced_value()
    address = "" if value.address is None else int(value.address)
    return [address, value.type.sizeof, value.type, show(value)]


for line in sys.stdin:
    name, *arguments = line.rstrip("\n").split("\t")
    try:
        print("\n@" + "\t".join(map(str, globals()[name](*arguments))), flush=True)
    except Exception as error:
        print("\n@!" + repr(error), flush=True)
