"""Gives a shared library a second name within this process, on Linux.

A link would have to lie on the loader's path, which is settled when a process starts. But `dlopen` first
looks among the names of what is loaded, and `dlsym` searches a library's dependencies. So it is enough to
load an empty library that has the one name and depends on the other.
"""

import ctypes
import os
import struct

_HEADER, _SEGMENT, _ENTRY = struct.Struct("<20sIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ"), struct.Struct("<qQ")
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME = 1, 4, 5, 6, 10, 11, 14
_READ_WRITE = 6
_SYMBOL_SIZE = 24
_LARGEST_PAGE = 1 << 16


def add_alias(alias: str, library: str) -> None:
    """Make `dlopen(alias)` find the symbols of `library`, unless it finds something already."""
    try:
        ctypes.CDLL(alias)
    except OSError:
        # The descriptor stays open: the loader knows a library by its path, and another would get the same
        # number.
        descriptor = os.memfd_create(alias)
        os.write(descriptor, _empty_library(alias, library))
        ctypes.CDLL(f"/proc/self/fd/{descriptor}")


def _empty_library(name: str, dependency: str) -> bytes:
    """A 64-bit ELF file: its header, three segments, the dynamic entries, two empty tables and the names."""
    with open("/proc/self/exe", "rb") as program:
        identity = bytearray(program.read(20))  # The class, the byte order and the processor.
    identity[16:18] = (3).to_bytes(2, "little")  # A shared object.
    names = f"\0{name}\0{dependency}\0".encode()
    dynamic, dynamic_size = _HEADER.size + 3 * _SEGMENT.size, 8 * _ENTRY.size
    symbols = dynamic + dynamic_size
    tables = bytes(_SYMBOL_SIZE) + struct.pack("<4I", 1, 1, 0, 0)
    size = symbols + len(tables) + len(names)
    entries = {
        _SONAME: 1,
        _NEEDED: len(name) + 2,
        _SYMTAB: symbols,
        _SYMENT: _SYMBOL_SIZE,
        _HASH: symbols + _SYMBOL_SIZE,
        _STRTAB: symbols + len(tables),
        _STRSZ: len(names),
        0: 0,
    }
    parts = [
        _HEADER.pack(identity, 1, 0, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, 3, 0, 0, 0),
        _SEGMENT.pack(_LOAD, _READ_WRITE, 0, 0, 0, size, size, _LARGEST_PAGE),
        _SEGMENT.pack(_DYNAMIC, _READ_WRITE, dynamic, dynamic, dynamic, dynamic_size, dynamic_size, 8),
        _SEGMENT.pack(_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),  # Without it the stack becomes executable.
        *(_ENTRY.pack(*entry) for entry in entries.items()),
    ]
    return b"".join([*parts, tables, names])
