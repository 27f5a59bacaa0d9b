//! What particular runtimes and profilers put into names. A language that needs more here adds to
//! these lists, and has a file in `rules/`.

/// In folded text, `name (FILE:LINE)` is an interpreted frame if its file ends so. Code that has no
/// file is given a name such as `<string>`.
pub const SCRIPT_FILE_ENDINGS: &[&str] = &[".py", ".rb", ".erb", ".ru", ".php", ".pl", ".pm", ">"];

/// async-profiler's marks, for interpreted and for quickly compiled methods.
pub const TIER_SUFFIXES: &[&str] = &["_[0]", "_[1]"];

/// The only futexes in these variables are those of a global interpreter lock.
pub const GIL_VARIABLES: &[&str] = &["_PyRuntime"];

/// These wait for one. A subinterpreter's own lock is known only by them.
pub const GIL_FUNCTIONS: &[&str] = &["take_gil"];

/// A walker adds such a frame to a thread that waits for one.
pub const GIL_MARKERS: &[&str] = &["[waiting for the GVL]"];
