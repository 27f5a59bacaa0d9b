# Usage: shop.rb SCENARIO SECONDS
#
# The seconds are of CPU time, but for `gvl`, `queue`, `mutex` and `forks`.
require "zlib"

module Books
  def add_up
    sum = price = 0
    sum += (price += 1) * price % 7 while price < 100_000 # adds
    sum
  end
end

class Größe
  def self.of(number)
    2000.times { number += 1 }
    number
  end
end

class Shop
  include Books
  @opened = "a string that is not the class's name"

  def initialize(scenario, seconds)
    @clock = %w[gvl queue mutex forks].include?(scenario) ? Process::CLOCK_MONOTONIC : Process::CLOCK_PROCESS_CPUTIME_ID
    @until = now + seconds
  end

  def now = Process.clock_gettime(@clock)
  def open? = now < @until
  def pack = Zlib.deflate((0..255).to_a.pack("C*") * 1000, 9)

  def sort
    (1..20).to_a.sort_by! { |number| Größe.of(number) } # sorts
  end

  def nap
    sleep 0.002 # naps
  end

  def mixed
    while open?
      add_up
      pack
      sort
      nap
    end
  end

  def hog
    add_up while open?
  end

  def dive(depth) = depth.zero? ? hog : dive(depth - 1)
  def deep = dive(3000)

  # Each method takes the memory of the one before, and calls the one that its name tells.
  def generated
    (0..).each do |number|
      break unless open?
      name = "via_#{callee = %w[add_up pack][number % 2]}_#{number}"
      Shop.class_eval("def #{name} = #{callee}")
      send(name)
      Shop.remove_method(name)
      GC.start if number % 8 == 0
    end
  end

  def evaluated = eval("hog")

  def forks
    Process.wait(fork { 20.times { add_up } }) while open?
  end

  def stuck
    puts "ready"
    $stdout.flush
    $stdin.gets # reads
  end

  def in_fiber = Fiber.yield(add_up)

  def in_thread
    fiber = Fiber.new { loop { in_fiber } }
    (fiber.resume; pack) while open?
  end

  def threads = Thread.new { in_thread }.join

  def compiles
    puts "ready"
    $stdout.flush
    Object.new.tap { _1.instance_eval("def next_of(number) = number + 1") }.next_of(1) while open?
  end

  def yields = Array.new(3) { Thread.new { (Größe.of(1); Thread.pass) while open? } }.each(&:join)

  def serve
    late = 0
    while (before = now) < @until
      IO.select(nil, nil, nil, 0.001)
      late += now - before - 0.001
    end
    puts "late=#{(late * 1e6).to_i}"
  end

  def gvl
    Thread.new { loop { add_up } }
    serve
  end

  def book(ledger) = ledger.synchronize { sleep 0.03 }
  def audit(ledger) = ledger.synchronize { 0 }

  def mutex
    ledger = Mutex.new
    Thread.new { loop { book(ledger); sleep 0.005 } }
    (audit(ledger); sleep 0.01) while open?
  end

  # Nobody wants the GVL for long here.
  def queue
    jobs = Queue.new
    Thread.new { loop { sleep 0.05; jobs << 1 } }
    jobs.pop while open?
  end
end

Shop.new(ARGV[0], ARGV[1].to_f).send(ARGV[0])
