// Prints what offsets.json holds for one release. `cargo xtask offsets` runs it.
#include <EXTERN.h>
#include <perl.h>

#define SHOW(name, value) printf(#name " %zu\n", (size_t)(value))

int main(void) {
    printf("version %d.%d\n", PERL_REVISION, PERL_VERSION);
    SHOW(eval_op, OP_ENTERTRY);
    SHOW(interpreter_statement, offsetof(PerlInterpreter, Icurcop));
    SHOW(interpreter_stack, offsetof(PerlInterpreter, Icurstackinfo));
    SHOW(interpreter_compiling, offsetof(PerlInterpreter, Icompiling));
    SHOW(interpreter_sequence, offsetof(PerlInterpreter, Icop_seqmax));
    SHOW(stack_contexts, offsetof(PERL_SI, si_cxstack));
    SHOW(stack_top, offsetof(PERL_SI, si_cxix));
    SHOW(stack_previous, offsetof(PERL_SI, si_prev));
    SHOW(stack_type, offsetof(PERL_SI, si_type));
    SHOW(main_stack, PERLSI_MAIN);
    SHOW(context_bytes, sizeof(PERL_CONTEXT));
    SHOW(context_caller, offsetof(PERL_CONTEXT, blk_oldcop));
    SHOW(context_return, offsetof(PERL_CONTEXT, blk_sub.retop));
    SHOW(context_sub, offsetof(PERL_CONTEXT, blk_sub.cv));
    SHOW(context_required, offsetof(PERL_CONTEXT, blk_eval.old_namesv));
    SHOW(sort_context, CXt_NULL);
#ifdef CXt_DEFER
    SHOW(defer_context, CXt_DEFER);
#endif
    SHOW(format_context, CXt_FORMAT);
    SHOW(block_context, CXt_BLOCK);
    SHOW(sub_context, CXt_SUB);
    SHOW(sub_is_pattern, CXp_SUB_RE | CXp_SUB_RE_FAKE);
    SHOW(eval_context, CXt_EVAL);
#ifdef CXp_EVALBLOCK
    SHOW(eval_is_block, CXp_EVALBLOCK | CXp_TRY);
#else
    SHOW(eval_is_block, CXp_TRYBLOCK);
#endif
    SHOW(statement_line, offsetof(COP, cop_line));
    SHOW(statement_file, offsetof(COP, cop_file));
    SHOW(statement_sequence, offsetof(COP, cop_seq));
    SHOW(code_type, SVt_PVCV);
    SHOW(glob_type, SVt_PVGV);
    SHOW(sub_package, offsetof(XPVCV, xcv_stash));
    SHOW(sub_glob, offsetof(XPVCV, xcv_gv_u));
    SHOW(sub_depth, offsetof(XPVCV, xcv_depth));
    SHOW(sub_flags, offsetof(XPVCV, xcv_flags));
    SHOW(sub_has_no_glob, CVf_NAMED);
    SHOW(glob_name, offsetof(XPVGV, xiv_u.xivu_namehek));
    SHOW(glob_package, offsetof(XPVGV, xnv_u.xgv_stash));
    SHOW(hash_last_bucket, offsetof(XPVHV, xhv_max));
    SHOW(hash_has_extra, SVf_OOK);
#if PERL_VERSION >= 36
    SHOW(hash_extra, offsetof(struct xpvhv_with_aux, xhv_aux));
#endif
    SHOW(extra_name, offsetof(struct xpvhv_aux, xhv_name_u));
    SHOW(extra_name_count, offsetof(struct xpvhv_aux, xhv_name_count));
    SHOW(key_length, offsetof(HEK, hek_len));
    SHOW(key_text, offsetof(HEK, hek_key));
}
