//! Attributes that take the place of `#[test]` on an end-to-end test that doesn't need the whole machine.
//!
//! Each adds a last part to the test's name, by which the runner and `Lab` know it.

use proc_macro::TokenStream;

/// For a test that passes however busy the machine is. It is named `FUNCTION::parallel`.
#[proc_macro_attribute]
pub fn parallel_test(_: TokenStream, function: TokenStream) -> TokenStream {
    with_test("parallel", function)
}

/// For a test that needs one CPU to itself. It is named `FUNCTION::pinned`.
#[proc_macro_attribute]
pub fn pinned_test(_: TokenStream, function: TokenStream) -> TokenStream {
    with_test("pinned", function)
}

fn with_test(ending: &str, mut function: TokenStream) -> TokenStream {
    let mut tokens = function.clone().into_iter().map(|it| it.to_string());
    let name = tokens.find(|it| it == "fn").and_then(|_| tokens.next()).expect("a function");
    let test = format!("mod {name} {{ #[test] fn {ending}() {{ super::{name}() }} }}");
    function.extend(test.parse::<TokenStream>().expect("valid tokens"));
    function
}
