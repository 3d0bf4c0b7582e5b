// Package rawsocket reads and writes unix sockets without telling Go's scheduler of each system call.
//
// An ordinary system call in an idle Go program wakes the runtime's monitor thread, in case the call blocks.
// The proxy is idle between any two messages, so that thread took a sixth of its CPU time. Go's sockets
// never block, which makes raw system calls safe. Waiting, deadlines and Close still go through package net.
package rawsocket

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// Wrap returns a connection that uses raw system calls. Anything but a unix socket is returned unchanged.
func Wrap(connection net.Conn) net.Conn {
	unix, ok := connection.(*net.UnixConn)
	if !ok {
		return connection
	}
	raw, err := unix.SyscallConn()
	if err != nil {
		return connection
	}
	return conn{connection, raw}
}

// Listener wraps each connection that it accepts.
type Listener struct{ net.Listener }

// Accept waits for the next connection.
func (l Listener) Accept() (net.Conn, error) {
	connection, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return Wrap(connection), nil
}

type conn struct {
	net.Conn
	raw syscall.RawConn
}

func (c conn) Read(buffer []byte) (int, error) {
	var count int
	var errno syscall.Errno
	err := c.raw.Read(func(fd uintptr) (done bool) {
		count, errno = transfer(syscall.SYS_READ, fd, buffer)
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, os.NewSyscallError("read", errno)
	case count == 0 && len(buffer) > 0:
		return 0, io.EOF
	}
	return count, nil
}

func (c conn) Write(data []byte) (int, error) {
	var written int
	var errno syscall.Errno
	err := c.raw.Write(func(fd uintptr) (done bool) {
		for errno = 0; errno == 0 && written < len(data); {
			var count int
			count, errno = transfer(syscall.SYS_WRITE, fd, data[written:])
			written += count
		}
		return errno != syscall.EAGAIN
	})
	if err == nil && errno != 0 {
		err = os.NewSyscallError("write", errno)
	}
	return written, err
}

func transfer(call, fd uintptr, buffer []byte) (int, syscall.Errno) {
	count, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)))
	if errno != 0 {
		return 0, errno
	}
	return int(count), 0
}
