package main

// extern void back(void);
// __attribute__((noipa)) static void spin(void) { for (volatile int i = 0; i < 1000000; i++); }
// __attribute__((noipa)) static int across(void) { spin(); back(); return 1; }
import "C"
import (
	"syscall"
	"time"
)

var total int

//export back
func back() {
	for round := 0; round < 1000000; round++ {
		total = total*31 + round
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	for cpuTime() < 700*time.Millisecond {
		C.across()
	}
}
