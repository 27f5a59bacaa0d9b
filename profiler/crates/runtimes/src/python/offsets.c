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
}
