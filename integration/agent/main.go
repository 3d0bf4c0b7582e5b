// Command agent runs on the test node. It carries out a scenario's requests
// from the serial line, and serves the node's images on its loopback.
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/hashicorp/yamux"

	"gracebridge/integration/node/wire"
	"gracebridge/internal/testkit/fakecloud"
)

func main() {
	go serveImages()
	go func() { log.Fatal(http.ListenAndServe(wire.CloudAddress, fakecloud.Handler(wire.CloudDir))) }()

	// The name under /dev/virtio-ports would have us wait for udev.
	port, err := os.OpenFile("/dev/vport0p1", os.O_RDWR, 0)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := port.Write([]byte{wire.Ready}); err != nil {
		log.Fatal(err)
	}
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = time.Minute
	session, err := yamux.Server(port, config)
	if err != nil {
		log.Fatal(err)
	}
	go forward(session)
	for {
		stream, err := session.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer stream.Close()
			if err := handle(stream); err != nil {
				log.Print(err)
			}
		}()
	}
}

func forward(session *yamux.Session) {
	listener, err := net.Listen("tcp", wire.ForwardedAddress)
	for err == nil {
		var conn, stream net.Conn
		if conn, err = listener.Accept(); err != nil {
			break
		}
		if stream, err = session.Open(); err == nil {
			go wire.Join(conn, stream)
		}
	}
	log.Fatal(err)
}

func handle(stream net.Conn) error {
	input := bufio.NewReader(stream)
	line, err := input.ReadBytes('\n')
	if err != nil {
		return err
	}
	var request wire.Request
	if err := json.Unmarshal(line, &request); err != nil {
		return err
	}
	if request.Socket == "" {
		return json.NewEncoder(stream).Encode(run(request))
	}

	network := "tcp"
	if strings.HasPrefix(request.Socket, "/") {
		network = "unix"
	}
	conn, err := net.Dial(network, request.Socket)
	if err != nil {
		// Scenarios poll addresses that are not up yet; the closed stream tells them.
		return nil //nolint:nilerr
	}
	wire.Join(conn, struct {
		io.Reader
		io.WriteCloser
	}{input, stream})
	return nil
}

func run(request wire.Request) wire.Result {
	if request.Script == "" {
		return wire.Result{Now: time.Now()}
	}
	var stdout, stderr strings.Builder
	command := exec.Command("sh", "-ec", request.Script)
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(request.Stdin), &stdout, &stderr
	// A script may leave something running that holds its output open.
	command.WaitDelay = time.Second
	if err := command.Run(); command.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return wire.Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: command.ProcessState.ExitCode()}
}
