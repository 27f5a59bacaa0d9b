# Go's table for two functions, since the smallest real program is too large to fuzz.
        .text
        .globl _start
_start: .fill 0x40, 1, 0x90

        .section .gopclntab, "a"
header: .byte 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8
        .quad 2, 1, 0, names - header, units - header, files - header, streams - header, index - header
names:  .asciz "main.main", "main.inlined"
units:  .long 0
files:  .asciz "main.go"
streams:
        .byte 0
sizes:  .byte 2, 4, 48, 28, 0
calls:  .byte 0, 8, 2, 24, 0
        .balign 8
index:  .long 0, record - index, 0x20, record - index, 0x40, 0
record: .long 0, 0, 0, 0, sizes - streams, calls - streams, sizes - streams, 3, 0, 1, 4 << 24
        .long 0, 0, calls - streams, -1, -1, -1, 0
tree:   .long 0, 10, 4, 1

        .section .noptrdata, "aw"
        .quad header, names
        .fill 20, 8, 0
        .quad _start
        .fill 17, 8, 0
        .quad tree
