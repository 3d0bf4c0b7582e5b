package node

import (
	"net"
	"sync"

	"gracebridge/integration/node/wire"
)

// forwarder carries the node's connections to wire.ForwardedAddress to the host.
type forwarder struct {
	mu      sync.Mutex
	address string
	open    []net.Conn
}

// Forward leads wire.ForwardedAddress, on the node's loopback, to an address on
// the host's, or to nothing if that is empty. It ends the connections so far.
func (n *Node) Forward(address string) {
	f := &n.forwarder
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, conn := range f.open {
		_ = conn.Close()
	}
	f.address, f.open = address, nil
}

func (f *forwarder) serve(streams net.Listener) {
	for {
		stream, err := streams.Accept()
		if err != nil {
			return
		}
		conn := f.dial()
		if conn == nil {
			_ = stream.Close()
			continue
		}
		go wire.Join(conn, stream)
	}
}

func (f *forwarder) dial() net.Conn {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.address == "" {
		return nil
	}
	conn, err := net.Dial("tcp", f.address)
	if err != nil {
		return nil
	}
	f.open = append(f.open, conn)
	return conn
}
