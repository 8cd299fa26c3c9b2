/* The layout of a dylib, for lld and GNU ld alike. It takes two mappings, of the 65,530 that a
   process gets: data, which the loader makes read-only once it is relocated, and code. No constant
   is executable, so the audit can decode every byte that is. */

PHDRS {
    data PT_LOAD FILEHDR PHDRS FLAGS(6);
    code PT_LOAD FLAGS(5);
    dynamic PT_DYNAMIC FLAGS(6);
    relro 0x6474e552 FLAGS(4); /* PT_GNU_RELRO, which GNU ld knows only by number */
    stack 0x6474e551 FLAGS(6); /* PT_GNU_STACK */
}

SECTIONS {
    . = SIZEOF_HEADERS;
    . = DATA_SEGMENT_ALIGN(8, 8);
    .dynamic : { *(.dynamic) } :data :dynamic :relro
    .dynsym : { *(.dynsym) } :data :relro
    .gnu.hash : { *(.gnu.hash) }
    .dynstr : { *(.dynstr) }
    .rela.dyn : { *(.rela.dyn .rela.data* .rela.got) }
    .rela.plt : { *(.rela.plt) }
    .got : { *(.got .got.plt) }
    /* What is relocated stays together, so that few pages are copied. */
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) *(.rodata .rodata.*) . = ALIGN(4096); }
    . = DATA_SEGMENT_RELRO_END(0, .);

    /* Nothing unwinds, and the tables for it would bring the dylib's only writable data. */
    /DISCARD/ : { *(.eh_frame .gcc_except_table* .data.DW.ref.* .comment .note.* .relro_padding) }

    /* Empty in a sound dylib. Anything here stays writable, for the audit to refuse. */
    .data : { *(.data .data.* .bss .bss.*) } :data
    . = DATA_SEGMENT_END(.);

    /* Filled to the end of its page with `int3`. */
    .text ALIGN(4096) : { *(.text .text.* .plt .plt.* .iplt) . = ALIGN(4096); } :code =0xcccccccc
}
