// A service whose requests queue at a mutex, or call a backend whose port is their query.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

var ledger sync.Mutex
var lockedOut, asked atomic.Int64

//go:noinline
func takeLedger() {
	start := time.Now()
	ledger.Lock()
	lockedOut.Add(time.Since(start).Microseconds())
}

//go:noinline
func audit() { time.Sleep(40 * time.Millisecond) }

func pay(http.ResponseWriter, *http.Request) {
	takeLedger()
	defer ledger.Unlock()
	audit()
}

func fetchRates(_ http.ResponseWriter, request *http.Request) {
	start := time.Now()
	answer, _ := http.Get("http://127.0.0.1:" + request.URL.RawQuery + "/query")
	io.Copy(io.Discard, answer.Body)
	answer.Body.Close()
	asked.Add(time.Since(start).Microseconds())
}

func slowQuery(http.ResponseWriter, *http.Request) { time.Sleep(100 * time.Millisecond) }

func main() {
	jobs := make(chan int)
	for i := 0; i < 100; i++ {
		go func() { <-jobs }()
	}
	http.HandleFunc("/pay", pay)
	http.HandleFunc("/rates", fetchRates)
	http.HandleFunc("/query", slowQuery)
	http.HandleFunc("/totals", func(out http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(out, "%d %d", lockedOut.Swap(0), asked.Swap(0))
	})
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	fmt.Printf("port=%d\n", listener.Addr().(*net.TCPAddr).Port)
	http.Serve(listener, nil)
}
