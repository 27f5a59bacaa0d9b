# Usage: shop.pl SCENARIO SECONDS
#
# The seconds are of CPU time, but for `forks`.
use strict;
use utf8;

package Größe;

sub of {
    my $number = shift;
    $number++ for 1 .. 2000;
    $number;
}

package Shop;

use Compress::Zlib ();
use List::Util ();
use POSIX ();
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID);

my $clock = $ARGV[0] eq "forks" ? CLOCK_MONOTONIC : CLOCK_PROCESS_CPUTIME_ID;
my $until = clock_gettime($clock) + $ARGV[1];

sub is_open { clock_gettime($clock) < $until }

sub add_up {
    my $sum = 0;
    $sum += $_ * $_ % 7 for 1 .. 40_000; # adds
    $sum;
}

sub pack { Compress::Zlib::compress(join("", 0 .. 255) x 400, 9) }

sub sort {
    List::Util::first { Größe::of($_) < 0 } 1 .. 20; # sorts
}

sub nap {
    Time::HiRes::usleep(2000); # naps
}

sub mixed {
    while (is_open()) {
        add_up();
        Shop::pack();
        Shop::sort();
        nap();
    }
}

sub hog { add_up() while is_open() }
sub dive { $_[0] ? dive($_[0] - 1) : hog() }
sub deep { dive(3000) }

# Each sub takes the memory of the one before, and calls the one that its name tells.
sub generated {
    for (my $number = 0; is_open(); $number++) {
        my $callee = ("add_up", "pack")[$number % 2];
        my $name = "via_${callee}_$number";
        eval "sub $name { Shop::$callee(); 1 } 1" or die;
        Shop->can($name)->();
        delete $Shop::{$name};
    }
}

sub forks {
    while (is_open()) {
        fork or add_up(), add_up(), POSIX::_exit(0);
        wait;
    }
}

sub stuck {
    syswrite STDOUT, "ready\n";
    my $line = <STDIN>; # reads
}

# An eval under a call from native code starts another evaluator, which is no new call.
sub guarded {
    eval { add_up() };
}

sub in_thread {
    my @sorted;
    @sorted = sort { guarded(); $a <=> $b } 1, 2 while is_open();
}

format REPORT =
@<<<<<<<<<<
add_up()
.

sub corners {
    open REPORT, ">", "/dev/null";
    my $deferred = eval 'use feature "defer"; sub { defer { Shop::sort() } 1 }' or die;
    while (is_open()) {
        write REPORT; # writes
        $deferred->();
    }
}

sub threads {
    require threads;
    threads->create(\&in_thread)->join;
}

$ARGV[0] eq "pattern" ? "a" =~ /a(?{ hog() })/ : Shop->can($ARGV[0])->();
