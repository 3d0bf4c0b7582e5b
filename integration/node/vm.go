package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"

	"gracebridge/integration/node/wire"
)

const qemu = "qemu-system-x86_64"

// cpu is the flags that tell QEMU how to run a machine, and the rate of the time-stamp counter that the machine then sees.
type cpu struct {
	flags        []string
	tscKilohertz int64
}

var emulated = []string{"-accel", "tcg", "-cpu", "Nehalem"}

// chooseAccelerator takes KVM only if a kernel boots under it: where it is
// nested, /dev/kvm can open and then never run a guest.
func chooseAccelerator(machine string) []string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	kvm := []string{"-accel", "kvm", "-cpu", "host"}
	out, _ := exec.CommandContext(ctx, qemu, append(kvm, "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", filepath.Join(machine, "kernel"), "-append", "console=ttyS0 panic=-1")...).Output()
	if strings.Contains(string(out), "Unable to mount root fs") {
		return kvm
	}
	return emulated
}

// vm is one boot of a node.
type vm struct {
	process *os.Process
	monitor io.Writer
	session *yamux.Session
	exited  chan struct{}
}

// startVM boots the machine or, given a file of its memory, carries on from that.
func (n *Node) startVM(memory string) (*vm, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "agent"), os.NewFile(uintptr(pair[1]), "qemu")
	defer ours.Close()
	defer theirs.Close()

	command := exec.Command(qemu, n.artifacts.cpu.flags...)
	command.Args = append(command.Args,
		// One emulated CPU needs no barriers, so two such nodes outrun one with two.
		"-smp", fmt.Sprint(n.cpus), "-m", "3072", "-nodefaults", "-display", "none", "-nic", "none", "-no-reboot", "-monitor", "stdio",
		"-kernel", n.artifacts.Kernel(),
		"-initrd", filepath.Join(n.artifacts.machine, "initrd"),
		// Without address randomisation, QEMU reuses its translation of a program.
		"-append", "root=/dev/vda rootfstype=ext4 rw console=ttyS0 quiet panic=-1 mitigations=off norandmaps cryptomgr.notests tsc=reliable no_timer_check init_on_alloc=0 apparmor=0 audit=0 selinux=0 systemd.mask=getty.target "+
			fmt.Sprint("tsc_early_khz=", n.artifacts.cpu.tscKilohertz),
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+n.disk(),
		"-device", "virtio-serial-pci", "-device", "virtio-rng-pci",
		"-chardev", "file,id=console,path="+n.consoleFile(), "-serial", "chardev:console",
		"-chardev", "file,id=journal,append=on,path="+n.journalFile(), "-device", "virtconsole,chardev=journal,nr=0",
		"-chardev", "socket,id=agent,fd=3", "-device", "virtserialport,chardev=agent,nr=1",
	)
	if memory != "" {
		command.Args = append(command.Args, "-incoming", "exec:cat "+memory)
	}
	replies, err := os.Create(n.monitorFile())
	if err != nil {
		return nil, err
	}
	defer replies.Close()
	command.ExtraFiles, command.Stdout, command.Stderr = []*os.File{theirs}, replies, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	monitor, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	v := &vm{process: command.Process, monitor: monitor, exited: make(chan struct{})}
	go func() {
		_ = command.Wait()
		close(v.exited)
	}()
	if v.session, err = connect(ours, memory == ""); err != nil {
		v.kill()
		return nil, fmt.Errorf("wait for the node's agent: %w", err)
	}
	go n.forwarder.serve(v.session)
	return v, nil
}

func connect(line *os.File, booting bool) (*yamux.Session, error) {
	conn, err := net.FileConn(line)
	if err != nil {
		return nil, err
	}
	if booting {
		greeting := make([]byte, 1)
		_ = conn.SetReadDeadline(time.Now().Add(patience))
		if _, err := conn.Read(greeting); err != nil || greeting[0] != wire.Ready {
			return nil, errors.Join(err, conn.Close(), fmt.Errorf("greeted with %q", greeting))
		}
		_ = conn.SetReadDeadline(time.Time{})
	}
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = time.Minute
	config.LogOutput = io.Discard
	return yamux.Client(conn, config)
}

func (v *vm) kill() {
	_ = v.process.Kill()
	<-v.exited
	if v.session != nil {
		_ = v.session.Close()
	}
}
