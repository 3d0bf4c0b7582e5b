package rawsocket

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"golang.org/x/net/nettest"
)

func pair() (client, server net.Conn, stop func(), err error) {
	listener, err := nettest.NewLocalListener("unix")
	if err != nil {
		return nil, nil, nil, err
	}
	defer listener.Close()
	if client, err = net.Dial("unix", listener.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	if server, err = (Listener{listener}).Accept(); err != nil {
		return nil, nil, nil, errors.Join(err, client.Close())
	}
	return Wrap(client).(conn), server.(conn), func() { _, _ = client.Close(), server.Close() }, nil
}

func TestItKeepsTheContractOfNetConn(t *testing.T) { nettest.TestConn(t, pair) }

func TestAPeerThatHasGoneIsAnError(t *testing.T) {
	client, server, stop, err := pair()
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	if _, err := client.Write([]byte("never read")); err != nil {
		t.Fatal(err)
	}
	_ = server.Close()
	if count, err := client.Read(make([]byte, 1)); count != 0 || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("Read = %d, %v", count, err)
	}
	if count, err := client.Write([]byte("more")); count != 0 || !errors.Is(err, syscall.EPIPE) {
		t.Errorf("Write = %d, %v", count, err)
	}
}
