// The HTML report's patterns and its shortening of names, which need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { compilePattern } from "../../profiler/crates/report/web/page/pattern.js";
import { fitted } from "../../profiler/crates/report/web/page/shorten.js";
import { seeded } from "./workdir.js";

test("a pattern matches what the built-in ones match", () => {
  const random = seeded();
  const some = (most, make) => Array.from({ length: Math.floor(random() * (most + 1)) }, make);
  const atom = (depth) =>
    depth > 0 && random() < 0.25
      ? `${random.pick(["(", "(?:"])}${pattern(depth - 1)})`
      : random.pick(["a", "B", ".", "[ab]", "[^a]", "\\d", "\\.", ":"]);
  const repeat = () => random.pick(["", "", "", "*", "+", "?", "*?", "{2}", "{1,2}", "{2,}"]);
  const branch = (depth) => some(3, () => atom(depth) + repeat()).join("");
  const pattern = (depth) => [branch(depth), ...some(1, () => branch(depth))].join("|");
  for (let round = 0; round < 2000; round++) {
    const source = random.pick(["", "^"]) + pattern(2) + random.pick(["", "$"]);
    const [ours, theirs] = [compilePattern(source), new RegExp(source, "i")];
    for (let nth = 0; nth < 10; nth++) {
      const text = some(6, () => random.pick([..."aAb1.:"])).join("");
      assert.equal(ours(text), theirs.test(text), `${source} on ${text}`);
    }
  }
});

test("a pattern that can't be followed is refused", () => {
  for (const source of [
    "(",
    "a(?=b)",
    "(?<n>a)",
    "\\bmain",
    "(a)\\1",
    "(a{100}){100}",
    "(){99999999999}",
  ]) {
    assert.throws(() => compilePattern(source), SyntaxError, source);
  }
});

test("what stays of a name is the function's own", () => {
  const context = { measureText: (text) => ({ width: 7 * text.length }) };
  const map = "std::_Rb_tree<std::basic_string<char, std::char_traits<char>>, std::less<void>>";
  for (const [name, letters, expected] of [
    [`${map}::find(std::basic_string<char> const&) const`, 40, "std::_Rb_tree<…>::find(…) const"],
    [`${map}::find(std::basic_string<char> const&) const`, 12, "…find"],
    [`${map}::operator<(std::basic_string<char> const&)`, 16, "…operator<(…)"],
    [
      "shop::Cart::total()::{lambda(int)#1}::operator()(int) const",
      44,
      "…total::{lambda#1}::operator()(int) const",
    ],
    [
      "<alloc::collections::btree::map::BTreeMap<K,V,A> as core::ops::drop::Drop>::drop",
      30,
      "<BTreeMap as Drop>::drop",
    ],
    ["tokio::runtime::scheduler::worker::run::{{closure}}", 20, "…run::{{closure}}"],
    ["github.com/shop/cart.(*Ledger).Post", 16, "…(*Ledger).Post"],
    ["com.example.shop.CartService.total", 20, "…CartService.total"],
    ["checkout (views.py:40)", 12, "checkout"],
    ["libfoo.so.1+0x1a2b", 10, "libfoo.so…"],
    ["a_long_plain_name", 8, "a_long_…"],
  ]) {
    assert.equal(fitted(context, name, 7 * letters), expected);
  }
});
