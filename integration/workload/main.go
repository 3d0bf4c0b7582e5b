// Command workload is every container of the test node, and its pause process.
// It records what happens to it in a file on the node, synchronously, so that
// the record can be read after the power has gone.
package main

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type workload struct {
	name, listen, relay, farewell, write, message, watch string
	need                                                 time.Duration
	hook, stubborn, chatty, launcher                     bool
	status                                               int

	file *os.File
}

func main() {
	var w workload
	flag.StringVar(&w.name, "name", "", "the record's name; without one, be a pause process")
	flag.DurationVar(&w.need, "need", 0, "how long stopping takes")
	flag.IntVar(&w.status, "status", 0, "the exit status")
	flag.BoolVar(&w.hook, "hook", false, "be a preStop hook")
	flag.BoolVar(&w.stubborn, "stubborn", false, "never stop")
	flag.BoolVar(&w.chatty, "chatty", false, "log more than a pipe holds while stopping")
	flag.BoolVar(&w.launcher, "launcher", false, "run a worker, and pass the signal on to it")
	flag.StringVar(&w.listen, "listen", "", "record the first line of each connection to this address")
	flag.StringVar(&w.relay, "relay", "", "relay the NFS port to this address")
	flag.StringVar(&w.farewell, "farewell", "", "send a line to this address when stopping")
	flag.StringVar(&w.write, "write", "", "write a checkpoint to this file when stopping")
	flag.StringVar(&w.message, "message", "", "leave this termination message")
	flag.StringVar(&w.watch, "watch", "", "record each change of this file")
	euid := flag.Bool("euid", false, "print the effective user ID, as critest's nonewprivs image does")
	flag.Parse()
	if *euid {
		fmt.Println("Effective uid:", os.Geteuid())
		return
	}

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1)
	if w.name == "" {
		<-signals
		return
	}
	w.file = must(os.OpenFile("/records/"+w.name, os.O_WRONLY|os.O_CREATE|os.O_APPEND|os.O_SYNC, 0o644))
	if w.hook {
		w.record("hook")
		time.Sleep(w.need)
		w.record("hook-done")
	} else {
		w.run(signals)
	}
	os.Exit(w.status)
}

func (w *workload) run(signals <-chan os.Signal) {
	if w.listen != "" {
		go w.serve(must(net.Listen("tcp", w.listen)))
	}
	if w.relay != "" {
		go relay(must(net.Listen("tcp", "127.0.0.1:2049")), w.relay)
	}
	if w.watch != "" {
		go w.follow()
	}
	// Mapped, so that writing to it asks nothing of a server until the flush.
	var checkpoint []byte
	if w.write != "" {
		const size = 1 << 20
		file := must(os.Create(w.write))
		// A raw block volume has its size already.
		if must(file.Stat()).Mode().IsRegular() {
			check(file.Truncate(size))
		}
		checkpoint = must(unix.Mmap(int(file.Fd()), 0, size, unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE))
	}
	var worker *exec.Cmd
	if w.launcher {
		worker = exec.Command(os.Args[0], "-name", w.name+"-worker", "-need", "2s")
		check(worker.Start())
	}
	w.record("start")

	w.record("signal", (<-signals).String())
	go func() {
		for s := range signals {
			w.record("signal", s.String())
		}
	}()
	if w.stubborn {
		copy(checkpoint, bytes.Repeat([]byte("c"), len(checkpoint)))
	}
	for w.stubborn {
		w.record("alive")
		time.Sleep(250 * time.Millisecond)
	}
	time.Sleep(w.need)

	if worker != nil {
		w.record("forward")
		_ = worker.Process.Signal(syscall.SIGTERM)
		_ = worker.Wait()
	}
	if w.chatty {
		// Unique, so that a log can be told from an earlier run's.
		words := "last words " + rand.Text()
		fmt.Print(strings.Repeat(strings.Repeat("x", 1023)+"\n", 256), words, "\n")
		w.record(words)
	}
	if w.farewell != "" {
		must(fmt.Fprintln(must(net.DialTimeout("tcp", w.farewell, 3*time.Second)), "farewell"))
	}
	if w.write != "" {
		copy(checkpoint, bytes.Repeat([]byte("c"), len(checkpoint)))
	}
	if w.message != "" {
		check(os.WriteFile("/dev/termination-log", []byte(w.message), 0o644))
	}
	w.record("done")
}

func (w *workload) follow() {
	var last []byte
	for range time.Tick(100 * time.Millisecond) {
		if content, err := os.ReadFile(w.watch); err == nil && !bytes.Equal(content, last) {
			last = content
			w.record("read", string(content))
		}
	}
}

// serve speaks just enough HTTP for a hook or a probe.
func (w *workload) serve(listener net.Listener) {
	for {
		conn := must(listener.Accept())
		input := bufio.NewReader(conn)
		line, _ := input.ReadString('\n')
		for header := line; strings.Contains(line, " HTTP/") && len(header) > 2; {
			header, _ = input.ReadString('\n')
		}
		w.record("received", strings.TrimSpace(line))
		_, _ = fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nhello\n")
		_ = conn.Close()
	}
}

func relay(listener net.Listener, address string) {
	for {
		client, server := must(listener.Accept()), must(net.Dial("tcp", address))
		go func() { _, _ = io.Copy(client, server) }()
		go func() { _, _ = io.Copy(server, client) }()
	}
}

func (w *workload) record(words ...string) {
	var now unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	must(fmt.Fprintln(w.file, time.Duration(now.Nano()), strings.Join(words, " ")))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
