#!/usr/bin/env python3
"""Find the instructions that walk through memory in steps longer than a cache line.

    ringcov trace -e mem --ring user --format jsonl -F tid,module,address,function,line,data_address | strides.py
"""
import json
import sys
from collections import Counter

CACHE_LINE = 64


def main() -> None:
    last: dict[tuple[int, str, str], int] = {}
    strides: Counter[tuple[str, int]] = Counter()
    for line in sys.stdin:
        event = json.loads(line)
        # Addresses are strings, since JSON's numbers may not hold 64 bits.
        instruction, address = (event["tid"], event["module"], event["address"]), int(event["data_address"], 16)
        stride = address - last.get(instruction, address)
        last[instruction] = address
        if abs(stride) > CACHE_LINE:
            strides[f"{event['function']}:{event['line']}", stride] += 1
    for (place, stride), count in strides.most_common(10):
        print(f"{count:10} steps of {stride:6} bytes in {place!r}")


if __name__ == "__main__":
    main()
