// Prints what offsets.json holds for one release. `cargo xtask offsets` runs it.
#include <php.h>

#define SHOW(name, value) printf(#name " %zu\n", (size_t)(value))

int main(void) {
    printf("version %d.%d\n", PHP_MAJOR_VERSION, PHP_MINOR_VERSION);
    SHOW(api, ZEND_MODULE_API_NO);
    SHOW(globals_frame, offsetof(zend_executor_globals, current_execute_data));
    SHOW(frame_opline, offsetof(zend_execute_data, opline));
    SHOW(frame_function, offsetof(zend_execute_data, func));
    SHOW(frame_flags, offsetof(zend_execute_data, This.u1.type_info));
    SHOW(frame_previous, offsetof(zend_execute_data, prev_execute_data));
    SHOW(called_from_native, ZEND_CALL_TOP);
    SHOW(function_name, offsetof(zend_op_array, function_name));
    SHOW(function_class, offsetof(zend_op_array, scope));
    SHOW(function_file, offsetof(zend_op_array, filename));
    SHOW(function_first_line, offsetof(zend_op_array, line_start));
    SHOW(function_oplines, offsetof(zend_op_array, opcodes));
    SHOW(function_opline_count, offsetof(zend_op_array, last));
    SHOW(class_name, offsetof(zend_class_entry, name));
    SHOW(opline_line, offsetof(zend_op, lineno));
    SHOW(opline_bytes, sizeof(zend_op));
    SHOW(string_hash, offsetof(zend_string, h));
    SHOW(string_length, offsetof(zend_string, len));
    SHOW(string_text, offsetof(zend_string, val));
}
