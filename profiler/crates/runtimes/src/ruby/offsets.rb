# Prints what offsets.json holds for one release. `cargo xtask offsets` runs it.
#
# Ruby installs no headers for its internals, and most builds have no DWARF. So the interpreter
# searches its own memory for values that it knows. A search must have exactly one answer.
require "fiddle"
require "objspace"

GC.disable
# Lengthens this thread's time slice, so that a thread that it wakes goes on waiting for the GVL.
Thread.current.priority = 3
VERSION = RUBY_VERSION[/\d+\.\d+/]
puts "version #{RUBY_VERSION}"

WORD = Fiddle::TYPE_INTPTR_T
FUNCTIONS = {}
MEMORY = File.open("/proc/self/mem")

def call(name, *arguments)
  FUNCTIONS[name] ||=
    Fiddle::Function.new(exported(name), [WORD] * arguments.size, WORD, need_gvl: true)
  FUNCTIONS[name].call(*arguments)
end

# Unlike IO#pread, this keeps the GVL. What can't be read is zeros.
def read(at, size, file = MEMORY)
  buffer = "\0".b * size
  call("pread", file.fileno, Fiddle::Pointer[buffer].to_i, size, at) if at < 1 << 56
  buffer
end

def exported(name) = Fiddle::Handle::DEFAULT[name]
def word(at) = read(at, 8).unpack1("Q")
def u32(at) = read(at, 4).unpack1("L")
def address(object) = Fiddle.dlwrap(object)
def id(symbol) = call("rb_sym2id", address(symbol))
def offsets(size, step = 8) = (0...size).step(step).to_a
def words(at, size) = read(at, size).unpack("Q*")
def holds?(at, size, value) = words(at, size).include?(value)
def array?(object) = word(object) & 0x1f == 7
def imemo_type(object) = word(object) >> 12 & 15
def element(array, index) = call("rb_ary_entry", array, index)

def show(name, value)
  puts "#{name} #{value}"
  value
end

def only(what, candidates, &test)
  found = candidates.select(&test)
  found.size == 1 ? found[0] : abort("#{what}: expected one answer, found #{found}")
end

def find(name, candidates, &test) = show(name, only(name, candidates, &test))
def find_word(name, at, size, value) = find(name, offsets(size)) { word(at + _1) == value }

# For fields that can only be recognized together.
def find_all(candidates, &test)
  first, *rest = candidates.values
  found = only(candidates.keys.join(", "), first.product(*rest), &test)
  candidates.keys.zip(found).map { |name, value| show(name, value) }
end

# The C struct behind a Thread or a Ractor, which points back at its object.
def struct_of(object)
  only("#{object.class}'s struct", words(address(object), 40)) { holds?(_1, 24, address(object)) }
end

# Strings

long = String.new("long" * 500, capacity: 4000)
string_length = find_word("string_length", address(long), 40, long.size)
find("string_pointer", offsets(40)) { read(word(address(long) + _1), long.size) == long }
short = "short".upcase
find("string_embedded", offsets(40)) { read(address(short) + _1, short.size) == short }
length = VERSION == "3.1" ? word(address(short)) >> 14 & 31 : word(address(short) + string_length)
abort "an embedded string's length has moved" if length != short.size

# The execution context

def at_depth(depth, &block) = depth.zero? ? yield : at_depth(depth - 1, &block)

thread = struct_of(Thread.current)
in_fiber = Fiber.new { words(thread, 256) }.resume
thread_context = only("a thread's context", offsets(256)) do
  word(thread + _1) != in_fiber[_1 / 8] && holds?(word(thread + _1), 64, thread)
end
context = word(thread + thread_context)
find_word("context_thread", context, 64, thread)
stack_bytes = RubyVM::DEFAULT_PARAMS[:thread_vm_stack_size]
find_word("context_stack_words", context, 64, stack_bytes / 8)
shallow, deep = [0, 1].map { |depth| at_depth(depth) { words(context, 64) } }
context_frame = find("context_frame", offsets(64)) { deep[_1 / 8] < shallow[_1 / 8] }
frame_bytes = show("frame_bytes", shallow[context_frame / 8] - deep[context_frame / 8])
# Frames grow down from the stack's end.
find("context_stack", offsets(64)) do
  (word(context + _1) + stack_bytes - deep[context_frame / 8]).between?(0, 4096)
end

# Frames. The sleeper's, from the top: Kernel#sleep, a block, #matching and #renamed.

FIRST_LINE = 54_321
LITERAL = 123_456_789
# Each `self` is an instruction of one word, on a line of its own.
SOURCE = <<~RUBY
  def original = matching { [#{"self,\n" * 300}#{LITERAL}, sleep]
  }
RUBY

def compile = RubyVM::InstructionSequence.compile(SOURCE, "/subject.rb", "/subject.rb", FIRST_LINE)
def first_child(iseq) = iseq.to_enum(:each_child).first

def matching(&block)
  $block = block
  /a/ =~ "a" # Puts an svar in the place of this frame's method entry.
  yield
end

compile.eval
alias renamed original
sleeper = Thread.new do
  $pthread = call("pthread_self")
  renamed
end
sleep 0.05 until sleeper.stop?
asleep = struct_of(sleeper)
asleep_context = word(asleep + thread_context)
sleep_frame, block_frame, matching_frame, renamed_frame =
  (0..3).map { word(asleep_context + context_frame) + _1 * frame_bytes }

block = RubyVM::InstructionSequence.of($block)
iseq = ObjectSpace.dump(block)[/"references":\["(\w+)/, 1].hex
show("imemo_iseq", imemo_type(iseq))
find_word("frame_iseq", block_frame, frame_bytes, iseq)
iseq_body = find("iseq_body", offsets(40)) { holds?(word(iseq + _1), 128, address(block.label)) }
body = word(iseq + iseq_body)
find_word("body_path", body, 256, address(block.path))
find_word("body_base_label", body, 256, address(block.base_label))
find_word("body_label", body, 256, address(block.label))

# Listing instructions leaves a second copy of them in the body, so a twin's are counted.
size = first_child(first_child(compile)).to_a.last.grep(Array).sum(&:size)
find("body_size", offsets(256, 4)) { u32(body + _1) == size }
body_code = find("body_code", offsets(128)) do
  words(word(body + _1), size * 8)[300, 4].include?(address(LITERAL))
end
find("frame_pc", offsets(frame_bytes)) do
  (word(block_frame + _1) - word(body + body_code)).between?(0, size * 8)
end

lines = word(body + find("body_line_entries", offsets(256)) { u32(word(body + _1)) == FIRST_LINE })
entry_bytes = find("line_entry_bytes", offsets(64, 4)) do |bytes|
  (2..200).all? { u32(lines + (_1 + 1) * bytes) == u32(lines + _1 * bytes) + 1 }
end
last_line = FIRST_LINE + SOURCE.lines.size - 1
count = (1..size).find { u32(lines + (_1 - 1) * entry_bytes) == last_line }
find("body_line_count", offsets(256, 4)) { u32(body + _1) == count }
# The index starts with the ranks of the first nine words of code, in 7 bits each.
ranks = (0..8).sum { (_1 + 1) << 7 * _1 }
find("body_line_index", offsets(256)) { word(word(body + _1)) == ranks }

# Method entries. An environment starts with its frame's type; the entry is two words below.

C_FUNCTION = 0x5555_0001
frame_env = find("frame_env", offsets(frame_bytes)) do
  word(word(sleep_frame + _1)) & 0x7fff_0001 == C_FUNCTION
end
sleep_entry, svar, entry =
  [sleep_frame, matching_frame, renamed_frame].map { word(word(_1 + frame_env) - 16) }
show("imemo_method", imemo_type(sleep_entry))
show("imemo_svar", imemo_type(svar))
find_word("entry_owner", sleep_entry, 40, address(Kernel))
find_word("entry_id", entry, 40, id(:renamed))
find_all(entry_definition: offsets(40), definition_id: offsets(48)) do |definition, name|
  word(word(entry + definition) + name) == id(:original)
end

# Classes

class SomeClass; end
module SomeModule; end
named = [SomeClass, SomeModule, String, Kernel]
owners = named + [Object.new]
find("class_singleton", (12..31).map { 1 << _1 }) do |mask|
  owners.all? { word(address(_1.singleton_class)) & mask != 0 } &&
    [SomeClass, String, Object, Class.new].all? { word(address(_1)) & mask == 0 }
end

case VERSION
when "3.1"
  # The name is a hidden instance variable. A table's entry is a hash, a key and a value.
  subject = address(SomeClass)
  variable = [id(:__classpath__), address(SomeClass.name)]
  fields = {
    class_extension: offsets(40), extension_variables: offsets(64), table_entries: offsets(56)
  }
  extension, variables, = find_all(fields) do |path|
    words(path.reduce(subject) { |at, offset| word(at + offset) } + 8, 16) == variable
  end
  table = word(word(subject + extension) + variables)
  before = words(table, 56)
  # A removed entry still counts toward the bound.
  %i[@a @b].each { SomeClass.instance_variable_set(_1, 0) }
  SomeClass.remove_instance_variable(:@a)
  find("table_bound", offsets(56)) { word(table + _1) == before[_1 / 8] + 2 }
when "3.2"
  # The name is a hidden instance variable, and the class's shape has its index.
  find("class_variables", offsets(160)) do |at|
    [SomeClass, SomeModule].all? { word(word(address(_1) + at)) == address(_1.name) }
  end
  vm = word(exported("ruby_current_vm_ptr"))
  find_word("thread_vm", thread, 64, vm)
  names = %i[@a @b @c]
  shape_ids = names.map do
    SomeClass.instance_variable_set(_1, 0)
    word(address(SomeClass)) >> 32
  end
  # root_shape follows shape_list, and has the same value.
  lists = offsets(2048).select { word(vm + _1) == word(vm + _1 + 8) }
  fields = {vm_shapes: lists, shape_bytes: offsets(72), shape_name: offsets(32)}
  list, bytes, = find_all(fields) do |at, step, field|
    shape_ids.map { word(word(vm + at) + _1 * step + field) } == names.map { id(_1) }
  end
  shapes = shape_ids.map { word(vm + list) + _1 * bytes }
  find("shape_next_index", offsets(bytes, 4)) { |at| shapes.map { u32(_1 + at) } == [2, 3, 4] }
  find("shape_parent", offsets(bytes, 4)) { u32(shapes[2] + _1) == shape_ids[1] }
else
  find("class_path", offsets(160)) do |at|
    named.all? { word(address(_1) + at) == address(_1.name) }
  end
  find("class_attached", offsets(160)) do |at|
    owners.all? { word(address(_1.singleton_class) + at) == address(_1) }
  end
end

# The symbol table

# An operator's ID is its serial number. The others' serial numbers follow, and are shifted.
show("last_operator_id", (Symbol.all_symbols.map { id(_1) }.select { _1 > 1024 }.min >> 4) - 1)
# The function loads the table's first field. On x86-64: mov DISPLACEMENT(%rip), %eax.
counter = exported("rb_sym_immortal_count")
load_at = counter + (read(counter, 16).index("\x8b\x05".b) or abort("symbols_ids: unknown code"))
symbols = load_at + 6 + read(load_at + 2, 4).unpack1("l")
pages = word(symbols + find("symbols_ids", offsets(32)) { array?(word(symbols + _1)) })
abort("a page of symbols is no Array") unless array?(element(pages, 0))
strings = %i[original renamed sleep].to_h { [id(_1) >> 4, call("rb_id2str", id(_1))] }
fields = {
  symbols_per_page: [256, 512, 1024], symbol_entry_bytes: [8, 16], symbol_entry_string: [0, 8]
}
find_all(fields) do |per_page, bytes, at|
  strings.all? do |serial, string|
    page = element(pages, serial / per_page)
    array?(page) && element(page, (serial % per_page * bytes + at) / 8) == string
  end
end

# Threads and the GVL

ractor = struct_of(Ractor.current)
find_word("thread_ractor", thread, 64, ractor)
other, seen_by_other = Thread.new { [struct_of(Thread.current), words(ractor, 1024)] }.value
find("ractor_running", offsets(1024)) do
  word(ractor + _1) == thread && seen_by_other[_1 / 8] == other
end
# unblock is a function of the interpreter's and its argument, which is the thread.
find("thread_unblock", offsets(512)) do
  (word(asleep + _1) - counter).abs < 1 << 23 && word(asleep + _1 + 8) == asleep
end
native = asleep
if VERSION != "3.1"
  thread_native = find("thread_native", offsets(64)) { holds?(word(asleep + _1), 32, $pthread) }
  native = word(asleep + thread_native)
end
find_word("native_id", native, 128, $pthread)

# Waking a thread sets an interrupt, which stays pending while the thread waits for the GVL.
PENDING_INTERRUPT = 2
syscall = File.open("/proc/self/task/#{sleeper.native_thread_id}/syscall")
before = read(asleep_context, 64).unpack("L*")
sleeper.wakeup
call("usleep", 50_000)
find("context_interrupts", offsets(64, 4)) do
  before[_1 / 4] == 0 && u32(asleep_context + _1) == PENDING_INTERRUPT
end
# The futex is in a pthread_cond_t: at byte 40, or at byte 32 from glibc 2.41.
futex = read(0, 256, syscall).split[1].to_s.hex
find("native_futex", offsets(256)) { native + _1 == futex & ~7 }
