// Has a parked goroutine for half a second, and then becomes another program.
package main

import (
	"os"
	"syscall"
	"time"
)

func linger(never chan int) { <-never }

func main() {
	go linger(make(chan int))
	time.Sleep(500 * time.Millisecond)
	panic(syscall.Exec(os.Args[1], os.Args[1:], nil))
}
