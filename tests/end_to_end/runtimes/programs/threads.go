// A goroutine that ends while it is locked to its thread takes the thread along, so each needs a new one.
package main

import "runtime"

func main() {
	for round := 0; round < 5000; round++ {
		ended := make(chan bool)
		go func() {
			runtime.LockOSThread()
			close(ended)
		}()
		<-ended
	}
}
