// Goroutines that wait in every way, and measure how long.
package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"time"
)

const rounds, pause = 25, 60 * time.Millisecond

var ledger sync.Mutex
var catalog sync.RWMutex
var all sync.WaitGroup

// Each round, prepare sets up something that blocks, and returns what ends that.
func measure(name string, prepare func() (release func()), wait func()) {
	all.Add(1)
	go func() {
		var waited time.Duration
		for i := 0; i < rounds; i++ {
			time.AfterFunc(pause, prepare())
			start := time.Now()
			wait()
			waited += time.Since(start)
		}
		fmt.Printf("%s_us=%d\n", name, waited.Microseconds())
		all.Done()
	}()
}

//go:noinline
func takeLedger() { ledger.Lock(); ledger.Unlock() }

//go:noinline
func readCatalog() { catalog.RLock(); catalog.RUnlock() }

//go:noinline
func writeStock(stock *sync.RWMutex) { stock.Lock(); stock.Unlock() }

//go:noinline
func receive(from chan int) { <-from }

//go:noinline
func send(to chan int) { to <- 1 }

//go:noinline
func choose(a, b chan int) {
	select {
	case <-a:
	case <-b:
	}
}

//go:noinline
func joinGroup(group *sync.WaitGroup) { group.Wait() }

//go:noinline
func awaitSignal(ready *sync.Cond) { ready.Wait(); ready.L.Unlock() }

//go:noinline
func nap() { time.Sleep(pause) }

//go:noinline
func askPeer(peer net.Conn) { peer.Write([]byte{1}); peer.Read(make([]byte, 1)) }

//go:noinline
func readPipe(pipe *os.File) { pipe.Read(make([]byte, 1)) }

func waits() {
	runtime.SetBlockProfileRate(1)
	var stock sync.RWMutex
	var group sync.WaitGroup
	answers, orders, chosen := make(chan int), make(chan int), make(chan int)
	ready := sync.NewCond(new(sync.Mutex))
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	client, _ := net.Dial("tcp", listener.Addr().String())
	server, _ := listener.Accept()
	reader, writer, _ := os.Pipe()
	fmt.Printf("port=%d\n", listener.Addr().(*net.TCPAddr).Port)
	then := func(release func()) func() func() { return func() func() { return release } }

	measure("takeLedger", func() func() { ledger.Lock(); return ledger.Unlock }, takeLedger)
	measure("readCatalog", func() func() { catalog.Lock(); return catalog.Unlock }, readCatalog)
	measure("writeStock", func() func() { stock.RLock(); return stock.RUnlock }, func() { writeStock(&stock) })
	measure("receive", then(func() { answers <- 1 }), func() { receive(answers) })
	measure("send", then(func() { <-orders }), func() { send(orders) })
	measure("choose", then(func() { chosen <- 1 }), func() { choose(chosen, make(chan int)) })
	measure("joinGroup", func() func() { group.Add(1); return group.Done }, func() { joinGroup(&group) })
	signal := func() { ready.L.Lock(); ready.Signal(); ready.L.Unlock() }
	measure("awaitSignal", func() func() { ready.L.Lock(); return signal }, func() { awaitSignal(ready) })
	measure("nap", then(func() {}), nap)
	answer := func() { server.Read(make([]byte, 1)); server.Write([]byte{1}) }
	measure("askPeer", then(answer), func() { askPeer(client) })
	measure("readPipe", then(func() { writer.Write([]byte{1}) }), func() { readPipe(reader) })
	all.Wait()
	printBlockProfile("takeLedger", "readCatalog", "receive", "send", "choose", "joinGroup")
}

func printBlockProfile(functions ...string) {
	var text bytes.Buffer
	pprof.Lookup("block").WriteTo(&text, 1)
	head, records, _ := strings.Cut(strings.SplitN(text.String(), "cycles/second=", 2)[1], "\n")
	perSecond, _ := strconv.ParseFloat(head, 64)
	for _, function := range functions {
		var sum float64
		for _, record := range strings.Split(records, "\n\n") {
			if strings.Contains(record, "\tmain."+function+"+") {
				cycles, _ := strconv.ParseFloat(strings.Fields(record)[0], 64)
				sum += cycles
			}
		}
		fmt.Printf("%s_profiled_us=%.0f\n", function, 1e6*sum/perSecond)
	}
}

//go:noinline
func crunch(until time.Time) (sum int) {
	for time.Now().Before(until) {
		for i := 0; i < 100000; i++ {
			sum += i * i
		}
	}
	all.Done()
	return
}

// Three want the one P.
func crowded() {
	runtime.GOMAXPROCS(1)
	start := time.Now()
	all.Add(3)
	for i := 0; i < 3; i++ {
		go crunch(start.Add(rounds * pause))
	}
	all.Wait()
	fmt.Printf("runnable_us=%d\n", 2*time.Since(start).Microseconds())
}

type node struct{ next *node }

//go:noinline
func collect() {
	var list *node
	for i := 0; i < 2000000; i++ {
		list = &node{list}
	}
	start := time.Now()
	for time.Since(start) < time.Second {
		runtime.GC()
	}
	fmt.Printf("collect_us=%d\n", time.Since(start).Microseconds())
	runtime.KeepAlive(list)
}

func main() {
	map[string]func(){"waits": waits, "crowded": crowded, "collect": collect}[os.Args[1]]()
}
