//! Decodes every executable byte, and allows only instructions that compute.
//!
//! An instruction's bytes may spell another one, so every branch and stored pointer must lead to
//! the start of one that was decoded. Where a computed jump leads, the audit cannot know.

use iced_x86::{CpuidFeature, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::image::Segment;
use super::{Fault, require};

/// The base instruction set, and the arithmetic that x86-64-v3 adds, for which a distribution may
/// have built `core`. System calls, clocks, protection keys and cache control are all features of
/// their own.
const FEATURES: &[CpuidFeature] = {
    use CpuidFeature::*;
    &[
        INTEL8086,
        INTEL186,
        INTEL286,
        INTEL386,
        INTEL486,
        X64,
        CMOV,
        CX8,
        CMPXCHG16B,
        MULTIBYTENOP,
        PAUSE,
        CET_IBT,
        SSE,
        SSE2,
        SSE3,
        SSSE3,
        SSE4_1,
        SSE4_2,
        POPCNT,
        LZCNT,
        BMI1,
        BMI2,
        MOVBE,
        AVX,
        AVX2,
        FMA,
        F16C,
    ]
};

/// The unprivileged instructions of those features that do more than compute.
#[rustfmt::skip]
const FORBIDDEN: &[Mnemonic] = {
    use Mnemonic::*;
    &[
        // Interrupts, and returns that load a segment. `int3` and `ud2` only trap.
        Int, Int1, Iret, Iretd, Iretq, Retf, Ud0,
        // State that the host's code relies on.
        Popf, Popfq, Std, Ldmxcsr, Vldmxcsr, Lfs, Lgs, Lss,
        // The kernel's tables.
        Lar, Lsl, Sgdt, Sidt, Sldt, Smsw, Str, Verr, Verw,
    ]
};

/// Checks `code`, and those of `pointers` that lead into it.
pub(super) fn check(code: &Segment, pointers: &[u64]) -> Result<(), Fault> {
    let mut targets = Vec::from_iter(pointers.iter().copied().filter(|&it| code.holds(it, 1)));
    let mut is_start = vec![false; code.bytes.len()];
    // AMD's rules show the one kind of branch whose length differs between makers.
    for instruction in Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::AMD) {
        check_instruction(&instruction)?;
        is_start[(instruction.ip() - code.address) as usize] = true;
        if instruction.op0_kind() == OpKind::NearBranch64 {
            targets.push(instruction.near_branch64());
        }
    }
    // A branch that is never taken may lead just past the last function.
    is_start.push(true);
    let starts_one =
        |target: &u64| is_start.get(target.wrapping_sub(code.address) as usize) == Some(&true);
    require(targets.iter().all(starts_one), "it jumps to what is not the start of an instruction")
}

fn check_instruction(instruction: &Instruction) -> Result<(), Fault> {
    require(!instruction.is_invalid(), "its code holds bytes that are no instruction")?;
    let is_thread_relative = matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    require(!is_thread_relative, "it reaches the thread's own memory, through `fs` or `gs`")?;

    let names_segment = (0..instruction.op_count()).any(|index| {
        instruction.op_kind(index) == OpKind::Register
            && instruction.op_register(index).is_segment_register()
    });
    let is_odd_branch = instruction.is_call_far_indirect()
        || instruction.is_jmp_far_indirect()
        || instruction.op0_kind() == OpKind::NearBranch16;
    let only_computes = instruction.cpuid_features().iter().all(|it| FEATURES.contains(it))
        && !FORBIDDEN.contains(&instruction.mnemonic())
        && !(instruction.is_privileged() || names_segment || is_odd_branch);
    if only_computes {
        return Ok(());
    }
    Err(format!("it has a forbidden `{:?}` instruction", instruction.mnemonic()).to_lowercase())
}
