# Rounds of arithmetic whose branches depend on the data. Each starts from its own number and ends by
# writing out all its registers, of which only rsp holds an address.

	.intel_syntax noprefix
	.globl _start, round
	.text
_start:
	mov rax, 0x9e3779b97f4a7c15
	.irp register, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
	add rax, [rip + rounds]
	imul rax, rax, 1664525
	ror rax, 29
	mov \register, rax
	.endr
	movq xmm0, rbx
	punpcklqdq xmm0, xmm0
	movq xmm1, rcx
	call round
	.irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
	push \register
	.endr
	sub rsp, 32
	movdqu [rsp], xmm0
	movdqu [rsp + 16], xmm1
	mov eax, 1
	mov edi, 1
	mov rsi, rsp
	mov edx, 152
	syscall
	add rsp, rdx
	inc qword ptr [rip + rounds]
	cmp qword ptr [rip + rounds], 200
	jne _start
	mov eax, 60
	xor edi, edi
	syscall

# At least 100 instructions, whichever way it goes.
round:
	.rept 5
	add rax, rbx
	adc rcx, rdx
	jc 1f
	xor rsi, rax
1:	mov r8d, ecx
	imul r9, rsi
	rol r10, cl
	cmp r9, r10
	cmovl r11, rdi
	setb dl
	jo 2f
	bswap rdi
2:	sub rbp, r8
	sbb r12w, r11w
	js 3f
	lea r13, [r13 + r12 * 4 + 7]
3:	push r13
	add [rsp], r14
	pop r15
	paddq xmm0, xmm1
	movq r14, xmm0
	movq xmm1, r15
	xor rbx, r14
	.endr
	ret

	.bss
rounds:	.quad 0
	.section .note.GNU-stack, "", @progbits
