// Goroutines that change all the time, while the collector moves their stacks. Each waits only in the
// function of its own colour, so a stack that mixes two is wrong.
package main

import (
	"runtime"
	"time"
)

//go:noinline
func waitRed(ball chan int) { <-ball }

//go:noinline
func waitBlue(ball chan int) { <-ball }

//go:noinline
func red(ball chan int, depth int) {
	if depth > 0 {
		red(ball, depth-1)
	} else {
		waitRed(ball)
	}
}

//go:noinline
func blue(ball chan int, depth int) {
	if depth > 0 {
		blue(ball, depth-1)
	} else {
		waitBlue(ball)
	}
}

func play(ball chan int) {
	for i := 0; i < 2000; i++ {
		red(ball, i%7*i%150)
		blue(ball, i%7*i%150)
	}
}

func serve() {
	for {
		ball := make(chan int)
		go play(ball)
		for i := 0; i < 4000; i++ {
			ball <- 1
		}
	}
}

func main() {
	for i := 0; i < 4; i++ {
		go serve()
	}
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); {
		runtime.GC()
	}
}
