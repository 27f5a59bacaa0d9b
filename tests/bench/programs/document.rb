# For each line of its input, has RDoc write the HTML pages of a part of the standard library.

require "rdoc/rdoc"

FILES = %w[ipaddr.rb tsort.rb delegate.rb shellwords.rb].map { |name| File.join(RbConfig::CONFIG["rubylibdir"], name) }

$stdout.sync = true
$stdin.each_line.with_index(1) do |_, number|
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
  RDoc::RDoc.new.document(["--quiet", "--force-update", "--dry-run", *FILES])
  puts "round #{number} #{Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond) - start}"
end
