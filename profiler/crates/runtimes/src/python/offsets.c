// Prints what offsets.json holds for one release up to 3.12. `cargo xtask offsets` runs it.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf(#name " %zu\n", (size_t)(value))

int main(void) {
    printf("version %d.%d\n", PY_MAJOR_VERSION, PY_MINOR_VERSION);
    SHOW(runtime_interpreters, offsetof(_PyRuntimeState, interpreters.head));
    SHOW(interpreter_next, offsetof(PyInterpreterState, next));
    SHOW(thread_next, offsetof(PyThreadState, next));
    SHOW(thread_id, offsetof(PyThreadState, thread_id));
    SHOW(code_first_line, offsetof(PyCodeObject, co_firstlineno));
    SHOW(code_file, offsetof(PyCodeObject, co_filename));
    SHOW(object_type, offsetof(PyObject, ob_type));
    SHOW(ascii_text, sizeof(PyASCIIObject));
    SHOW(unicode_text, sizeof(PyCompactUnicodeObject));
#if PY_MINOR_VERSION < 12
    SHOW(gil, offsetof(_PyRuntimeState, ceval.gil));
#else
    SHOW(gil, offsetof(PyInterpreterState, _gil));
#endif
#if PY_MINOR_VERSION < 11
    SHOW(interpreter_threads, offsetof(PyInterpreterState, tstate_head));
    SHOW(thread_frame, offsetof(PyThreadState, frame));
    SHOW(frame_previous, offsetof(PyFrameObject, f_back));
    SHOW(frame_code, offsetof(PyFrameObject, f_code));
    SHOW(frame_instruction, offsetof(PyFrameObject, f_lasti));
    SHOW(code_name, offsetof(PyCodeObject, co_name));
#else
    SHOW(interpreter_threads, offsetof(PyInterpreterState, threads.head));
    SHOW(thread_frame, offsetof(PyThreadState, cframe));
    SHOW(c_frame_frame, offsetof(_PyCFrame, current_frame));
    SHOW(frame_previous, offsetof(_PyInterpreterFrame, previous));
    SHOW(frame_code, offsetof(_PyInterpreterFrame, f_code));
    SHOW(frame_instruction, offsetof(_PyInterpreterFrame, prev_instr));
    SHOW(code_name, offsetof(PyCodeObject, co_qualname));
    SHOW(code_instructions, offsetof(PyCodeObject, co_code_adaptive));
#endif
#if PY_MINOR_VERSION == 9
    SHOW(frame_suspension, offsetof(PyFrameObject, f_executing));
#elif PY_MINOR_VERSION == 10
    SHOW(frame_suspension, offsetof(PyFrameObject, f_stackdepth));
#endif
#if PY_MINOR_VERSION == 9
    SHOW(code_lines, offsetof(PyCodeObject, co_lnotab));
#else
    SHOW(code_lines, offsetof(PyCodeObject, co_linetable));
#endif
#if PY_MINOR_VERSION == 11
    SHOW(c_frame_previous, offsetof(_PyCFrame, previous));
    SHOW(frame_mark, offsetof(_PyInterpreterFrame, is_entry));
#elif PY_MINOR_VERSION == 12
    SHOW(frame_mark, offsetof(_PyInterpreterFrame, owner));
#endif

    // Only asyncio's tasks need the rest.
    SHOW(thread_dictionary, offsetof(PyThreadState, dict));
    SHOW(generator_name, offsetof(PyGenObject, gi_qualname));
    SHOW(function_code, offsetof(PyFunctionObject, func_code));
    SHOW(type_shared_keys, offsetof(PyHeapTypeObject, ht_cached_keys));
#if PY_MINOR_VERSION < 12
    SHOW(interpreter_modules, offsetof(PyInterpreterState, modules));
#else
    SHOW(interpreter_modules, offsetof(PyInterpreterState, imports.modules));
#endif
#if PY_MINOR_VERSION < 11
    SHOW(generator_frame, offsetof(PyGenObject, gi_frame));
    SHOW(frame_locals, offsetof(PyFrameObject, f_localsplus));
    SHOW(code_variables, offsetof(PyCodeObject, co_varnames));
    SHOW(code_cells, offsetof(PyCodeObject, co_cellvars));
    SHOW(code_free_variables, offsetof(PyCodeObject, co_freevars));
    SHOW(code_cell_arguments, offsetof(PyCodeObject, co_cell2arg));
#else
    SHOW(generator_frame, offsetof(PyGenObject, gi_iframe));
    SHOW(frame_locals, offsetof(_PyInterpreterFrame, localsplus));
    SHOW(code_variables, offsetof(PyCodeObject, co_localsplusnames));
#endif
#if PY_MINOR_VERSION == 9
    SHOW(generator_state, offsetof(PyFrameObject, f_executing));
    SHOW(frame_top, offsetof(PyFrameObject, f_stacktop));
#elif PY_MINOR_VERSION == 10
    SHOW(generator_state, offsetof(PyFrameObject, f_state));
    SHOW(frame_top, offsetof(PyFrameObject, f_stackdepth));
#else
    SHOW(generator_state, offsetof(PyGenObject, gi_frame_state));
    SHOW(frame_top, offsetof(_PyInterpreterFrame, stacktop));
#endif
}
