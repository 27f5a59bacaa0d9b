package main

import (
	"syscall"
	"time"
)

var total int

func mix(sum, price int) int {
	return (sum*31 + price) % 1000003 // mixes
}

//go:noinline
func addUp(prices []int) (sum int) {
	for _, price := range prices {
		sum = mix(sum, price)
	}
	return
}

//go:noinline
func nap() {
	syscall.Nanosleep(&syscall.Timespec{Nsec: 1000000}, nil)
}

//go:noinline
func watch() {
	for round := 0; round < 5000; round++ {
		total += time.Now().Nanosecond()
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	for cpuTime() < 700*time.Millisecond {
		total += addUp(make([]int, 200000))
		watch()
		nap()
	}
}
