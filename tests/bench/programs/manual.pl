# For each line of its input, does what pod2man does to perldiag, the longest pod that comes with Perl.

use v5.36;
use Config;
use Pod::Man;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

$| = 1;
my $number = 0;
while (<STDIN>) {
    my $start = clock_gettime(CLOCK_MONOTONIC);
    Pod::Man->new->parse_from_file("$Config{privlibexp}/pod/perldiag.pod", "perldiag.1");
    printf "round %d %d\n", ++$number, 1e9 * (clock_gettime(CLOCK_MONOTONIC) - $start);
}
