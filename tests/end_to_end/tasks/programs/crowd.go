// Many goroutines that have nothing to do, and among them four that fight for a mutex.
package main

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"
)

var ledger sync.Mutex

//go:noinline
func takeLedger() { ledger.Lock() }

func book() {
	for {
		takeLedger()
		time.Sleep(100 * time.Millisecond)
		ledger.Unlock()
	}
}

func work(jobs chan int) { <-jobs }

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	jobs := make(chan int)
	for i := 0; i < count; i++ {
		go work(jobs)
		if i%(count/4) == 0 {
			go book()
		}
	}
	time.Sleep(500 * time.Millisecond)
	fmt.Println("ready")
	select {}
}
