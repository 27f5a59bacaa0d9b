// A request's query is the port of a slow backend.
package main

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"time"
)

func fetchRates(_ http.ResponseWriter, request *http.Request) {
	if answer, err := http.Get("http://127.0.0.1:" + request.URL.RawQuery); err == nil {
		answer.Body.Close()
	}
}

func makeThumbnail(http.ResponseWriter, *http.Request) {
	exec.Command("sleep", "0.1").Run()
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	// It keeps the scheduler and its monitor awake.
	go func() {
		for range time.Tick(20 * time.Millisecond) {
		}
	}()
	http.HandleFunc("/rates", fetchRates)
	http.HandleFunc("/thumbnail", makeThumbnail)
	fmt.Printf("port=%d\n", listener.Addr().(*net.TCPAddr).Port)
	http.Serve(listener, nil)
}
