# Hand-written code without unwind data, in the manners of x264, dav1d and libjpeg-turbo.
    .intel_syntax noprefix
    .text

.macro function name
    .p2align 4
    .type \name, @function
\name:
.endm

.macro exported name
    .globl \name
    function \name
.endm

.macro spin
    mov ecx, 100000
9:  dec ecx
    jnz 9b
.endm

# It works in its caller's frame.
function helper
    mov qword ptr [rsp + 16], 0
    spin
    ret

.macro realigned_on register
    mov \register, rsp
    and rsp, -64
    sub rsp, 128
    spin
    call helper
    mov rsp, \register
.endm

exported on_rax
    realigned_on rax
    ret

exported on_r13
    push r13
    realigned_on r13
    pop r13
    ret

exported on_rbx
    push rbx
    mov rbx, rsp
    and rsp, -32
    spin
    call compiled
    mov rsp, rbx
    pop rbx
    ret

exported in_slot
    mov rax, rsp
    and rsp, -32
    sub rsp, 96
    mov [rsp + 64], rax
    xor eax, eax
    spin
    call compiled
    mov rsp, [rsp + 64]
    ret

exported behind_rbp
    push rbp
    mov rax, rsp
    sub rsp, 4
    and rsp, -16
    mov [rsp], rax
    mov rbp, rsp
    lea rsp, [rbp - 128]
    xor eax, eax
    spin
    call compiled
    mov rsp, rbp
    pop rsp
    pop rbp
    ret

exported through_table
    mov r10, rsp
    and rsp, -32
    mov edx, 2
1:  spin
    lea rax, [rip + 4f]
    movsxd rsi, dword ptr [rax + 4 * rdx - 4]
    add rax, rsi
    jmp rax
2:  spin
    dec edx
    jmp 1b
3:  spin
    mov rsp, r10
    ret
    .section .rodata
4:  .long 3b - 4b, 2b - 4b
    .text

# What it does to rbp is what a thread's first function does.
function clearing
    xor ebp, ebp
    spin
    jmp rsi

function comes_back
    ret

exported clears_rbp
    push rbp
    lea rsi, [rip + comes_back]
    call clearing
    pop rbp
    ret

exported finds_itself
    call 1f
1:  spin
    pop rax
    spin
    ret

# The second half of a function, which lies apart from the first.
function second_pass
    spin
    add rsp, 40
    pop rbx
    ret

exported in_two_passes
    push rbx
    sub rsp, 40
    lea r8, [rip + second_pass]
    spin
    jmp r8

# While this runs, its caller's rax is not in rax.
function borrower
    push rax
    lea rax, [rsp + 8]
    spin
    pop rax
    ret

exported lends_rax
    mov rax, rsp
    and rsp, -32
    sub rsp, 64
    call borrower
    mov rsp, rax
    ret

# Two functions run this, each at its own height.
function shared
    spin
    jmp r8

.macro sharing bytes
    sub rsp, \bytes
    lea r8, [rip + 1f]
    jmp shared
1:  add rsp, \bytes
    ret
.endm

exported shares_low
    sharing 8

exported shares_high
    sharing 24

    .section .note.GNU-stack, "", @progbits
