//! `#[parallel_test]`

use proc_macro::TokenStream;

/// Takes the place of `#[test]` on an end-to-end test that passes however busy the machine is. A plain
/// `#[test]` has the machine to itself.
///
/// The test is named `FUNCTION::parallel`, by which the runner and `Lab` know it.
#[proc_macro_attribute]
pub fn parallel_test(_: TokenStream, mut function: TokenStream) -> TokenStream {
    let mut tokens = function.clone().into_iter().map(|it| it.to_string());
    let name = tokens.find(|it| it == "fn").and_then(|_| tokens.next()).expect("a function");
    let test = format!("mod {name} {{ #[test] fn parallel() {{ super::{name}() }} }}");
    function.extend(test.parse::<TokenStream>().expect("valid tokens"));
    function
}
