package node

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Snapshot is a running node, frozen. Scenarios that end their node can share
// its boot by each starting from a copy.
type Snapshot struct {
	artifacts *Artifacts
	dir       string
	journal   string
}

// Freeze ends the node and returns its state. Its connections must be closed.
func (n *Node) Freeze() *Snapshot {
	n.t.Helper()
	dir, err := os.MkdirTemp(n.artifacts.Bin, "snapshot")
	n.check(err)
	// Each copy numbers its streams afresh, so the agent must remember none.
	n.Eventually("the agent's streams are closed", func() bool { return n.vm.session.NumStreams() == 0 })
	_, err = n.vm.session.Ping()
	n.check(err)

	// The monitor runs one command at a time, so quit waits for the migration.
	_, err = fmt.Fprintf(n.vm.monitor, "stop\nmigrate_set_parameter max-bandwidth 100G\nmigrate \"exec:cat >%s/memory\"\nquit\n", dir)
	n.check(err)
	<-n.vm.exited
	n.vm.kill()
	n.vm = nil
	n.check(os.Rename(n.disk(), filepath.Join(dir, "disk.raw")))
	n.release()
	return &Snapshot{artifacts: n.artifacts, dir: dir, journal: n.Journal()}
}

// Thaw returns a running copy of the node.
func (s *Snapshot) Thaw(t testing.TB) *Node {
	t.Helper()
	n := s.artifacts.newNode(t, 1)
	n.copyDisk(s.dir, n.dir)
	n.boots++
	n.check(os.WriteFile(n.journalFile(), []byte(s.journal), 0o644))
	var err error
	n.vm, err = n.startVM(filepath.Join(s.dir, "memory"))
	n.check(err)
	// The copy is as paused as the original was, and stays so if told too early.
	n.Eventually("the copy runs", func() bool {
		_, err := fmt.Fprint(n.vm.monitor, "cont\ninfo status\n")
		n.check(err)
		replies, _ := os.ReadFile(n.monitorFile())
		return bytes.Contains(replies, []byte("status: running"))
	})
	return n
}
