// Most of its time is spent on the threads' own stacks, in growing goroutines' and in finding memory.
package main

import (
	"runtime"
	"syscall"
	"time"
)

var kept []byte

//go:noinline
func climb(steps int) (height [16]int) {
	if steps > 0 {
		height = climb(steps - 1)
	}
	height[steps%16]++
	return
}

//go:noinline
func hoard() {
	for round := 0; round < 10; round++ {
		kept = make([]byte, 33000)
		runtime.Gosched()
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	finished := make(chan int)
	for cpuTime() < 1800*time.Millisecond {
		go func() { finished <- climb(200)[0] }()
		<-finished
		hoard()
	}
}
